"""Compute one value per edge."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.ascend.kernels.sddmm import edge_tiles, edge_values
from ops_ascend.backends.ascend.launch import lanes_for, launch, programs_for, tile_for
from ops_ascend.backends.ascend.operands import Runs, is_wide
from ops_ascend.backends.layout import result_layout, strides
from ops_ascend.backends.shapes import best_variant
from ops_ascend.graph.graph import Graph


def sddmm(g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
    (heads, width), n = result_layout(lhs, rhs), g.num_edges
    op = "mul" if op == "dot" and width == 1 else op
    out = lhs.new_empty(n, heads, 1 if op == "dot" else width)
    if not n * heads * width:
        return out.zero_()
    shape = best_variant(g.device, "edges")
    programs, a_ids, b_ids = programs_for(g.device, shape, n), g._ids_at(lhs_at), g._ids_at(rhs_at)
    if not shape.tiled:
        operands = a_ids, lhs, *strides(lhs), b_ids, rhs, *strides(rhs)
        variant = {"OP": op, "A_WIDE": is_wide(lhs), "B_WIDE": is_wide(rhs), "LANES": lanes_for(g.device, width)}
        launch(edge_values, shape, programs, *operands, out, n, heads, width, **variant)
        return out
    runs = Runs.of(lhs, rhs, by_head=op == "dot")
    tile = tile_for(runs.width)
    a, b = (runs.operand(x, tile["LANES"], ids is not None) for ids, x in ((a_ids, lhs), (b_ids, rhs)))
    both = a_ids, *a, None if rhs is None else b_ids, *b
    kinds = {"A_KIND": runs.kind(lhs), "B_KIND": runs.kind(rhs), "PARTIAL": op == "dot" and width % tile["LANES"] > 0}
    launch(edge_tiles, shape, programs, *both, out, n, *runs[:2], OP=op, **kinds, **runs.constants(g.device), **tile)
    return out.view(heads, n, 1).transpose(0, 1).contiguous() if op == "dot" and heads > 1 else out
