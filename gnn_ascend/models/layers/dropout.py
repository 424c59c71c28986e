"""Dropout that is faster than torch's on a CPU, and that keeps less memory after a ReLU."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ops_ascend import SparseRows
from ops_ascend.operators.transforms import TransformableFunction

INT16_VALUES = 2**16


def dropout(x: Any, share: float) -> Any:
    """Zero each value of a tensor or of `SparseRows` with probability `share`, and scale the rest to keep the mean.

    It drops whether or not the model is training. On a CPU it uses only 16 random bits for each value, so `share` is
    rounded down to a multiple of 1 / 65,536, and the mask differs from `F.dropout`'s for the same seed.
    """
    if isinstance(x, SparseRows):
        return SparseRows(x.g, dropout(x.values, share))
    if x.device.type != "cpu" or not share:
        return F.dropout(x, share)

    # Drawing is the costly part, so each random int64 is cut into four int16.
    num_draws = (x.numel() + 3) // 4
    draws = torch.empty(num_draws, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    num_dropping_values = int(share * INT16_VALUES)
    lowest_kept = num_dropping_values - INT16_VALUES // 2  # int16 starts at -32,768
    mask = torch.ge(draws[: x.numel()].view(x.shape), lowest_kept, out=x.new_empty(x.shape))  # 0 or 1, in x's dtype
    return x * mask.mul_(INT16_VALUES / (INT16_VALUES - num_dropping_values))


def relu_dropout(x: Tensor, share: float) -> Tensor:
    """Return `dropout(ReLU(x), share)`, keeping only a boolean for each value for the backward pass."""
    if not share:
        return F.relu(x)
    out: Tensor = _ReluDropout.apply(share, x)
    return out


class _ReluDropout(TransformableFunction):
    @staticmethod
    def forward(ctx: Any, share: float, x: Tensor) -> Tensor:
        """Apply the ReLU and the dropout, and save which values got through both."""
        out: Tensor = dropout(F.relu(x), share)
        ctx.kept_factor = 1 / (1 - _effective_share(x, share))
        ctx.save_for_backward(out > 0)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        """Return the gradient of the input, which is 0 wherever the output was."""
        (passed,) = ctx.saved_tensors
        return None, (grad * passed).mul_(ctx.kept_factor)


def _effective_share(x: Tensor, share: float) -> float:
    """Return the share of the values of `x` that `dropout` really drops."""
    return int(share * INT16_VALUES) / INT16_VALUES if x.device.type == "cpu" else share
