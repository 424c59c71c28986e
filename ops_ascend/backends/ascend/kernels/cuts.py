"""How rows are shared among programs: equal runs of rows plus non-zeros (Merrill and Garland, SC 2016).

Each program finds its own two cuts by bisection, so a graph needs no plan.
"""

import triton
import triton.language as tl

from .tiles import at


@triton.jit
def run_length(indptr: tl.tensor, rows: tl.tensor) -> tl.tensor:
    return (at(indptr, rows) + rows + tl.num_programs(0) - 1) // tl.num_programs(0)


@triton.jit
def row_at(indptr: tl.tensor, rows: tl.tensor, work: tl.tensor) -> tl.tensor:
    """The last row that starts within that much work; `rows` where it covers them all."""
    low, high = tl.cast(rows * 0, tl.int64), tl.cast(rows + 1, tl.int64)
    while high - low > 1:
        middle = (low + high) // 2
        if at(indptr, middle) + middle <= work:
            low = middle
        else:
            high = middle
    return tl.minimum(low, rows)  # it is no higher, but triton-ascend 3.2.0 aborts on a loop from a `while`'s result


@triton.jit
def span_of(indptr: tl.tensor, rows: tl.tensor, pieces: tl.tensor) -> tuple:
    """This program's first and last row, and its range of positions. Only with `pieces` is a row ever cut."""
    start = tl.program_id(0) * run_length(indptr, rows)
    stop = start + run_length(indptr, rows)
    first, last = row_at(indptr, rows, start), row_at(indptr, rows, stop)
    if pieces is None:
        low, high = at(indptr, first), at(indptr, last)
        last -= 1
    else:
        first, last = tl.minimum(first, rows - 1), tl.minimum(last, rows - 1)
        low, high = tl.minimum(start - first, at(indptr, first + 1)), tl.minimum(stop - last, at(indptr, last + 1))
    return first, last, low, high
