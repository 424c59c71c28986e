"""What the kernels share: shares of work, and tiles of operands."""

import triton
import triton.language as tl


@triton.jit
def share_of(count: tl.tensor) -> tuple:
    """This program's range of `count` things."""
    each = (count + tl.num_programs(0) - 1) // tl.num_programs(0)
    start = tl.minimum(tl.program_id(0) * each, count)
    return start, tl.minimum(start + each, count)


@triton.jit
def at(ids: tl.tensor, position: tl.tensor) -> tl.tensor:
    """ids[position], or the position itself where ids is None; as an int64 scalar."""
    if ids is None:  # noqa: SIM108  # only a statement is resolved at compile time
        found = tl.cast(position, tl.int64)
    else:
        found = tl.load(ids + position).to(tl.int64)
    return found


@triton.jit
def widened(value: tl.tensor) -> tl.tensor:
    """In the type that sums are kept in."""
    if value.dtype == tl.float64:  # noqa: SIM108
        result = value
    else:
        result = value.to(tl.float32)
    return result


@triton.jit
def filled(like: tl.tensor, value: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    """A tile of `value`, in the type that sums of the memory at `like` are kept in."""
    if like.dtype.element_ty == tl.float64:
        result = tl.full((LANES,), value, tl.float64)
    else:
        result = tl.full((LANES,), value, tl.float32)
    return result


@triton.jit
def fetch(cell: tl.tensor, first: tl.tensor, inside: tl.tensor, WIDE: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    """One DMA of a tile from column `first` on, or else the scalar at `cell` in every lane."""
    if WIDE:
        tile = widened(tl.load(cell + first + tl.arange(0, LANES), mask=inside))
    else:
        tile = tl.broadcast_to(widened(tl.load(cell + tl.arange(0, 1))), (LANES,))
    return tile


@triton.jit
def combine(lhs: tl.tensor, rhs: tl.tensor, OP: tl.constexpr) -> tl.tensor:
    if OP == "add":
        result = lhs + rhs
    elif OP == "sub":
        result = lhs - rhs
    elif OP == "div":
        result = lhs / rhs
    else:
        result = lhs * rhs
    return result


@triton.jit
def lanes_below(count: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """The only kind of mask that a store may have. It becomes the length of a DMA."""
    return tl.arange(0, LANES) < tl.minimum(count, LANES).to(tl.int32)


@triton.jit
def padded(tile: tl.tensor, count: tl.tensor, value: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    """`value` from lane `count` on. Lanes are compared as floats, since an integer `<` would be a scalar loop."""
    return tl.where(
        tl.arange(0, LANES).to(tl.float32) < tl.minimum(count, LANES).to(tl.int32).to(tl.float32), tile, value
    )
