"""Compute one value per edge."""

import triton
import triton.language as tl

from .tiles import (
    aligned,
    at,
    combine,
    fetch,
    filled,
    gather,
    kept,
    lanes_below,
    one_if_positive,
    padded,
    rows_of,
    share_of,
)


@triton.jit(do_not_specialize=["a_row", "a_head", "b_row", "b_head", "edges", "heads", "width"])
def edge_values(
    a_ids: tl.tensor, a: tl.tensor, a_row: tl.int64, a_head: tl.int64,
    b_ids: tl.tensor, b: tl.tensor, b_row: tl.int64, b_head: tl.int64,
    out: tl.tensor, edges: tl.int64, heads: tl.int64, width: tl.int64,
    OP: tl.constexpr, A_WIDE: tl.constexpr, B_WIDE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Programs take equal ranges of edges. A tile of each operand, and a dot's sums, stay in the Unified Buffer."""
    start, stop = share_of(edges)
    for edge in range(start, stop):
        for head in range(heads):
            products = filled(out, 0.0, LANES)
            for first in range(0, width, LANES):
                inside = lanes_below(width - first, LANES)
                value = fetch(a + at(a_ids, edge) * a_row + head * a_head, first, inside, A_WIDE, LANES)
                if OP != "copy_lhs":
                    other = fetch(b + at(b_ids, edge) * b_row + head * b_head, first, inside, B_WIDE, LANES)
                    value = combine(value, other, OP)
                if OP == "dot":
                    products += padded(value, width - first, 0.0, LANES)
                else:
                    cell = (edge * heads + head) * width + first
                    tl.store(out + cell + tl.arange(0, LANES), value.to(out.dtype.element_ty), mask=inside)
            if OP == "dot":
                total = tl.sum(products, 0, keep_dims=True)
                tl.store(out + edge * heads + head + tl.arange(0, 1), total.to(out.dtype.element_ty))


@triton.jit
def _edge_tile(
    base: tl.tensor, count: tl.tensor,
    a_ids: tl.tensor, a: tl.tensor, a_row: tl.tensor, a_head: tl.tensor,
    b_ids: tl.tensor, b: tl.tensor, b_row: tl.tensor, b_head: tl.tensor,
    out: tl.tensor, edges: tl.tensor, runs: tl.tensor, width: tl.tensor,
    OP: tl.constexpr, A_KIND: tl.constexpr, B_KIND: tl.constexpr, PARTIAL: tl.constexpr, SPAN: tl.constexpr,
    TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """`count` edges from `base` on; None is a whole tile."""
    slot, lane = tl.arange(0, TILE), tl.arange(0, LANES)
    inside = lanes_below(edges - base, TILE)
    a_rows, b_rows = rows_of(a_ids, base, count, TILE), rows_of(b_ids, base, count, TILE)
    for run in range(runs):
        sums = filled(out, 0.0, TILE)
        for first in range(0, width, LANES):
            values = gather(
                a_ids, a_rows, a + run * a_head, a_row, base, count, first, width, A_KIND, SPAN, TILE, LANES
            )
            if OP != "copy_lhs":
                others = gather(
                    b_ids, b_rows, b + run * b_head, b_row, base, count, first, width, B_KIND, SPAN, TILE, LANES
                )
                values = combine(values, others, OP)
            if OP == "dot":
                if PARTIAL:
                    real = one_if_positive(tl.minimum(width - first, LANES).to(tl.int32) - lane)
                    values = kept(values, real[None, :], "sum")
                sums += tl.sum(values, 1)
            elif LANES == 1:
                tl.store(out + base + slot, values.to(out.dtype.element_ty), mask=inside)
            else:
                cells = out + (base * runs + run) * width + first + slot[:, None] * (runs * width) + lane[None, :]
                mask = inside[:, None] & lanes_below(width - first, LANES)[None, :]
                tl.store(cells, values.to(out.dtype.element_ty), mask=mask)
        if OP == "dot":
            tl.store(out + run * edges + base + slot, sums.to(out.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["a_row", "a_head", "b_row", "b_head", "edges", "runs", "width"])
def edge_tiles(
    a_ids: tl.tensor, a: tl.tensor, a_row: tl.int64, a_head: tl.int64,
    b_ids: tl.tensor, b: tl.tensor, b_row: tl.int64, b_head: tl.int64,
    out: tl.tensor, edges: tl.int64, runs: tl.int64, width: tl.int64,
    OP: tl.constexpr, A_KIND: tl.constexpr, B_KIND: tl.constexpr, PARTIAL: tl.constexpr, ALIGN: tl.constexpr,
    SPAN: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Programs take equal ranges of whole tiles of edges: both operands' fetches, then one store.

    The last takes the edges that are left too. Only those get masked loads, which wait for the vector unit.
    A dot writes (runs, edges), so that its results are one DMA too. PARTIAL says that its last lanes are spare.
    """
    width = aligned(width, ALIGN)
    if A_KIND == "row":
        a_row, a_head = aligned(a_row, ALIGN), aligned(a_head, ALIGN)
    if B_KIND == "row":
        b_row, b_head = aligned(b_row, ALIGN), aligned(b_head, ALIGN)
    start, stop = share_of(edges // TILE)
    for tile in range(start, stop):
        _edge_tile(
            tl.cast(tile, tl.int64) * TILE, None, a_ids, a, a_row, a_head, b_ids, b, b_row, b_head,
            out, edges, runs, width, OP, A_KIND, B_KIND, PARTIAL, SPAN, TILE, LANES,
        )  # fmt: skip
    if (tl.program_id(0) == tl.num_programs(0) - 1) & (edges % TILE > 0):
        _edge_tile(
            edges - edges % TILE, edges % TILE, a_ids, a, a_row, a_head, b_ids, b, b_row, b_head,
            out, edges, runs, width, OP, A_KIND, B_KIND, PARTIAL, SPAN, TILE, LANES,
        )  # fmt: skip
