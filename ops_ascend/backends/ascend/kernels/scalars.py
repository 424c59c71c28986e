"""Index arithmetic on int64 scalars, which all kernels share."""

import triton
import triton.language as tl


@triton.jit
def program_range(count: tl.tensor) -> tuple:
    """Cut `range(count)` into an equal range for each launched program, and return this program's (start, stop)."""
    per_program = (count + tl.num_programs(0) - 1) // tl.num_programs(0)
    start = tl.minimum(tl.program_id(0) * per_program, count)
    return start, tl.minimum(start + per_program, count)


@triton.jit
def at(ids: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Read `ids[index]` as an int64 scalar. If `ids` is None, return the index itself."""
    if ids is None:
        value = tl.cast(index, tl.int64)
    else:
        value = tl.load(ids + index).to(tl.int64)
    return value


@triton.jit
def aligned(size: tl.tensor, ALIGN: tl.constexpr) -> tl.tensor:
    """Return `size`, which is a multiple of ALIGN, in a form that shows this to the compiler; see `Runs.constants`."""
    return size // ALIGN * ALIGN
