"""Adam on torch's fused kernel. A `torch.optim` object would first import torch's compiler, which takes seconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ops_ascend import npu


class Adam:
    """The Adam optimiser with torch's default betas and epsilon. The learning rate is given at each step.

    An NPU that is older than Atlas A2 has no fused kernel, and takes the same steps with plain torch operators.

    Attributes:
        state: each parameter's "exp_avg", "exp_avg_sq" and "step", as in `torch.optim.Adam`.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.parameters = list(parameters)
        self._is_fused = not any(npu.is_before_a2(parameter.device) for parameter in self.parameters)
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Apply one Adam update to each parameter that has a gradient, and set the gradients to None."""
        parameters = [parameter for parameter in self.parameters if parameter.grad is not None]
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter] = {
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                    "step": torch.zeros((), device=parameter.device),
                }
        states = [self.state[parameter] for parameter in parameters]
        if not self._is_fused:
            for state in states:  # the plain operators read the count on the host, which must not wait for it
                state["step"] = state["step"].cpu()
        # With no decay AdamW is Adam. torch_npu 2.7.1 has a fused kernel only under this name.
        adamw(
            params=parameters,
            grads=[parameter.grad for parameter in parameters],  # type: ignore[misc]
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=self._is_fused,
            foreach=False,
            lr=lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        for parameter in parameters:
            parameter.grad = None
