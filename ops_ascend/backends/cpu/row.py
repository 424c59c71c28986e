"""Words for a running sum of any width, which stays in registers while a row's edges stream past.

LLVM carries a vector through a loop in registers only if its length is a power of two. So a `Row` is several vectors
for each head, the last of which ends at the head's end. A tile is the constant (heads, width, lanes of a register).

A `paired` row holds each two registers' worth as its even and its odd elements. bfloat16 values then need no unpacking:
of two in a 32-bit word, a shift gives the first as a float, and a mask the second.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from ops_ascend.backends.cpu.vector import ARITHMETIC, I32, I64, Vector, emit_load, emit_store, repeat, widen, word


class Row(types.Type):
    def __init__(self, element: ir.Type, heads: int, width: int, lanes: int, paired: bool) -> None:
        step = min(lanes, 1 << width.bit_length() - 1)
        pieces = [(first, step) for first in range(0, width - step + 1, step)]
        if rest := width % step:
            pieces.append((width - (1 << (rest - 1).bit_length()), 1 << (rest - 1).bit_length()))
        self.places = [(head, first, Vector(element, n)) for head in range(heads) for first, n in pieces]
        self.paired = paired and width % (2 * lanes) == 0
        super().__init__(f"Row({element}, {heads}, {width}, {lanes}, {self.paired})")

    def llvm(self) -> ir.Type:
        return ir.LiteralStructType([vector.llvm() for _, _, vector in self.places])


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, row.llvm())


@word
def zeros(_: Any, like: Any, heads: Any, width: Any, lanes: Any, gathered: Any) -> Any:
    """In the type that `like` is computed in, and in the layout that suits the `gathered` memory."""
    paired = gathered.stored == "bfloat16"
    row = Row(like.computed, heads.literal_value, width.literal_value, lanes.literal_value, paired)
    parts = [repeat(vector.element, 0, vector.lanes) for _, _, vector in row.places]
    return row(like, heads, width, lanes, gathered), lambda *_: ir.Constant(row.llvm(), parts)


def _shuffled(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), order))


def _half_of_a_pair(builder: Any, kind: Any, memory: Any, offset: Any, vector: Vector, odd: int) -> Any:
    if kind.stored != "bfloat16":
        both = emit_load(builder, kind, memory, offset, 2 * vector.lanes)
        return _shuffled(builder, both, both, list(range(odd, 2 * vector.lanes, 2)))
    address = builder.bitcast(builder.gep(memory, [offset]), ir.VectorType(I32, vector.lanes).as_pointer())
    words, extract = builder.load(address, align=2), builder.and_ if odd else builder.shl
    return builder.bitcast(extract(words, repeat(I32, -(2**16) if odd else 16, vector.lanes)), vector.llvm())


def _operand(context: Any, builder: Any, kinds: Any, values: Any, row: Row, number: int) -> Any:
    """For one of the row's places, of (memory, offset, elements from head to head, whether a head has several)."""
    head, first, vector = row.places[number]
    wide, offset = kinds[3].literal_value, builder.add(values[1], I64(head * kinds[2].literal_value))
    if wide and row.paired:
        start = builder.add(offset, I64(first - number % 2 * vector.lanes))
        return _half_of_a_pair(builder, kinds[0], values[0], start, vector, number % 2)
    lanes = vector.lanes if wide else 1
    value = emit_load(builder, kinds[0], values[0], builder.add(offset, I64(first if wide else 0)), lanes)
    return widen(context, builder, value, Vector(vector.element, lanes), vector)


@word
def add_message(
    _: Any, row: Any, op: Any, x: Any, x_at: Any, x_head: Any, x_wide: Any, w: Any, w_at: Any, w_head: Any, w_wide: Any
) -> Any:
    """row + op(x, w), for one of DGL's binary operators. An absent operand adds nothing."""
    name = op.literal_value
    kinds: Any = row, op, x, types.int64, x_head, x_wide, w, types.int64, w_head, w_wide

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result, sides = args[0], {"copy_lhs": [2], "copy_rhs": [6]}.get(name, [2, 6])
        if kinds[sides[0]].stored == "none":
            return result
        for number in range(len(row.places)):
            values = [_operand(context, builder, kinds[k:], args[k:], row, number) for k in sides]
            message = getattr(builder, ARITHMETIC[name])(*values, flags=["contract"]) if values[1:] else values[0]
            total = builder.fadd(builder.extract_value(result, number), message, flags=["contract"])
            result = builder.insert_value(result, total, number)
        return result

    return row(*kinds), emit


@word
def store_row(_: Any, out: Any, offset: Any, out_head: Any, row: Any, factor: Any, streamed: Any) -> Any:
    """Times a number. `streamed` writes whole cache lines past the caches; see `plan.streams`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        for number, (head, first, vector) in enumerate(row.places):
            scale = widen(context, builder, args[4], factor, vector)
            cell = builder.add(args[1], I64(head * out_head.literal_value + first))
            value = builder.extract_value(args[3], number)
            if row.paired:
                even, odd = (builder.extract_value(args[3], number - number % 2 + n) for n in (0, 1))
                lanes = range(number % 2 * vector.lanes, (number % 2 + 1) * vector.lanes)
                value = _shuffled(builder, even, odd, [lane // 2 + lane % 2 * vector.lanes for lane in lanes])
            value = builder.fmul(value, scale)
            emit_store(builder, out, args[0], cell, value, streamed.literal_value)

    return types.none(out, types.int64, out_head, row, factor, streamed), emit
