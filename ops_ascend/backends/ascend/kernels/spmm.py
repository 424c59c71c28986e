"""Reduce messages into rows, in two launches and with no atomics, so the result is the same every time."""

import triton
import triton.language as tl

from .tiles import at, combine, fetch, filled, lanes_below, padded, widened


@triton.jit
def _start(pieces: tl.tensor, indptr: tl.tensor, REDUCE: tl.constexpr, LANES: tl.constexpr) -> tuple:
    """The result of no messages, and its winners."""
    if REDUCE == "max":
        result = filled(pieces, float("-inf"), LANES)
    elif REDUCE == "min":
        result = filled(pieces, float("inf"), LANES)
    else:
        result = filled(pieces, 0.0, LANES)
    return result, tl.full((LANES,), -1, indptr.dtype.element_ty)


@triton.jit
def _contest(best: tl.tensor, winner: tl.tensor, value: tl.tensor, name: tl.tensor, REDUCE: tl.constexpr) -> tuple:
    """The first to reach the extreme keeps it, and NaN never wins."""
    if REDUCE == "max":  # noqa: SIM108
        wins = value > best
    else:
        wins = value < best
    return tl.where(wins, value, best), tl.where(wins, name, winner)


@triton.jit
def _finish(
    result: tl.tensor, degree: tl.tensor, bias: tl.tensor, width: tl.tensor, REDUCE: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    if REDUCE == "mean":
        result = result / tl.maximum(degree, 1).to(tl.int32).to(result.dtype)
    if REDUCE == "log_softmax":
        result = result + widened(tl.load(bias + tl.arange(0, LANES), mask=lanes_below(width, LANES)))
        result = padded(result, width, float("-inf"), LANES)
        result = result - tl.max(result, 0)
        result = result - tl.log(tl.broadcast_to(tl.sum(tl.exp(result), 0), (LANES,)))
    return result


@triton.jit(do_not_specialize=["x_row", "x_head", "w_row", "w_head", "heads", "width"])
def reduce_rows(
    cut_rows: tl.tensor, cut_positions: tl.tensor, indptr: tl.tensor,
    columns: tl.tensor, x: tl.tensor, x_row: tl.int64, x_head: tl.int64,
    edge_ids: tl.tensor, w: tl.tensor, w_row: tl.int64, w_head: tl.int64,
    bias: tl.tensor, out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor,
    heads: tl.int64, width: tl.int64,
    OP: tl.constexpr, X_WIDE: tl.constexpr, W_WIDE: tl.constexpr, REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """A program works between two cuts of the plan. One tile of a row stays in the Unified Buffer, with a DMA per edge.

    The rows at its two cuts may be shared with other programs. Those go to `pieces`, for `merge_pieces`.
    """
    program, lane = tl.program_id(0).to(tl.int64), tl.arange(0, LANES)
    first_row, last_row = at(cut_rows, program), at(cut_rows, program + 1)
    low, high = at(cut_positions, program), at(cut_positions, program + 1)
    for row in range(first_row, last_row + 1):
        begin, end = tl.maximum(at(indptr, row), low), tl.minimum(at(indptr, row + 1), high)
        for head in range(heads):
            for first in range(0, width, LANES):
                inside = lanes_below(width - first, LANES)
                result, winner = _start(pieces, indptr, REDUCE, LANES)
                for k in range(begin, end):
                    if OP == "copy_lhs":
                        name = at(columns, k)
                        value = fetch(x + name * x_row + head * x_head, first, inside, X_WIDE, LANES)
                    else:
                        name = at(edge_ids, k)
                        value = fetch(w + name * w_row + head * w_head, first, inside, W_WIDE, LANES)
                        if OP != "copy_rhs":
                            node = fetch(x + at(columns, k) * x_row + head * x_head, first, inside, X_WIDE, LANES)
                            value = combine(node, value, OP)
                    if winners is None:
                        result += value
                    else:
                        result, winner = _contest(result, winner, value, name.to(winner.dtype), REDUCE)
                if (row > first_row) & (row < last_row):
                    cell = (row * heads + head) * width + first
                    final = _finish(result, end - begin, bias, width, REDUCE, LANES)
                    tl.store(out + cell + lane, final.to(out.dtype.element_ty), mask=inside)
                    if winners is not None:
                        tl.store(winners + cell + lane, winner, mask=inside)
                else:
                    cell = ((2 * program + tl.minimum(row - first_row, 1)) * heads + head) * width + first
                    tl.store(pieces + cell + lane, result, mask=inside)
                    if winners is not None:
                        tl.store(piece_winners + cell + lane, winner, mask=inside)


@triton.jit(do_not_specialize=["heads", "width"])
def merge_pieces(
    cut_rows: tl.tensor, stops: tl.tensor, indptr: tl.tensor,
    bias: tl.tensor, out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor,
    heads: tl.int64, width: tl.int64, REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """A row's first cut merges its pieces in order: the previous program's last row, then the first rows after."""
    lane, programs = tl.arange(0, LANES), tl.num_programs(0).to(tl.int64)
    for cut in range(tl.program_id(0).to(tl.int64), programs + 1, programs):
        row, stop = at(cut_rows, cut), at(stops, cut)
        if stop >= 0:
            degree = at(indptr, row + 1) - at(indptr, row)
            for head in range(heads):
                for first in range(0, width, LANES):
                    inside = lanes_below(width - first, LANES)
                    result, winner = _start(pieces, indptr, REDUCE, LANES)
                    for owner in range(tl.maximum(cut - 1, 0), stop):
                        piece = ((2 * owner + tl.maximum(cut - owner, 0)) * heads + head) * width + first
                        value = tl.load(pieces + piece + lane, mask=inside)
                        if winners is None:
                            result += value
                        else:
                            names = tl.load(piece_winners + piece + lane, mask=inside)
                            result, winner = _contest(result, winner, value, names, REDUCE)
                    cell = (row * heads + head) * width + first
                    final = _finish(result, degree, bias, width, REDUCE, LANES)
                    tl.store(out + cell + lane, final.to(out.dtype.element_ty), mask=inside)
                    if winners is not None:
                        tl.store(winners + cell + lane, winner, mask=inside)
