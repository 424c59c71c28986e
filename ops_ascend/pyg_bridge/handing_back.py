"""The decision between the bridge's code and PyG's own, which every function that PyG can compute goes through.

Our kernels read a tensor's memory, which torch's compilers and transforms can neither follow nor record. While one of
those is at work, PyG's own code runs. TorchScript needs no test here, since it compiles PyG's source.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from ops_ascend.runtime.patches import copy_function


def _runs_eagerly() -> bool:
    """Return whether torch simply runs each operator now, and is not tracing, transforming or intercepting them."""
    return not (
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()  # vmap, grad, jvp and the rest of `torch.func`
        or forward_ad._current_level >= 0  # forward-mode gradients
        or torch._C._len_torch_dispatch_stack() > 0  # make_fx, fake tensors, FLOP counters, selective checkpointing
    )


def try_before_pyg(attempt: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return a hook for `Patches.redirect`, with which one of PyG's functions first tries the bridge's version.

    Args:
        attempt: Is called with PyG's own function, and then the arguments of the call. It returns the result, or None
            if that might differ from PyG's. It also returns None for mistaken arguments, so that PyG raises its error.
    """
    # A compiled model may still run some of its frames eagerly. The compiler must not follow those into the bridge.
    uncompiled_attempt = torch.compiler.disable(attempt)

    def hook(original: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling() and _runs_eagerly():
                result = uncompiled_attempt(original, *args, **kwargs)
                if result is not None:
                    return result
            return original(*args, **kwargs)

        return copy_function(call)

    return hook
