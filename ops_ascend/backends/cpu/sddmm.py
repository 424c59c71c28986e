"""Compute one value per edge."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH, even_ranges, operand_lanes, tile
from ops_ascend.backends.cpu.vector import at, combine, full, load, prefetch, store, unpack
from ops_ascend.backends.cpu.vector_math import fold
from ops_ascend.backends.layout import result_layout, strides
from ops_ascend.graph.graph import Graph
from ops_ascend.runtime.host_memory import empty


def _elementwise(signature: str, op: str, lanes: int, lhs_lanes: int, rhs_lanes: int) -> Body:
    """Threads take ranges of edges, and write them in order. An operand with one lane is a scalar per head."""

    def body(packed: int, start: int, stop: int) -> None:
        a, a_ids, a_row, a_head, b, b_ids, b_row, b_head, out, heads, width = unpack(packed, signature)
        for edge in range(start, stop):
            ahead = min(edge + PREFETCH, stop - 1)
            for head in range(heads):
                for first in range(0, width, lanes):
                    lane = min(first, width - lanes)
                    a_at = head * a_head + (lane if lhs_lanes > 1 else 0)
                    b_at = head * b_head + (lane if rhs_lanes > 1 else 0)
                    prefetch(a, at(a_ids, ahead) * a_row + a_at, lhs_lanes)
                    prefetch(b, at(b_ids, ahead) * b_row + b_at, rhs_lanes)
                    lhs = load(a, at(a_ids, edge) * a_row + a_at, lhs_lanes)
                    rhs = load(b, at(b_ids, edge) * b_row + b_at, rhs_lanes)
                    store(out, (edge * heads + head) * width + lane, combine(op, lhs, rhs))

    return body


def _dot(signature: str, lanes: int, rest: int) -> Body:
    """Threads take ranges of edges. Products of whole tiles add up in registers; `rest` columns follow them."""
    rest_lanes = max(rest, 1)

    def body(packed: int, start: int, stop: int) -> None:
        a, a_ids, a_row, a_head, b, b_ids, b_row, b_head, out, heads, width = unpack(packed, signature)
        for edge in range(start, stop):
            ahead = min(edge + PREFETCH, stop - 1)
            for head in range(heads):
                a_at, b_at = at(a_ids, edge) * a_row + head * a_head, at(b_ids, edge) * b_row + head * b_head
                products = full(out, 0, lanes)
                for lane in range(0, width - rest, lanes):
                    prefetch(a, at(a_ids, ahead) * a_row + head * a_head + lane, lanes)
                    prefetch(b, at(b_ids, ahead) * b_row + head * b_head + lane, lanes)
                    products = products + load(a, a_at + lane, lanes) * load(b, b_at + lane, lanes)
                result = fold("sum", products)
                if rest:
                    lane = width - rest
                    tail = load(a, a_at + lane, rest_lanes) * load(b, b_at + lane, rest_lanes)
                    result = result + fold("sum", tail)
                store(out, edge * heads + head, result)

    return body


def sddmm(g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
    (heads, width), n, dtype = result_layout(lhs, rhs), g.num_edges, lhs.dtype
    out = empty((n, heads, 1 if op == "dot" else width), dtype)
    if not n * heads * width:
        return out.zero_()
    ranges = even_ranges(n, n * heads * width)
    args = lhs, g._ids_at(lhs_at), *strides(lhs), rhs, g._ids_at(rhs_at), *strides(rhs), out, heads, width
    if op == "dot":
        lanes = min(32, 1 << width.bit_length() - 1)
        launch(_dot, (lanes, width % lanes), ranges, *args)
    else:
        launch(_elementwise, (op, *operand_lanes(tile(width, dtype), lhs, rhs)), ranges, *args)
    return out
