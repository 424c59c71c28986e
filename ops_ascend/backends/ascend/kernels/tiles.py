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
    if ids is None:
        found = tl.cast(position, tl.int64)
    else:
        found = tl.load(ids + position).to(tl.int64)
    return found


@triton.jit
def widened(value: tl.tensor) -> tl.tensor:
    """In the type that sums are kept in."""
    if value.dtype == tl.float64:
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
    """One DMA of a row from column `first` on, or else the scalar unit's load of `cell`, in every lane."""
    if WIDE:
        tile = widened(tl.load(cell + first + tl.arange(0, LANES), mask=inside))
    else:
        tile = widened(tl.broadcast_to(tl.load(cell), (LANES,)))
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


@triton.jit
def places(COUNT: tl.constexpr) -> tl.tensor:
    """0, 1, ... as floats, which compare on the vector unit."""
    return tl.arange(0, COUNT).to(tl.float32)


@triton.jit
def between(start: tl.tensor, stop: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    """Whether each place is in that range: a condition for `tl.where`, and no mask for a load or a store."""
    low, high = tl.maximum(start, 0).to(tl.int32), tl.minimum(stop, COUNT).to(tl.int32)
    return (places(COUNT) >= low.to(tl.float32)) & (places(COUNT) < high.to(tl.float32))


@triton.jit
def by_edge(values: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    """A value for each edge of a tile, shaped to meet the tile."""
    if LANES == 1:
        result = values
    else:
        result = values[:, None]
    return result


@triton.jit
def rows_of(ids: tl.tensor, base: tl.tensor, count: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """The ids of `count` edges from `base` on, then zeros; with no ids, their places in the tile, then the last.

    A gather reads masked places too, so all must be valid. Ask for all operands' at once: they then share one wait.
    """
    if ids is None:
        rows = tl.minimum(tl.arange(0, TILE), (tl.minimum(count, TILE) - 1).to(tl.int32))
    else:
        rows = tl.load(ids + base + tl.arange(0, TILE), mask=lanes_below(count, TILE), other=0)
    return rows


@triton.jit
def gather(
    ids: tl.tensor, rows: tl.tensor, table: tl.tensor, stride: tl.tensor, head: tl.tensor, run: tl.tensor,
    base: tl.tensor, count: tl.tensor, first: tl.tensor, width: tl.tensor, span: tl.tensor,
    KIND: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """An operand of `count` edges from `base` on, as (TILE, LANES) or as one of those; see `operands.Runs`.

    `rows` come from `rows_of`, and are fetched back to back.
    """
    slot, lane, inside = tl.arange(0, TILE), tl.arange(0, LANES), lanes_below(count, TILE)
    table += run * head
    if KIND == "one":
        if ids is None:
            tile = by_edge(widened(tl.load(table + base + slot, mask=inside)), LANES)
        else:
            tile = by_edge(widened(tl.load(table + rows)), LANES)
    elif KIND == "row":
        if ids is None:
            cells = table + base * stride + first + slot[:, None] * stride + lane[None, :]
            tile = widened(tl.load(cells, mask=inside[:, None] & lanes_below(width - first, LANES)[None, :]))
        else:
            tile = widened(tl.load(table + first + (rows.to(tl.int64) * stride)[:, None] + lane[None, :]))
    else:
        if ids is None:
            table += base * stride
        tile = by_edge(widened(tl.load(table + first // span + rows.to(tl.int64) * stride)), LANES)
        if LANES > 1:
            tile = tl.broadcast_to(tile, (TILE, LANES))
            for later in range(first // span + 1, (tl.minimum(first + LANES, width) + span - 1) // span):
                its = places(LANES) >= (later * span - first).to(tl.int32).to(tl.float32)
                tile = tl.where(
                    its[None, :], widened(tl.load(table + later + rows.to(tl.int64) * stride))[:, None], tile
                )
    return tile
