"""What the reductions share: a row's result, from its start to its store, and the merging of rows that were cut."""

import triton
import triton.language as tl

from .cuts import row_at, run_length
from .tiles import at, filled, lanes_below, padded, widened


@triton.jit
def start_row(out: tl.tensor, indptr: tl.tensor, REDUCE: tl.constexpr, LANES: tl.constexpr) -> tuple:
    """The result of no messages, and its winners."""
    if REDUCE == "max":
        result = filled(out, float("-inf"), LANES)
    elif REDUCE == "min":
        result = filled(out, float("inf"), LANES)
    else:
        result = filled(out, 0.0, LANES)
    return result, tl.full((LANES,), -1, indptr.dtype.element_ty)


@triton.jit
def take_in(
    result: tl.tensor, winner: tl.tensor, value: tl.tensor, name: tl.tensor, winners: tl.tensor, REDUCE: tl.constexpr
) -> tuple:
    """One more message. The first to reach an extreme keeps it, and NaN never wins.

    A maximum with no `winners` is cheaper, and may or may not keep a NaN.
    """
    if winners is not None:
        if REDUCE == "max":
            wins = value > result
        else:
            wins = value < result
        result, winner = tl.where(wins, value, result), tl.where(wins, name, winner)
    elif REDUCE == "max":
        result = tl.maximum(result, value)
    else:
        result += value
    return result, winner


@triton.jit
def _store_whole(
    result: tl.tensor, winner: tl.tensor, row: tl.tensor, column: tl.tensor, count: tl.tensor, columns: tl.tensor,
    indptr: tl.tensor, addend: tl.tensor, terms: tl.tensor, out: tl.tensor, winners: tl.tensor,
    REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Finish `count` of a row's `columns`. "hop" adds the row of `addend` and divides by `terms`."""
    cell, lane, inside = row * columns + column, tl.arange(0, LANES), lanes_below(count, LANES)
    if REDUCE == "mean":
        result = result / tl.maximum(at(indptr, row + 1) - at(indptr, row), 1).to(tl.int32).to(result.dtype)
    if REDUCE == "hop":
        if addend is not None:
            result = result + widened(tl.load(addend + cell + lane, mask=inside))
        result = result / terms.to(tl.int32).to(result.dtype)
    if REDUCE == "log_softmax":
        result = padded(result + widened(tl.load(addend + lane, mask=inside)), count, float("-inf"), LANES)
        result = result - tl.max(result, 0)
        result = result - tl.log(tl.broadcast_to(tl.sum(tl.exp(result), 0), (LANES,)))
    tl.store(out + cell + lane, result.to(out.dtype.element_ty), mask=inside)
    if winners is not None:
        tl.store(winners + cell + lane, winner, mask=inside)


@triton.jit
def store_row(
    result: tl.tensor, winner: tl.tensor, row: tl.tensor, column: tl.tensor, count: tl.tensor, columns: tl.tensor,
    first_row: tl.tensor, last_row: tl.tensor, indptr: tl.tensor, addend: tl.tensor, terms: tl.tensor,
    out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor,
    REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """The rows at a program's two cuts may be shared with others. Those go to `pieces`, for `merge_pieces`."""
    if pieces is None:
        _store_whole(result, winner, row, column, count, columns, indptr, addend, terms, out, winners, REDUCE, LANES)
    elif (row > first_row) & (row < last_row):
        _store_whole(result, winner, row, column, count, columns, indptr, addend, terms, out, winners, REDUCE, LANES)
    else:
        cell = (2 * tl.program_id(0).to(tl.int64) + tl.minimum(row - first_row, 1)) * columns + column
        tl.store(pieces + cell + tl.arange(0, LANES), result, mask=lanes_below(count, LANES))
        if winners is not None:
            tl.store(piece_winners + cell + tl.arange(0, LANES), winner, mask=lanes_below(count, LANES))


@triton.jit(do_not_specialize=["rows", "terms", "columns"])
def merge_pieces(
    indptr: tl.tensor, rows: tl.int64, addend: tl.tensor, terms: tl.int64,
    out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor, columns: tl.int64,
    REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """A row's first cut merges its pieces in order: the previous program's last row, then the first rows after.

    There are no atomics, so the result is the same every time.
    """
    lane, programs, each = tl.arange(0, LANES), tl.num_programs(0).to(tl.int64), run_length(indptr, rows)
    for cut in range(tl.program_id(0).to(tl.int64), programs + 1, programs):
        row = tl.minimum(row_at(indptr, rows, cut * each), rows - 1)
        if (cut - 1) * each < at(indptr, row) + row:
            stop = (at(indptr, row + 1) + row + each) // each
            for first in range(0, columns, LANES):
                inside = lanes_below(columns - first, LANES)
                result, winner = start_row(out, indptr, REDUCE, LANES)
                for owner in range(tl.maximum(cut - 1, 0), stop):
                    piece = (2 * owner + tl.maximum(cut - owner, 0)) * columns + first
                    value = tl.load(pieces + piece + lane, mask=inside)
                    names = winner
                    if winners is not None:
                        names = tl.load(piece_winners + piece + lane, mask=inside)
                    result, winner = take_in(result, winner, value, names, winners, REDUCE)
                _store_whole(
                    result, winner, row, first, columns - first, columns, indptr, addend, terms, out, winners,
                    REDUCE, LANES,
                )  # fmt: skip
