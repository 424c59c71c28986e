"""The in-batch softmax and both of its gradients in one pass, with no matrix of logits beyond a few rows."""

from __future__ import annotations

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.processor import registers
from ops_ascend.backends.cpu.vector import at, full, load, store, unpack
from ops_ascend.backends.cpu.vector_math import exp, fold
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


def others_softmax(a: Tensor, b: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """For float32 (n, dim) rows in groups: each s_k = Σ_{j≠k} exp(a_k·b_j), and the gradients of Σ log s_k."""
    size, count = registers()
    dim, lanes = a.shape[1], max(SUMMED, size // 4 * (4 if count == 32 else 2))
    while lanes > SUMMED and dim % lanes:
        lanes //= 2
    width, padded = -(-dim // lanes) * lanes, -(-(max(sizes) + BLOCK) // lanes) * lanes
    rows = torch.cat([torch.arange(n) + group * padded for group, n in enumerate(sizes)])
    a, b = (x.new_zeros(len(sizes) * padded, width).index_copy_(0, rows, F.pad(x, (0, width - dim))) for x in (a, b))
    panels, each = b.view(-1, lanes, width).mT.contiguous(), -(-max(sizes) // PART)
    parts = torch.tensor([(group, part * PART, n) for group, n in enumerate(sizes) for part in range(each)])
    d_a, d_b, sums = torch.empty_like(a), empty((len(sizes), each, padded, width), a.dtype), a.new_empty(len(a), 1)
    for group, n in enumerate(sizes):
        d_b[group, -(-n // PART) :] = 0
    scratch = empty((len(parts), STRIPE, padded + SKEW + width), a.dtype)
    launch(_softmax, (lanes, width), np.arange(len(parts) + 1), parts, a, b, panels, d_a, d_b, sums, scratch, padded)
    sums = sums.index_select(0, rows)
    return (
        sums,
        d_a.index_select(0, rows)[:, :dim].div_(sums),
        d_b.sum(1).view(-1, width).index_select(0, rows)[:, :dim],
    )
