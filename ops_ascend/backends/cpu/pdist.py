"""The p-norm distances between all pairs of rows, and their gradient.

The pairs (i, j) with i < j are in the order of `torch.pdist`: (0, 1), (0, 2), ..., (1, 2), ...
"""

from __future__ import annotations

from typing import Any

from numba.extending import register_jitable
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import even_ranges, floor_power_of_two
from ops_ascend.backends.cpu.vector import full, load, store, unpack
from ops_ascend.backends.cpu.vector_math import apply, power, reduce_lanes, where, zero_first
from ops_ascend.backends.norms import norm_name
from ops_ascend.checks import computed_type
from ops_ascend.runtime.host_memory import empty

MAX_DISTANCE_LANES = 16  # in each of the four sums that the forward kernel holds
MAX_GRADIENT_LANES = 32


@register_jitable
def pair_index(i: int, j: int, n: int) -> int:
    """Return the index of the pair (i, j), with i < j < n, in the order (0, 1), (0, 2), ..., (1, 2), ... of n rows."""
    pairs_of_earlier_rows = i * (2 * n - i - 1) // 2
    return pairs_of_earlier_rows + j - i - 1


@register_jitable
def row_of_pair(index: int, n: int) -> int:
    """Return i for the pair (i, j) at `index` in the order (0, 1), (0, 2), ..., (1, 2), ... of all pairs of n rows.

    It bisects in integers, which is exact where the closed form, with a square root in floats, is not.
    """
    low = 0
    high = n - 1
    while high - low > 1:
        middle = (low + high) // 2
        if pair_index(middle, middle + 1, n) <= index:
            low = middle
        else:
            high = middle
    return low


def _pdist_kernel(signature: str, norm: str, lanes: int) -> Body:
    """Build the kernel of `pdist`, for a norm that `norm_name` has named.

    Threads take equal ranges of pairs. Four consecutive rows meet each later row at once, so that it is loaded once for
    all four, and their four sums stay in registers.
    """
    is_zero_norm = norm == "zero"
    is_one_norm = norm == "one"
    is_two_norm = norm == "two"
    is_max_norm = norm == "max"
    is_power_norm = norm == "power"

    def body(packed: int, start: int, stop: int) -> None:
        x, out, n, width, p = unpack(packed, signature)
        zeros = full(out, 0, lanes)

        def accumulate(total: Any, difference: Any) -> Any:
            if is_two_norm:
                return total + difference * difference
            magnitude = apply("fabs", difference)
            if is_one_norm:
                return total + magnitude
            if is_zero_norm:
                return total + where(magnitude, ">", 0, 1, magnitude)  # 0 and NaN stay as they are
            if is_max_norm:
                return where(magnitude, ">", total, magnitude, total)
            return total + power(magnitude, p)

        def store_distance(total: Any, i: int, j: int) -> None:
            # Of the four rows, some may not lie before j, and some pairs may belong to another range.
            if i < j and start <= pair_index(i, j, n) < stop:
                distance = reduce_lanes("max", total) if is_max_norm else reduce_lanes("sum", total)
                if is_two_norm:
                    distance = apply("sqrt", distance)
                elif is_power_norm:
                    distance = power(distance, 1 / p)
                store(out, pair_index(i, j, n), distance)

        for i in range(row_of_pair(start, n), row_of_pair(stop - 1, n) + 1, 4):
            offset_0 = i * width
            offset_1 = min(i + 1, n - 1) * width
            offset_2 = min(i + 2, n - 1) * width
            offset_3 = min(i + 3, n - 1) * width
            for j in range(i + 1, n):
                sum_0 = sum_1 = sum_2 = sum_3 = zeros
                for feature in range(0, width - lanes + 1, lanes):
                    x_j = load(x, j * width + feature, lanes)
                    sum_0 = accumulate(sum_0, load(x, offset_0 + feature, lanes) - x_j)
                    sum_1 = accumulate(sum_1, load(x, offset_1 + feature, lanes) - x_j)
                    sum_2 = accumulate(sum_2, load(x, offset_2 + feature, lanes) - x_j)
                    sum_3 = accumulate(sum_3, load(x, offset_3 + feature, lanes) - x_j)
                if width % lanes:
                    feature = width - lanes
                    overlap = lanes - width % lanes  # lanes that the tile before has already added
                    x_j = load(x, j * width + feature, lanes)
                    sum_0 = accumulate(sum_0, zero_first(overlap, load(x, offset_0 + feature, lanes) - x_j))
                    sum_1 = accumulate(sum_1, zero_first(overlap, load(x, offset_1 + feature, lanes) - x_j))
                    sum_2 = accumulate(sum_2, zero_first(overlap, load(x, offset_2 + feature, lanes) - x_j))
                    sum_3 = accumulate(sum_3, zero_first(overlap, load(x, offset_3 + feature, lanes) - x_j))
                store_distance(sum_0, i, j)
                store_distance(sum_1, i + 1, j)
                store_distance(sum_2, i + 2, j)
                store_distance(sum_3, i + 3, j)

    return body


