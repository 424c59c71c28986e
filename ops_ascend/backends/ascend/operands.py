"""The arguments and constants that describe an operand to a kernel."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ops_ascend.backends.layout import result_layout, strides

MIN_SPAN = 8  # the floats in a block of the Unified Buffer, over which a scalar is spread at once
UNLIMITED_SPAN = 2**30  # wider than any run, so that one scalar serves all of it


def is_wide(operand: Tensor | None) -> bool:
    """Return whether an operand has a vector for each head, as opposed to a scalar or being None."""
    return operand is not None and operand.shape[2] > 1


def with_slack(table: Tensor, width: int, lanes: int) -> Tensor:
    """Return the table's elements followed by *slack*: room to read whole vectors of `lanes` past its last row.

    Huawei's compiler drops the mask on a gather's features, so such reads happen. If `lanes` divides `width` there are
    none, and the table itself is returned. Otherwise the result is a flat copy.
    """
    if width % lanes == 0:
        return table
    return F.pad(table.view(-1), (0, -width % lanes))


class Runs(NamedTuple):
    """A (heads, width) row of the result as a tiled kernel sees it: in *runs* of consecutive features.

    A kernel fetches each run apart. So where the operands allow, all heads are one run; otherwise each head is a run.
    """

    num_runs: int
    width: int  # features in each run
    # Where one run has all heads and an operand has a scalar per head: the features that each scalar covers. Else None.
    span: int | None

    @classmethod
    def of(cls, *operands: Tensor | None, by_head: bool = False) -> Runs:
        """Choose the runs for some operands. `by_head` keeps the heads apart in any case, as a dot product needs."""
        heads, width = result_layout(*operands)
        tensors = [x for x in operands if x is not None]
        has_scalar_per_head = width > 1 and any(x.shape[1] > 1 and not is_wide(x) for x in tensors)
        is_power_of_two = width & (width - 1) == 0
        can_spread_scalars = width >= MIN_SPAN and is_power_of_two
        heads_share_a_vector = any(x.shape[1] < heads and is_wide(x) for x in tensors)
        if by_head or heads_share_a_vector or (has_scalar_per_head and not can_spread_scalars):
            return cls(num_runs=heads, width=width, span=None)
        return cls(num_runs=1, width=heads * width, span=width if has_scalar_per_head else None)

    def kind(self, operand: Tensor | None) -> str:
        """Name what a row of an operand holds, for a kernel's KIND constant.

        "vector" is a value for each feature of a run, "per_head" is one for each span or run, and "scalar" is one value
        for the whole row. None counts as "scalar".
        """
        if operand is None or operand.shape[1:] == (1, 1):
            return "scalar"
        # If the result has width 1 and its heads are one run, then its heads are that run's features.
        heads_are_features = self.num_runs == 1 and self.span is None
        return "vector" if is_wide(operand) or heads_are_features else "per_head"

    def constants(self, device: torch.device) -> dict[str, int]:
        """Return a kernel's constants SPAN and ALIGN. Every run starts at a multiple of ALIGN elements.

        A GPU's thread loads 16 bytes at once where its compiler knows that. On an NPU, ALIGN is always 1.
        """
        align = 1
        if device.type == "cuda" and self.width % 4 == 0:
            align = math.gcd(self.width, 8)
        return {"ALIGN": align, "SPAN": UNLIMITED_SPAN if self.span is None else self.span}

    def arguments(self, operand: Tensor | None, lanes: int, needs_slack: bool = True) -> tuple[Tensor | None, int, int]:
        """Return a kernel's three arguments for an operand: its elements, its row stride and its run stride.

        `needs_slack` may be False if the operand is not gathered, or already has slack; see `with_slack`.
        """
        if operand is None:
            return None, 0, 0
        row_stride, run_stride = strides(operand)
        if needs_slack and self.kind(operand) == "vector":
            operand = with_slack(operand, self.width, lanes)
        return operand, row_stride, run_stride
