"""The Numba types behind the primitives of `vector.py`, and the LLVM code that several primitives share.

A primitive is a Numba intrinsic. Its definition runs while a kernel is compiled, and gets the *types* of a call's
arguments; the type of a constant has a `literal_value`. It returns the call's signature and a function `emit`, which
gets the arguments' LLVM *values* and writes the instructions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F16 = ir.HalfType()
F32 = ir.FloatType()
F64 = ir.DoubleType()
_NUMBA_TYPES = {F32: types.float32, F64: types.float64, I32: types.int32, I64: types.int64}
_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}


class _Element(NamedTuple):
    stored: ir.Type  # in memory
    computed: ir.Type  # in a `Vector`
    itemsize: int  # bytes in memory


_ELEMENTS = {
    "none": _Element(I8, F32, 1),  # None was passed in place of a tensor
    "int8": _Element(I8, F32, 1),
    "int32": _Element(I32, I32, 4),
    "int64": _Element(I64, I64, 8),
    "float16": _Element(F16, F32, 2),
    "bfloat16": _Element(I16, F32, 2),  # its bits, which are the upper half of a float32's
    "float32": _Element(F32, F32, 4),
    "float64": _Element(F64, F64, 8),
}


def primitive(definition: Callable[..., Any]) -> Any:
    """Decorate `definition` as a Numba intrinsic, an operation that kernels can call, and return the intrinsic.

    Args:
        definition: a function that runs at compile time. It takes Numba's typing context and the types of a call's
            arguments, where the type of a constant has its `literal_value`. It returns the call's signature and a
            function that emits the LLVM instructions.
    """
    return intrinsic(prefer_literal=True)(definition)


class Memory(types.Type):
    """The Numba type of a tensor inside a kernel: a bare pointer to the tensor's first element.

    Attributes:
        dtype_name: the tensor's dtype, such as "float32", or "none" if None was passed in place of a tensor.
        is_none: whether None was passed.
        stored: the LLVM type of an element in memory.
        computed: the LLVM type of an element once it is loaded. Half types and int8 become float32.
        itemsize: the bytes of an element in memory.
    """

    def __init__(self, dtype_name: str) -> None:
        self.dtype_name = dtype_name
        self.is_none = dtype_name == "none"
        self.stored, self.computed, self.itemsize = _ELEMENTS[dtype_name]
        super().__init__(f"Memory({dtype_name})")


class Vector(types.Type):
    """The Numba type of a SIMD vector of any length, which LLVM spreads over as many registers as it needs.

    Attributes:
        element: the LLVM type of an element.
        lanes: the number of elements.
    """

    def __init__(self, element: ir.Type, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"Vector({element}, {lanes})")

    def llvm_type(self) -> ir.VectorType:
        return ir.VectorType(self.element, self.lanes)


@register_model(Memory)
class _MemoryModel(models.PrimitiveModel):
    """The rule by which Numba holds a `Memory`: as a bare pointer."""

    def __init__(self, manager: Any, memory: Memory) -> None:
        super().__init__(manager, memory, memory.stored.as_pointer())


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """The rule by which Numba holds a `Vector`: as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type())


def widest_vector(*argument_types: Any) -> Vector:
    """Return the `Vector` type with the most elements among the Numba types of a call's arguments.

    Types of plain numbers are ignored. The result is the type to which the other arguments broadcast.
    """
    vectors = [candidate for candidate in argument_types if isinstance(candidate, Vector)]
    return max(vectors, key=lambda vector: vector.lanes)


def constant_vector(element: ir.Type, value: float, lanes: int) -> ir.Constant:
    """Return an LLVM constant with `value` in every lane."""
    return ir.Constant(ir.VectorType(element, lanes), [value] * lanes)


def emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, target: Vector) -> Any:
    """Emit the LLVM code that repeats a scalar in every element of a SIMD vector, and return that vector's LLVM value.

    Args:
        context, builder: Numba's code generation context, and the llvmlite builder that takes the instructions.
        value: the LLVM value of a number or of a one-element vector. A vector as long as `target` is returned as it is.
        value_type: the Numba type of `value`.
        target: the type of the result.
    """
    if not isinstance(value_type, Vector):
        number = context.cast(builder, value, value_type, _NUMBA_TYPES[target.element])
        value = builder.insert_element(constant_vector(target.element, 0, 1), number, I32(0))
    elif value_type.lanes == target.lanes:
        return value
    return builder.shuffle_vector(value, value, constant_vector(I32, 0, target.lanes))


