"""The check of a run's own kernel calls: no kernel's result is used before that kernel has agreed with the CPU.

The kernels run on the run's own graph and features, so each program has as many tasks as it has in training. Huawei's
compiler has silent faults that show only from a program's second task on, where stores and fetches overlap.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ops_ascend import devices, simulator
from ops_ascend.backends.interception import KernelError, launched_kernels
from ops_ascend.install import Unavailable
from ops_ascend.verify import fallback
from ops_ascend.verify.kernel_results import COMPARISONS

# What messages call each family of kernels.
_TITLES = {
    "rows": "A reduction over each node's edges",
    "edges": "A value for each edge",
    "pdist": "pdist",
    "sampling": "Sampling",
}
MAX_REPEATS = 16  # how often calls of the same kernels are compared, so that a long loop of them stays cheap


class KernelCheck:
    """Compares calls of the Triton kernels with the CPU. Use it as `with intercepting(KernelCheck(...)):`.

    A call is compared if it launches a compiled kernel that no earlier call has. If its result is wrong, or a kernel
    does not compile, the call is repeated with the other variants (implementations) of its kernels. One that is right
    replaces the wrong one for good, and the caller gets its result. If none is, the call raises Unavailable.

    Args:
        device: the accelerator.
        warn: is called with a message when a variant is replaced, possibly on a thread of torch's.

    Attributes:
        compares_every_call: while it is True, calls of kernels that have already agreed are compared too, up to
            `MAX_REPEATS` (16) times.
        num_compared: the number of calls that have been compared.
    """

    def __init__(self, device: torch.device, warn: Callable[[str], None]) -> None:
        self.device = device
        self.compares_every_call = False
        self.num_compared = 0
        self._warn = warn
        self._times_agreed: Counter[object] = Counter()  # by compiled kernel

    def __call__(self, function: Callable[..., Any], args: tuple) -> Any:
        result, problem = self._attempt(function, args, MAX_REPEATS if self.compares_every_call else 1)
        if problem is None:
            return result

        def is_right_now() -> bool:
            nonlocal result
            with simulator.unwatched():
                result, new_problem = self._attempt(function, args, math.inf)
            return new_problem is None

        family, _ = COMPARISONS[function.__name__]
        failure = f"{_TITLES[family]} fails its check on {devices.label(self.device)} ({problem})"
        dropped = fallback.drop_variants_until(is_right_now, self.device, [family])
        if dropped is None:
            raise Unavailable(fallback.refusal(failure))
        self._warn(fallback.warning(failure, dropped))
        return result

    def _attempt(self, function: Callable[..., Any], args: tuple, enough: float) -> tuple[Any, str | None]:
        """Call a function that launches kernels. Return its result, and what is wrong with it or None.

        The result is compared unless each of those kernels has already agreed `enough` times.
        """
        kernels: list[object] = []
        token = launched_kernels.set(kernels)
        try:
            result = function(*args)
        except KernelError as error:
            return None, str(error)
        finally:
            launched_kernels.reset(token)
        if all(self._times_agreed[kernel] >= enough for kernel in kernels):
            return result, None

        _, compare = COMPARISONS[function.__name__]
        with simulator.unwatched(), torch.no_grad():
            problem = compare(result, *args)
        self.num_compared += 1
        if problem is None:
            self._times_agreed.update(kernels)
        return result, problem
