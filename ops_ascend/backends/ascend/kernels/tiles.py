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
def aligned(size: tl.tensor, ALIGN: tl.constexpr) -> tl.tensor:
    """The same multiple of ALIGN, in a form that shows it to the compiler; see `operands.Runs.constants`."""
    return size // ALIGN * ALIGN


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
def one_if_positive(numbers: tl.tensor) -> tl.tensor:
    """And else 0. A comparison of integers would be a scalar loop."""
    return tl.minimum(tl.maximum(numbers, 0), 1)


@triton.jit
def kept(values: tl.tensor, keep: tl.tensor, REDUCE: tl.constexpr) -> tl.tensor:
    """`values` where `keep` is 1. Where it is 0, what changes no such reduction: 0 or an infinity.

    A float times 0 would keep a NaN, and `tl.where` takes five passes to spread its condition. So bits are multiplied.
    """
    if values.dtype == tl.float64:
        bits, lowest, highest = values.to(tl.int64, bitcast=True), -(2**52), 2**63 - 2**52
    else:
        bits, lowest, highest = values.to(tl.int32, bitcast=True), -(2**23), 2**31 - 2**23
    factor = keep.to(bits.dtype)
    bits *= factor
    if REDUCE == "max":
        bits += (1 - factor) * lowest
    if REDUCE == "min":
        bits += (1 - factor) * highest
    return bits.to(values.dtype, bitcast=True)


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
    if count is None:
        rows = tl.arange(0, TILE)
        if ids is not None:
            rows = tl.load(ids + base + rows)
    elif ids is None:
        rows = tl.minimum(tl.arange(0, TILE), (tl.minimum(count, TILE) - 1).to(tl.int32))
    else:
        rows = tl.load(ids + base + tl.arange(0, TILE), mask=lanes_below(count, TILE), other=0)
    return rows


@triton.jit
def in_sixteens(ids: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """For addresses that the scalar unit loads from one by one. A loop over 16 is short enough to be unrolled."""
    if TILE > 16:
        grouped = tl.reshape(ids, (TILE // 16, 16))
    else:
        grouped = ids
    return grouped


@triton.jit
def scalars_at(table: tl.tensor, rows: tl.tensor, stride: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    return tl.reshape(tl.load(table + in_sixteens(rows, TILE).to(tl.int64) * stride), (TILE,))


@triton.jit
def cells_of(
    table: tl.tensor, rows: tl.tensor, stride: tl.tensor, first: tl.tensor, TILE: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    """LANES columns of each of those rows, from `first` on: a DMA a row, back to back."""
    if LANES == 1:
        tile = scalars_at(table, rows, 1, TILE)
    else:
        tile = tl.load(table + first + (rows.to(tl.int64) * stride)[:, None] + tl.arange(0, LANES)[None, :])
    return tile


@triton.jit
def picked(
    table: tl.tensor, rows: tl.tensor, stride: tl.tensor, first: tl.tensor, width: tl.tensor,
    KIND: tl.constexpr, SPAN: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """An operand's `rows`, as (TILE, LANES) or as one of those; see `operands.Runs`."""
    if KIND == "row":
        tile = widened(cells_of(table, rows, stride, first, TILE, LANES))
    elif KIND == "one":
        tile = by_edge(widened(scalars_at(table, rows, 1, TILE)), LANES)
    elif SPAN >= LANES:
        tile = by_edge(widened(scalars_at(table + first // SPAN, rows, stride, TILE)), LANES)
    else:
        heads = tl.minimum(tl.arange(0, LANES // SPAN), ((width - first) // SPAN - 1).to(tl.int32))
        scalars = widened(tl.load(table + first // SPAN + (rows.to(tl.int64) * stride)[:, None] + heads[None, :]))
        spans = tl.reshape(scalars, (TILE * (LANES // SPAN), 1))
        tile = tl.reshape(tl.broadcast_to(spans, (TILE * (LANES // SPAN), SPAN)), (TILE, LANES))
    return tile


@triton.jit
def gather(
    ids: tl.tensor, rows: tl.tensor, table: tl.tensor, stride: tl.tensor, base: tl.tensor, count: tl.tensor,
    first: tl.tensor, width: tl.tensor, KIND: tl.constexpr, SPAN: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """As `picked`, for `count` edges from `base` on. `rows` come from `rows_of`. With no `ids`, one DMA may do."""
    slot = tl.arange(0, TILE)
    if ids is not None:
        tile = picked(table, rows, stride, first, width, KIND, SPAN, TILE, LANES)
    elif KIND == "one":
        if count is None:
            tile = by_edge(widened(tl.load(table + base + slot)), LANES)
        else:
            tile = by_edge(widened(tl.load(table + base + slot, mask=lanes_below(count, TILE))), LANES)
    elif KIND == "row":
        cells = table + base * stride + first + slot[:, None] * stride + tl.arange(0, LANES)[None, :]
        inside = lanes_below(width - first, LANES)[None, :]
        if count is not None:
            inside = lanes_below(count, TILE)[:, None] & inside
        tile = widened(tl.load(cells, mask=inside))
    else:
        tile = picked(table + base * stride, rows, stride, first, width, KIND, SPAN, TILE, LANES)
    return tile
