"""The description of a reduction over each row's edges, which both of its variants take."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ops_ascend.graph.adjacency import Normalised


class Messages(NamedTuple):
    """The input of a reduction over each node's edges: every edge's message `op(nodes[column], edges[edge id])`.

    Attributes:
        op: "add", "sub", "mul" or "div"; or "copy_lhs" for the node's features alone, "copy_rhs" for the edge's.
        nodes: (num_columns, heads or 1, width or 1) features of the sending nodes. None for "copy_rhs".
        edges: (num_edges, heads or 1, width or 1) features, by edge id. None for "copy_lhs".
        matrix: a normalised adjacency matrix whose edge weights stand in for `edges`, or None.
        nodes_have_slack: whether the memory of `nodes` goes on for `MAX_TILE_LANES` (256) elements past its end, so
            that a kernel can read whole vectors there without a padded copy.
    """

    op: str
    nodes: Tensor | None
    edges: Tensor | None = None
    matrix: Normalised | None = None
    nodes_have_slack: bool = False


class Reduction(NamedTuple):
    """How the messages on each node's edges are reduced to one row of the result, and where the result goes.

    Attributes:
        reduce: "sum", "mean", "max" or "min"; or "hop" for `(sum + addend[row]) / divisor`, or "log_softmax" for
            `log_softmax(sum + addend)`.
        out: the contiguous tensor to fill, with a row for each node.
        winners: like `out`, to receive the id of the message that reached each maximum or minimum; or None. The id is
            the message's column for "copy_lhs", and else its edge id. "min" needs it, and "max" may have it.
        addend: for "hop" (a layer of `propagate`), a tensor like `out`, or None. For "log_softmax", a (width,) bias.
        divisor: what "hop" divides by.
    """

    reduce: str
    out: Tensor
    winners: Tensor | None = None
    addend: Tensor | None = None
    divisor: int = 1
