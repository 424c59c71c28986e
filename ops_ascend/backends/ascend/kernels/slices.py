"""Reduce messages into TILE rows at once. A step fetches one edge of each row, and one vector pass takes them in.

The rows' results stay in the Unified Buffer, beside two tiles of fetched rows that take turns.
"""

import triton
import triton.language as tl

from .rows import take_in
from .tiles import (
    aligned,
    at,
    between,
    by_edge,
    cells_of,
    combine,
    filled,
    in_sixteens,
    kept,
    lanes_below,
    one_if_positive,
    picked,
    share_of,
    widened,
)


@triton.jit
def _start_tile(
    number: tl.tensor, out: tl.tensor, indptr: tl.tensor, REDUCE: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr
) -> tuple:
    """The results of no messages, and their winners. With one lane, the rows lie along the vector.

    A constant tile would be kept in the Unified Buffer for the whole launch, so these seem to depend on `number`, which
    is not negative.
    """
    zero = tl.minimum(number, 0).to(tl.int32)
    start, winner = zero.to(filled(out, 0.0, 1).dtype), (zero - 1).to(indptr.dtype.element_ty)
    if REDUCE == "max":
        start -= float("inf")
    if REDUCE == "min":
        start += float("inf")
    if LANES == 1:
        result, winners = tl.broadcast_to(start, (TILE,)), tl.broadcast_to(winner, (TILE,))
    else:
        result, winners = tl.broadcast_to(start, (TILE, LANES)), tl.broadcast_to(winner, (TILE, LANES))
    return result, winners


@triton.jit
def _cells(rows: tl.tensor, count: tl.tensor, columns: tl.tensor, TILE: tl.constexpr, LANES: tl.constexpr) -> tuple:
    """The places of a tile in a table of `columns`, and the mask of its first `rows` and `count` lanes."""
    cells, inside = tl.arange(0, TILE), lanes_below(rows, TILE)
    if LANES > 1:
        cells = cells[:, None] * columns + tl.arange(0, LANES)[None, :]
        inside = inside[:, None] & lanes_below(count, LANES)[None, :]
    return cells, inside


