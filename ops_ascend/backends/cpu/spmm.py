"""Reduce messages into rows."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.cpu.launch import Argument, Body, launch
from ops_ascend.backends.cpu.plan import (
    PREFETCH,
    Tile,
    operand_lanes,
    prefetch_distance,
    row_ranges,
    row_tile,
    streams,
    tile,
)
from ops_ascend.backends.cpu.row import add_message, store_row, zeros
from ops_ascend.backends.cpu.row_order import row_order
from ops_ascend.backends.cpu.vector import at, combine, full, given, load, prefetch, store, unpack
from ops_ascend.backends.cpu.vector_math import choose
from ops_ascend.backends.layout import present, result_layout, strides
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.host_memory import empty

Shape = tuple[int, int]  # an operand's heads and width


def _spmm(
    signature: str, op: str, tile: Tile, x_shape: Shape, w_shape: Shape, mean: bool, streamed: bool, ahead: int
) -> Body:
    """Threads take ranges of rows. A row, or a tile of a very wide one, stays in registers over its edges."""
    (group, lanes, register), (heads, width) = tile, map(max, x_shape, w_shape)
    (x_row, x_head, x_wide, x_tile), (w_row, w_head, w_wide, w_tile) = (_steps(x, tile) for x in (x_shape, w_shape))

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, edge_ids, x, w, rows, out = unpack(packed, signature)
        last = at(indptr, stop) - 1
        for row in range(start, stop):
            begin, end = at(indptr, row), at(indptr, row + 1)
            for first_head in range(0, heads, group):
                for first in range(0, width, lanes):
                    head, lane = min(first_head, heads - group), min(first, width - lanes)
                    x_at, w_at = head * x_head + lane * x_wide, head * w_head + lane * w_wide
                    result = zeros(out, group, lanes, register, x)
                    for k in range(begin, end):
                        if ahead:
                            soon = min(k + ahead, last)
                            prefetch(x, at(columns, soon) * x_row + x_at, x_tile)
                            if given(edge_ids):
                                prefetch(w, at(edge_ids, soon) * w_row + w_at, w_tile)
                        node, edge = at(columns, k) * x_row + x_at, at(edge_ids, k) * w_row + w_at
                        result = add_message(result, op, x, node, x_head, x_wide, w, edge, w_head, w_wide)
                    factor = 1 / max(1, end - begin) if mean else 1.0
                    store_row(out, (at(rows, row) * heads + head) * width + lane, width, result, factor, streamed)

    return body


def _steps(shape: Shape, tile: Tile) -> tuple[int, int, int, int]:
    """An operand's elements from row to row, from head to head and from lane to lane, and in a tile."""
    heads, width = shape
    return heads * width, width * (heads > 1), int(width > 1), min(heads, tile.heads) * min(width, tile.width)


def _operands(adjacency: Adjacency, nodes: Tensor | None, edges: Tensor | None) -> tuple[Argument, ...]:
    columns, edge_ids = None if nodes is None else adjacency.columns, None if edges is None else adjacency.edge_ids
    return adjacency.indptr, columns, edge_ids, nodes, *strides(nodes), edges, *strides(edges)


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    heads, width = result_layout(nodes, edges)
    out = empty((adjacency.num_rows, heads, width), present(nodes, edges).dtype)
    if out.numel():
        shapes = [(1, 1) if x is None else tuple(x.shape[1:]) for x in (nodes, edges)]
        held, (route, rows) = row_tile(heads, width, out.dtype), row_order(adjacency, nodes)
        columns, edge_ids = None if nodes is None else route.columns, None if edges is None else route.edge_ids
        gathered = edges if edge_ids is not None and (nodes is None or nodes.nbytes < present(edges).nbytes) else nodes
        constants = op, held, *shapes, mean, streams(out), prefetch_distance(gathered, held.heads * held.width)
        launch(
            _spmm, constants, row_ranges(route, heads * width), route.indptr, columns, edge_ids, nodes, edges, rows, out
        )
    return out


def _extreme(signature: str, op: str, lanes: int, node_lanes: int, edge_lanes: int, reduce: str) -> Body:
    """Threads take ranges of rows. A tile of values stays in registers, beside one of winners."""
    beats, worst = (">", -math.inf) if reduce == "max" else ("<", math.inf)
    by_column = op == "copy_lhs"

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, ids, x, x_row, x_head, w, w_row, w_head, out, winners, heads, width = unpack(packed, signature)
        last = at(indptr, stop) - 1
        for row in range(start, stop):
            for head in range(heads):
                for first in range(0, width, lanes):
                    lane = min(first, width - lanes)
                    x_at = head * x_head + (lane if node_lanes > 1 else 0)
                    w_at = head * w_head + (lane if edge_lanes > 1 else 0)
                    best, winner = full(out, worst, lanes), full(winners, -1, lanes)
                    for k in range(at(indptr, row), at(indptr, row + 1)):
                        ahead = min(k + PREFETCH, last)
                        prefetch(x, at(columns, ahead) * x_row + x_at, node_lanes)
                        prefetch(w, at(ids, ahead) * w_row + w_at, edge_lanes)
                        node = load(x, at(columns, k) * x_row + x_at, node_lanes)
                        value = combine(op, node, load(w, at(ids, k) * w_row + w_at, edge_lanes))
                        winner = choose(value, beats, best, at(columns, k) if by_column else at(ids, k), winner)
                        best = choose(value, beats, best, value, best)
                    store(out, (row * heads + head) * width + lane, best)
                    store(winners, (row * heads + head) * width + lane, winner)

    return body


def spmm_extreme(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    heads, width = result_layout(nodes, edges)
    out = empty((adjacency.num_rows, heads, width), present(nodes, edges).dtype)
    winners = empty(out.shape, adjacency.indptr.dtype)
    if out.numel():
        constants = op, *operand_lanes(min(32, tile(width, out.dtype)), nodes, edges), reduce
        ranges = row_ranges(adjacency, heads * width)
        launch(_extreme, constants, ranges, *_operands(adjacency, nodes, edges), out, winners, heads, width)
    return out, winners


def _scatter(signature: str) -> Body:
    """Threads take ranges of columns, so no two add to one cell."""

    def body(packed: int, start: int, stop: int) -> None:
        values, rows, out, count, width = unpack(packed, signature)
        for n in range(count):
            for column in range(start, stop):
                row = at(rows, n * width + column)
                if row >= 0:
                    cell = row * width + column
                    store(out, cell, load(out, cell, 1) + load(values, n * width + column, 1))

    return body


def scatter(values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
    count, width = values.shape
    out = empty((num_rows, width), computed_type(values)).zero_()
    lines = -(-width // 16)  # of the cache, which threads should not share
    parts = max(1, min(lines, torch.get_num_threads()))
    launch(_scatter, (), np.minimum(np.arange(parts + 1) * lines // parts * 16, width), values, rows, out, count, width)
    return out.to(values.dtype)
