"""The primitives for a running sum of any width, which stays in registers while a row's edges stream past.

LLVM carries a vector through a loop in registers only if its length is a power of two. So a `RowSum` is several such
vectors for each head. Where they do not divide the width, the last one overlaps the one before and ends with the head.

A sum of bfloat16 rows is *paired* if its width allows: of each two registers' worth of elements, one vector holds the
even ones and the next holds the odd ones. The values then need no unpacking. A 32-bit word has two of them, and a shift
turns the even one into a float32, as a mask does the odd one. The order is restored once, when the sum is stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from ops_ascend.backends.cpu.plan import floor_power_of_two
from ops_ascend.backends.cpu.vector_types import (
    I32,
    I64,
    Memory,
    Vector,
    constant_vector,
    emit_arithmetic,
    emit_broadcast,
    emit_load,
    emit_store,
    primitive,
)


class _Part(NamedTuple):
    """One of the vectors of a `RowSum`."""

    head: int
    start: int  # its first element within the head
    vector: Vector


class RowSum(types.Type):
    """The Numba type of a running sum of (heads, width) elements, which a kernel keeps in SIMD registers.

    It is a struct of vectors, each of at most one register. `zero_sum` makes one, `add_message` adds an edge's message
    to it, and `store_sum` writes it out.

    Args:
        element: the LLVM type of an element, float32 or float64.
        heads, width: the shape of the sum.
        register_lanes: how many elements fit in one register.
        may_pair: whether even and odd elements may be summed in separate vectors, which saves unpacking bfloat16
            inputs. That is done if `width` is a multiple of `2 * register_lanes`.
    """

    def __init__(self, element: ir.Type, heads: int, width: int, register_lanes: int, may_pair: bool) -> None:
        lanes = min(register_lanes, floor_power_of_two(width))
        spans = [(start, lanes) for start in range(0, width - lanes + 1, lanes)]
        remainder = width % lanes
        if remainder:
            last_lanes = 1 << (remainder - 1).bit_length()  # rounded up to a power of two
            spans.append((width - last_lanes, last_lanes))
        self.parts = [_Part(head, start, Vector(element, size)) for head in range(heads) for start, size in spans]
        self.paired = may_pair and width % (2 * register_lanes) == 0
        super().__init__(f"RowSum({element}, {heads}, {width}, {register_lanes}, {self.paired})")

    def llvm_type(self) -> ir.Type:
        return ir.LiteralStructType([part.vector.llvm_type() for part in self.parts])


@register_model(RowSum)
class _RowSumModel(models.PrimitiveModel):
    """The rule by which Numba holds a `RowSum`: as an LLVM struct."""

    def __init__(self, manager: Any, row_sum: RowSum) -> None:
        super().__init__(manager, row_sum, row_sum.llvm_type())


@primitive
def zero_sum(_typing_context: Any, like: Any, heads: Any, width: Any, register_lanes: Any, gathered: Any) -> Any:
    """Return a `RowSum` of zeros: a (heads, width) running sum that a kernel keeps in SIMD registers.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        like: a tensor. The sum is float64 if that tensor is, and else float32.
        heads, width: compile-time constants, the shape of the sum.
        register_lanes: a compile-time constant, the number of elements in one register.
        gathered: the tensor whose rows will be added. If it is bfloat16, the sum may hold even and odd elements in
            separate vectors, which saves unpacking them.
    """
    may_pair = gathered.dtype_name == "bfloat16"
    row_sum = RowSum(like.computed, heads.literal_value, width.literal_value, register_lanes.literal_value, may_pair)

    def emit(_context: Any, _builder: Any, _signature: Any, _args: Sequence[Any]) -> Any:
        zeros = [constant_vector(part.vector.element, 0, part.vector.lanes) for part in row_sum.parts]
        return ir.Constant(row_sum.llvm_type(), zeros)

    return row_sum(like, heads, width, register_lanes, gathered), emit


class _Operand(NamedTuple):
    """One side of a message, while `add_message` emits its code."""

    memory: Memory
    pointer: Any  # an LLVM value
    offset: Any  # an LLVM value
    head_stride: int
    lane_stride: int


@primitive
def add_message(
    _typing_context: Any, row_sum: Any, op: Any,
    lhs: Any, lhs_offset: Any, lhs_head_stride: Any, lhs_lane_stride: Any,
    rhs: Any, rhs_offset: Any, rhs_head_stride: Any, rhs_lane_stride: Any,
) -> Any:  # fmt: skip
    """Add one edge's message to a running sum in a kernel, and return the new sum, `row_sum + op(lhs, rhs)`.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        row_sum: the (heads, width) sum so far, from `zero_sum` or an earlier call.
        op: the constant "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs". Copying None adds nothing.
            "rounded_mul" is "mul" with the product rounded before it is added, and so without a fused multiply-add.
        lhs, rhs: the tensors to read the operands from.
        lhs_offset, rhs_offset: the flat index of the first element to read.
        lhs_head_stride, rhs_head_stride: constants, the number of elements from one head to the next.
        lhs_lane_stride, rhs_lane_stride: constants, the step from one feature to the next. It is 1, or 0 for an
            operand that has one scalar per head.
    """
    name = op.literal_value

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        total, _, lhs_pointer, lhs_start, _, _, rhs_pointer, rhs_start, _, _ = args
        left = _Operand(lhs, lhs_pointer, lhs_start, lhs_head_stride.literal_value, lhs_lane_stride.literal_value)
        right = _Operand(rhs, rhs_pointer, rhs_start, rhs_head_stride.literal_value, rhs_lane_stride.literal_value)
        first_operand = right if name == "copy_rhs" else left
        if first_operand.memory.is_none:
            return total
        for index in range(len(row_sum.parts)):
            message = _emit_load_part(context, builder, first_operand, row_sum, index)
            if name not in ("copy_lhs", "copy_rhs"):
                right_value = _emit_load_part(context, builder, right, row_sum, index)
                if name == "rounded_mul":
                    message = builder.fmul(message, right_value)  # without the flag that lets LLVM fuse it
                else:
                    message = emit_arithmetic(builder, name, message, right_value)
            part_total = emit_arithmetic(builder, "add", builder.extract_value(total, index), message)
            total = builder.insert_value(total, part_total, index)
        return total

    lhs_types = (lhs, types.int64, lhs_head_stride, lhs_lane_stride)
    rhs_types = (rhs, types.int64, rhs_head_stride, rhs_lane_stride)
    return row_sum(row_sum, op, *lhs_types, *rhs_types), emit


@primitive
def divide_sum(_typing_context: Any, row_sum: Any, divisor: Any) -> Any:
    """Return a kernel's running sum, a `RowSum`, with each element divided by the number `divisor`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        total, divisor_value = args
        for index, part in enumerate(row_sum.parts):
            divisors = emit_broadcast(context, builder, divisor_value, divisor, part.vector)
            total = builder.insert_value(total, builder.fdiv(builder.extract_value(total, index), divisors), index)
        return total

    return row_sum(row_sum, divisor), emit


