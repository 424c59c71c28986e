"""How the plain reduction shares a graph among programs (Merrill and Garland's merge path, SC 2016).

Each row and each edge counts as one unit of *work*, so row r starts after `indptr[r] + r` units. *Cuts* divide the work
equally: program p works from cut p to cut p + 1. Each finds its two cuts by bisection, so a graph needs no plan.
"""

import triton
import triton.language as tl

from .scalars import at


@triton.jit
def work_per_program(indptr: tl.tensor, num_rows: tl.tensor) -> tl.tensor:
    """Return the units of work from one cut to the next."""
    return (at(indptr, num_rows) + num_rows + tl.num_programs(0) - 1) // tl.num_programs(0)


@triton.jit
def row_at_work(indptr: tl.tensor, num_rows: tl.tensor, work: tl.tensor) -> tl.tensor:
    """Return the row in which the unit of work number `work` lies, or `num_rows` if that is past the graph's end.

    Each row and each edge of the CSR graph counts as one unit of work, so row r starts after `indptr[r] + r` units.
    """
    low = tl.cast(num_rows * 0, tl.int64)
    high = tl.cast(num_rows + 1, tl.int64)
    while high - low > 1:
        middle = (low + high) // 2
        if at(indptr, middle) + middle <= work:
            low = middle
        else:
            high = middle
    # The minimum changes nothing, but triton-ascend 3.2.0 aborts if a `for` starts from the bare result of a `while`.
    return tl.minimum(low, num_rows)


@triton.jit
def rows_between_cuts(indptr: tl.tensor, num_rows: tl.tensor, pieces: tl.tensor) -> tuple:
    """Find this program's share of a graph, when the work is cut into an equal part for each program of the launch.

    Each row and each edge of the CSR graph counts as one unit of work.

    Args:
        indptr: (num_rows + 1,) the graph's CSR row offsets.
        pieces: the buffer for partial results of split rows, which is only tested for None. With None, each cut moves
            back to the start of its row. Otherwise a cut may split a row.

    Returns:
        (first_row, last_row, start, stop): its rows, including `last_row`, and the range of its edges in CSR order.
    """
    work_start = tl.program_id(0) * work_per_program(indptr, num_rows)
    work_stop = work_start + work_per_program(indptr, num_rows)
    first_row = row_at_work(indptr, num_rows, work_start)
    last_row = row_at_work(indptr, num_rows, work_stop)
    if pieces is None:
        start = at(indptr, first_row)
        stop = at(indptr, last_row)
        last_row -= 1
    else:
        first_row = tl.minimum(first_row, num_rows - 1)
        last_row = tl.minimum(last_row, num_rows - 1)
        start = tl.minimum(work_start - first_row, at(indptr, first_row + 1))
        stop = tl.minimum(work_stop - last_row, at(indptr, last_row + 1))
    return first_row, last_row, start, stop
