"""SDDMM: a value for each edge, from the features of its ends or of the edge itself."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.layout import result_layout
from ops_ascend.backends.reference.messages import BINARY_OPS, edge_chunks, gather_operand
from ops_ascend.graph.graph import Graph


def sddmm(g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
    """Compute `op(lhs, rhs)` for each edge, a chunk of edges at a time; see `Backend.sddmm`."""
    heads, width = result_layout(lhs, rhs)
    out = lhs.new_empty(g.num_edges, heads, 1 if op == "dot" else width)
    for chunk in edge_chunks(g.num_edges, heads * width):
        lhs_values = gather_operand(lhs, g._ids_at(lhs_at), chunk)
        rhs_values = gather_operand(rhs, g._ids_at(rhs_at), chunk)
        out[chunk] = BINARY_OPS[op](lhs_values, rhs_values)
    return out
