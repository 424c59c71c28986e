"""SDDMM: a value for each edge, from the features of its ends or of the edge itself.

In both kernels, an edge reads the row `lhs_ids[edge]` of `lhs`, or the row `edge` if `lhs_ids` is None. So with `rhs`.
"""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH_AHEAD, even_ranges, floor_power_of_two, operand_lanes, tile_lanes
from ops_ascend.backends.cpu.vector import at, combine, full, load, prefetch, store, unpack
from ops_ascend.backends.cpu.vector_math import reduce_lanes
from ops_ascend.backends.layout import result_layout, strides
from ops_ascend.graph.graph import Graph
from ops_ascend.runtime.host_memory import empty

MAX_DOT_LANES = 32


def _elementwise_kernel(signature: str, op: str, lanes: int, lhs_lanes: int, rhs_lanes: int) -> Body:
    """Build the kernel for every operator but "dot". An operand that loads one lane has a scalar per head.

    Threads take ranges of edges, and write them in order. One tile of each operand is in registers at a time.
    """

    def body(packed: int, start: int, stop: int) -> None:
        (
            lhs, lhs_ids, lhs_stride, lhs_head_stride,
            rhs, rhs_ids, rhs_stride, rhs_head_stride,
            out, heads, width,
        ) = unpack(packed, signature)  # fmt: skip
        for edge in range(start, stop):
            upcoming = min(edge + PREFETCH_AHEAD, stop - 1)
            for head in range(heads):
                for tile_start in range(0, width, lanes):
                    feature = min(tile_start, width - lanes)
                    lhs_tile = head * lhs_head_stride + (feature if lhs_lanes > 1 else 0)
                    rhs_tile = head * rhs_head_stride + (feature if rhs_lanes > 1 else 0)
                    prefetch(lhs, at(lhs_ids, upcoming) * lhs_stride + lhs_tile, lhs_lanes)
                    prefetch(rhs, at(rhs_ids, upcoming) * rhs_stride + rhs_tile, rhs_lanes)
                    lhs_value = load(lhs, at(lhs_ids, edge) * lhs_stride + lhs_tile, lhs_lanes)
                    rhs_value = load(rhs, at(rhs_ids, edge) * rhs_stride + rhs_tile, rhs_lanes)
                    store(out, (edge * heads + head) * width + feature, combine(op, lhs_value, rhs_value))

    return body


def _dot_kernel(signature: str, lanes: int, remainder: int) -> Body:
    """Build the kernel for "dot", for a width of some whole tiles of `lanes` plus `remainder` elements.

    Threads take ranges of edges. The products of whole tiles add up in registers, and their lanes are summed once.
    """
    remainder_lanes = max(remainder, 1)  # Numba types the branch that is not taken too, and a vector needs a lane

    def body(packed: int, start: int, stop: int) -> None:
        (
            lhs, lhs_ids, lhs_stride, lhs_head_stride,
            rhs, rhs_ids, rhs_stride, rhs_head_stride,
            out, heads, width,
        ) = unpack(packed, signature)  # fmt: skip
        for edge in range(start, stop):
            upcoming = min(edge + PREFETCH_AHEAD, stop - 1)
            for head in range(heads):
                lhs_start = at(lhs_ids, edge) * lhs_stride + head * lhs_head_stride
                rhs_start = at(rhs_ids, edge) * rhs_stride + head * rhs_head_stride
                products = full(out, 0, lanes)
                for feature in range(0, width - remainder, lanes):
                    prefetch(lhs, at(lhs_ids, upcoming) * lhs_stride + head * lhs_head_stride + feature, lanes)
                    prefetch(rhs, at(rhs_ids, upcoming) * rhs_stride + head * rhs_head_stride + feature, lanes)
                    products = products + load(lhs, lhs_start + feature, lanes) * load(rhs, rhs_start + feature, lanes)
                dot = reduce_lanes("sum", products)
                if remainder:
                    feature = width - remainder
                    lhs_tail = load(lhs, lhs_start + feature, remainder_lanes)
                    rhs_tail = load(rhs, rhs_start + feature, remainder_lanes)
                    dot = dot + reduce_lanes("sum", lhs_tail * rhs_tail)
                store(out, edge * heads + head, dot)

    return body


def sddmm(g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
    """Compute `op(lhs, rhs)` for each edge of `g`, from the features of the edge's ends or of the edge itself.

    Args:
        g: the graph.
        op: "add", "sub", "mul", "div", "copy_lhs", or "dot", which sums the products over the width.
        lhs, rhs: (nodes or edges, heads or 1, width or 1) features. `rhs` is None for "copy_lhs".
        lhs_at, rhs_at: which row of that operand an edge reads: that of its "src", its "dst" or the "edge" itself.

    Returns:
        (num_edges, heads, width), by edge id. The width is 1 for "dot".
    """
    heads, width = result_layout(lhs, rhs)
    out = empty((g.num_edges, heads, 1 if op == "dot" else width), lhs.dtype)
    work = g.num_edges * heads * width
    if work == 0:
        return out.zero_()  # a dot over no features is 0
    ranges = even_ranges(g.num_edges, work)
    args = (lhs, g._ids_at(lhs_at), *strides(lhs), rhs, g._ids_at(rhs_at), *strides(rhs), out, heads, width)
    if op == "dot":
        lanes = min(MAX_DOT_LANES, floor_power_of_two(width))
        launch(_dot_kernel, (lanes, width % lanes), ranges, *args)
    else:
        lanes = tile_lanes(width, lhs.dtype)
        launch(_elementwise_kernel, (op, lanes, operand_lanes(lhs, lanes), operand_lanes(rhs, lanes)), ranges, *args)
    return out
