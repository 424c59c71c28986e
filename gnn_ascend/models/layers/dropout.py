"""Dropout, which on a CPU would otherwise take a third of a sampled GraphSAGE step."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from ops_ascend import SparseRows

LEVELS = 2**16


def dropout(x: Any, share: float) -> Any:
    """As `F.dropout`. A CPU cuts each random number into four, so there `share` is rounded down to a 65,536th."""
    if isinstance(x, SparseRows):
        return SparseRows(x.g, dropout(x.values, share))
    if x.device.type != "cpu" or not share:
        return F.dropout(x, share)
    dropped = int(share * LEVELS)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    factors = torch.ge(draws[: x.numel()].view(x.shape), dropped - LEVELS // 2, out=x.new_empty(x.shape))
    return x * factors.mul_(LEVELS / (LEVELS - dropped))
