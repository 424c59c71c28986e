"""A few words that give Numba kernels SIMD vectors and raw tensor memory.

Plain Numba loops keep a row's running sum in memory. A `Vector` is one LLVM vector of any length, which LLVM
spreads over the registers of whatever the CPU has: AVX2, AVX-512 or NEON. Half types are widened to float32 on
load and rounded on store, and int8 loads as float32. A vector of one lane broadcasts.
Lane counts and operator names must be constants.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ops_ascend.runtime.host_memory import CACHE_LINE

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
# Type name -> how an element is stored, and its size in bytes. "none" is an absent tensor.
STORED = {
    "none": (I8, 1),
    "int8": (I8, 1),
    "int32": (I32, 4),
    "int64": (I64, 8),
    "float16": (ir.HalfType(), 2),
    "bfloat16": (I16, 2),
    "float32": (F32, 4),
    "float64": (F64, 8),
}
ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}


def word(definition: Callable[..., Any]) -> Any:
    """Make a word. Its definition gets a typing context, then the types of a call's arguments."""
    return intrinsic(prefer_literal=True)(definition)


class Memory(types.Type):
    """The first element of a contiguous tensor."""

    def __init__(self, stored: str) -> None:
        self.stored = stored
        self.computed = {"float64": F64, "int32": I32, "int64": I64}.get(stored, F32)
        super().__init__(f"Memory({stored})")


class Vector(types.Type):
    def __init__(self, element: ir.Type, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"Vector({element}, {lanes})")

    def llvm(self) -> ir.VectorType:
        return ir.VectorType(self.element, self.lanes)


@register_model(Memory)
class _MemoryModel(models.PrimitiveModel):
    def __init__(self, manager: Any, memory: Memory) -> None:
        super().__init__(manager, memory, STORED[memory.stored][0].as_pointer())


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm())


def repeat(element: ir.Type, value: float, lanes: int) -> ir.Constant:
    return ir.Constant(ir.VectorType(element, lanes), [value] * lanes)


def widen(context: Any, builder: Any, value: Any, kind: Any, to: Vector) -> Any:
    """A number, or a vector of one lane, repeated to fill `to`."""
    if not isinstance(kind, Vector):
        number = {F32: types.float32, F64: types.float64, I32: types.int32, I64: types.int64}[to.element]
        value = context.cast(builder, value, kind, number)
        value = builder.insert_element(repeat(to.element, 0, 1), value, I32(0))
    elif kind.lanes == to.lanes:
        return value
    return builder.shuffle_vector(value, value, repeat(I32, 0, to.lanes))


def _address(builder: Any, memory: Any, offset: Any, kind: Memory, lanes: int) -> Any:
    return builder.bitcast(builder.gep(memory, [offset]), ir.VectorType(STORED[kind.stored][0], lanes).as_pointer())


@word
def unpack(_: Any, packed: Any, signature: Any) -> Any:
    """The arguments given to `launch`, as a tuple: `Memory` for tensors and None, int64 and float64 for numbers."""
    names = signature.literal_value.split()
    kinds = types.Tuple([{"int": types.int64, "float": types.float64}.get(name) or Memory(name) for name in names])

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        values = []
        for position, kind in enumerate(kinds):
            bits = builder.load(builder.gep(builder.inttoptr(args[0], I64.as_pointer()), [I64(position)]))
            convert = builder.inttoptr if isinstance(kind, Memory) else builder.bitcast
            values.append(convert(bits, context.get_value_type(kind)))
        return context.make_tuple(builder, kinds, values)

    return kinds(packed, signature), emit


@word
def given(_: Any, memory: Any) -> Any:
    """Whether a tensor was passed and not None. It is a constant, so the untaken branch costs nothing."""
    return types.boolean(memory), lambda *_: ir.IntType(1)(memory.stored != "none")


@word
def at(_: Any, ids: Any, position: Any) -> Any:
    """ids[position], or the position itself where ids is None."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return args[1] if ids.stored == "none" else builder.sext(builder.load(builder.gep(args[0], [args[1]])), I64)

    return types.int64(ids, types.int64), emit


@word
def put(_: Any, ids: Any, position: Any, value: Any) -> Any:
    """ids[position] = value."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        builder.store(builder.trunc(args[2], STORED[ids.stored][0]), builder.gep(args[0], [args[1]]))

    return types.none(ids, types.int64, types.int64), emit


@word
def full(_: Any, like: Any, value: Any, lanes: Any) -> Any:
    """A vector of `value`, in the type that `like` is computed in."""
    vector = Vector(like.computed, lanes.literal_value)
    return vector(like, value, lanes), lambda context, builder, _, args: widen(context, builder, args[1], value, vector)


