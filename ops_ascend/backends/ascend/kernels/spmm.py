"""Reduce messages into one row at a time, with no plan. A program works between two cuts."""

import triton
import triton.language as tl

from .cuts import span_of
from .rows import start_row, store_row, take_in
from .tiles import at, combine, fetch, lanes_below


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
                            if OP == "copy_lhs":
                                name = at(columns, k + j)
                            else:
                                name = at(edge_ids, k + j)
                            result, winner = take_in(result, winner, value, name.to(winner.dtype), winners, REDUCE)
                store_row(
                    result, winner, row, head * width + first, width - first, heads * width, first_row, last_row,
                    indptr, addend, terms, out, winners, pieces, piece_winners, REDUCE, LANES,
                )  # fmt: skip
