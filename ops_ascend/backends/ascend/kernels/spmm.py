"""The plain variant of a reduction, which takes one row at a time and needs no plan."""

import triton
import triton.language as tl

from .cuts import rows_between_cuts
from .fetches import fetch_vector
from .rows import accumulate, start_row, store_row
from .scalars import at
from .tiles import combine, lanes_below


@triton.jit
def _fetch_message(
    position: tl.tensor, head: tl.tensor, feature: tl.tensor, mask: tl.tensor,
    columns: tl.tensor, nodes: tl.tensor, node_stride: tl.tensor, node_head_stride: tl.tensor,
    edge_ids: tl.tensor, edges: tl.tensor, edge_stride: tl.tensor, edge_head_stride: tl.tensor,
    OP: tl.constexpr, NODES_WIDE: tl.constexpr, EDGES_WIDE: tl.constexpr, NODES_HAVE_SLACK: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return LANES features of one head of the message `OP(nodes[column], edges[edge id])` at a position."""
    if OP != "copy_rhs":
        node_row = nodes + at(columns, position) * node_stride + head * node_head_stride
        if NODES_HAVE_SLACK:  # a masked load has its buffer cleared first, which ends the overlap of fetches
            message = fetch_vector(node_row, feature, None, NODES_WIDE, LANES)
        else:
            message = fetch_vector(node_row, feature, mask, NODES_WIDE, LANES)
    if OP != "copy_lhs":
        edge_row = edges + at(edge_ids, position) * edge_stride + head * edge_head_stride
        edge_value = fetch_vector(edge_row, feature, mask, EDGES_WIDE, LANES)
        if OP == "copy_rhs":
            message = edge_value
        else:
            message = combine(message, edge_value, OP)
    return message


@triton.jit
def _accumulate_positions(
    result: tl.tensor, winner: tl.tensor, start: tl.tensor, stop: tl.tensor, UNROLL: tl.constexpr,
    head: tl.tensor, feature: tl.tensor, mask: tl.tensor, winners: tl.tensor,
    columns: tl.tensor, nodes: tl.tensor, node_stride: tl.tensor, node_head_stride: tl.tensor,
    edge_ids: tl.tensor, edges: tl.tensor, edge_stride: tl.tensor, edge_head_stride: tl.tensor,
    OP: tl.constexpr, NODES_WIDE: tl.constexpr, EDGES_WIDE: tl.constexpr, NODES_HAVE_SLACK: tl.constexpr,
    REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> tuple:  # fmt: skip
    """Return `result` and `winner` after the messages from `start` to `stop`, which are a multiple of UNROLL."""
    for position in range(start, stop, UNROLL):
        for k in tl.static_range(UNROLL):
            message = _fetch_message(
                position + k, head, feature, mask,
                columns, nodes, node_stride, node_head_stride, edge_ids, edges, edge_stride, edge_head_stride,
                OP, NODES_WIDE, EDGES_WIDE, NODES_HAVE_SLACK, LANES,
            )  # fmt: skip
            if OP == "copy_lhs":
                message_id = at(columns, position + k)
            else:
                message_id = at(edge_ids, position + k)
            result, winner = accumulate(result, winner, message, message_id.to(winner.dtype), winners, REDUCE)
    return result, winner


@triton.jit(
    do_not_specialize=[
        "node_stride", "node_head_stride", "edge_stride", "edge_head_stride", "num_rows", "divisor", "heads", "width",
    ]
)  # fmt: skip
def reduce_rows(
    columns: tl.tensor, nodes: tl.tensor, node_stride: tl.int64, node_head_stride: tl.int64,
    edge_ids: tl.tensor, edges: tl.tensor, edge_stride: tl.int64, edge_head_stride: tl.int64,
    indptr: tl.tensor, num_rows: tl.int64, addend: tl.tensor, divisor: tl.int64,
    out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor,
    heads: tl.int64, width: tl.int64, is_wanted: tl.tensor,
    OP: tl.constexpr, NODES_WIDE: tl.constexpr, EDGES_WIDE: tl.constexpr, REDUCE: tl.constexpr, UNROLL: tl.constexpr,
    NODES_HAVE_SLACK: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Reduce the messages `OP(nodes[column], edges[edge id])` of each CSR row into `out`, (num_rows, heads, width).

    Programs take equal shares of the rows and edges (`cuts.py`), one row at a time. LANES features of a row's result
    stay in the Unified Buffer (the core's local memory), while its messages are fetched UNROLL at a time.

    Args:
        indptr, columns, edge_ids: the graph in CSR form. If `edge_ids` is None, `edges` is in CSR order.
        nodes, edges: the features, each with its strides between rows and between heads, in elements.
        winners: like `out`, to receive the id of the message that reached each maximum or minimum; or None.
        pieces, piece_winners: (2 * programs, heads * width), to receive the partial results and winners of each
            program's first and last row, which `merge_pieces` finishes. None if programs take only whole rows.
        is_wanted: (num_rows,) 1 or 0, or None for all rows. The result of a row with a 0 is undefined.
        OP: "add", "sub", "mul", "div", "copy_lhs" (the node's features alone) or "copy_rhs" (the edge's).
        REDUCE: "sum", "mean", "max" or "min"; or "hop" for `(sum + addend[row]) / divisor`, or "log_softmax" for
            `log_softmax(sum + addend)`.
        NODES_WIDE, EDGES_WIDE: whether that operand has a vector for each head, and not a scalar.
        NODES_HAVE_SLACK: whether `nodes` may be read past its end, and so needs no mask.
    """
    first_row, last_row, program_start, program_stop = rows_between_cuts(indptr, num_rows, pieces)
    for row in range(first_row, last_row + 1):
        begin = tl.maximum(at(indptr, row), program_start)
        end = tl.minimum(at(indptr, row + 1), program_stop)
        unrolled_end = end - (end - begin) % UNROLL
        wanted_heads = heads
        if is_wanted is not None:
            wanted_heads = heads * at(is_wanted, row)  # with 0, the loop skips the row
        for head in range(wanted_heads):
            for feature in range(0, width, LANES):
                mask = lanes_below(width - feature, LANES)
                result, winner = start_row(out, indptr, REDUCE, LANES)
                result, winner = _accumulate_positions(
                    result, winner, begin, unrolled_end, UNROLL, head, feature, mask, winners,
                    columns, nodes, node_stride, node_head_stride, edge_ids, edges, edge_stride, edge_head_stride,
                    OP, NODES_WIDE, EDGES_WIDE, NODES_HAVE_SLACK, REDUCE, LANES,
                )  # fmt: skip
                if UNROLL > 1:  # the rest, one by one
                    result, winner = _accumulate_positions(
                        result, winner, unrolled_end, end, 1, head, feature, mask, winners,
                        columns, nodes, node_stride, node_head_stride, edge_ids, edges, edge_stride, edge_head_stride,
                        OP, NODES_WIDE, EDGES_WIDE, NODES_HAVE_SLACK, REDUCE, LANES,
                    )  # fmt: skip
                store_row(
                    result, winner, row, head * width + feature, width - feature, heads * width, first_row, last_row,
                    indptr, addend, divisor, out, winners, pieces, piece_winners, REDUCE, LANES,
                )  # fmt: skip
