"""The life of one row's result in a reduction: its start, its updates, its store, and the merge of a split row.

`Reduction` in `reduction.py` explains REDUCE and the arguments `out`, `winners`, `addend` and `divisor`.

A row that a cut may split (see `cuts.py`) has a partial result from each program that works on it. These go to
`pieces`, which is (2 * programs, out_width): program p writes that of its first row at 2p, and that of its last row,
if it is another, at 2p + 1. `piece_winners` holds their winners.
"""

import triton
import triton.language as tl

from .cuts import row_at_work, work_per_program
from .scalars import at
from .tiles import filled, lanes_below, padded, widened


@triton.jit
def start_row(out: tl.tensor, indptr: tl.tensor, REDUCE: tl.constexpr, LANES: tl.constexpr) -> tuple:
    """Return the initial (result, winner) of a reduction over a row's edges, both (LANES,).

    `result` is -inf if REDUCE is "max", inf if it is "min", and else 0. It is float64 if `out` points to float64, and
    else float32. `winner`, the id of the message that holds the extreme, is -1 in the dtype of `indptr`. Neither
    pointer is read.
    """
    if REDUCE == "max":
        result = filled(out, float("-inf"), LANES)
    elif REDUCE == "min":
        result = filled(out, float("inf"), LANES)
    else:
        result = filled(out, 0.0, LANES)
    return result, tl.full((LANES,), -1, indptr.dtype.element_ty)


@triton.jit
def accumulate(
    result: tl.tensor, winner: tl.tensor, message: tl.tensor, message_id: tl.tensor, winners: tl.tensor,
    REDUCE: tl.constexpr,
) -> tuple:  # fmt: skip
    """Fold one more message into a running sum, maximum or minimum, and return the new (result, winner).

    Args:
        result: the running values, as a vector or a two-dimensional block.
        winner: for each value, the id of the first message that reached the extreme.
        message, message_id: the new values and their id, which broadcast against `result`.
        winners: the kernel's output pointer for winners, or None; it is not accessed. With it, NaN never wins. With
            None, `winner` stays as it is, and a maximum is cheaper but may or may not keep a NaN.
        REDUCE: "max", "min" (which needs `winners`), or any other name for a sum.
    """
    if winners is not None:
        if REDUCE == "max":
            wins = message > result
        else:
            wins = message < result
        result = tl.where(wins, message, result)
        winner = tl.where(wins, message_id, winner)
    elif REDUCE == "max":
        result = tl.maximum(result, message)
    else:
        result += message
    return result, winner


