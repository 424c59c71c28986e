"""The tiled variant of a reduction, which takes TILE rows at once.

`backends/slice_plan.py` explains slices, levels, slots and tasks.
"""

import triton
import triton.language as tl

from .fetches import gather_operand, gather_vectors, in_sixteens
from .rows import accumulate
from .scalars import aligned, at, program_range
from .tiles import as_column, combine, filled, kept, lanes_below, lanes_between, one_if_positive, widened


@triton.jit
def _start_tile(
    loop_index: tl.tensor, out: tl.tensor, indptr: tl.tensor,
    REDUCE: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> tuple:  # fmt: skip
    """Return the tiles of results and of winners for no messages. The two pointers only give their types.

    A constant tile would take room in the Unified Buffer for the whole launch. So these are computed from `loop_index`,
    which may be any number that is not negative and that changes from tile to tile.
    """
    zero = tl.minimum(loop_index, 0).to(tl.int32)
    identity = zero.to(filled(out, 0.0, 1).dtype)
    no_winner = (zero - 1).to(indptr.dtype.element_ty)
    if REDUCE == "max":
        identity -= float("inf")
    if REDUCE == "min":
        identity += float("inf")
    if LANES == 1:
        result = tl.broadcast_to(identity, (TILE,))
        winner = tl.broadcast_to(no_winner, (TILE,))
    else:
        result = tl.broadcast_to(identity, (TILE, LANES))
        winner = tl.broadcast_to(no_winner, (TILE, LANES))
    return result, winner


@triton.jit
def _tile_offsets(
    rows_left: tl.tensor, features_left: tl.tensor, stride: tl.tensor, TILE: tl.constexpr, LANES: tl.constexpr
) -> tuple:
    """Return a tile's offsets from its corner in a table with that row stride, and the mask of those in the table."""
    offsets = tl.arange(0, TILE)
    mask = lanes_below(rows_left, TILE)
    if LANES > 1:
        offsets = offsets[:, None] * stride + tl.arange(0, LANES)[None, :]
        mask = mask[:, None] & lanes_below(features_left, LANES)[None, :]
    return offsets, mask


@triton.jit
def _log_softmax(logits: tl.tensor, count: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """Take the log-softmax over the first `count` lanes of each row of a (TILE, LANES) tile."""
    logits = tl.where(lanes_between(count * 0, count, LANES)[None, :], logits, float("-inf"))
    logits -= tl.max(logits, 1)[:, None]
    return logits - tl.log(tl.sum(tl.exp(logits), 1))[:, None]


@triton.jit
def _ids_of_step(
    ids: tl.tensor, slot: tl.tensor, positions: tl.tensor, BY_SCALAR: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """Load the (TILE,) ids of one step. With a plan, `positions` is None and they are consecutive from `slot` on.

    Without a plan they are `ids[positions]`, or the positions themselves if `ids` is None.
    """
    if positions is not None:
        if ids is None:
            step_ids = tl.reshape(positions, (TILE,))
        else:
            step_ids = tl.reshape(tl.load(ids + positions), (TILE,))
    elif BY_SCALAR:
        # The minimum changes nothing, but it hides from the compiler that one DMA would do.
        tile_rows = tl.arange(0, TILE // 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        step_ids = tl.reshape(tl.load(ids + slot + tl.minimum(tile_rows, TILE)), (TILE,))
    else:
        step_ids = tl.load(ids + slot + tl.arange(0, TILE))
    return step_ids


@triton.jit(
    do_not_specialize=[
        "node_stride", "node_run_stride", "edge_stride", "edge_run_stride",
        "num_rows", "divisor", "num_runs", "width", "out_run_stride", "height",
    ]
)  # fmt: skip
def reduce_slices(
    columns: tl.tensor, nodes: tl.tensor, node_stride: tl.int64, node_run_stride: tl.int64,
    edge_ids: tl.tensor, edges: tl.tensor, edge_stride: tl.int64, edge_run_stride: tl.int64, node_winners: tl.tensor,
    indptr: tl.tensor, num_rows: tl.int64, addend: tl.tensor, divisor: tl.int64, out: tl.tensor, winners: tl.tensor,
    num_runs: tl.int64, width: tl.int64, out_run_stride: tl.int64,
    bounds: tl.tensor, tasks: tl.tensor, lengths: tl.tensor, height: tl.int64,
    OP: tl.constexpr, NODE_KIND: tl.constexpr, EDGE_KIND: tl.constexpr, REDUCE: tl.constexpr, BY_SCALAR: tl.constexpr,
    ALIGN: tl.constexpr, SPAN: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Reduce the messages `OP(nodes[column], edges[edge id])` of each row into `out`, for TILE rows at a time.

    A program takes tasks of TILE rows. In step k it fetches LANES features of the k-th message of each of those rows,
    and one vector pass adds them all. That tile (block) of results stays in the Unified Buffer
    (the core's local memory), beside two tiles of fetched rows that take turns.

    A plan (`slice_plan.py`) lays the rows out in slices, which are groups of `height` rows, with a slot for each step
    of each row. It may take several launches, called levels. Without a plan, `bounds`, `tasks` and `lengths` are None.
    Programs then take equal ranges of the rows of `indptr`, `columns` and `edge_ids` are in CSR order, and every task
    takes `height` steps.

    Args:
        columns, edge_ids: by slot, the rows of `nodes` and `edges` to read. If `edge_ids` is None in a plan, `edges`
            has a scalar for each slot.
        nodes: the node features in the first level, and partial results in later levels.
        node_winners: the `winners` of those partial results, or None.
        out: (num_rows, num_runs, out_run_stride).
        winners: like `out`, to receive the id of the message that reached each maximum or minimum; or None.
        num_runs, width: a row is `num_runs` runs of `width` consecutive features. A run is one head, or all heads.
        bounds, tasks: program p runs `tasks[bounds[p]:bounds[p + 1]]`. A task is its first row, its first slot, and the
            lengths of its shortest and its longest row.
        lengths: each row's number of messages.
        OP: "add", "sub", "mul", "div", "copy_lhs" (the node's features alone) or "copy_rhs" (the edge's).
        NODE_KIND, EDGE_KIND: what a row of that operand holds: "vector" (a value for each feature), "per_head"
            (one for each head) or "scalar" (one in all).
        REDUCE: "sum", "mean", "max" or "min"; or "hop" for `(sum + addend[row]) / divisor`, or "log_softmax" for
            `log_softmax(sum + addend)`.
        BY_SCALAR: whether the scalar unit loads the columns one by one. That is for tiles of 16 or 32 rows, where the
            wait for a bulk copy of the columns would be a large part of a step.
        ALIGN: a number that divides `out_run_stride` and the strides of "vector" operands.
        SPAN: for "per_head", how many consecutive features one value covers.
    """
    tile_row = tl.arange(0, TILE)
    out_run_stride = aligned(out_run_stride, ALIGN)
    if NODE_KIND == "vector":
        node_stride = aligned(node_stride, ALIGN)
        node_run_stride = aligned(node_run_stride, ALIGN)
    if EDGE_KIND == "vector":
        edge_stride = aligned(edge_stride, ALIGN)
        edge_run_stride = aligned(edge_run_stride, ALIGN)
    if tasks is None:
        start, stop = program_range((num_rows + TILE - 1) // TILE)
    else:
        start = at(bounds, tl.program_id(0))
        stop = at(bounds, tl.program_id(0) + 1)

    for task in range(start, stop):
        # `row` is the task's first row. Every one of its rows has an entry in the first `full_steps` steps.
        if tasks is None:
            row = tl.cast(task, tl.int64) * TILE
            steps = height
            last_position = tl.load(indptr + num_rows) - 1
            row_starts = tl.load(indptr + row + tile_row, mask=lanes_below(num_rows - row, TILE), other=0)
            row_ends = tl.load(indptr + row + 1 + tile_row, mask=lanes_below(num_rows - row, TILE), other=0)
            row_lengths = row_ends - row_starts
            first_slot = row * 0
            full_steps = row * 0
        else:
            row = at(tasks, 4 * task)
            first_slot = at(tasks, 4 * task + 1)
            full_steps = at(tasks, 4 * task + 2)
            steps = at(tasks, 4 * task + 3)
        if REDUCE == "mean":  # in a last level, a row's entries are partial results and not its edges
            degrees = tl.load(indptr + row + 1 + tile_row, mask=lanes_below(num_rows - row, TILE))
            degrees -= tl.load(indptr + row + tile_row, mask=lanes_below(num_rows - row, TILE))

        for run in range(num_runs):
            for feature in range(0, width, LANES):
                corner = (row * num_runs + run) * out_run_stride + feature
                offsets, mask = _tile_offsets(
                    num_rows - row, out_run_stride - feature, num_runs * out_run_stride, TILE, LANES
                )
                result, winner = _start_tile(row + run + feature, out, indptr, REDUCE, TILE, LANES)
                if REDUCE == "hop" and addend is not None:
                    addend_tile = widened(tl.load(addend + corner + offsets, mask=mask))

                for step in range(steps):
                    slot = first_slot + step * height
                    positions = None
                    if tasks is None:  # past its end, a row reads those of later rows, which are cleared below
                        positions = in_sixteens(row_starts, TILE) + tl.cast(step, row_starts.dtype)
                        positions = tl.minimum(positions, last_position)

                    # Both operands' ids are requested before either gather, so that they share one wait.
                    if OP != "copy_lhs":
                        if edge_ids is None and tasks is not None:
                            edge_operand = as_column(widened(tl.load(edges + slot + tile_row)), LANES)
                        else:
                            edge_rows = _ids_of_step(edge_ids, slot, positions, False, TILE)
                    if OP != "copy_rhs":
                        node_rows = _ids_of_step(columns, slot, positions, BY_SCALAR, TILE)
                        messages = gather_operand(
                            nodes + run * node_run_stride, node_rows, node_stride, feature, width,
                            NODE_KIND, SPAN, TILE, LANES,
                        )  # fmt: skip
                    if OP != "copy_lhs":
                        if edge_ids is not None or tasks is None:
                            edge_operand = gather_operand(
                                edges + run * edge_run_stride, edge_rows, edge_stride, feature, width,
                                EDGE_KIND, SPAN, TILE, LANES,
                            )  # fmt: skip
                        if OP == "copy_rhs":
                            messages = edge_operand
                        else:
                            messages = combine(messages, edge_operand, OP)

                    # A row that has ended fetched a value that is not its own, and may be a NaN or an infinity.
                    if step >= full_steps:
                        if tasks is not None:
                            row_lengths = tl.load(lengths + row + tile_row)
                        has_entry = one_if_positive(row_lengths.to(tl.int32) - tl.cast(step, tl.int32))
                        messages = kept(messages, as_column(has_entry, LANES), REDUCE)

                    message_ids = winner  # unused without `winners`
                    if node_winners is not None:
                        message_ids = gather_vectors(
                            node_winners + run * node_run_stride, node_rows, node_stride, feature, TILE, LANES
                        )
                    elif winners is not None:
                        if OP == "copy_lhs":
                            message_ids = as_column(_ids_of_step(columns, slot, positions, False, TILE), LANES)
                        else:
                            message_ids = as_column(edge_rows, LANES)
                    result, winner = accumulate(result, winner, messages, message_ids, winners, REDUCE)

                if REDUCE == "mean":
                    result *= as_column(1.0 / tl.maximum(degrees.to(tl.int32).to(result.dtype), 1.0), LANES)
                if REDUCE == "hop":
                    if addend is not None:
                        result += addend_tile
                    result *= 1.0 / divisor.to(tl.int32).to(result.dtype)
                if REDUCE == "log_softmax":  # whole rows are in this one tile
                    bias = widened(tl.load(addend + tl.arange(0, LANES), mask=lanes_below(width, LANES)))
                    result = _log_softmax(result + bias[None, :], width, LANES)
                tl.store(out + corner + offsets, result.to(out.dtype.element_ty), mask=mask)
                if winners is not None:
                    tl.store(winners + corner + offsets, winner, mask=mask)
