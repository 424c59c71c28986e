"""Loads of an operand from global memory: one row's vector, or a tile from many rows.

`feature` is always the first feature to load, and `stride` the elements from one row of the table to the next.
"""

import triton
import triton.language as tl

from .tiles import as_column, lanes_below, widened


@triton.jit
def fetch_vector(
    row: tl.tensor, feature: tl.tensor, mask: tl.tensor, WIDE: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    """Load LANES features from the pointer `row` with one DMA. If not WIDE, load its one scalar into every lane."""
    if WIDE:
        vector = widened(tl.load(row + feature + tl.arange(0, LANES), mask=mask))
    else:
        vector = widened(tl.broadcast_to(tl.load(row), (LANES,)))
    return vector


@triton.jit
def in_sixteens(ids: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Reshape (TILE,) ids into rows of 16, for a load that the scalar unit does one by one.

    A loop over 16 is short enough to be unrolled.
    """
    if TILE > 16:
        grouped = tl.reshape(ids, (TILE // 16, 16))
    else:
        grouped = ids
    return grouped


@triton.jit
def _gather_scalars(table: tl.tensor, rows: tl.tensor, stride: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Load the first element of each of the (TILE,) rows."""
    return tl.reshape(tl.load(table + in_sixteens(rows, TILE).to(tl.int64) * stride), (TILE,))


@triton.jit
def gather_vectors(
    table: tl.tensor, rows: tl.tensor, stride: tl.tensor, feature: tl.tensor, TILE: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    """Load a tile of LANES elements from each of the (TILE,) rows, with one DMA for each row, back to back.

    There is no mask, so the table must have slack past its end. With one lane, it must have one element in each row.
    """
    if LANES == 1:
        tile = _gather_scalars(table, rows, 1, TILE)
    else:
        tile = tl.load(table + feature + (rows.to(tl.int64) * stride)[:, None] + tl.arange(0, LANES)[None, :])
    return tile


@triton.jit
def gather_operand(
    table: tl.tensor, rows: tl.tensor, stride: tl.tensor, feature: tl.tensor, width: tl.tensor,
    KIND: tl.constexpr, SPAN: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Load an operand's (TILE,) rows as a widened tile, or as a column where one scalar serves all lanes of a row.

    `table` points at the run, which has `width` features. `Runs` in `operands.py` explains runs, KIND and SPAN.
    """
    if KIND == "vector":
        tile = widened(gather_vectors(table, rows, stride, feature, TILE, LANES))
    elif KIND == "scalar":
        tile = as_column(widened(_gather_scalars(table, rows, 1, TILE)), LANES)
    elif SPAN >= LANES:  # all lanes lie in one head
        tile = as_column(widened(_gather_scalars(table + feature // SPAN, rows, stride, TILE)), LANES)
    else:
        # The lanes cover several heads. Load each head's scalar, repeating the last past the end of the run, and
        # spread it over that head's SPAN lanes.
        heads = tl.minimum(tl.arange(0, LANES // SPAN), ((width - feature) // SPAN - 1).to(tl.int32))
        scalars = widened(tl.load(table + feature // SPAN + (rows.to(tl.int64) * stride)[:, None] + heads[None, :]))
        column = tl.reshape(scalars, (TILE * (LANES // SPAN), 1))
        tile = tl.reshape(tl.broadcast_to(column, (TILE * (LANES // SPAN), SPAN)), (TILE, LANES))
    return tile


@triton.jit
def rows_of_tile(ids: tl.tensor, start: tl.tensor, count: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Return the (TILE,) rows for `fetch_tile`: `count` ids from `start` on, or without ids 0, 1, ... `count - 1`.

    A `count` of None is a whole tile. A gather reads even masked rows, so the spare ones are given a valid row.
    Call this for all operands before fetching any: the loads of their ids then share one wait.
    """
    if count is None:
        rows = tl.arange(0, TILE)
        if ids is not None:
            rows = tl.load(ids + start + rows)
    elif ids is None:
        rows = tl.minimum(tl.arange(0, TILE), (tl.minimum(count, TILE) - 1).to(tl.int32))
    else:
        rows = tl.load(ids + start + tl.arange(0, TILE), mask=lanes_below(count, TILE), other=0)
    return rows


@triton.jit
def fetch_tile(
    ids: tl.tensor, rows: tl.tensor, table: tl.tensor, stride: tl.tensor, start: tl.tensor, count: tl.tensor,
    feature: tl.tensor, width: tl.tensor,
    KIND: tl.constexpr, SPAN: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Load an operand as `gather_operand` does, for `count` edges from `start` on. `rows` come from `rows_of_tile`.

    Without `ids` the table's rows are consecutive, so that one DMA can load scalars or vectors, and needs no `rows`.
    """
    tile_row = tl.arange(0, TILE)
    if ids is not None:
        tile = gather_operand(table, rows, stride, feature, width, KIND, SPAN, TILE, LANES)
    elif KIND == "scalar":
        if count is None:
            tile = as_column(widened(tl.load(table + start + tile_row)), LANES)
        else:
            tile = as_column(widened(tl.load(table + start + tile_row, mask=lanes_below(count, TILE))), LANES)
    elif KIND == "vector":
        pointers = table + start * stride + feature + tile_row[:, None] * stride + tl.arange(0, LANES)[None, :]
        mask = lanes_below(width - feature, LANES)[None, :]
        if count is not None:
            mask = lanes_below(count, TILE)[:, None] & mask
        tile = widened(tl.load(pointers, mask=mask))
    else:
        tile = gather_operand(table + start * stride, rows, stride, feature, width, KIND, SPAN, TILE, LANES)
    return tile
