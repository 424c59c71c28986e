"""More words on the vectors of `vector.py`: choices, reductions and elementary functions."""

from __future__ import annotations

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ops_ascend.backends.cpu.vector import F64, I32, I64, Vector, repeat, widen, word


def _call(builder: Any, name: str, result: ir.Type, vector: Vector, args: list[Any], **flags: Any) -> Any:
    """Call the LLVM intrinsic `name` for this kind of vector."""
    name = f"llvm.{name}.v{vector.lanes}f{64 if vector.element == F64 else 32}"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


@word
def fold(_: Any, how: Any, vector: Any) -> Any:
    """The "sum" or the "max" of the lanes, as a vector of one lane. The maximum ignores NaN."""
    one = Vector(vector.element, 1)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        if how.literal_value == "sum":
            operands = [vector.element(-0.0), args[1]]
            value = _call(builder, "vector.reduce.fadd", vector.element, vector, operands, fastmath=["reassoc"])
        else:
            value = _call(builder, "vector.reduce.fmax", vector.element, vector, [args[1]])
        return builder.insert_element(repeat(vector.element, 0, 1), value, I32(0))

    return one(how, vector), emit


@word
def choose(_: Any, a: Any, test: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a <test> b else otherwise`. A test fails on NaN. `b` and `then` may be numbers."""
    lanes = max(kind.lanes for kind in (a, b, then, otherwise) if isinstance(kind, Vector))
    compared, result = Vector(a.element, lanes), Vector(otherwise.element, lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sides = (widen(context, builder, args[k], kind, compared) for k, kind in ((0, a), (2, b)))
        values = (widen(context, builder, args[k], kind, result) for k, kind in ((3, then), (4, otherwise)))
        return builder.select(builder.fcmp_ordered(test.literal_value, *sides), *values)

    return result(a, test, b, then, otherwise), emit


@word
def skip(_: Any, count: Any, vector: Any) -> Any:
    """The vector with zeros in its first `count` lanes: those that the tile before has covered."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(I32, vector.lanes), list(range(vector.lanes)))
        covered = builder.icmp_signed(
            "<", lanes, widen(context, builder, args[0], types.int64, Vector(I32, vector.lanes))
        )
        return builder.select(covered, repeat(vector.element, 0, vector.lanes), args[1])

    return vector(types.int64, vector), emit


@word
def apply(_: Any, name: Any, vector: Any) -> Any:
    """LLVM's "fabs", "sqrt" or "log" of each lane."""
    return vector(name, vector), lambda _, b, __, args: _call(b, name.literal_value, vector.llvm(), vector, args[1:])


@word
def power(_: Any, vector: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _call(
            builder, "pow", vector.llvm(), vector, [args[0], widen(context, builder, args[1], exponent, vector)]
        )

    return vector(vector, exponent), emit


@word
def exp(_: Any, vector: Any) -> Any:
    """e^x for x <= 0, to about one unit in the last place. LLVM's own would call libm lane by lane.

    x = n ln 2 + r with |r| <= ln 2 / 2; e^r is a Taylor polynomial, and 2^n is written into the exponent bits.
    Results below the normal range are 0.
    """
    integer, fraction, bias, degree = (I64, 52, 1023, 13) if vector.element == F64 else (I32, 23, 127, 7)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        def number(value: float) -> Any:
            return repeat(vector.element, value, vector.lanes)

        def fma(a: Any, b: Any, c: Any) -> Any:
            return _call(builder, "fmuladd", vector.llvm(), vector, [a, b, c])

        # Adding this rounds to an integer, and leaves n + bias in the lowest bits.
        rounder = number(1.5 * 2**fraction + bias)
        shifted = fma(args[0], number(math.log2(math.e)), rounder)
        n = builder.fsub(shifted, rounder)
        r = fma(n, number(2.1219444005469058e-4), fma(n, number(-0.693359375), args[0]))
        result = number(1 / math.factorial(degree))
        for k in reversed(range(degree)):
            result = fma(result, r, number(1 / math.factorial(k)))
        bits = builder.bitcast(shifted, ir.VectorType(integer, vector.lanes))
        scale = builder.bitcast(builder.shl(bits, repeat(integer, fraction, vector.lanes)), vector.llvm())
        tiny = builder.fcmp_ordered("<", args[0], number((2 - bias) * math.log(2)))
        return builder.select(tiny, number(0), builder.fmul(result, scale))

    return vector(vector), emit


@word
def exceeds(_: Any, vector: Any, limit: Any) -> Any:
    """Whether any lane is above `limit`, a vector of one lane."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], widen(context, builder, args[1], limit, vector))
        return builder.icmp_unsigned(
            "!=", builder.bitcast(above, ir.IntType(vector.lanes)), ir.IntType(vector.lanes)(0)
        )

    return types.boolean(vector, limit), emit
