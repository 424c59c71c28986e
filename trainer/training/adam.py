"""Adam on torch's fused kernel. An optimiser object would first import torch's compiler, which takes seconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

MOMENTS = ("exp_avg", "exp_avg_sq")


class Adam:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)  # under torch's names

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Apply the gradients, and clear them."""
        moved = [x for x in self.parameters if x.grad is not None]
        for x in (x for x in moved if not self.state[x]):
            self.state[x] = {name: torch.zeros_like(x) for name in MOMENTS} | {"step": torch.zeros((), device=x.device)}
        means, squares, steps = ([self.state[x][name] for x in moved] for name in (*MOMENTS, "step"))
        # With no decay this is Adam. torch_npu 2.7.1 has a fused kernel only under this name.
        adamw(
            moved, [x.grad for x in moved], means, squares, [], steps, fused=True,  # type: ignore[misc]
            lr=lr, beta1=0.9, beta2=0.999, weight_decay=0.0, eps=1e-8, amsgrad=False, maximize=False,
        )  # fmt: skip
        for x in moved:
            x.grad = None
