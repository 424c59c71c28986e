"""The description of a reduction over each row's edges, which both of its variants take."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ops_ascend.graph.adjacency import Normalised


class Messages(NamedTuple):
    """The input of a reduction: the message `op(nodes[column], edges[edge id])` at each position of an adjacency."""

    op: str
    nodes: Tensor | None
    edges: Tensor | None = None
    matrix: Normalised | None = None  # its weights stand in for `edges`, in whichever order a variant reads them
    nodes_have_slack: bool = False  # whether the memory of `nodes` goes on for `MAX_TILE_LANES` past its end


class Reduction(NamedTuple):
    """How each row's messages are reduced, and where the result goes.

    `reduce` is "sum", "mean", "max", "min", or one of two sums with a last step fused in:

    - "hop" gives `(sum + addend[row]) / divisor`, for `propagate`. `addend` has the shape of `out`, or is None.
    - "log_softmax" gives `log_softmax(sum + addend)`. `addend` is a (width,) bias.
    """

    reduce: str
    out: Tensor
    winners: Tensor | None = None  # like `out`; see `Backend.spmm_extreme`. "min" needs it, and "max" may have it
    addend: Tensor | None = None
    divisor: int = 1
