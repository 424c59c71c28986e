"""More primitives for the vectors of `vector.py`: comparisons, reductions over lanes, and elementary functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ops_ascend.backends.cpu.vector_types import (
    F32,
    F64,
    I32,
    I64,
    Vector,
    constant_vector,
    emit_broadcast,
    primitive,
    widest_vector,
)

# ln 2 = LN2_HIGH - LN2_EXCESS. The first has so few bits that its product with an exponent is exact.
LN2_HIGH = 0.693359375
LN2_EXCESS = 2.1219444005469058e-4


class _FloatFormat(NamedTuple):
    """What `exp` needs to know of a float type."""

    integer: ir.Type  # of the same size
    fraction_bits: int
    exponent_bias: int
    taylor_degree: int


_FLOAT_FORMATS = {F32: _FloatFormat(I32, 23, 127, 7), F64: _FloatFormat(I64, 52, 1023, 13)}


def _call_llvm(builder: Any, name: str, result_type: ir.Type, vector: Vector, args: list[Any], **flags: Any) -> Any:
    """Emit a call of LLVM's intrinsic `name` for this type of vector, such as `llvm.sqrt.v8f32`."""
    bits = 64 if vector.element == F64 else 32
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{vector.lanes}f{bits}")
    return builder.call(function, args, **flags)


@primitive
def reduce_lanes(_typing_context: Any, reduce: Any, vector: Any) -> Any:
    """Return the sum or the maximum of a SIMD vector's elements (its lanes), as a one-element vector.

    A kernel calls it as `reduce_lanes(reduce, vector)`, where `reduce` is the constant "sum" or "max". The maximum
    ignores NaN.
    """
    result_type = Vector(vector.element, 1)

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        _, value = args
        if reduce.literal_value == "sum":
            # -0.0 is the start that changes no sum. "reassoc" lets LLVM add the lanes as a tree, and not one by one.
            operands = [vector.element(-0.0), value]
            result = _call_llvm(builder, "vector.reduce.fadd", vector.element, vector, operands, fastmath=["reassoc"])
        else:
            result = _call_llvm(builder, "vector.reduce.fmax", vector.element, vector, [value])
        return builder.insert_element(constant_vector(vector.element, 0, 1), result, I32(0))

    return result_type(reduce, vector), emit


@primitive
def where(_typing_context: Any, lhs: Any, comparison: Any, rhs: Any, if_true: Any, if_false: Any) -> Any:
    """Return a SIMD vector with `if_true` in the elements where `lhs <comparison> rhs` holds, and else `if_false`.

    Args:
        _typing_context: supplied by Numba. A kernel leaves it out of the call.
        lhs, rhs: the float vectors to compare. `rhs` may be a number.
        comparison: a constant string such as ">" or "==". A comparison with NaN is false.
        if_true, if_false: the vectors to choose from. `if_true` may be a number. One-element vectors are broadcast.
    """
    lanes = widest_vector(lhs, rhs, if_true, if_false).lanes
    compared_type = Vector(lhs.element, lanes)
    result_type = Vector(if_false.element, lanes)

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        lhs_value, _, rhs_value, true_value, false_value = args
        lhs_value = emit_broadcast(context, builder, lhs_value, lhs, compared_type)
        rhs_value = emit_broadcast(context, builder, rhs_value, rhs, compared_type)
        holds = builder.fcmp_ordered(comparison.literal_value, lhs_value, rhs_value)
        true_value = emit_broadcast(context, builder, true_value, if_true, result_type)
        false_value = emit_broadcast(context, builder, false_value, if_false, result_type)
        return builder.select(holds, true_value, false_value)

    return result_type(lhs, comparison, rhs, if_true, if_false), emit


