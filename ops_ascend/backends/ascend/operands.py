"""The arguments and constants that describe an operand to a kernel."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ops_ascend.backends.ascend.sizes import alignment_for
from ops_ascend.backends.layout import result_layout, strides

MIN_SPAN = 8  # the floats in a block of the Unified Buffer, over which a scalar is spread at once
UNLIMITED_SPAN = 2**30  # wider than any run, so that one scalar serves all of it


def is_wide(operand: Tensor | None) -> bool:
    """Return whether an operand has a vector for each head, as opposed to a scalar or being None."""
    return operand is not None and operand.shape[2] > 1


def with_slack(table: Tensor, width: int, lanes: int) -> Tensor:
    """Return a tensor's elements followed by *slack*: padding that lets a kernel read whole vectors past its last row.

    Huawei's compiler drops the mask on a gather's features, so such reads happen.

    Args:
        table: contiguous node or edge features.
        width: how many consecutive features the kernel wants from a row.
        lanes: how many elements the kernel reads at a time.

    Returns:
        `table` itself if `lanes` divides `width`, and else a flat copy with `-width % lanes` zeros appended.
    """
    if width % lanes == 0:
        return table
    return F.pad(table.view(-1), (0, -width % lanes))


class Runs(NamedTuple):
    """The division of a result's (heads, width) row into *runs*: consecutive features that a kernel fetches together.

    Each run costs its own fetch. So where the inputs' shapes allow, all heads are one run; otherwise each head is a
    run.

    Attributes:
        num_runs: 1, or the number of heads.
        width: the features in each run.
        span: if one run has all heads and an input has a scalar for each head, the features that each scalar covers.
            Otherwise None.
    """

    num_runs: int
    width: int
    span: int | None

    @classmethod
    def of(cls, *operands: Tensor | None, by_head: bool = False) -> Runs:
        """Choose how to divide a result's row into runs, which are consecutive features that a kernel fetches together.

        All heads are one run, except that each head is its own run if an input's vector is shared by all heads, or if
        an input has a scalar for each head and the width is not a power of two of at least `MIN_SPAN` (8).

        Args:
            operands: the kernel's inputs, each (rows, heads or 1, width or 1) or None.
            by_head: whether to make each head a run in any case, as a dot product needs.
        """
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
        """Name what each row of a (rows, heads or 1, width or 1) input holds, for a kernel's KIND constant.

        Returns:
            "vector" for a value for each feature of the result, "per_head" for one value that serves all features of a
            head, or "scalar" for one value that serves the whole row. None counts as "scalar".
        """
        if operand is None or operand.shape[1:] == (1, 1):
            return "scalar"
        # If the result has width 1 and its heads are one run, then its heads are that run's features.
        heads_are_features = self.num_runs == 1 and self.span is None
        return "vector" if is_wide(operand) or heads_are_features else "per_head"

    def constants(self, device: torch.device) -> dict[str, int]:
        """Return the compile-time constants that tell a kernel on `device` how a row's features lie.

        Returns:
            ALIGN: a number of elements that divides the start of every run (features that are fetched together). A
                GPU's thread loads 16 bytes at once where its compiler knows that. On an NPU it is always 1.
            SPAN: how many consecutive features an input's scalar for one head covers, or `UNLIMITED_SPAN` if the scalar
                covers a whole run.
        """
        align = alignment_for(device, self.width)
        return {"ALIGN": align, "SPAN": UNLIMITED_SPAN if self.span is None else self.span}

    def arguments(self, operand: Tensor | None, lanes: int, needs_slack: bool = True) -> tuple[Tensor | None, int, int]:
        """Return the three arguments by which a kernel reads a tensor of node or edge features.

        Args:
            operand: contiguous (rows, heads or 1, width or 1) features, or None.
            lanes: how many elements the kernel reads at a time.
            needs_slack: whether to pad the tensor's end so that the last such read stays in bounds. It may be False if
                the rows are read in order, or are padded already.

        Returns:
            The tensor or its padded copy, its row stride, and its stride from one run (features that are fetched
            together) to the next. None gives (None, 0, 0).
        """
        if operand is None:
            return None, 0, 0
        row_stride, run_stride = strides(operand)
        if needs_slack and self.kind(operand) == "vector":
            operand = with_slack(operand, self.width, lanes)
        return operand, row_stride, run_stride
