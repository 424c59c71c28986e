"""The primitives that give Numba kernels SIMD vectors and raw access to tensors.

A plain Numba loop keeps a row's running sum in memory. A vector here is one LLVM vector of any length, which LLVM
spreads over the registers that the CPU has: AVX2, AVX-512 or NEON.

- A kernel calls a primitive without its first parameter, as in `load(memory, offset, lanes)`. `vector_types.py`
  explains how the definitions work.
- Offsets count elements, and nothing checks bounds. Lane counts and operator names must be constants.
- Half types become float32 on load and are rounded on store. int8 loads as float32.
- `+`, `-`, `*` and `/` take a vector on the left, and a vector or a number on the right. One lane broadcasts.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from ops_ascend.backends.cpu.vector_types import (
    I8,
    I32,
    I64,
    Memory,
    Vector,
    emit_arithmetic,
    emit_broadcast,
    emit_load,
    emit_store,
    primitive,
    widest_vector,
)
from ops_ascend.runtime.host_memory import CACHE_LINE

_NUMBER_TYPES = {"int": types.int64, "float": types.float64}


@primitive
def unpack(_typing_context: Any, packed: Any, signature: Any) -> Any:
    """Read, inside a kernel, the arguments that were passed to `launch`.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        packed: the address of the buffer that holds the arguments, 8 bytes each.
        signature: a constant string that names their types, such as "int32 none float32 int".

    Returns:
        A tuple of the arguments: a pointer (`Memory`) for a tensor or None, and an int64 or float64 for a number.
    """
    names = signature.literal_value.split()
    tuple_type = types.Tuple([_NUMBER_TYPES[name] if name in _NUMBER_TYPES else Memory(name) for name in names])

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        values = []
        for index, argument_type in enumerate(tuple_type):
            bits = builder.load(builder.gep(builder.inttoptr(args[0], I64.as_pointer()), [I64(index)]))
            llvm_type = context.get_value_type(argument_type)
            if isinstance(argument_type, Memory):
                values.append(builder.inttoptr(bits, llvm_type))
            else:
                values.append(builder.bitcast(bits, llvm_type))
        return context.make_tuple(builder, tuple_type, values)

    return tuple_type(packed, signature), emit


@primitive
def is_present(_typing_context: Any, memory: Any) -> Any:
    """Return whether the kernel's argument `memory` is a tensor, and not None.

    A kernel calls it as `is_present(memory)`. The result is known at compile time, so a branch on it costs nothing.
    """

    def emit(_context: Any, _builder: Any, _signature: Any, _args: Sequence[Any]) -> Any:
        return ir.IntType(1)(not memory.is_none)

    return types.boolean(memory), emit


@primitive
def at(_typing_context: Any, ids: Any, index: Any) -> Any:
    """Read `ids[index]` from a flat integer tensor, as an int64. If `ids` is None, return the index itself.

    A kernel calls it as `at(ids, index)`. Bounds are not checked.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        pointer, offset = args
        if ids.is_none:
            return offset
        return builder.sext(builder.load(builder.gep(pointer, [offset])), I64)

    return types.int64(ids, types.int64), emit


@primitive
def put(_typing_context: Any, ids: Any, index: Any, value: Any) -> Any:
    """Write `ids[index] = value` in a flat integer tensor.

    A kernel calls it as `put(ids, index, value)`. Bounds are not checked.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> None:
        pointer, offset, number = args
        builder.store(builder.trunc(number, ids.stored), builder.gep(pointer, [offset]))

    return types.none(ids, types.int64, types.int64), emit


@primitive
def full(_typing_context: Any, like: Any, value: Any, lanes: Any) -> Any:
    """Return a SIMD vector of `lanes` elements that all equal the number `value`.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        like: a tensor whose dtype the vector takes, except that half types and int8 give float32.
        value: the number to repeat.
        lanes: the vector's length, a compile-time constant.
    """
    result_type = Vector(like.computed, lanes.literal_value)

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        _, number, _ = args
        return emit_broadcast(context, builder, number, value, result_type)

    return result_type(like, value, lanes), emit


@primitive
def load(_typing_context: Any, memory: Any, offset: Any, lanes: Any) -> Any:
    """Return `memory[offset:offset + lanes]` as a SIMD vector. Half types and int8 become float32.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        memory: the tensor to read, as a flat array. None gives zeros.
        offset: the index of the first element. Bounds are not checked.
        lanes: the number of elements, a compile-time constant.
    """
    result_type = Vector(memory.computed, lanes.literal_value)

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        pointer, first, _ = args
        return emit_load(builder, memory, pointer, first, result_type.lanes)

    return result_type(memory, types.int64, lanes), emit


@primitive
def store(_typing_context: Any, memory: Any, offset: Any, vector: Any) -> Any:
    """Write all elements of a SIMD `vector` to the flat tensor `memory`, from the index `offset` on.

    A kernel calls it as `store(memory, offset, vector)`. Values are rounded to the tensor's dtype. Bounds are not
    checked.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> None:
        pointer, first, value = args
        emit_store(builder, memory, pointer, first, value)

    return types.none(memory, types.int64, vector), emit


