"""LightGCN's propagation by Horner's scheme: h <- x + Ah, once per layer.

The last hop computes only the rows that are asked for. An input that is zero outside a few rows, as a batch's
gradient is, stays compact: a table of slots sends every other node to one row of zeros, which never leaves L1.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.base import Hops
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import GRAIN, Tile, even_ranges, prefetch_distance, row_ranges, row_tile, streams
from ops_ascend.backends.cpu.row import add_message, store_row, zeros
from ops_ascend.backends.cpu.row_order import RowOrder, row_order
from ops_ascend.backends.cpu.vector import at, given, prefetch, unpack
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Normalised
from ops_ascend.runtime.host_memory import empty


def _hop(signature: str, width: int, tile: Tile, ahead: int, streamed: bool) -> Body:
    """out = scale * (x + Ah). Threads take ranges of rows; a row, or a tile of a very wide one, stays in registers.

    `rows` picks some rows, for a compact result; `nodes` names all rows where they are in the order of a `RowOrder`.
    """
    _, lanes, register = tile

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, weights, rows, nodes, x, x_slots, h, h_slots, out, scale, last = unpack(packed, signature)
        for position in range(start, stop):
            row, soon = at(rows, position), at(nodes, at(rows, min(position + 2, stop - 1)))
            node = at(nodes, row)
            begin, end = at(indptr, row), at(indptr, row + 1)
            # Prefetching runs on into the next row to be computed.
            gap = at(indptr, at(rows, min(position + 1, stop - 1))) - end if given(rows) else 0
            for first in range(0, width, lanes):
                lane = min(first, width - lanes)
                if not given(x_slots):
                    prefetch(x, soon * width + lane, lanes)
                if given(nodes) and not streamed:
                    prefetch(out, soon * width + lane, lanes)
                result = zeros(out, 1, lanes, register, h)
                result = add_message(result, "copy_lhs", x, at(x_slots, node) * width + lane, 0, 1, x, 0, 0, 0)
                for k in range(begin, end):
                    if ahead and not given(h_slots):
                        later = k + ahead + (gap if k + ahead >= end else 0)
                        prefetch(h, at(columns, min(later, last)) * width + lane, lanes)
                    result = add_message(
                        result, "mul", h, at(h_slots, at(columns, k)) * width + lane, 0, 1, weights, k, 0, 0
                    )
                store_row(out, at(nodes, position) * width + lane, 0, result, scale, streamed)

    return body


def _slots(rows: Tensor, num_rows: int) -> tuple[Tensor, Tensor]:
    """The distinct rows in order, and for each node 1 + its place among them, or 0."""
    used = torch.zeros(num_rows, dtype=torch.bool, device="cpu").index_fill_(0, rows, True)
    return used.nonzero().squeeze(1), used.cumsum(0, dtype=torch.int32).mul_(used)


def _general(structure: tuple[Any, ...], operands: tuple[Any, ...], nodes: int) -> tuple[Any, Any]:
    """The same arguments, with each one that may be absent spelled out."""
    (*lists, rows, visits), (x, x_slots, h, h_slots) = structure, operands
    everyone = torch.arange(nodes, dtype=torch.int32, device="cpu")
    if x is None:
        x, x_slots = h.new_zeros(1, h.shape[1]), torch.zeros_like(everyone)
    x_slots, h_slots = (everyone if slots is None else slots for slots in (x_slots, h_slots))
    return (*lists, everyone.long() if rows is None else rows, visits), (x, x_slots, h, h_slots)


def propagate(matrix: Normalised, x: Tensor, hops: Hops, in_rows: Tensor | None, out_rows: Tensor | None) -> Tensor:
    adjacency, weights, result = matrix.adjacency, matrix.weights(computed_type(x)), x.dtype
    (layers, include_input, gathered), nodes, width = hops, adjacency.num_rows, x.shape[1]
    x_slots = None
    if in_rows is not None:
        distinct, x_slots = _slots(in_rows, nodes)
        slots = x_slots.index_select(0, in_rows).long()
        x = weights.new_zeros(len(distinct) + 1, width).index_add_(0, slots, x.to(weights.dtype))

    first = empty(x.shape, gathered).copy_(x) if gathered.itemsize < x.itemsize else x

    def hop(h: Tensor, rows: Tensor | None, last: bool) -> Tensor:
        dtype, scale = (result, 1 / (layers + include_input)) if last else (gathered, 1.0)
        out = empty((nodes if rows is None else len(rows), width), dtype)
        visits = row_order(adjacency.by_position(), h) if rows is None else RowOrder(adjacency)
        route, entries = visits.adjacency, weights
        if visits.rows is not None:
            entries = route.derived(("weights", weights.dtype), lambda: weights[route.edge_ids])
        if rows is None:
            ranges = row_ranges(route, width)
        else:
            ranges = even_ranges(len(rows), len(rows) * width * (1 + adjacency.num_edges // nodes))
        structure = route.indptr, route.columns, entries, rows, visits.rows
        added = (x, x_slots) if include_input or not last else (None, None)
        held, operands = row_tile(1, width, weights.dtype), (*added, h, x_slots if h is first else None)
        if (
            adjacency.num_edges * width < GRAIN and visits.rows is None
        ):  # every kind of hop is then one variant, as compiling takes longest
            structure, operands = _general(structure, operands, nodes)
        constants = width, held, prefetch_distance(h, held.width), streams(out)
        launch(_hop, constants, ranges, *structure, *operands, out, scale, adjacency.num_edges - 1)
        return out

    h = first
    for _ in range(layers - 1):
        h = hop(h, None, False)
    if out_rows is None:
        return hop(h, None, True)
    distinct, slots = _slots(out_rows, nodes)
    return hop(h, distinct, True).index_select(0, slots.index_select(0, out_rows) - 1)
