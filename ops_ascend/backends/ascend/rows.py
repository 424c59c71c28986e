"""The simple shape of a reduction: a row at a time. It needs no plan, and suits every call."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.ascend.kernels.rows import merge_pieces
from ops_ascend.backends.ascend.kernels.spmm import reduce_rows
from ops_ascend.backends.ascend.launch import TILES, lanes_for, launch, programs_for, tile_for
from ops_ascend.backends.ascend.operands import is_wide, with_slack
from ops_ascend.backends.ascend.reduction import Finish, Messages
from ops_ascend.backends.layout import present, result_layout, strides
from ops_ascend.backends.shapes import Variant
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency

HUB_SHARE = 1 / 8  # of a program's work. With no longer row, cuts between rows are even enough, and nothing is merged
STEP = 8  # fetches that are issued before the first is used


def reduce_by_rows(
    shape: Variant, adjacency: Adjacency, messages: Messages, finish: Finish, wanted: Tensor | None = None
) -> None:
    """`wanted` has 1 for each row that is needed, and 0 for the others."""
    (op, nodes, edges, matrix, has_slack), out = messages, finish.out
    edge_ids = None if edges is None else adjacency.edge_ids
    if matrix:
        edges = matrix.weights(computed_type(out)).view(-1, 1, 1)
    (heads, width), work = result_layout(nodes, edges), adjacency.num_edges + adjacency.num_rows
    programs, pieces, piece_winners = programs_for(out.device, shape, work), None, None
    if programs > 1 and (adjacency.longest or work) > max(shape.min_work, HUB_SHARE * work / programs):
        pieces = out.new_empty(2 * programs, heads * width, dtype=computed_type(out))
        piece_winners = None if finish.winners is None else finish.winners.new_empty(pieces.shape)
    outputs = out, finish.winners, pieces, piece_winners
    results = adjacency.indptr, adjacency.num_rows, finish.addend, finish.terms, *outputs
    unmasked = is_wide(nodes) and width <= max(TILES)
    lanes = tile_for(width)["LANES"] if unmasked else lanes_for(out.device, width)
    table = with_slack(present(nodes), width, lanes) if unmasked and not has_slack else nodes
    operands = None if nodes is None else adjacency.columns, table, *strides(nodes), edge_ids, edges, *strides(edges)
    variant = {"OP": op, "X_WIDE": is_wide(nodes), "W_WIDE": is_wide(edges), "REDUCE": finish.reduce}
    sizes = {"STEP": STEP, "X_SLACK": unmasked, "LANES": lanes}
    launch(reduce_rows, shape, programs, *operands, *results, heads, width, wanted, **variant, **sizes)
    if pieces is not None:
        lanes = lanes_for(out.device, heads * width)
        launch(merge_pieces, shape, programs, *results, heads * width, REDUCE=finish.reduce, LANES=lanes)