def emit_load(builder: Any, kind: Memory, memory: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(kind.computed, lanes)
    if kind.stored == "none":
        return repeat(kind.computed, 0, lanes)
    value = builder.load(_address(builder, memory, offset, kind, lanes), align=STORED[kind.stored][1])
    if kind.stored == "bfloat16":
        bits = builder.zext(value, ir.VectorType(I32, lanes))
        return builder.bitcast(builder.shl(bits, repeat(I32, 16, lanes)), vector)
    if kind.stored == "int8":
        return builder.sitofp(value, vector)
    return builder.fpext(value, vector) if kind.stored == "float16" else value


@word
def load(_: Any, memory: Any, offset: Any, lanes: Any) -> Any:
    """memory[offset:offset + lanes]; zeros where memory is None."""
    vector = Vector(memory.computed, lanes.literal_value)
    return vector(memory, types.int64, lanes), lambda _, builder, __, args: emit_load(
        builder, memory, args[0], args[1], vector.lanes
    )


def _round_to_bfloat16(builder: Any, value: Any, lanes: int) -> Any:
    """To nearest, ties to even. NaN is set apart, as the carry could turn it into a number."""
    bits, sixteen = builder.bitcast(value, ir.VectorType(I32, lanes)), repeat(I32, 16, lanes)
    odd = builder.and_(builder.lshr(bits, sixteen), repeat(I32, 1, lanes))
    rounded = builder.lshr(builder.add(bits, builder.add(odd, repeat(I32, 0x7FFF, lanes))), sixteen)
    rounded = builder.select(builder.fcmp_unordered("uno", value, value), repeat(I32, 0x7FC0, lanes), rounded)
    return builder.trunc(rounded, ir.VectorType(I16, lanes))


def emit_store(builder: Any, kind: Memory, memory: Any, offset: Any, value: Any, streamed: bool = False) -> None:
    lanes, size = value.type.count, STORED[kind.stored][1]
    if kind.stored == "bfloat16":
        value = _round_to_bfloat16(builder, value, lanes)
    elif kind.stored == "float16":
        value = builder.fptrunc(value, ir.VectorType(ir.HalfType(), lanes))
    write = builder.store(
        value, _address(builder, memory, offset, kind, lanes), align=size * (lanes if streamed else 1)
    )
    if streamed:
        write.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))


@word
def store(_: Any, memory: Any, offset: Any, vector: Any) -> Any:
    """memory[offset:offset + lanes] = vector."""
    return types.none(memory, types.int64, vector), lambda _, builder, __, args: emit_store(builder, memory, *args)


@word
def prefetch(_: Any, memory: Any, offset: Any, lanes: Any) -> Any:
    """Start to fetch what `load` with the same arguments would read."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        if memory.stored == "none":
            return
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        first = builder.bitcast(builder.gep(args[0], [args[1]]), I8.as_pointer())
        size = lanes.literal_value * STORED[memory.stored][1]
        # Rows of this size start at multiples of a common divisor, so one may end in one more line.
        straddles = -size % CACHE_LINE < CACHE_LINE - math.gcd(size, CACHE_LINE)
        for byte in [*range(0, size, CACHE_LINE), *[size - 1] * straddles]:
            builder.call(fetch, [builder.gep(first, [I64(byte)]), I32(0), I32(3), I32(1)])

    return types.none(memory, types.int64, lanes), emit


@word
def combine(_: Any, op: Any, lhs: Any, rhs: Any) -> Any:
    """One of DGL's binary operators, by name, on vectors or on a vector and a number."""
    name = op.literal_value
    if name in ("copy_lhs", "copy_rhs"):
        position = 1 if name == "copy_lhs" else 2
        return (op, lhs, rhs)[position](op, lhs, rhs), lambda _, __, ___, args: args[position]
    vector = _widest(lhs, rhs)
    return vector(op, lhs, rhs), lambda context, builder, _, args: _arithmetic(
        name, context, builder, (lhs, rhs), args[1:]
    )


def _widest(*kinds: Any) -> Vector:
    return max((kind for kind in kinds if isinstance(kind, Vector)), key=lambda kind: kind.lanes)


def _arithmetic(name: str, context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    a, b = (widen(context, builder, value, kind, _widest(*kinds)) for value, kind in zip(values, kinds, strict=True))
    # "contract" allows fused multiply-adds and nothing else: infinities, NaN and the order of sums are kept.
    return getattr(builder, ARITHMETIC[name])(a, b, flags=["contract"])


def _define_operator(function: Any, name: str) -> None:
    """Typed and lowered directly. An overload would have Numba compile a function for each use."""
    type_callable(function)(lambda _: lambda lhs, rhs: _widest(lhs, rhs) if isinstance(lhs, Vector) else None)
    lower_builtin(function, Vector, types.Any)(
        lambda context, builder, signature, args: _arithmetic(name, context, builder, signature.args, args)
    )


_define_operator(operator.add, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.mul, "mul")
_define_operator(operator.truediv, "div")