@triton.jit
def _log_softmax(logits: tl.tensor, count: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """Of the first `count` lanes of each row."""
    logits = tl.where(between(count * 0, count, LANES)[None, :], logits, float("-inf"))
    logits -= tl.max(logits, 1)[:, None]
    return logits - tl.log(tl.sum(tl.exp(logits), 1))[:, None]


@triton.jit
def _ids(
    ids: tl.tensor, base: tl.tensor, positions: tl.tensor, BY_SCALAR: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """A step's ids: those at `positions`, or else the TILE from `base` on."""
    if positions is not None:
        if ids is None:
            found = tl.reshape(positions, (TILE,))
        else:
            found = tl.reshape(tl.load(ids + positions), (TILE,))
    elif BY_SCALAR:  # the minimum changes nothing, but hides from the compiler that one DMA would do
        places = tl.arange(0, TILE // 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        found = tl.reshape(tl.load(ids + base + tl.minimum(places, TILE)), (TILE,))
    else:
        found = tl.load(ids + base + tl.arange(0, TILE))
    return found


@triton.jit(
    do_not_specialize=["x_row", "x_head", "w_row", "w_head", "rows", "terms", "runs", "width", "out_head", "height"]
)
def reduce_slices(
    columns: tl.tensor, x: tl.tensor, x_row: tl.int64, x_head: tl.int64,
    edge_ids: tl.tensor, w: tl.tensor, w_row: tl.int64, w_head: tl.int64, x_winners: tl.tensor,
    indptr: tl.tensor, rows: tl.int64, addend: tl.tensor, terms: tl.int64, out: tl.tensor, winners: tl.tensor,
    runs: tl.int64, width: tl.int64, out_head: tl.int64,
    bounds: tl.tensor, tasks: tl.tensor, lengths: tl.tensor, height: tl.int64,
    OP: tl.constexpr, X_KIND: tl.constexpr, W_KIND: tl.constexpr, REDUCE: tl.constexpr, BY_SCALAR: tl.constexpr,
    ALIGN: tl.constexpr, SPAN: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """One level of a plan; see `slice_plan.Level`.

    `columns` and `edge_ids` lie by slot, and with no `edge_ids` so do the weights `w`. Where `x` holds partial results,
    `x_winners` holds their winners. BY_SCALAR has the scalar unit read the columns, for tiles of so few rows that a
    wait for their DMA would be a large share of a step.

    With no plan, it reads the graph's own compressed rows, and every tile takes `height` steps.
    """
    slot, out_head = tl.arange(0, TILE), aligned(out_head, ALIGN)
    if X_KIND == "row":
        x_row, x_head = aligned(x_row, ALIGN), aligned(x_head, ALIGN)
    if W_KIND == "row":
        w_row, w_head = aligned(w_row, ALIGN), aligned(w_head, ALIGN)
    if tasks is None:
        start, stop = share_of((rows + TILE - 1) // TILE)
    else:
        start, stop = at(bounds, tl.program_id(0)), at(bounds, tl.program_id(0) + 1)
    for task in range(start, stop):
        if tasks is None:
            row, steps, last = tl.cast(task, tl.int64) * TILE, height, tl.load(indptr + rows) - 1
            firsts = tl.load(indptr + row + slot, mask=lanes_below(rows - row, TILE), other=0)
            degrees = tl.load(indptr + row + 1 + slot, mask=lanes_below(rows - row, TILE), other=0) - firsts
            begin, whole = row * 0, row * 0
        else:
            row, begin = at(tasks, 4 * task), at(tasks, 4 * task + 1)
            whole, steps = at(tasks, 4 * task + 2), at(tasks, 4 * task + 3)
        if REDUCE == "mean":
            counts = tl.load(indptr + row + 1 + slot, mask=lanes_below(rows - row, TILE))
            counts -= tl.load(indptr + row + slot, mask=lanes_below(rows - row, TILE))
        for run in range(runs):
            for first in range(0, width, LANES):
                corner = (row * runs + run) * out_head + first
                cells, inside = _cells(rows - row, out_head - first, runs * out_head, TILE, LANES)
                result, winner = _start_tile(row + run + first, out, indptr, REDUCE, TILE, LANES)
                if REDUCE == "hop" and addend is not None:
                    added = widened(tl.load(addend + corner + cells, mask=inside))
                for step in range(steps):
                    base, positions = begin + step * height, None
                    if tasks is None:
                        positions = tl.minimum(in_sixteens(firsts, TILE) + tl.cast(step, firsts.dtype), last)
                    if OP != "copy_lhs":
                        if edge_ids is None and tasks is not None:
                            other = by_edge(widened(tl.load(w + base + slot)), LANES)
                        else:
                            edges = _ids(edge_ids, base, positions, False, TILE)
                    if OP != "copy_rhs":
                        sources = _ids(columns, base, positions, BY_SCALAR, TILE)
                        value = picked(x + run * x_head, sources, x_row, first, width, X_KIND, SPAN, TILE, LANES)
                    if OP != "copy_lhs":
                        if edge_ids is not None or tasks is None:
                            other = picked(w + run * w_head, edges, w_row, first, width, W_KIND, SPAN, TILE, LANES)
                        if OP == "copy_rhs":
                            value = other
                        else:
                            value = combine(value, other, OP)
                    if step >= whole:
                        if tasks is not None:
                            degrees = tl.load(lengths + row + slot)
                        live = one_if_positive(degrees.to(tl.int32) - tl.cast(step, tl.int32))
                        value = kept(value, by_edge(live, LANES), REDUCE)
                    name = winner
                    if x_winners is not None:
                        name = cells_of(x_winners + run * x_head, sources, x_row, first, TILE, LANES)
                    elif winners is not None:
                        if OP == "copy_lhs":
                            name = by_edge(_ids(columns, base, positions, False, TILE), LANES)
                        else:
                            name = by_edge(edges, LANES)
                    result, winner = take_in(result, winner, value, name, winners, REDUCE)
                if REDUCE == "mean":
                    result *= by_edge(1.0 / tl.maximum(counts.to(tl.int32).to(result.dtype), 1.0), LANES)
                if REDUCE == "hop":
                    if addend is not None:
                        result += added
                    result *= 1.0 / terms.to(tl.int32).to(result.dtype)
                if REDUCE == "log_softmax":
                    bias = widened(tl.load(addend + tl.arange(0, LANES), mask=lanes_below(width, LANES)))
                    result = _log_softmax(result + bias[None, :], width, LANES)
                tl.store(out + corner + cells, result.to(out.dtype.element_ty), mask=inside)
                if winners is not None:
                    tl.store(winners + corner + cells, winner, mask=inside)