def emit_arithmetic(builder: Any, op: str, lhs: Any, rhs: Any) -> Any:
    """Emit the element-wise `lhs <op> rhs` with the llvmlite `builder`, and return the result's LLVM value.

    `op` is "add", "sub", "mul" or "div". `lhs` and `rhs` are the LLVM values of two float vectors of one type.
    """
    # "contract" allows fused multiply-adds and nothing else: infinities, NaN and the order of sums are kept.
    return getattr(builder, _INSTRUCTIONS[op])(lhs, rhs, flags=["contract"])


def _emit_vector_address(builder: Any, memory: Memory, pointer: Any, offset: Any, lanes: int) -> Any:
    element_address = builder.gep(pointer, [offset])
    return builder.bitcast(element_address, ir.VectorType(memory.stored, lanes).as_pointer())


def emit_load(builder: Any, memory: Memory, pointer: Any, offset: Any, lanes: int) -> Any:
    """Emit the LLVM code that loads consecutive elements of a tensor as a SIMD vector.

    Args:
        builder: the llvmlite builder that takes the instructions.
        memory: the tensor's Numba type, which gives its dtype.
        pointer, offset: LLVM values of the tensor's address, and of the flat index of the first element to load.
        lanes: how many elements to load.

    Returns:
        The vector's LLVM value, with half types and int8 converted to float32. It is zeros if the tensor is None.
    """
    if memory.is_none:
        return constant_vector(memory.computed, 0, lanes)
    computed_vector = ir.VectorType(memory.computed, lanes)
    value = builder.load(_emit_vector_address(builder, memory, pointer, offset, lanes), align=memory.itemsize)
    if memory.dtype_name == "bfloat16":
        bits = builder.zext(value, ir.VectorType(I32, lanes))
        return builder.bitcast(builder.shl(bits, constant_vector(I32, 16, lanes)), computed_vector)
    if memory.dtype_name == "float16":
        return builder.fpext(value, computed_vector)
    if memory.dtype_name == "int8":
        return builder.sitofp(value, computed_vector)
    return value


def emit_store(builder: Any, memory: Memory, pointer: Any, offset: Any, value: Any, streamed: bool = False) -> None:
    """Emit the LLVM code that rounds a SIMD vector to a tensor's dtype, and stores it in that tensor.

    Args:
        builder: the llvmlite builder that takes the instructions.
        memory: the tensor's Numba type, which gives its dtype.
        pointer, offset: LLVM values of the tensor's address, and of the flat index of the first element to write.
        value: the vector's LLVM value.
        streamed: whether to bypass the CPU's caches. The address must then be a multiple of the vector's size.
    """
    lanes = value.type.count
    if memory.dtype_name == "bfloat16":
        value = _emit_round_to_bfloat16(builder, value, lanes)
    elif memory.dtype_name == "float16":
        value = builder.fptrunc(value, ir.VectorType(F16, lanes))
    address = _emit_vector_address(builder, memory, pointer, offset, lanes)
    if streamed:
        instruction = builder.store(value, address, align=memory.itemsize * lanes)
        instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
    else:
        builder.store(value, address, align=memory.itemsize)


def _emit_round_to_bfloat16(builder: Any, value: Any, lanes: int) -> Any:
    """Round float32 lanes to the nearest bfloat16, with ties to even, and return their 16 bits."""

    def constant(number: int) -> ir.Constant:
        return constant_vector(I32, number, lanes)

    # Adding 0x7FFF carries into the upper half if the lower half is above the midpoint. One more is added if the upper
    # half is odd, so that a tie carries too.
    bits = builder.bitcast(value, ir.VectorType(I32, lanes))
    is_odd = builder.and_(builder.lshr(bits, constant(16)), constant(1))
    rounded = builder.lshr(builder.add(bits, builder.add(is_odd, constant(0x7FFF))), constant(16))
    # That could turn a NaN into a number, so a NaN gets the bits of the quiet NaN.
    is_nan = builder.fcmp_unordered("uno", value, value)
    rounded = builder.select(is_nan, constant(0x7FC0), rounded)
    return builder.trunc(rounded, ir.VectorType(I16, lanes))