@primitive
def prefetch(_typing_context: Any, memory: Any, offset: Any, lanes: Any) -> Any:
    """Ask the CPU to start bringing `memory[offset:offset + lanes]` into its cache, ahead of a later load.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        memory: a tensor, as a flat array. For None nothing is done.
        offset: the index of the first element.
        lanes: the number of elements, a compile-time constant.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> None:
        if memory.is_none:
            return
        pointer, first, _ = args
        function_type = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        llvm_prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        first_byte = builder.bitcast(builder.gep(pointer, [first]), I8.as_pointer())
        for byte in _a_byte_in_each_line(lanes.literal_value * memory.itemsize):
            # The constants ask for a read (0), into all levels of cache (3), of data and not instructions (1).
            builder.call(llvm_prefetch, [builder.gep(first_byte, [I64(byte)]), I32(0), I32(3), I32(1)])

    return types.none(memory, types.int64, lanes), emit


def _a_byte_in_each_line(row_bytes: int) -> list[int]:
    """Return offsets that touch every cache line of any row of a table whose rows have that many bytes."""
    offsets = list(range(0, row_bytes, CACHE_LINE))
    # Within a line, rows start at the multiples of this gcd. A row that starts late enough ends in one more line.
    latest_start = CACHE_LINE - math.gcd(row_bytes, CACHE_LINE)
    spare_bytes = -row_bytes % CACHE_LINE
    if latest_start > spare_bytes:
        offsets.append(row_bytes - 1)
    return offsets


@primitive
def combine(_typing_context: Any, op: Any, lhs: Any, rhs: Any) -> Any:
    """Return the element-wise `op(lhs, rhs)` as a SIMD vector.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        op: the constant "add", "sub", "mul" or "div", or "copy_lhs" or "copy_rhs" to return that operand unchanged.
        lhs, rhs: two vectors, or a vector and a number. A number or a one-element vector is broadcast.
    """
    name = op.literal_value
    if name == "copy_lhs":
        result_type = lhs
    elif name == "copy_rhs":
        result_type = rhs
    else:
        result_type = widest_vector(lhs, rhs)

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        _, lhs_value, rhs_value = args
        if name == "copy_lhs":
            return lhs_value
        if name == "copy_rhs":
            return rhs_value
        return _emit_operator(context, builder, name, (lhs, rhs), (lhs_value, rhs_value))

    return result_type(op, lhs, rhs), emit


def _emit_operator(context: Any, builder: Any, op: str, operand_types: Sequence[Any], values: Sequence[Any]) -> Any:
    """Broadcast two operands to the wider one's type, and apply "add", "sub", "mul" or "div"."""
    result_type = widest_vector(*operand_types)
    lhs = emit_broadcast(context, builder, values[0], operand_types[0], result_type)
    rhs = emit_broadcast(context, builder, values[1], operand_types[1], result_type)
    return emit_arithmetic(builder, op, lhs, rhs)


def _define_operator(python_operator: Callable[[Any, Any], Any], op: str) -> None:
    """Teach Numba an arithmetic operator whose left operand is a vector.

    It is typed and lowered directly, because `numba.extending.overload` would compile a function for each use.
    """

    def result_type(lhs: Any, rhs: Any) -> Vector | None:
        return widest_vector(lhs, rhs) if isinstance(lhs, Vector) else None

    def emit(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        return _emit_operator(context, builder, op, signature.args, args)

    type_callable(python_operator)(lambda _typing_context: result_type)
    lower_builtin(python_operator, Vector, types.Any)(emit)


_define_operator(operator.add, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.mul, "mul")
_define_operator(operator.truediv, "div")
