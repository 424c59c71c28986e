"""Compute one value per edge."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.ascend.kernels.sddmm import edge_values
from ops_ascend.backends.ascend.launch import lanes_for, launch, programs_for
from ops_ascend.backends.layout import result_layout, strides
from ops_ascend.graph.graph import Graph


def is_wide(x: Tensor | None) -> bool:
    """Whether an operand has a vector per head, and not a scalar."""
    return x is not None and x.shape[2] > 1


def sddmm(g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
    (heads, width), n = result_layout(lhs, rhs), g.num_edges
    out = lhs.new_empty(n, heads, 1 if op == "dot" else width)
    if not n * heads * width:
        return out.zero_()
    operands = g._ids_at(lhs_at), lhs, *strides(lhs), g._ids_at(rhs_at), rhs, *strides(rhs)
    variant = {"OP": op, "A_WIDE": is_wide(lhs), "B_WIDE": is_wide(rhs), "LANES": lanes_for(g.device, width)}
    launch(edge_values, programs_for(g.device, n), *operands, out, n, heads, width, **variant)
    return out
