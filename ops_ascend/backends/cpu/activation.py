"""Batch normalisation, ReLU, dropout and a skip connection, fused into two passes forward and two backward.

Features are float32 (rows, width), and the width is a multiple of `LANES`. Threads take blocks of `BLOCK_ROWS` rows.
Sums over rows are kept for each block, and added up afterwards, so that no bit depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from llvmlite import ir
from numba import types
from torch import Tensor

from ops_ascend.backends.activation import FUSED_WIDTH_STEP, Activation
from ops_ascend.backends.cpu.launch import Argument, Body, launch
from ops_ascend.backends.cpu.plan import ceil_div, even_ranges
from ops_ascend.backends.cpu.sampling import draw
from ops_ascend.backends.cpu.vector import at, full, load, put, store, unpack
from ops_ascend.backends.cpu.vector_math import where
from ops_ascend.backends.cpu.vector_types import F32, I8, I32, Vector, constant_vector, emit_broadcast, primitive
from ops_ascend.runtime.host_memory import empty

LANES = FUSED_WIDTH_STEP  # values whose ReLU and dropout are recorded in one byte
BLOCK_ROWS = 128  # few enough to stay in the cache for a second pass, and to be summed accurately in float32
MIN_VALUES = 2**18  # with fewer, torch's operators take about as long, and need no compiling

# The steps of a 32-bit integer hash (Wellons's lowbias32): a shift to xor with, and then a factor.
_HASH_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B - 2**32))


@primitive
def _uniform(_typing_context: Any, counter: Any) -> Any:
    """Return `LANES` pseudo-random floats in [0, 1), which are hashes of `counter`, `counter + 1` and so on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        bits = emit_broadcast(context, builder, args[0], types.int64, Vector(I32, LANES))
        bits = builder.add(bits, ir.Constant(ir.VectorType(I32, LANES), list(range(LANES))))
        for shift, factor in _HASH_ROUNDS:
            bits = builder.xor(bits, builder.lshr(bits, constant_vector(I32, shift, LANES)))
            bits = builder.mul(bits, constant_vector(I32, factor, LANES))
        top_bits = builder.lshr(bits, constant_vector(I32, 8, LANES))  # the 24 that a float32 holds exactly
        return builder.fmul(builder.sitofp(top_bits, ir.VectorType(F32, LANES)), constant_vector(F32, 2.0**-24, LANES))

    return Vector(F32, LANES)(types.int64), emit


@primitive
def _positive_bits(_typing_context: Any, vector: Any) -> Any:
    """Return an integer whose bit k says whether element k of a vector of `LANES` floats is above 0."""

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        is_positive = builder.fcmp_ordered(">", args[0], constant_vector(F32, 0, LANES))
        return builder.zext(builder.bitcast(is_positive, I8), context.get_value_type(types.int64))

    return types.int64(vector), emit


@primitive
def _keep_by_bits(_typing_context: Any, bits: Any, vector: Any) -> Any:
    """Return a vector of `LANES` floats with 0 in each element k for which bit k of the integer `bits` is not set."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        is_kept = builder.bitcast(builder.trunc(args[0], I8), ir.VectorType(ir.IntType(1), LANES))
        return builder.select(is_kept, args[1], constant_vector(F32, 0, LANES))

    return vector(types.int64, vector), emit


def _moments_kernel(signature: str) -> Body:
    """Build the kernel that finds each block's column means, and the sums of the squared distances from those."""

    def body(packed: int, start: int, stop: int) -> None:
        num_rows, width, x, means, squares = unpack(packed, signature)
        for block in range(start, stop):
            rows = range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, num_rows))
            for row in rows:  # along the rows first, which reads memory in order
                for column in range(0, width, LANES):
                    slot = block * width + column
                    store(means, slot, load(means, slot, LANES) + load(x, row * width + column, LANES))
            for column in range(0, width, LANES):
                mean = load(means, block * width + column, LANES) / len(rows)
                total = full(x, 0.0, LANES)
                for row in rows:
                    centred = load(x, row * width + column, LANES) - mean
                    total = total + centred * centred
                store(means, block * width + column, mean)
                store(squares, block * width + column, total)

    return body


