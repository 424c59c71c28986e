"""Reduce messages into rows. A program works between two cuts; a winner is the position of its edge."""

import triton
import triton.language as tl

from .cuts import span_of
from .rows import contest, start_row, store_row
from .tiles import at, between, by_edge, combine, fetch, gather, lanes_below, places, rows_of


@triton.jit
def _message(
    k: tl.tensor, columns: tl.tensor, x: tl.tensor, x_row: tl.tensor, x_head: tl.tensor,
    edge_ids: tl.tensor, w: tl.tensor, w_row: tl.tensor, w_head: tl.tensor,
    head: tl.tensor, first: tl.tensor, inside: tl.tensor, X_SLACK: tl.constexpr,
    OP: tl.constexpr, X_WIDE: tl.constexpr, W_WIDE: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if OP != "copy_rhs":
        if X_SLACK:  # a masked row is zeroed first, which ends the overlap of fetches
            value = fetch(x + at(columns, k) * x_row + head * x_head, first, None, X_WIDE, LANES)
        else:
            value = fetch(x + at(columns, k) * x_row + head * x_head, first, inside, X_WIDE, LANES)
    if OP != "copy_lhs":
        edge = fetch(w + at(edge_ids, k) * w_row + head * w_head, first, inside, W_WIDE, LANES)
        if OP == "copy_rhs":
            value = edge
        else:
            value = combine(value, edge, OP)
    return value


@triton.jit(do_not_specialize=["x_row", "x_head", "w_row", "w_head", "rows", "terms", "heads", "width"])
def reduce_rows(
    columns: tl.tensor, x: tl.tensor, x_row: tl.int64, x_head: tl.int64,
    edge_ids: tl.tensor, w: tl.tensor, w_row: tl.int64, w_head: tl.int64,
    indptr: tl.tensor, rows: tl.int64, addend: tl.tensor, terms: tl.int64,
    out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor,
    heads: tl.int64, width: tl.int64, wanted: tl.tensor,
    OP: tl.constexpr, X_WIDE: tl.constexpr, W_WIDE: tl.constexpr, REDUCE: tl.constexpr, STEP: tl.constexpr,
    X_SLACK: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Row by row. A row's result stays in the Unified Buffer, and its edges are fetched STEP at a time.

    With `wanted`, rows that have a 0 there are skipped, and their results are undefined.
    """
    first_row, last_row, low, high = span_of(indptr, rows, pieces)
    for row in range(first_row, last_row + 1):
        begin, end = tl.maximum(at(indptr, row), low), tl.minimum(at(indptr, row + 1), high)
        whole, heads_wanted = end - (end - begin) % STEP, heads
        if wanted is not None:
            heads_wanted = heads * at(wanted, row)
        for head in range(heads_wanted):
            for first in range(0, width, LANES):
                inside = lanes_below(width - first, LANES)
                result, winner = start_row(out, indptr, REDUCE, LANES)
                for phase in tl.static_range(1 + (STEP > 1)):  # whole steps, then the rest one by one
                    for k in range(
                        begin + phase * (whole - begin), whole + phase * (end - whole), STEP - phase * (STEP - 1)
                    ):
                        for j in tl.static_range(STEP - phase * (STEP - 1)):
                            value = _message(
                                k + j, columns, x, x_row, x_head, edge_ids, w, w_row, w_head, head, first, inside,
                                X_SLACK, OP, X_WIDE, W_WIDE, LANES,
                            )  # fmt: skip
                            if winners is None:
                                result += value
                            else:
                                result, winner = contest(result, winner, value, tl.cast(k + j, winner.dtype), REDUCE)
                store_row(
                    result, winner, row, head * width + first, width - first, heads * width, first_row, last_row,
                    indptr, addend, terms, out, winners, pieces, piece_winners, REDUCE, LANES,
                )  # fmt: skip


@triton.jit
def _extreme_of(
    values: tl.tensor, mine: tl.tensor, REDUCE: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr
) -> tuple:
    """The extreme over the edges that are `mine`, and the first place in the tile that has it."""
    if REDUCE == "max":
        values = tl.where(mine, values, float("-inf"))
        best = tl.max(values, 0, keep_dims=LANES == 1)
    else:
        values = tl.where(mine, values, float("inf"))
        best = tl.min(values, 0, keep_dims=LANES == 1)
    return best, tl.min(tl.where(values == best, by_edge(places(TILE), LANES), 1.0 * TILE), 0, keep_dims=LANES == 1)


@triton.jit(do_not_specialize=["x_row", "x_head", "w_row", "w_head", "rows", "terms", "runs", "width", "span"])
def reduce_tiles(
    columns: tl.tensor, x: tl.tensor, x_row: tl.int64, x_head: tl.int64,
    edge_ids: tl.tensor, w: tl.tensor, w_row: tl.int64, w_head: tl.int64,
    indptr: tl.tensor, rows: tl.int64, addend: tl.tensor, terms: tl.int64,
    out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor,
    runs: tl.int64, width: tl.int64, span: tl.int64,
    OP: tl.constexpr, X_KIND: tl.constexpr, W_KIND: tl.constexpr, REDUCE: tl.constexpr,
    TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """TILE edges are fetched at once, whichever rows they belong to, so short rows need no padding.

    The tile stays in the Unified Buffer while each of its rows picks and reduces its own edges.
    The graph has at least one edge.
    """
    first_row, last_row, low, high = span_of(indptr, rows, pieces)
    for run in range(runs):
        for first in range(0, width, LANES):
            row = first_row
            result, winner = start_row(out, indptr, REDUCE, LANES)
            for start in range(tl.minimum(low, tl.maximum(high - 1, 0)), tl.maximum(high, 1), TILE):
                base = tl.cast(start, tl.int64)
                count = tl.maximum(high - base, 1)
                sources, ids = rows_of(columns, base, count, TILE), rows_of(edge_ids, base, count, TILE)
                if OP != "copy_rhs":
                    values = gather(
                        columns, sources, x, x_row, x_head, run, base, count, first, width, span, X_KIND, TILE, LANES
                    )
                if OP != "copy_lhs":
                    edges = gather(
                        edge_ids, ids, w, w_row, w_head, run, base, count, first, width, span, W_KIND, TILE, LANES
                    )
                    if OP == "copy_rhs":
                        values = edges
                    else:
                        values = combine(values, edges, OP)
                if REDUCE == "max":  # NaN never wins
                    values = tl.where(values > float("-inf"), values, float("-inf"))
                if REDUCE == "min":
                    values = tl.where(values < float("inf"), values, float("inf"))
                unfinished = row
                while (unfinished <= last_row) & (
                    tl.minimum(at(indptr, tl.minimum(unfinished + 1, rows)), high) <= base + TILE
                ):
                    unfinished += 1
                for r in range(row, tl.minimum(unfinished, last_row) + 1):
                    begin, end = tl.maximum(at(indptr, r), low), tl.minimum(at(indptr, r + 1), high)
                    mine = by_edge(between(begin - base, end - base, TILE), LANES)
                    if winners is None:
                        result += tl.sum(tl.where(mine, values, 0.0), 0, keep_dims=LANES == 1)
                    else:
                        best, place = _extreme_of(values, mine, REDUCE, TILE, LANES)
                        position = place.to(tl.int32).to(winner.dtype) + base.to(winner.dtype)
                        result, winner = contest(result, winner, best, position, REDUCE)
                    if r < unfinished:
                        store_row(
                            result, winner, r, run * width + first, width - first, runs * width, first_row, last_row,
                            indptr, addend, terms, out, winners, pieces, piece_winners, REDUCE, LANES,
                        )  # fmt: skip
                        result, winner = start_row(out, indptr, REDUCE, LANES)
                row = unfinished
