"""Reduce messages into rows."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.cpu.launch import Argument, Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH, operand_lanes, row_ranges, tile
from ops_ascend.backends.cpu.tour import tour
from ops_ascend.backends.cpu.vector import at, combine, full, load, prefetch, store, stream, unpack
from ops_ascend.backends.cpu.vector_math import choose
from ops_ascend.backends.layout import present, result_layout, strides
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.host_memory import empty, streams


def _spmm(signature: str, op: str, lanes: int, node_lanes: int, edge_lanes: int, mean: bool, streamed: bool) -> Body:
    """Threads take ranges of rows. One tile of a row stays in registers while its edges stream past.

    An operand with one lane is a scalar per head.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, edge_ids, x, x_row, x_head, w, w_row, w_head, rows, out, heads, width = unpack(
            packed, signature
        )
        last = at(indptr, stop) - 1
        for row in range(start, stop):
            for head in range(heads):
                for first in range(0, width, lanes):
                    lane = min(first, width - lanes)
                    x_at = head * x_head + (lane if node_lanes > 1 else 0)
                    w_at = head * w_head + (lane if edge_lanes > 1 else 0)
                    result = full(out, 0, lanes)
                    for k in range(at(indptr, row), at(indptr, row + 1)):
                        ahead = min(k + PREFETCH, last)
                        prefetch(x, at(columns, ahead) * x_row + x_at, node_lanes)
                        prefetch(w, at(edge_ids, ahead) * w_row + w_at, edge_lanes)
                        node = load(x, at(columns, k) * x_row + x_at, node_lanes)
                        edge = load(w, at(edge_ids, k) * w_row + w_at, edge_lanes)
                        result = result + combine(op, node, edge)
                    if mean:
                        result = result * (1 / max(1, at(indptr, row + 1) - at(indptr, row)))
                    if streamed:
                        stream(out, (at(rows, row) * heads + head) * width + lane, result)
                    else:
                        store(out, (at(rows, row) * heads + head) * width + lane, result)

    return body


def _operands(adjacency: Adjacency, nodes: Tensor | None, edges: Tensor | None) -> tuple[Argument, ...]:
    columns, edge_ids = None if nodes is None else adjacency.columns, None if edges is None else adjacency.edge_ids
    return adjacency.indptr, columns, edge_ids, nodes, *strides(nodes), edges, *strides(edges)


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    heads, width = result_layout(nodes, edges)
    out = empty((adjacency.num_rows, heads, width), present(nodes, edges).dtype)
    if out.numel():
        constants = op, *operand_lanes(tile(width, out.dtype), nodes, edges), mean, streams(out)
        visits = tour(adjacency, nodes)
        ranges = row_ranges(visits.adjacency, heads * width)
        launch(_spmm, constants, ranges, *_operands(visits.adjacency, nodes, edges), visits.rows, out, heads, width)
    return out


def _extreme(signature: str, op: str, lanes: int, node_lanes: int, edge_lanes: int, reduce: str) -> Body:
    """As `_spmm`, with a tile of winners in registers beside the tile of values."""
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