def pdist(x: Tensor, p: float) -> Tensor:
    """Return the p-norm distance of each pair of rows of x, which is (n, width) with n >= 2.

    The result is (n * (n - 1) / 2,), in the order of `torch.pdist`. It is float64 if x is, and else float32.
    """
    n, width = x.shape
    num_pairs = n * (n - 1) // 2
    out = empty((num_pairs,), computed_type(x))
    # A range that ends inside a group of four rows computes all their pairs, so ranges are few and long.
    ranges = even_ranges(num_pairs, num_pairs * width, most=max(1, n // 64))
    lanes = min(MAX_DISTANCE_LANES, floor_power_of_two(width))
    launch(_pdist_kernel, (norm_name(p), lanes), ranges, x, out, n, width, p)
    return out


def _pdist_backward_kernel(signature: str, norm: str, lanes: int) -> Body:
    """Build the kernel of `pdist_backward`.

    Threads take ranges of rows. One tile of a row's gradient stays in registers while all other rows pass. So each pair
    is computed twice, once for each of its rows, and no two threads write to one row.

    The derivative of a distance for an element d of the difference is sign(d) * (|d| / distance)^(p - 1), and is taken
    to be 0 where d or the distance is 0.
    """
    is_one_norm = norm == "one"
    is_two_norm = norm == "two"
    is_max_norm = norm == "max"

    def body(packed: int, start: int, stop: int) -> None:
        x, distances, grad, out, n, width, p = unpack(packed, signature)
        zeros = full(grad, 0, lanes)
        for tile_start in range(0, width, lanes):
            feature = min(tile_start, width - lanes)
            for i in range(start, stop):
                x_i = load(x, i * width + feature, lanes)
                total = zeros
                for j in range(n):
                    if i == j:
                        continue
                    pair = pair_index(min(i, j), max(i, j), n)
                    distance = load(distances, pair, 1)
                    pair_grad = load(grad, pair, 1)
                    difference = x_i - load(x, j * width + feature, lanes)
                    if is_two_norm:
                        total = total + difference * where(distance, "==", 0, 0, pair_grad / distance)
                        continue
                    magnitude = apply("fabs", difference)
                    slope = zeros + pair_grad  # in every lane
                    if is_max_norm:
                        slope = where(magnitude, "==", distance, slope, zeros)
                    elif not is_one_norm:
                        slope = where(distance, "==", 0, 0, slope * power(magnitude / distance, p - 1))
                    signed_slope = where(difference, ">", 0, slope, zeros - slope)
                    total = total + where(difference, "==", 0, 0, signed_slope)
                store(out, i * width + feature, total)

    return body


def pdist_backward(x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
    """Compute the backward pass of `pdist`, the p-norm distances between all pairs of rows of x.

    Args:
        x: (n, width) points.
        p: the order of the norm, above 0. It may be infinite.
        distances: (n * (n - 1) / 2,) the result of `pdist(x, p)`.
        grad: the loss's gradient for `distances`, in the same shape.

    Returns:
        The loss's gradient for x, (n, width) in the dtype of x.
    """
    n, width = x.shape
    out = empty(x.shape, x.dtype)
    ranges = even_ranges(n, n * n * width, most=max(1, n // 32))
    lanes = min(MAX_GRADIENT_LANES, floor_power_of_two(width))
    launch(_pdist_backward_kernel, (norm_name(p), lanes), ranges, x, distances, grad, out, n, width, p)
    return out
