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
    """Load a (LANES,) vector from one row of features, in float32 (float64 for float64 input).

    Args:
        row: a pointer to the row's first element.
        feature: the first feature to load.
        mask: (LANES,) which elements to load, or None for all.
        WIDE: whether the row holds a vector. If not, its one scalar is repeated LANES times.
    """
    if WIDE:
        vector = widened(tl.load(row + feature + tl.arange(0, LANES), mask=mask))
    else:
        vector = widened(tl.broadcast_to(tl.load(row), (LANES,)))
    return vector


@triton.jit
def in_sixteens(ids: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Reshape (TILE,) ids to (TILE / 16, 16), or return them as they are if TILE is at most 16.

    An NPU loads scattered elements one by one in a loop, and a loop over 16 is short enough to be unrolled.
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
    """Load `table[rows, feature : feature + LANES]` as a (TILE, LANES) block, with one copy per row, back to back.

    Args:
        table: a pointer to the features. There is no mask, so they must be padded for reads past the last row's end.
        rows: (TILE,) row ids.
        stride: the elements from one row to the next.
        LANES: the features to load. If it is 1, each row must have one element, and the result is (TILE,).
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
    """Load LANES features from each of TILE rows of a tensor, repeating a value that serves several features.

    Args:
        table, stride: a pointer to the features, and the elements from one row to the next.
        rows: (TILE,) row ids.
        feature: the first feature to load, of the `width` that a row has from `table` on.
        KIND: what a row holds: "vector" (a value for each feature), "per_head" (one for each head) or "scalar"
            (one in all).
        SPAN: for "per_head", how many consecutive features one value covers.

    Returns:
        (TILE, LANES) values in float32 (float64 for float64 input). They are (TILE, 1) where one value serves all of a
        row's features, and (TILE,) if LANES is 1.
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
    """Return the (TILE,) ids of the feature rows that a block of consecutive edges reads, for `fetch_tile`.

    Call this for all operands before fetching any: the loads of their ids then share one wait.

    Args:
        ids: a pointer to each edge's row id. With None the result is 0, 1, ..., counted from `start`.
        start: the block's first edge.
        count: the number of edges, or None for TILE. The entries after them get a valid row too, since a gather reads
            even masked rows.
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
    """Load LANES features for each edge of a block of up to TILE consecutive edges.

    Args:
        ids: a pointer to each edge's row id, which is only tested for None. With None, edge e reads row e, so one copy
            can load all scalars or vectors.
        rows: (TILE,) the row ids, from `rows_of_tile`. Without `ids`, only "per_head" needs them.
        table, stride: a pointer to the features, and the elements from one row to the next.
        start, count: the first edge, and the number of edges or None for TILE.
        feature: the first feature to load, of the `width` that a row has from `table` on.
        KIND: what a row holds: "vector" (a value for each feature), "per_head" (one for each head) or "scalar"
            (one in all).
        SPAN: for "per_head", how many consecutive features one value covers.

    Returns:
        (TILE, LANES) values in float32 (float64 for float64 input). They are (TILE, 1) where one value serves all of a
        row's features, and (TILE,) if LANES is 1.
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
