"""The launches of a reduction's plain variant, which takes a row at a time. It needs no plan, and suits every call."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.ascend.kernels.rows import merge_pieces
from ops_ascend.backends.ascend.kernels.spmm import reduce_rows
from ops_ascend.backends.ascend.launch import launch
from ops_ascend.backends.ascend.operands import is_wide, with_slack
from ops_ascend.backends.ascend.reduction import Messages, Reduction
from ops_ascend.backends.ascend.sizes import MAX_TILE_LANES, lanes_for, programs_for, tile_lanes_for
from ops_ascend.backends.layout import present, result_layout, strides
from ops_ascend.backends.shapes import Variant
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency

# If no row is longer than this fraction of a program's work, cuts between rows are even enough, and no row is split.
MAX_UNSPLIT_FRACTION = 1 / 8
FETCHES_IN_FLIGHT = 8  # how many messages are requested before the first is used


def _must_split_rows(variant: Variant, adjacency: Adjacency, programs: int) -> bool:
    """Return whether a row may be so long that programs must share it, at the cost of a second launch to merge."""
    if programs == 1:
        return False
    work = adjacency.num_edges + adjacency.num_rows
    longest = adjacency.longest if adjacency.longest else work  # without a bound, assume the worst
    return longest > max(variant.min_work, MAX_UNSPLIT_FRACTION * work / programs)


def reduce_by_rows(
    variant: Variant, adjacency: Adjacency, messages: Messages, reduction: Reduction, is_wanted: Tensor | None = None
) -> None:
    """Reduce the messages on each row's edges into `reduction.out`, with the kernel that takes a row at a time.

    If long rows are split among programs (parallel instances of the kernel), a second launch merges the parts.

    Args:
        variant: the launch settings.
        adjacency: the graph in CSR form, with a row for each node that receives messages.
        messages: the node and edge features, and the operator that combines them into each edge's message.
        reduction: how a row's messages are reduced ("sum", "max", ...), and the tensors that receive the result.
        is_wanted: (num_rows,) int32, with 1 for each row to compute and 0 for each to leave undefined. None computes
            all rows.
    """
    out = reduction.out
    nodes = messages.nodes
    edges = messages.edges
    columns = None if nodes is None else adjacency.columns
    edge_ids = None if edges is None else adjacency.edge_ids
    if messages.matrix is not None:
        edges = messages.matrix.weights(computed_type(out)).view(-1, 1, 1)  # by position, so they need no edge ids
    heads, width = result_layout(nodes, edges)

    programs = programs_for(out.device, variant, adjacency.num_edges + adjacency.num_rows)
    pieces = None
    piece_winners = None
    if _must_split_rows(variant, adjacency, programs):
        pieces = out.new_empty(2 * programs, heads * width, dtype=computed_type(out))
        if reduction.winners is not None:
            piece_winners = reduction.winners.new_empty(pieces.shape)

    # Fetches overlap only if they have no mask. So node rows that fit one vector are read whole, into slack.
    reads_into_slack = is_wide(nodes) and width <= MAX_TILE_LANES
    node_table = nodes
    if reads_into_slack:
        lanes = tile_lanes_for(width)
        if not messages.nodes_have_slack:
            node_table = with_slack(present(nodes), width, lanes)
    else:
        lanes = lanes_for(out.device, width)

    result_arguments = (
        adjacency.indptr, adjacency.num_rows, reduction.addend, reduction.divisor,
        out, reduction.winners, pieces, piece_winners,
    )  # fmt: skip
    launch(
        reduce_rows, variant, programs,
        columns, node_table, *strides(nodes),
        edge_ids, edges, *strides(edges),
        *result_arguments, heads, width, is_wanted,
        OP=messages.op, NODES_WIDE=is_wide(nodes), EDGES_WIDE=is_wide(edges), REDUCE=reduction.reduce,
        UNROLL=FETCHES_IN_FLIGHT, NODES_HAVE_SLACK=reads_into_slack, LANES=lanes,
    )  # fmt: skip
    if pieces is not None:
        out_width = heads * width
        launch(
            merge_pieces, variant, programs, *result_arguments, out_width,
            REDUCE=reduction.reduce, LANES=lanes_for(out.device, out_width),
        )  # fmt: skip
