"""Distances between all pairs of rows."""

from __future__ import annotations

from typing import Any

from numba.extending import register_jitable
from torch import Tensor

from ops_ascend.backends.norms import norm_name
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import even_ranges
from ops_ascend.backends.cpu.vector import full, load, store, unpack
from ops_ascend.backends.cpu.vector_math import apply, choose, fold, power, skip
from ops_ascend.checks import computed_type
from ops_ascend.runtime.host_memory import empty


@register_jitable
def pair_index(i: int, j: int, n: int) -> int:
    """The place of the pair i < j."""
    return i * (2 * n - i - 1) // 2 + j - i - 1


@register_jitable
def row_of_pair(index: int, n: int) -> int:
    """The i of the pair at `index`. A bisection in integers is exact where a square root in floats is not."""
    low, high = 0, n - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if pair_index(middle, middle + 1, n) <= index else (low, middle)
    return low


def _pdist(signature: str, norm: str, lanes: int) -> Body:
    """Threads take equal ranges of pairs. Four rows meet each later row at once, with their sums in registers."""
    zero, one, two, maximum = (norm == name for name in ("zero", "one", "two", "max"))

    def body(packed: int, start: int, stop: int) -> None:
        x, out, n, width, p = unpack(packed, signature)
        nothing = full(out, 0, lanes)

        def add(total: Any, difference: Any) -> Any:
            if two:
                return total + difference * difference
            size = apply("fabs", difference)
            if one:
                return total + size
            if zero:
                return total + choose(size, ">", 0, 1, size)
            if maximum:
                return choose(size, ">", total, size, total)
            return total + power(size, p)

        def finish(total: Any, i: int, j: int) -> None:
            if i < j and start <= pair_index(i, j, n) < stop:
                result = fold("max", total) if maximum else fold("sum", total)
                if two:
                    result = apply("sqrt", result)
                elif not (zero or one or maximum):
                    result = power(result, 1 / p)
                store(out, pair_index(i, j, n), result)

        for i in range(row_of_pair(start, n), row_of_pair(stop - 1, n) + 1, 4):
            a, b, c, d = i * width, min(i + 1, n - 1) * width, min(i + 2, n - 1) * width, min(i + 3, n - 1) * width
            for j in range(i + 1, n):
                sum_a = sum_b = sum_c = sum_d = nothing
                for lane in range(0, width - lanes + 1, lanes):
                    other = load(x, j * width + lane, lanes)
                    sum_a = add(sum_a, load(x, a + lane, lanes) - other)
                    sum_b = add(sum_b, load(x, b + lane, lanes) - other)
                    sum_c = add(sum_c, load(x, c + lane, lanes) - other)
                    sum_d = add(sum_d, load(x, d + lane, lanes) - other)
                if width % lanes:
                    lane, covered = width - lanes, lanes - width % lanes
                    other = load(x, j * width + lane, lanes)
                    sum_a = add(sum_a, skip(covered, load(x, a + lane, lanes) - other))
                    sum_b = add(sum_b, skip(covered, load(x, b + lane, lanes) - other))
                    sum_c = add(sum_c, skip(covered, load(x, c + lane, lanes) - other))
                    sum_d = add(sum_d, skip(covered, load(x, d + lane, lanes) - other))
                finish(sum_a, i, j)
                finish(sum_b, i + 1, j)
                finish(sum_c, i + 2, j)
                finish(sum_d, i + 3, j)

    return body


def pdist(x: Tensor, p: float) -> Tensor:
    n, width = x.shape
    out = empty((n * (n - 1) // 2,), computed_type(x))
    # A range that ends inside four rows computes all of them, so ranges are few and long.
    ranges = even_ranges(len(out), len(out) * width, most=max(1, n // 64))
    launch(_pdist, (norm_name(p), min(16, 1 << width.bit_length() - 1)), ranges, x, out, n, width, p)
    return out


def _pdist_backward(signature: str, norm: str, lanes: int) -> Body:
    """Threads take ranges of rows. One tile of a row's gradient stays in registers while all other rows pass."""
    one, two, maximum = (norm == name for name in ("one", "two", "max"))

    def body(packed: int, start: int, stop: int) -> None:
        x, distances, grad, out, n, width, p = unpack(packed, signature)
        nothing = full(grad, 0, lanes)
        for first in range(0, width, lanes):
            lane = min(first, width - lanes)
            for i in range(start, stop):
                mine, total = load(x, i * width + lane, lanes), nothing
                for j in range(n):
                    if i == j:
                        continue
                    pair = pair_index(min(i, j), max(i, j), n)
                    length, weight = load(distances, pair, 1), load(grad, pair, 1)
                    difference = mine - load(x, j * width + lane, lanes)
                    if two:
                        total = total + difference * choose(length, "==", 0, 0, weight / length)
                        continue
                    size, slope = apply("fabs", difference), nothing + weight
                    if maximum:
                        slope = choose(size, "==", length, slope, nothing)
                    elif not one:
                        slope = choose(length, "==", 0, 0, slope * power(size / length, p - 1))
                    total = total + choose(difference, "==", 0, 0, choose(difference, ">", 0, slope, nothing - slope))
                store(out, i * width + lane, total)

    return body


def pdist_backward(x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
    (n, width), out = x.shape, empty(x.shape, x.dtype)
    ranges = even_ranges(n, n * n * width, most=max(1, n // 32))
    constants = norm_name(p), min(32, 1 << width.bit_length() - 1)
    launch(_pdist_backward, constants, ranges, x, distances, grad, out, n, width, p)
    return out