@primitive
def store_sum(
    _typing_context: Any, out: Any, offset: Any, head_stride: Any, row_sum: Any, factor: Any, streamed: Any
) -> Any:
    """Write a kernel's finished running sum to the output tensor, multiplied by `factor`.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        out, offset: the tensor to write to, and the flat index of the first element to write.
        head_stride: a constant, the number of elements in `out` from one head to the next.
        row_sum: the (heads, width) sum, from `zero_sum` or `add_message`.
        factor: a number, such as 1 / degree for a mean.
        streamed: a constant, whether the stores bypass the CPU's caches. `plan.should_stream` says when they may.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> None:
        pointer, row_start, _, total, factor_value, _ = args
        for index, part in enumerate(row_sum.parts):
            factors = emit_broadcast(context, builder, factor_value, factor, part.vector)
            part_start = builder.add(row_start, I64(part.head * head_stride.literal_value + part.start))
            if row_sum.paired:
                value = _emit_unpair(builder, total, index, part.vector.lanes)
            else:
                value = builder.extract_value(total, index)
            emit_store(builder, out, pointer, part_start, builder.fmul(value, factors), streamed.literal_value)

    return types.none(out, types.int64, head_stride, row_sum, factor, streamed), emit


def _emit_load_part(context: Any, builder: Any, operand: _Operand, row_sum: RowSum, index: int) -> Any:
    """Load the elements of an operand that belong to part `index` of the sum."""
    head, start, vector = row_sum.parts[index]
    head_offset = builder.add(operand.offset, I64(head * operand.head_stride))
    if not operand.lane_stride:
        scalar = emit_load(builder, operand.memory, operand.pointer, head_offset, 1)
        return emit_broadcast(context, builder, scalar, Vector(vector.element, 1), vector)
    if row_sum.paired:
        parity = index % 2
        pair_offset = builder.add(head_offset, I64(start - parity * vector.lanes))
        return _emit_load_every_other(builder, operand, pair_offset, vector, parity)
    return emit_load(builder, operand.memory, operand.pointer, builder.add(head_offset, I64(start)), vector.lanes)


def _emit_load_every_other(builder: Any, operand: _Operand, offset: Any, vector: Vector, parity: int) -> Any:
    """Load the even (`parity` 0) or the odd (1) ones of the `2 * vector.lanes` elements from `offset` on."""
    if operand.memory.dtype_name != "bfloat16":
        both = emit_load(builder, operand.memory, operand.pointer, offset, 2 * vector.lanes)
        return _emit_shuffle(builder, both, both, list(range(parity, 2 * vector.lanes, 2)))
    address = builder.bitcast(builder.gep(operand.pointer, [offset]), ir.VectorType(I32, vector.lanes).as_pointer())
    words = builder.load(address, align=2)
    if parity:
        bits = builder.and_(words, constant_vector(I32, -(2**16), vector.lanes))  # 0xFFFF0000
    else:
        bits = builder.shl(words, constant_vector(I32, 16, vector.lanes))
    return builder.bitcast(bits, vector.llvm_type())


def _emit_unpair(builder: Any, total: Any, index: int, lanes: int) -> Any:
    """Interleave the even and odd elements of a paired sum, and return what part `index` would hold unpaired."""
    half = index % 2  # the first or the second half of the pair's elements
    evens = builder.extract_value(total, index - half)
    odds = builder.extract_value(total, index - half + 1)
    elements = range(half * lanes, (half + 1) * lanes)
    return _emit_shuffle(builder, evens, odds, [element // 2 + (element % 2) * lanes for element in elements])


def _emit_shuffle(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    """Select lanes by their `indices` in the concatenation of two vectors."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(indices)), indices))
