"""SDDMM: a value for each edge, from the features of its ends or of the edge itself."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.ascend.kernels.sddmm import edge_tiles, edge_values
from ops_ascend.backends.ascend.launch import launch
from ops_ascend.backends.ascend.operands import Runs, is_wide
from ops_ascend.backends.ascend.sizes import TILE_ROWS, lanes_for, programs_for, tile_lanes_for
from ops_ascend.backends.interception import interceptable
from ops_ascend.backends.layout import result_layout, strides
from ops_ascend.backends.shapes import best_variant
from ops_ascend.graph.graph import Graph


@interceptable
def sddmm(g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
    """Compute `op(lhs, rhs)` for each edge of the graph `g`.

    Args:
        op: "add", "sub", "mul", "div", "copy_lhs", or "dot", which sums the products over the width.
        lhs, rhs: (nodes or edges, heads or 1, width or 1) features. `rhs` is None for "copy_lhs".
        lhs_at, rhs_at: which row of that tensor an edge reads: that of its "src", its "dst" or the "edge" itself.

    Returns:
        (num_edges, heads, width) by edge id. The width is 1 for "dot".
    """
    heads, width = result_layout(lhs, rhs)
    num_edges = g.num_edges
    if op == "dot" and width == 1:
        op = "mul"  # there is nothing to sum
    out = lhs.new_empty(num_edges, heads, 1 if op == "dot" else width)
    if num_edges * heads * width == 0:
        return out.zero_()  # a dot over no features is 0
    variant = best_variant(g.device, "edges")
    programs = programs_for(g.device, variant, num_edges)
    lhs_ids = g._ids_at(lhs_at)
    rhs_ids = g._ids_at(rhs_at)

    if not variant.tiled:
        launch(
            edge_values, variant, programs,
            lhs_ids, lhs, *strides(lhs),
            rhs_ids, rhs, *strides(rhs),
            out, num_edges, heads, width,
            OP=op, LHS_WIDE=is_wide(lhs), RHS_WIDE=is_wide(rhs), LANES=lanes_for(g.device, width),
        )  # fmt: skip
        return out

    if rhs is None:
        rhs_ids = None  # or the kernel would load them for nothing
    runs = Runs.of(lhs, rhs, by_head=op == "dot")
    lanes = tile_lanes_for(runs.width)
    # An operand without ids is read in order and with a mask, so it needs no slack.
    launch(
        edge_tiles, variant, programs,
        lhs_ids, *runs.arguments(lhs, lanes, needs_slack=lhs_ids is not None),
        rhs_ids, *runs.arguments(rhs, lanes, needs_slack=rhs_ids is not None),
        out, num_edges, runs.num_runs, runs.width,
        OP=op, LHS_KIND=runs.kind(lhs), RHS_KIND=runs.kind(rhs), SPARE_LANES=op == "dot" and width % lanes > 0,
        **runs.constants(g.device), TILE=TILE_ROWS[lanes], LANES=lanes,
    )  # fmt: skip
    if op == "dot" and heads > 1:  # the kernel has written the dots head by head
        return out.view(heads, num_edges, 1).transpose(0, 1).contiguous()
    return out
