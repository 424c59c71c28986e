"""Distances between all pairs of rows."""

import triton
import triton.language as tl

from .tiles import fetch, filled, lanes_below, padded, share_of


@triton.jit
def pair_index(i: tl.tensor, j: tl.tensor, n: tl.tensor) -> tl.tensor:
    """The place of the pair i < j."""
    return i * (2 * n - i - 1) // 2 + j - i - 1


@triton.jit
def row_of_pair(index: tl.tensor, n: tl.tensor) -> tl.tensor:
    """The i of the pair at `index`. A bisection in int64 scalars is exact where a square root in floats is not."""
    low, high = n * 0, n - 1
    for _ in range(32):
        middle = (low + high) // 2
        if pair_index(middle, middle + 1, n) <= index:
            low = middle
        else:
            high = middle
    return low


@triton.jit
def _power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """For a base that is not negative. A base of 0 gives 0."""
    return tl.where(base == 0, 0.0, tl.exp(exponent * tl.log(base)))


@triton.jit(do_not_specialize=["n", "width"])
def pair_distances(
    x: tl.tensor, p: tl.tensor, out: tl.tensor, n: tl.int64, width: tl.int64, NORM: tl.constexpr, LANES: tl.constexpr
) -> None:
    """Programs take equal ranges of pairs. One tile of sums stays in the Unified Buffer while a long row passes.

    It leaves out the final root.
    """
    start, stop = share_of(n * (n - 1) // 2)
    for i in range(row_of_pair(start, n), row_of_pair(stop - 1, n) + 1):
        before = pair_index(tl.cast(i, tl.int64), 0, n)
        for j in range(tl.maximum(start - before, i + 1), tl.minimum(stop - before, n)):
            total = filled(out, 0.0, LANES)
            for first in range(0, width, LANES):
                inside = lanes_below(width - first, LANES)
                mine, other = (
                    fetch(x + i * width, first, inside, True, LANES),
                    fetch(x + j * width, first, inside, True, LANES),
                )
                size = padded(tl.abs(mine - other), width - first, 0.0, LANES)
                if NORM == "zero":
                    total += tl.where(size > 0, 1.0, size)
                elif NORM == "one":
                    total += size
                elif NORM == "two":
                    total += size * size
                elif NORM == "max":
                    total = tl.where(size > total, size, total)
                else:
                    total += _power(size, tl.load(p))
            if NORM == "max":  # noqa: SIM108
                result = tl.max(total, 0, keep_dims=True)
            else:
                result = tl.sum(total, 0, keep_dims=True)
            tl.store(out + before + j + tl.arange(0, 1), result)


@triton.jit(do_not_specialize=["n", "width"])
def pair_gradients(
    x: tl.tensor, p: tl.tensor, distances: tl.tensor, grad: tl.tensor, out: tl.tensor, n: tl.int64, width: tl.int64,
    NORM: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Programs take equal ranges of rows. A tile of a row's gradient stays in the Unified Buffer as the others pass.

    For p = 2, `grad` has been divided by the distances.
    """
    start, stop = share_of(n)
    for i in range(start, stop):
        for first in range(0, width, LANES):
            inside = lanes_below(width - first, LANES)
            mine, total = fetch(x + i * width, first, inside, True, LANES), filled(grad, 0.0, LANES)
            for other in range(n - 1):
                j = tl.cast(other, tl.int64) + tl.minimum(tl.maximum(other - i + 1, 0), 1)  # steps over i
                pair = pair_index(tl.minimum(j, i), tl.maximum(j, i), n)
                difference = mine - fetch(x + j * width, first, inside, True, LANES)
                slope = tl.where(difference > 0, 1.0, tl.where(difference < 0, -1.0, difference))
                if NORM == "two":
                    slope = difference
                elif NORM == "max":
                    slope = tl.where(tl.abs(difference) == tl.load(distances + pair), slope, 0.0)
                elif NORM == "power":
                    slope = slope * _power(tl.abs(difference) / tl.load(distances + pair), tl.load(p) - 1)
                total += slope * tl.load(grad + pair)
            tl.store(out + i * width + first + tl.arange(0, LANES), total.to(out.dtype.element_ty), mask=inside)