@primitive
def any_above(_typing_context: Any, vector: Any, limit: Any) -> Any:
    """Return whether any element of a SIMD `vector` is greater than its `limit`.

    A kernel calls it as `any_above(vector, limit)`. `limit` is a vector of the same length, or of one element.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        value, limit_value = args
        is_above = builder.fcmp_ordered(">", value, emit_broadcast(context, builder, limit_value, limit, vector))
        bit_mask = ir.IntType(vector.lanes)  # one bit for each lane
        return builder.icmp_unsigned("!=", builder.bitcast(is_above, bit_mask), bit_mask(0))

    return types.boolean(vector, limit), emit


@primitive
def zero_first(_typing_context: Any, count: Any, vector: Any) -> Any:
    """Return a copy of a SIMD `vector` with zeros in its first `count` elements.

    A kernel calls it as `zero_first(count, vector)`. Where the last vector loaded from a row overlaps the one before,
    this keeps a sum from counting the shared elements twice.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        count_value, value = args
        lane_indices = ir.Constant(ir.VectorType(I32, vector.lanes), list(range(vector.lanes)))
        counts = emit_broadcast(context, builder, count_value, types.int64, Vector(I32, vector.lanes))
        is_zeroed = builder.icmp_signed("<", lane_indices, counts)
        return builder.select(is_zeroed, constant_vector(vector.element, 0, vector.lanes), value)

    return vector(types.int64, vector), emit


@primitive
def apply(_typing_context: Any, function: Any, vector: Any) -> Any:
    """Return a SIMD vector with `function` applied to each element of `vector`.

    A kernel calls it as `apply(function, vector)`, where `function` is the constant "fabs", "sqrt" or "log".
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        _, value = args
        return _call_llvm(builder, function.literal_value, vector.llvm_type(), vector, [value])

    return vector(function, vector), emit


@primitive
def multiply_add(_typing_context: Any, lhs: Any, rhs: Any, addend: Any) -> Any:
    """Return `lhs * rhs + addend` for three SIMD vectors of one length, rounded once if the CPU can do that.

    A kernel calls it as `multiply_add(lhs, rhs, addend)`. With `*` and `+`, LLVM may gather the products of a loop into
    one vector multiplication, and so round twice.
    """

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        return _call_llvm(builder, "fmuladd", addend.llvm_type(), addend, list(args))

    return addend(lhs, rhs, addend), emit


@primitive
def power(_typing_context: Any, vector: Any, exponent: Any) -> Any:
    """Return a SIMD vector with each element of `vector` raised to the number `exponent`.

    A kernel calls it as `power(vector, exponent)`.
    """

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        bases, exponent_value = args
        exponents = emit_broadcast(context, builder, exponent_value, exponent, vector)
        return _call_llvm(builder, "pow", vector.llvm_type(), vector, [bases, exponents])

    return vector(vector, exponent), emit


@primitive
def exp(_typing_context: Any, vector: Any) -> Any:
    """Return e^x for each element x of a SIMD `vector`, to about one unit in the last place.

    A kernel calls it as `exp(vector)`. A result below the normal range is 0. Overflow is not handled: for x above about
    88 in float32, the result is meaningless.

    LLVM's own `exp` would call libm for one element at a time. Here, with x = n ln 2 + r and |r| <= ln 2 / 2, e^x is
    2^n e^r. e^r is a Taylor polynomial, and 2^n is written straight into a float's exponent bits.
    """
    integer, fraction_bits, exponent_bias, taylor_degree = _FLOAT_FORMATS[vector.element]

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        (x,) = args

        def constant(value: float) -> Any:
            return constant_vector(vector.element, value, vector.lanes)

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return _call_llvm(builder, "fmuladd", vector.llvm_type(), vector, [a, b, c])

        # Floats of this size are 1 apart. So adding it rounds x / ln 2 to n, and leaves n + bias in the lowest bits.
        rounder = constant(1.5 * 2**fraction_bits + exponent_bias)
        n_plus_rounder = multiply_add(x, constant(math.log2(math.e)), rounder)
        n = builder.fsub(n_plus_rounder, rounder)
        r = multiply_add(n, constant(-LN2_HIGH), x)
        r = multiply_add(n, constant(LN2_EXCESS), r)

        exp_r = constant(1 / math.factorial(taylor_degree))
        for k in reversed(range(taylor_degree)):
            exp_r = multiply_add(exp_r, r, constant(1 / math.factorial(k)))

        bits = builder.bitcast(n_plus_rounder, ir.VectorType(integer, vector.lanes))
        bits = builder.shl(bits, constant_vector(integer, fraction_bits, vector.lanes))
        two_to_the_n = builder.bitcast(bits, vector.llvm_type())
        underflows = builder.fcmp_ordered("<", x, constant((2 - exponent_bias) * math.log(2)))
        return builder.select(underflows, constant(0), builder.fmul(exp_r, two_to_the_n))

    return vector(vector), emit
