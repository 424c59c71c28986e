"""The in-batch softmax and both of its gradients in one pass, with no matrix of logits beyond a few rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from numba.extending import register_jitable
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.processor import registers
from ops_ascend.backends.cpu.vector import at, full, load, store, unpack
from ops_ascend.backends.cpu.vector_math import apply, choose, exp, fold
from ops_ascend.runtime.host_memory import empty

BLOCK = 6  # rows whose sums are in registers together
STRIPE = 8 * BLOCK  # rows whose logits are held at a time
PART = 6 * STRIPE  # rows that a thread takes at a time
SUMMED = 16  # lanes in which a row's sum is kept, on every processor
SKEW = 16  # keeps rows out of each other's cache sets


def _softmax(signature: str, lanes: int, width: int) -> Body:
    """Threads take parts of groups. Each part adds to a gradient of b of its own, so no two write one cell."""

    @njit(inline="never", no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]
    def product(x, x_at, x_row, x_step, y, y_at, y_step, depth, out, out_at, out_row, keep):  # type: ignore[no-untyped-def]
        """Six rows and `lanes` columns of out = xy, plus what `out` held if `keep`."""
        a = b = c = d = e = f = full(out, 0, lanes)
        for k in range(depth):
            row, cell = load(y, y_at + k * y_step, lanes), x_at + k * x_step
            a = a + row * load(x, cell, 1)
            b = b + row * load(x, cell + x_row, 1)
            c = c + row * load(x, cell + 2 * x_row, 1)
            d = d + row * load(x, cell + 3 * x_row, 1)
            e = e + row * load(x, cell + 4 * x_row, 1)
            f = f + row * load(x, cell + 5 * x_row, 1)
        for total in (a, b, c, d, e, f):
            store(out, out_at, total + load(out, out_at, lanes) if keep else total)
            out_at += out_row

    def body(packed: int, start: int, stop: int) -> None:
        parts, a, b, panels, d_a, d_b, sums, scratch, padded = unpack(packed, signature)
        stride = padded + SKEW
        for part in range(start, stop):
            group, first, n = at(parts, 3 * part), at(parts, 3 * part + 1), at(parts, 3 * part + 2)
            logits, base = part * STRIPE * (stride + width), group * padded
            scaled = logits + STRIPE * stride
            for top in range(first, min(first + PART, n), STRIPE):
                rows = min(STRIPE, n - top)
                for j in range(0, n, lanes):
                    for i in range(0, rows, BLOCK):
                        x_at, y_at = (base + top + i) * width, (base + j) * width
                        product(
                            a,
                            x_at,
                            width,
                            1,
                            panels,
                            y_at,
                            lanes,
                            width,
                            scratch,
                            logits + i * stride + j,
                            stride,
                            False,
                        )
                for i in range(rows):
                    here, total = logits + i * stride, full(sums, 0, SUMMED)
                    store(scratch, here + top + i, full(sums, -1e4, 1))
                    store(scratch, here + n, full(sums, -1e4, SUMMED))
                    for j in range(here, here + n, SUMMED):
                        powers = exp(load(scratch, j, SUMMED))
                        store(scratch, j, powers)
                        total = total + powers
                    store(sums, base + top + i, fold("sum", total))
                    for k in range(0, width, SUMMED):
                        share = load(a, (base + top + i) * width + k, SUMMED) / load(sums, base + top + i, 1)
                        store(scratch, scaled + i * width + k, share)
                for k in range(0, width, lanes):
                    for i in range(0, rows, BLOCK):
                        out_at = (base + top + i) * width + k
                        product(
                            scratch,
                            logits + i * stride,
                            stride,
                            1,
                            b,
                            base * width + k,
                            width,
                            n,
                            d_a,
                            out_at,
                            width,
                            False,
                        )
                    for j in range(0, n, BLOCK):
                        out_at = (part * padded + j) * width + k
                        product(
                            scratch,
                            logits + j,
                            1,
                            stride,
                            scratch,
                            scaled + k,
                            width,
                            rows,
                            d_b,
                            out_at,
                            width,
                            top > first,
                        )

    return body


def _lay_out(signature: str, dim: int, lanes: int, width: int) -> Body:
    """Threads take groups. a gets the users' unit vectors times their scales; b and its panels get the items'."""
    step = math.gcd(dim, SUMMED)

    def body(packed: int, start: int, stop: int) -> None:
        starts, users, user_row, items, item_row, scales, a, b, panels, inverses, padded = unpack(packed, signature)
        for group in range(start, stop):
            for place in range(padded):
                row, cell = at(starts, group) + place, (group * padded + place) * width
                for k in range(0, width, SUMMED):
                    store(a, cell + k, full(a, 0, SUMMED))
                    store(b, cell + k, full(a, 0, SUMMED))
                if row < at(starts, group + 1):
                    of_user = of_item = full(a, 0, step)
                    for k in range(0, dim, step):
                        u, v = load(users, row * user_row + k, step), load(items, row * item_row + k, step)
                        of_user, of_item = of_user + u * u, of_item + v * v
                    to_user, to_item = _inverse_length(of_user, a), _inverse_length(of_item, a)
                    store(inverses, 2 * row, to_user)
                    store(inverses, 2 * row + 1, to_item)
                    for k in range(0, dim, step):
                        store(a, cell + k, load(users, row * user_row + k, step) * to_user * load(scales, row, 1))
                        store(b, cell + k, load(items, row * item_row + k, step) * to_item)
                column = cell - place % lanes * (width - 1)
                for k in range(width):
                    store(panels, column + k * lanes, load(b, cell + k, 1))

    return body


@register_jitable
def _inverse_length(squares: Any, like: Any) -> Any:
    """As in `F.normalize`, a length counts as at least 1e-12."""
    length = apply("sqrt", fold("sum", squares))
    return full(like, 1, 1) / choose(length, "<", 1e-12, 1e-12, length)


def _finish(signature: str, dim: int, width: int) -> Body:
    """Threads take groups. The parts' gradients are summed, joined by the pair's own, and taken through the lengths."""
    step = math.gcd(dim, SUMMED)

    def body(packed: int, start: int, stop: int) -> None:
        (starts, users, user_row, scales, b, inverses, d_a, d_b, sums, pull, padded, each,
         losses, d_users, d_items) = unpack(packed, signature)  # fmt: skip
        for group in range(start, stop):
            n = at(starts, group + 1) - at(starts, group)
            for place in range(n):
                row, cell = at(starts, group) + place, (group * padded + place) * width
                total, to_user = load(sums, group * padded + place, 1), load(inverses, 2 * row, 1)
                cosine = along_user = along_item = full(b, 0, step)
                for k in range(0, dim, step):
                    u, v = load(users, row * user_row + k, step) * to_user, load(b, cell + k, step)
                    d_u, d_v = load(d_a, cell + k, step) * (load(scales, row, 1) / total) - v * pull, u * -pull
                    for part in range(group * each, group * each + -(-n // PART)):
                        d_v = d_v + load(d_b, (part * padded + place) * width + k, step)
                    store(d_users, row * dim + k, d_u)
                    store(d_items, row * dim + k, d_v)
                    cosine, along_user, along_item = cosine + u * v, along_user + u * d_u, along_item + v * d_v
                store(losses, row, apply("log", total) - fold("sum", cosine) * pull)
                on_user, on_item = fold("sum", along_user) * to_user, fold("sum", along_item)
                for k in range(0, dim, step):
                    d_u = load(d_users, row * dim + k, step) - load(users, row * user_row + k, step) * on_user
                    d_v = load(d_items, row * dim + k, step) - load(b, cell + k, step) * on_item
                    store(d_users, row * dim + k, d_u * to_user)
                    store(d_items, row * dim + k, d_v * load(inverses, 2 * row + 1, 1))

    return body


def cosine_softmax(
    users: Tensor, items: Tensor, scales: Tensor, pull: float, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    """As the base class's, for float32. Rows may lie apart, as a batch's users and items do."""
    size, count = registers()
    dim, lanes = users.shape[1], max(SUMMED, size // 4 * (4 if count == 32 else 2))
    while lanes > SUMMED and dim % lanes:
        lanes //= 2
    width, padded = -(-dim // lanes) * lanes, -(-(max(sizes) + BLOCK) // lanes) * lanes
    users, items = (x if x.stride(1) == 1 else x.contiguous() for x in (users, items))
    scales, starts = scales.float().contiguous(), torch.from_numpy(np.cumsum([0, *sizes]))
    groups, each = np.arange(len(sizes) + 1), -(-max(sizes) // PART)
    a, b, panels, d_a = empty((4, len(sizes), padded, width), users.dtype)
    d_b, sums = empty((len(sizes), each, padded, width), users.dtype), users.new_empty(len(sizes), padded)
    inverses, losses, grads = (
        users.new_empty(len(users), 2),
        users.new_empty(len(users)),
        empty((2, *users.shape), users.dtype),
    )
    parts = torch.tensor([(group, part * PART, n) for group, n in enumerate(sizes) for part in range(each)])
    scratch, given = empty((len(parts), STRIPE, padded + SKEW + width), users.dtype), (starts, users, users.stride(0))
    launch(
        _lay_out, (dim, lanes, width), groups, *given, items, items.stride(0), scales, a, b, panels, inverses, padded
    )
    launch(_softmax, (lanes, width), np.arange(len(parts) + 1), parts, a, b, panels, d_a, d_b, sums, scratch, padded)
    launch(
        _finish, (dim, width), groups, *given, scales, b, inverses, d_a, d_b, sums, pull, padded, each, losses, *grads
    )
    return losses.sum(), grads