@triton.jit
def _finish_row(
    result: tl.tensor, winner: tl.tensor, row: tl.tensor, feature: tl.tensor, count: tl.tensor, out_width: tl.tensor,
    indptr: tl.tensor, addend: tl.tensor, divisor: tl.tensor, out: tl.tensor, winners: tl.tensor,
    REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Apply REDUCE's last step to the result of all a row's messages, and store up to `count` lanes at `feature`."""
    offset = row * out_width + feature
    lane = tl.arange(0, LANES)
    mask = lanes_below(count, LANES)
    if REDUCE == "mean":
        degree = at(indptr, row + 1) - at(indptr, row)
        result = result / tl.maximum(degree, 1).to(tl.int32).to(result.dtype)
    if REDUCE == "hop":
        if addend is not None:
            result = result + widened(tl.load(addend + offset + lane, mask=mask))
        result = result / divisor.to(tl.int32).to(result.dtype)
    if REDUCE == "log_softmax":  # the whole row is in this one vector
        result = padded(result + widened(tl.load(addend + lane, mask=mask)), count, float("-inf"), LANES)
        result = result - tl.max(result, 0)
        result = result - tl.log(tl.broadcast_to(tl.sum(tl.exp(result), 0), (LANES,)))
    tl.store(out + offset + lane, result.to(out.dtype.element_ty), mask=mask)
    if winners is not None:
        tl.store(winners + offset + lane, winner, mask=mask)


@triton.jit
def store_row(
    result: tl.tensor, winner: tl.tensor, row: tl.tensor, feature: tl.tensor, count: tl.tensor, out_width: tl.tensor,
    first_row: tl.tensor, last_row: tl.tensor, indptr: tl.tensor, addend: tl.tensor, divisor: tl.tensor,
    out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor,
    REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Store up to LANES features of a row's reduced messages: in `out` if the row is complete, and else in `pieces`.

    Args:
        result, winner: (LANES,) the sums or extremes, and the ids of the messages that reached the extremes.
        row, feature: where the values start in `out`, which is (num_rows, out_width).
        count: how many of the values are valid. It may be over LANES.
        first_row, last_row: this program's first and last row, which other programs may share.
        indptr: the graph's CSR row offsets, which give a mean its divisor.
        winners: like `out`, to receive `winner`; or None.
        pieces, piece_winners: (2 * programs, out_width), to receive the values of those two rows for `merge_pieces`.
            None if programs take only whole rows.
        REDUCE: decides the last step for a complete row. It is "sum", "mean", "max" or "min"; or "hop" for
            `(sum + addend[row]) / divisor`, or "log_softmax" for `log_softmax(sum + addend)`.
    """
    if pieces is None:
        _finish_row(
            result, winner, row, feature, count, out_width, indptr, addend, divisor, out, winners, REDUCE, LANES
        )
    elif (row > first_row) & (row < last_row):
        _finish_row(
            result, winner, row, feature, count, out_width, indptr, addend, divisor, out, winners, REDUCE, LANES
        )
    else:
        piece = 2 * tl.program_id(0).to(tl.int64) + tl.minimum(row - first_row, 1)
        offset = piece * out_width + feature
        tl.store(pieces + offset + tl.arange(0, LANES), result, mask=lanes_below(count, LANES))
        if winners is not None:
            tl.store(piece_winners + offset + tl.arange(0, LANES), winner, mask=lanes_below(count, LANES))


@triton.jit(do_not_specialize=["num_rows", "divisor", "out_width"])
def merge_pieces(
    indptr: tl.tensor, num_rows: tl.int64, addend: tl.tensor, divisor: tl.int64,
    out: tl.tensor, winners: tl.tensor, pieces: tl.tensor, piece_winners: tl.tensor, out_width: tl.int64,
    REDUCE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Merge the partial results (pieces) of the rows that `reduce_rows` split among programs, and write them to `out`.

    It needs the same number of programs as that launch. Cut p is where program p began its work there. Here program p
    takes the row at cut p, if no earlier cut lies in that row, and program 0 also takes the cut at the graph's end.
    LANES features of the result stay in the Unified Buffer (the core's local memory) while the row's pieces pass in
    order. There are no atomics, so the result is the same every time.

    Args:
        indptr: the graph's CSR row offsets.
        out: (num_rows, out_width).
        winners: like `out`, to receive the id of the message that reached each maximum or minimum; or None.
        pieces, piece_winners: (2 * programs, out_width) the results and winners of each program's first and last row.
        REDUCE: "sum", "mean", "max" or "min"; or "hop" for `(sum + addend[row]) / divisor`, or "log_softmax" for
            `log_softmax(sum + addend)`.
    """
    lane = tl.arange(0, LANES)
    programs = tl.num_programs(0).to(tl.int64)
    cut_spacing = work_per_program(indptr, num_rows)
    for cut in range(tl.program_id(0).to(tl.int64), programs + 1, programs):
        row = tl.minimum(row_at_work(indptr, num_rows, cut * cut_spacing), num_rows - 1)
        if (cut - 1) * cut_spacing < at(indptr, row) + row:  # the cut before lies before this row
            first_program_after_row = (at(indptr, row + 1) + row + cut_spacing) // cut_spacing
            for feature in range(0, out_width, LANES):
                mask = lanes_below(out_width - feature, LANES)
                result, winner = start_row(out, indptr, REDUCE, LANES)
                for program in range(tl.maximum(cut - 1, 0), first_program_after_row):
                    # It is the last row of the program before the cut, and the first row of those after it.
                    piece = 2 * program + tl.maximum(cut - program, 0)
                    offset = piece * out_width + feature
                    piece_result = tl.load(pieces + offset + lane, mask=mask)
                    piece_winner = winner  # unused without `winners`
                    if winners is not None:
                        piece_winner = tl.load(piece_winners + offset + lane, mask=mask)
                    result, winner = accumulate(result, winner, piece_result, piece_winner, winners, REDUCE)
                _finish_row(
                    result, winner, row, feature, out_width - feature, out_width,
                    indptr, addend, divisor, out, winners, REDUCE, LANES,
                )  # fmt: skip
