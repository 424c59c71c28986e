"""A linear layer for all nodes of a large graph, which takes little memory on a CPU."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.models.layers.reversible import saving_layer_input
from ops_ascend.operators.transforms import inside_func_transform, is_batched
from ops_ascend.runtime.host_memory import LARGE_BYTES, empty


class Linear(nn.Linear):
    """`nn.Linear`, except that a CPU takes large results from `host_memory.empty`, which says why that saves memory."""

    def forward(self, x: Tensor) -> Tensor:
        """Return `x @ weight.T + bias`, (..., out_features), for (..., in_features) features."""
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `F.linear(x, weight, bias)`. On a CPU, a large result and gradient come from `host_memory.empty`."""
    is_plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    is_large = is_plain and x.is_cpu and x.dim() == 2 and len(x) * len(weight) * x.element_size() >= LARGE_BYTES
    if not is_large or x.layout != torch.strided or inside_func_transform():
        return F.linear(x, weight, bias)
    with saving_layer_input(x):
        out: Tensor = _LargeLinear.apply(x, weight, bias)
    return out


class _LargeLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Return `x @ weight.T + bias`, (rows, outputs), for (rows, inputs) features."""
        ctx.save_for_backward(x, weight)
        out = empty((len(x), len(weight)), x.dtype)
        if bias is None:
            return torch.mm(x, weight.T, out=out)
        return torch.addmm(bias, x, weight.T, out=out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the features, the weight and the bias, from that of the result."""
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        x_grad = None
        if needs_x:
            allows_out = not (torch.is_grad_enabled() or is_batched(grad))
            x_grad = torch.mm(grad, weight, out=empty(x.shape, x.dtype)) if allows_out else grad @ weight
        return x_grad, grad.T @ x if needs_weight else None, grad.sum(0) if needs_bias else None