def _forward_kernel(signature: str) -> Body:
    """Build the kernel of `FusedActivation.forward`."""

    def body(packed: int, start: int, stop: int) -> None:
        num_rows, width, x, mean, scale, shift, share, key, skip, sign, out, passed = unpack(packed, signature)
        for row in range(start * BLOCK_ROWS, min(stop * BLOCK_ROWS, num_rows)):
            row_key = draw(key, row, 0, 2**32)
            for column in range(0, width, LANES):
                offset = row * width + column
                centred = load(x, offset, LANES) - load(mean, column, LANES)
                value = centred * load(scale, column, LANES) + load(shift, column, LANES)
                value = where(value, "<", 0.0, 0.0, value)  # this keeps a NaN, as torch's ReLU does
                value = where(_uniform(row_key + column), "<", share, 0.0, value)
                put(passed, offset // LANES, _positive_bits(value))
                store(out, offset, value * sign + load(skip, offset, LANES))

    return body


def _gradient_sums_kernel(signature: str) -> Body:
    """Build the kernel of `FusedActivation.gradient_sums`, which leaves a row of sums for each block."""

    def body(packed: int, start: int, stop: int) -> None:
        num_rows, width, grad, passed, x, mean, sums, products = unpack(packed, signature)
        for row in range(start * BLOCK_ROWS, min(stop * BLOCK_ROWS, num_rows)):
            for column in range(0, width, LANES):
                offset = row * width + column
                slot = row // BLOCK_ROWS * width + column
                gradient = _keep_by_bits(at(passed, offset // LANES), load(grad, offset, LANES))
                centred = load(x, offset, LANES) - load(mean, column, LANES)
                store(sums, slot, load(sums, slot, LANES) + gradient)
                store(products, slot, load(products, slot, LANES) + gradient * centred)

    return body


def _backward_kernel(signature: str) -> Body:
    """Build the kernel of `FusedActivation.backward`."""

    def body(packed: int, start: int, stop: int) -> None:
        num_rows, width, grad, passed, x, mean, scale, slope, shift, out = unpack(packed, signature)
        for row in range(start * BLOCK_ROWS, min(stop * BLOCK_ROWS, num_rows)):
            for column in range(0, width, LANES):
                offset = row * width + column
                gradient = _keep_by_bits(at(passed, offset // LANES), load(grad, offset, LANES))
                centred = load(x, offset, LANES) - load(mean, column, LANES)
                through_statistics = centred * load(slope, column, LANES) + load(shift, column, LANES)
                store(out, offset, gradient * load(scale, column, LANES) + through_statistics)

    return body


def _launch_on_blocks(kernel: Callable[..., Body], x: Tensor, *args: Argument) -> None:
    """Launch a kernel on the blocks of rows of `x`. It gets the shape of `x`, and then `args`."""
    launch(kernel, (), even_ranges(ceil_div(len(x), BLOCK_ROWS), x.numel()), *x.shape, *args)


def _zeros_by_block(x: Tensor) -> Tensor:
    """Return (2, blocks, width) zeros, for two sums over each block of rows of `x`."""
    return x.new_zeros(2, ceil_div(len(x), BLOCK_ROWS), x.shape[1])


class FusedActivation:
    """The CPU's `ActivationKernels`: the passes of batch normalisation, ReLU, dropout and a skip connection in one."""

    def takes(self, x: Tensor) -> bool:
        """Return whether the kernels suit (rows, width) features: float32, many, and a multiple of 8 wide."""
        return x.dtype == torch.float32 and x.shape[1] % LANES == 0 and x.numel() >= MIN_VALUES

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (width,) mean and biased variance of each column of the (rows, width) features."""
        by_block = _zeros_by_block(x)
        _launch_on_blocks(_moments_kernel, x, x, *by_block)
        block_means, block_squares = by_block.double()
        block_starts = torch.arange(0, len(x), BLOCK_ROWS, dtype=torch.float64, device="cpu")
        block_sizes = (len(x) - block_starts).clamp(max=BLOCK_ROWS).unsqueeze(1)
        mean = (block_sizes * block_means).sum(0) / len(x)
        squares = (block_squares + block_sizes * (block_means - mean).square()).sum(0)
        return mean.float(), (squares / len(x)).float()

    def forward(self, x: Tensor, activation: Activation, skip: Tensor | None, sign: float) -> tuple[Tensor, Tensor]:
        """Return `skip + sign * activation(x)`, (rows, width), and a bit for each value: whether it is above 0.

        Args:
            x, skip: (rows, width). A `skip` of None stands for zeros.
            activation: the normalisation, ReLU and dropout.
            sign: 1, or -1 to take back what an earlier call has added.
        """
        mean, scale, shift, share, key = activation
        out = empty(x.shape, x.dtype)
        passed = empty((x.numel() // LANES,), torch.int8)
        _launch_on_blocks(_forward_kernel, x, x, mean, scale, shift, float(share), key, skip, sign, out, passed)
        return out, passed

    def gradient_sums(self, grad: Tensor, passed: Tensor, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (width,) column sums of g and of `g * (x - mean)`, where g is `grad` if it passed, or else 0."""
        by_block = _zeros_by_block(x)
        _launch_on_blocks(_gradient_sums_kernel, x, grad, passed, x, mean, *by_block)
        sums, products = by_block.sum(1, dtype=torch.float64).float()
        return sums, products

    def backward(
        self, grad: Tensor, passed: Tensor, x: Tensor, mean: Tensor, scale: Tensor, slope: Tensor, shift: Tensor
    ) -> Tensor:
        """Return the (rows, width) `g * scale + (x - mean) * slope + shift`, where g is `grad` if it passed, or else 0.

        `passed` is from `forward`. `mean`, `scale`, `slope` and `shift` are (width,).
        """
        out = empty(x.shape, x.dtype)
        _launch_on_blocks(_backward_kernel, x, grad, passed, x, mean, scale, slope, shift, out)
        return out
