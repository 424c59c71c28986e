"""The p-norm distances between all pairs of rows of an (n, width) x, and their gradient, in plain and tiled variants.

The pairs (i, j) with i < j are in the order of `torch.pdist`. NORM comes from `norms.norm_name`. `p` points to the
exponent if NORM is "power", and is None otherwise.
"""

import triton
import triton.language as tl

from .fetches import fetch_tile, fetch_vector
from .scalars import program_range
from .tiles import filled, lanes_below, lanes_between, padded


@triton.jit
def pair_index(i: tl.tensor, j: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Return the index of the pair of rows i < j among all pairs of n rows, in the order (0, 1), (0, 2), ..."""
    pairs_of_earlier_rows = i * (2 * n - i - 1) // 2
    return pairs_of_earlier_rows + j - i - 1


@triton.jit
def row_of_pair(index: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Return i for the pair of rows i < j at `index` among all pairs of n rows, in the order (0, 1), (0, 2), ...

    A bisection in int64 scalars is exact where the closed form, with a square root in floats, is not.
    """
    low = n * 0
    high = n - 1
    for _ in range(32):  # enough for any n whose pairs int64 can count
        middle = (low + high) // 2
        if pair_index(middle, middle + 1, n) <= index:
            low = middle
        else:
            high = middle
    return low


@triton.jit
def _power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Raise bases that are not negative to a power. A base of 0 gives 0 for any exponent."""
    return tl.where(base == 0, 0.0, tl.exp(exponent * tl.log(base)))


@triton.jit
def _accumulate_norm(total: tl.tensor, magnitude: tl.tensor, p: tl.tensor, NORM: tl.constexpr) -> tl.tensor:
    """Add `magnitude ** p` to each lane of `total`. The zero norm counts non-zeros, and "max" keeps the larger."""
    if NORM == "zero":
        total += tl.where(magnitude > 0, 1.0, magnitude)  # 0 and NaN stay as they are
    elif NORM == "one":
        total += magnitude
    elif NORM == "two":
        total += magnitude * magnitude
    elif NORM == "max":
        total = tl.where(magnitude > total, magnitude, total)
    else:
        total += _power(magnitude, tl.load(p))
    return total


@triton.jit
def _slope(difference: tl.tensor, distance: tl.tensor, p: tl.tensor, NORM: tl.constexpr) -> tl.tensor:
    """Return the derivative of a distance for each element d of the difference: sign(d) * (|d| / distance)^(p - 1).

    For p = 2 it returns d, since the caller's gradient is already divided by the distance.
    """
    slope = tl.where(difference > 0, 1.0, tl.where(difference < 0, -1.0, difference))  # the sign, which keeps NaN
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
    """Write the p-norm distance of each pair of rows of x to `out`, without the final p-th root.

    Programs take equal ranges of pairs, one pair at a time. A vector of sums stays in the Unified Buffer
    (the core's local memory) while the features of the two rows pass.

    Args:
        x: (n, width) vectors.
        out: (n * (n - 1) / 2,), in the order of `torch.pdist`.
        NORM: the norm: "zero", "one", "two", "max", or "power" for any other exponent.
        p: a pointer to the exponent if NORM is "power", and else None.
        LANES: how many features are computed at a time.
    """
    start, stop = program_range(n * (n - 1) // 2)
    for i in range(row_of_pair(start, n), row_of_pair(stop - 1, n) + 1):
        pair_base = pair_index(tl.cast(i, tl.int64), 0, n)  # the pair (i, j) has the index `pair_base + j`
        for j in range(tl.maximum(start - pair_base, i + 1), tl.minimum(stop - pair_base, n)):
            total = filled(out, 0.0, LANES)
            for feature in range(0, width, LANES):
                mask = lanes_below(width - feature, LANES)
                x_i = fetch_vector(x + i * width, feature, mask, True, LANES)
                x_j = fetch_vector(x + j * width, feature, mask, True, LANES)
                magnitude = padded(tl.abs(x_i - x_j), width - feature, 0.0, LANES)
                total = _accumulate_norm(total, magnitude, p, NORM)
            if NORM == "max":
                result = tl.max(total, 0, keep_dims=True)
            else:
                result = tl.sum(total, 0, keep_dims=True)
            tl.store(out + pair_base + j + tl.arange(0, 1), result)


@triton.jit(do_not_specialize=["n", "width"])
def pair_gradients(
    x: tl.tensor, p: tl.tensor, distances: tl.tensor, grad: tl.tensor, out: tl.tensor, n: tl.int64, width: tl.int64,
    NORM: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Write the (n, width) gradient for x of its rows' pairwise p-norm distances to `out`.

    Programs take equal ranges of rows. A vector of one row's gradient stays in the Unified Buffer
    (the core's local memory) while all other rows pass, one at a time. So each pair is computed twice, and no two
    programs write to one row.

    Args:
        x: (n, width) vectors.
        distances: (n * (n - 1) / 2,) the pairs' distances, in the order of `torch.pdist`. No distance may be 0.
        grad: the gradient for `distances`. For p = 2 the caller has already divided it by them.
        NORM: the norm: "zero", "one", "two", "max", or "power" for any other exponent.
        p: a pointer to the exponent if NORM is "power", and else None.
        LANES: how many features are computed at a time.
    """
    start, stop = program_range(n)
    for i in range(start, stop):
        for feature in range(0, width, LANES):
            mask = lanes_below(width - feature, LANES)
            x_i = fetch_vector(x + i * width, feature, mask, True, LANES)
            total = filled(grad, 0.0, LANES)
            for k in range(n - 1):
                j = tl.cast(k, tl.int64) + tl.minimum(tl.maximum(k - i + 1, 0), 1)  # k, or from i on k + 1
                pair = pair_index(tl.minimum(j, i), tl.maximum(j, i), n)
                difference = x_i - fetch_vector(x + j * width, feature, mask, True, LANES)
                total += _slope(difference, tl.load(distances + pair), p, NORM) * tl.load(grad + pair)
            tl.store(out + i * width + feature + tl.arange(0, LANES), total.to(out.dtype.element_ty), mask=mask)


@triton.jit(do_not_specialize=["n", "width"])
def distance_tiles(
    x: tl.tensor, p: tl.tensor, out: tl.tensor, n: tl.int64, width: tl.int64,
    NORM: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Write the p-norm distance of each pair of rows of x to `out`, without the final p-th root, TILE pairs at a time.

    Programs take equal ranges of pairs, and set each row against TILE later rows. One copy brings those rows, their
    sums stay in the Unified Buffer (the core's local memory), and one copy stores the results.

    Args:
        x: (n, width) vectors.
        out: (n * (n - 1) / 2,), in the order of `torch.pdist`.
        NORM: the norm: "zero", "one", "two", "max", or "power" for any other exponent.
        p: a pointer to the exponent if NORM is "power", and else None.
        LANES: how many features are computed at a time.
    """
    start, stop = program_range(n * (n - 1) // 2)
    for i in range(row_of_pair(start, n), row_of_pair(stop - 1, n) + 1):
        pair_base = pair_index(tl.cast(i, tl.int64), 0, n)  # the pair (i, j) has the index `pair_base + j`
        j_stop = tl.minimum(stop - pair_base, n)
        for j in range(tl.maximum(start - pair_base, i + 1), j_stop, TILE):
            total = tl.broadcast_to(filled(out, 0.0, LANES)[None, :], (TILE, LANES))
            for feature in range(0, width, LANES):
                x_i = fetch_vector(x + i * width, feature, lanes_below(width - feature, LANES), True, LANES)
                x_j = fetch_tile(None, None, x, width, j, j_stop - j, feature, width, "vector", LANES, TILE, LANES)
                is_in_row = lanes_between(width * 0, width - feature, LANES)[None, :]
                magnitudes = tl.where(is_in_row, tl.abs(x_i[None, :] - x_j), 0.0)
                total = _accumulate_norm(total, magnitudes, p, NORM)
            if NORM == "max":
                result = tl.max(total, 1)
            else:
                result = tl.sum(total, 1)
            tl.store(out + pair_base + j + tl.arange(0, TILE), result, mask=lanes_below(j_stop - j, TILE))


@triton.jit(do_not_specialize=["n", "width"])
def gradient_tiles(
    x: tl.tensor, p: tl.tensor, distances: tl.tensor, grad: tl.tensor, out: tl.tensor, n: tl.int64, width: tl.int64,
    NORM: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Write the (n, width) gradient for x of its rows' pairwise p-norm distances to `out`, TILE pairs at a time.

    Programs take equal ranges of rows. A vector of one row's gradient stays in the Unified Buffer
    (the core's local memory), and each copy brings TILE other rows. Their pairs are not consecutive, so the scalar unit
    loads those distances and gradients one by one.

    Args:
        x: (n, width) vectors.
        distances: (n * (n - 1) / 2,) the pairs' distances, in the order of `torch.pdist`. No distance may be 0.
        grad: the gradient for `distances`. For p = 2 the caller has already divided it by them.
        NORM: the norm: "zero", "one", "two", "max", or "power" for any other exponent.
        p: a pointer to the exponent if NORM is "power", and else None.
        LANES: how many features are computed at a time.
    """
    start, stop = program_range(n)
    for row in range(start, stop):
        i = tl.cast(row, tl.int64)
        for feature in range(0, width, LANES):
            mask = lanes_below(width - feature, LANES)
            x_i = fetch_vector(x + i * width, feature, mask, True, LANES)
            total = filled(grad, 0.0, LANES)
            for j in range(0, n, TILE):
                # The tile may hold row i itself, and rows past the end. The clamps give those a valid pair to load.
                other_rows = tl.minimum(tl.cast(j, tl.int32) + tl.arange(0, TILE), (n - 1).to(tl.int32))
                lower = tl.minimum(other_rows, i.to(tl.int32))
                upper = tl.maximum(other_rows, i.to(tl.int32))
                pairs = tl.maximum(pair_index(lower.to(tl.int64), upper.to(tl.int64), n), 0)
                differences = x_i[None, :] - fetch_tile(
                    None, None, x, width, j, n - j, feature, width, "vector", LANES, TILE, LANES
                )
                slopes = _slope(differences, tl.load(distances + pairs)[:, None], p, NORM)
                pair_grads = slopes * tl.load(grad + pairs)[:, None]
                is_before_i = lanes_between(n * 0, tl.maximum(i - j, 0), TILE)
                is_after_i = lanes_between(tl.minimum(i + 1 - j, TILE), n - j, TILE)
                total += tl.sum(tl.where((is_before_i | is_after_i)[:, None], pair_grads, 0.0), 0)
            tl.store(out + i * width + feature + tl.arange(0, LANES), total.to(out.dtype.element_ty), mask=mask)
