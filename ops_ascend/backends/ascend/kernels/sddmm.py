"""Compute one value per edge."""

import triton
import triton.language as tl

from .tiles import at, between, combine, fetch, filled, gather, lanes_below, padded, rows_of, share_of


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


@triton.jit(do_not_specialize=["a_row", "a_head", "b_row", "b_head", "edges", "runs", "width", "span"])
def edge_tiles(
    a_ids: tl.tensor, a: tl.tensor, a_row: tl.int64, a_head: tl.int64,
    b_ids: tl.tensor, b: tl.tensor, b_row: tl.int64, b_head: tl.int64,
    out: tl.tensor, edges: tl.int64, runs: tl.int64, width: tl.int64, span: tl.int64,
    OP: tl.constexpr, A_KIND: tl.constexpr, B_KIND: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Programs take equal ranges of edges, TILE at a time: both operands' fetches, then one store.

    A dot writes (runs, edges), so that its results are one DMA too.
    """
    start, stop = share_of(edges)
    slot, lane = tl.arange(0, TILE), tl.arange(0, LANES)
    for edge in range(start, stop, TILE):
        base = tl.cast(edge, tl.int64)
        count, inside = stop - base, lanes_below(stop - base, TILE)
        a_rows, b_rows = rows_of(a_ids, base, count, TILE), rows_of(b_ids, base, count, TILE)
        for run in range(runs):
            sums = filled(out, 0.0, TILE)
            for first in range(0, width, LANES):
                values = gather(
                    a_ids, a_rows, a, a_row, a_head, run, base, count, first, width, span, A_KIND, TILE, LANES
                )
                if OP != "copy_lhs":
                    others = gather(
                        b_ids, b_rows, b, b_row, b_head, run, base, count, first, width, span, B_KIND, TILE, LANES
                    )
                    values = combine(values, others, OP)
                if OP == "dot":
                    sums += tl.sum(tl.where(between(width * 0, width - first, LANES)[None, :], values, 0.0), 1)
                elif LANES == 1:
                    tl.store(out + base + slot, values.to(out.dtype.element_ty), mask=inside)
                else:
                    cells = out + (base * runs + run) * width + first + slot[:, None] * (runs * width) + lane[None, :]
                    mask = inside[:, None] & lanes_below(width - first, LANES)[None, :]
                    tl.store(cells, values.to(out.dtype.element_ty), mask=mask)
            if OP == "dot":
                tl.store(out + run * edges + base + slot, sums.to(out.dtype.element_ty), mask=inside)
