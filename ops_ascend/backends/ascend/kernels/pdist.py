"""Distances between all pairs of rows."""

import triton
import triton.language as tl

from .tiles import between, fetch, filled, gather, lanes_below, padded, share_of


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


@triton.jit
def _add_sizes(total: tl.tensor, size: tl.tensor, p: tl.tensor, NORM: tl.constexpr) -> tl.tensor:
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
    return total


@triton.jit
def _slope(difference: tl.tensor, distance: tl.tensor, p: tl.tensor, NORM: tl.constexpr) -> tl.tensor:
    slope = tl.where(difference > 0, 1.0, tl.where(difference < 0, -1.0, difference))
    if NORM == "two":
        slope = difference
    elif NORM == "max":
        slope = tl.where(tl.abs(difference) == distance, slope, 0.0)
    elif NORM == "power":
        slope = slope * _power(tl.abs(difference) / distance, tl.load(p) - 1)
    return slope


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
                total = _add_sizes(total, size, p, NORM)
            if NORM == "max":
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
                total += _slope(difference, tl.load(distances + pair), p, NORM) * tl.load(grad + pair)
            tl.store(out + i * width + first + tl.arange(0, LANES), total.to(out.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["n", "width"])
def distance_tiles(
    x: tl.tensor, p: tl.tensor, out: tl.tensor, n: tl.int64, width: tl.int64,
    NORM: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """As `pair_distances`, against TILE rows at a time: one DMA brings them, and one takes their results."""
    start, stop = share_of(n * (n - 1) // 2)
    for i in range(row_of_pair(start, n), row_of_pair(stop - 1, n) + 1):
        before = pair_index(tl.cast(i, tl.int64), 0, n)
        end = tl.minimum(stop - before, n)
        for j in range(tl.maximum(start - before, i + 1), end, TILE):
            total = tl.broadcast_to(filled(out, 0.0, LANES)[None, :], (TILE, LANES))
            for first in range(0, width, LANES):
                mine = fetch(x + i * width, first, lanes_below(width - first, LANES), True, LANES)
                others = gather(None, None, x, width, j, end - j, first, width, "row", LANES, TILE, LANES)
                real = between(width * 0, width - first, LANES)[None, :]
                total = _add_sizes(total, tl.where(real, tl.abs(mine[None, :] - others), 0.0), p, NORM)
            if NORM == "max":
                result = tl.max(total, 1)
            else:
                result = tl.sum(total, 1)
            tl.store(out + before + j + tl.arange(0, TILE), result, mask=lanes_below(end - j, TILE))


@triton.jit(do_not_specialize=["n", "width"])
def gradient_tiles(
    x: tl.tensor, p: tl.tensor, distances: tl.tensor, grad: tl.tensor, out: tl.tensor, n: tl.int64, width: tl.int64,
    NORM: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """As `pair_gradients`, against TILE rows at a time. The scalar unit picks their pairs' weights."""
    start, stop = share_of(n)
    for row in range(start, stop):
        i = tl.cast(row, tl.int64)
        for first in range(0, width, LANES):
            inside = lanes_below(width - first, LANES)
            mine, total = fetch(x + i * width, first, inside, True, LANES), filled(grad, 0.0, LANES)
            for j in range(0, n, TILE):
                others = tl.minimum(tl.cast(j, tl.int32) + tl.arange(0, TILE), (n - 1).to(tl.int32))
                lower, upper = tl.minimum(others, i.to(tl.int32)), tl.maximum(others, i.to(tl.int32))
                pairs = tl.maximum(pair_index(lower.to(tl.int64), upper.to(tl.int64), n), 0)  # i with i is no pair
                difference = mine[None, :] - gather(
                    None, None, x, width, j, n - j, first, width, "row", LANES, TILE, LANES
                )
                shares = (
                    _slope(difference, tl.load(distances + pairs)[:, None], p, NORM) * tl.load(grad + pairs)[:, None]
                )
                real = between(n * 0, tl.maximum(i - j, 0), TILE) | between(tl.minimum(i + 1 - j, TILE), n - j, TILE)
                total += tl.sum(tl.where(real[:, None], shares, 0.0), 0)
            tl.store(out + i * width + first + tl.arange(0, LANES), total.to(out.dtype.element_ty), mask=inside)
