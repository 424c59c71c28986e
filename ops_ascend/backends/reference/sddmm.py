"""SDDMM: a value for each edge, from the features of its ends or of the edge itself."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.layout import result_layout
from ops_ascend.backends.reference.messages import BINARY_OPS, edge_chunks, gather_operand
from ops_ascend.graph.graph import Graph


def sddmm(g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
    """Compute `op(lhs, rhs)` for each edge of `g` with torch operators, on a chunk of edges at a time to bound memory.

    Args:
        g: the graph.
        op: "add", "sub", "mul", "div", "copy_lhs", or "dot", which sums the products over the width.
        lhs, rhs: (nodes or edges, heads or 1, width or 1) features. `rhs` is None for "copy_lhs".
        lhs_at, rhs_at: which row of that operand an edge reads: that of its "src", its "dst" or the "edge" itself.

    Returns:
        (num_edges, heads, width), by edge id. The width is 1 for "dot".
    """
    heads, width = result_layout(lhs, rhs)
    out = lhs.new_empty(g.num_edges, heads, 1 if op == "dot" else width)
    for chunk in edge_chunks(g.num_edges, heads * width):
        lhs_values = gather_operand(lhs, g._ids_at(lhs_at), chunk)
        rhs_values = gather_operand(rhs, g._ids_at(rhs_at), chunk)
        out[chunk] = BINARY_OPS[op](lhs_values, rhs_values)
    return out
