"""Compute one value per edge."""

import triton
import triton.language as tl

from .tiles import at, combine, fetch, filled, lanes_below, padded, share_of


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
