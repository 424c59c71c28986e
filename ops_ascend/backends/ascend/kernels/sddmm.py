"""SDDMM: a value for each edge, in a plain and a tiled variant.

An edge reads the row `lhs_ids[edge]` of `lhs`, or the row `edge` if `lhs_ids` is None. So with `rhs`.
"""

import triton
import triton.language as tl

from .fetches import fetch_tile, fetch_vector, rows_of_tile
from .scalars import aligned, at, program_range
from .tiles import combine, filled, kept, lanes_below, one_if_positive, padded


@triton.jit(
    do_not_specialize=["lhs_stride", "lhs_head_stride", "rhs_stride", "rhs_head_stride", "num_edges", "heads", "width"]
)
def edge_values(
    lhs_ids: tl.tensor, lhs: tl.tensor, lhs_stride: tl.int64, lhs_head_stride: tl.int64,
    rhs_ids: tl.tensor, rhs: tl.tensor, rhs_stride: tl.int64, rhs_head_stride: tl.int64,
    out: tl.tensor, num_edges: tl.int64, heads: tl.int64, width: tl.int64,
    OP: tl.constexpr, LHS_WIDE: tl.constexpr, RHS_WIDE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Write each edge's `OP(lhs, rhs)` to `out`, which is (num_edges, heads, width), or (num_edges, heads) for "dot".

    Programs take equal ranges of edges, one edge at a time. A vector of each operand stays in the Unified Buffer
    (the core's local memory), and for "dot" so does a vector of running sums.

    Args:
        lhs, rhs: node or edge features, each with its strides between rows and between heads, in elements.
        lhs_ids, rhs_ids: (num_edges,) the row of `lhs` or `rhs` that each edge reads. With None, edge e reads row e.
        OP: "add", "sub", "mul", "div", "copy_lhs", or "dot", which sums the products over the width.
        LHS_WIDE, RHS_WIDE: whether that operand has a vector for each head, and not a scalar.
        LANES: how many features are computed at a time.
    """
    start, stop = program_range(num_edges)
    for edge in range(start, stop):
        for head in range(heads):
            products = filled(out, 0.0, LANES)
            for feature in range(0, width, LANES):
                mask = lanes_below(width - feature, LANES)
                lhs_row = lhs + at(lhs_ids, edge) * lhs_stride + head * lhs_head_stride
                value = fetch_vector(lhs_row, feature, mask, LHS_WIDE, LANES)
                if OP != "copy_lhs":
                    rhs_row = rhs + at(rhs_ids, edge) * rhs_stride + head * rhs_head_stride
                    value = combine(value, fetch_vector(rhs_row, feature, mask, RHS_WIDE, LANES), OP)
                if OP == "dot":
                    products += padded(value, width - feature, 0.0, LANES)
                else:
                    offset = (edge * heads + head) * width + feature
                    tl.store(out + offset + tl.arange(0, LANES), value.to(out.dtype.element_ty), mask=mask)
            if OP == "dot":
                dot = tl.sum(products, 0, keep_dims=True)
                tl.store(out + edge * heads + head + tl.arange(0, 1), dot.to(out.dtype.element_ty))


@triton.jit
def _edge_tile(
    first_edge: tl.tensor, count: tl.tensor,
    lhs_ids: tl.tensor, lhs: tl.tensor, lhs_stride: tl.tensor, lhs_run_stride: tl.tensor,
    rhs_ids: tl.tensor, rhs: tl.tensor, rhs_stride: tl.tensor, rhs_run_stride: tl.tensor,
    out: tl.tensor, num_edges: tl.tensor, num_runs: tl.tensor, width: tl.tensor,
    OP: tl.constexpr, LHS_KIND: tl.constexpr, RHS_KIND: tl.constexpr, SPARE_LANES: tl.constexpr, SPAN: tl.constexpr,
    TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Compute and store `count` edges from `first_edge` on. A `count` of None is a whole tile."""
    tile_row = tl.arange(0, TILE)
    lane = tl.arange(0, LANES)
    edge_mask = lanes_below(num_edges - first_edge, TILE)
    lhs_rows = rows_of_tile(lhs_ids, first_edge, count, TILE)
    rhs_rows = rows_of_tile(rhs_ids, first_edge, count, TILE)
    for run in range(num_runs):
        dots = filled(out, 0.0, TILE)
        for feature in range(0, width, LANES):
            values = fetch_tile(
                lhs_ids, lhs_rows, lhs + run * lhs_run_stride, lhs_stride, first_edge, count, feature, width,
                LHS_KIND, SPAN, TILE, LANES,
            )  # fmt: skip
            if OP != "copy_lhs":
                rhs_values = fetch_tile(
                    rhs_ids, rhs_rows, rhs + run * rhs_run_stride, rhs_stride, first_edge, count, feature, width,
                    RHS_KIND, SPAN, TILE, LANES,
                )  # fmt: skip
                values = combine(values, rhs_values, OP)
            if OP == "dot":
                if SPARE_LANES:  # they hold whatever follows the run in memory
                    is_in_run = one_if_positive(tl.minimum(width - feature, LANES).to(tl.int32) - lane)
                    values = kept(values, is_in_run[None, :], "sum")
                dots += tl.sum(values, 1)
            elif LANES == 1:
                tl.store(out + first_edge + tile_row, values.to(out.dtype.element_ty), mask=edge_mask)
            else:
                corner = out + (first_edge * num_runs + run) * width + feature
                pointers = corner + tile_row[:, None] * (num_runs * width) + lane[None, :]
                mask = edge_mask[:, None] & lanes_below(width - feature, LANES)[None, :]
                tl.store(pointers, values.to(out.dtype.element_ty), mask=mask)
        if OP == "dot":
            tl.store(out + run * num_edges + first_edge + tile_row, dots.to(out.dtype.element_ty), mask=edge_mask)


@triton.jit(
    do_not_specialize=["lhs_stride", "lhs_run_stride", "rhs_stride", "rhs_run_stride", "num_edges", "num_runs", "width"]
)
def edge_tiles(
    lhs_ids: tl.tensor, lhs: tl.tensor, lhs_stride: tl.int64, lhs_run_stride: tl.int64,
    rhs_ids: tl.tensor, rhs: tl.tensor, rhs_stride: tl.int64, rhs_run_stride: tl.int64,
    out: tl.tensor, num_edges: tl.int64, num_runs: tl.int64, width: tl.int64,
    OP: tl.constexpr, LHS_KIND: tl.constexpr, RHS_KIND: tl.constexpr, SPARE_LANES: tl.constexpr, ALIGN: tl.constexpr,
    SPAN: tl.constexpr, TILE: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Write each edge's `OP(lhs, rhs)` to `out`, for a tile of TILE edges and LANES features at a time.

    Programs take equal ranges of whole tiles. A tile of each operand is fetched into the Unified Buffer
    (the core's local memory), and one store follows. The last program also takes the edges that are left over. Only
    those edges get masked gathers, which must wait for the vector unit.

    Args:
        lhs, rhs: node or edge features, each with its strides between rows and between runs, in elements.
        lhs_ids, rhs_ids: (num_edges,) the row of `lhs` or `rhs` that each edge reads. With None, edge e reads row e.
        OP: "add", "sub", "mul", "div", "copy_lhs", or "dot", which sums the products over the width.
        out: (num_edges, num_runs, width). For "dot" it is (num_runs, num_edges), so that a tile's results are
            consecutive too.
        num_runs, width: a row is `num_runs` runs of `width` consecutive features. A run is one head, or all heads.
        LHS_KIND, RHS_KIND: what a row of that operand holds: "vector" (a value for each feature), "per_head"
            (one for each head) or "scalar" (one in all).
        SPARE_LANES: for "dot", whether LANES does not divide the width.
        ALIGN: a number that divides the width and the strides of "vector" operands.
        SPAN: for "per_head", how many consecutive features one value covers.
    """
    width = aligned(width, ALIGN)
    if LHS_KIND == "vector":
        lhs_stride = aligned(lhs_stride, ALIGN)
        lhs_run_stride = aligned(lhs_run_stride, ALIGN)
    if RHS_KIND == "vector":
        rhs_stride = aligned(rhs_stride, ALIGN)
        rhs_run_stride = aligned(rhs_run_stride, ALIGN)
    start, stop = program_range(num_edges // TILE)
    for tile in range(start, stop):
        _edge_tile(
            tl.cast(tile, tl.int64) * TILE, None,
            lhs_ids, lhs, lhs_stride, lhs_run_stride, rhs_ids, rhs, rhs_stride, rhs_run_stride,
            out, num_edges, num_runs, width, OP, LHS_KIND, RHS_KIND, SPARE_LANES, SPAN, TILE, LANES,
        )  # fmt: skip
    if (tl.program_id(0) == tl.num_programs(0) - 1) & (num_edges % TILE > 0):
        _edge_tile(
            num_edges - num_edges % TILE, num_edges % TILE,
            lhs_ids, lhs, lhs_stride, lhs_run_stride, rhs_ids, rhs, rhs_stride, rhs_run_stride,
            out, num_edges, num_runs, width, OP, LHS_KIND, RHS_KIND, SPARE_LANES, SPAN, TILE, LANES,
        )  # fmt: skip
