"""Softmax over a node's edges, and log-softmax over its aggregated row."""

from __future__ import annotations

import math

from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH, row_ranges, tile
from ops_ascend.backends.cpu.vector import at, full, load, prefetch, store, unpack
from ops_ascend.backends.cpu.vector_math import apply, choose, exp, fold, skip
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Normalised
from ops_ascend.graph.graph import Graph
from ops_ascend.runtime.host_memory import empty


def _edge_softmax(signature: str, lanes: int) -> Body:
    """Threads take ranges of rows, and pass over a row's edges three times while they are in the cache."""

    def body(packed: int, start: int, stop: int) -> None:
        indptr, edge_ids, logits, out, width = unpack(packed, signature)
        last = at(indptr, stop) - 1
        for row in range(start, stop):
            begin, end = at(indptr, row), at(indptr, row + 1)
            for first in range(0, width, lanes):
                lane = min(first, width - lanes)
                highest, total = full(out, -math.inf, lanes), full(out, 0, lanes)
                for k in range(begin, end):
                    ahead = at(edge_ids, min(k + PREFETCH, last)) * width + lane
                    prefetch(logits, ahead, lanes)
                    prefetch(out, ahead, lanes)
                    value = load(logits, at(edge_ids, k) * width + lane, lanes)
                    highest = choose(value, ">", highest, value, highest)
                for k in range(begin, end):
                    cell = at(edge_ids, k) * width + lane
                    value = exp(load(logits, cell, lanes) - highest)
                    store(out, cell, value)
                    total = total + value
                share = full(out, 1, lanes) / total
                for k in range(begin, end):
                    cell = at(edge_ids, k) * width + lane
                    store(out, cell, load(out, cell, lanes) * share)

    return body


def edge_softmax(g: Graph, side: str, logits: Tensor) -> Tensor:
    adjacency, width, out = g._adjacency(side), logits.shape[2], empty(logits.shape, logits.dtype)
    if out.numel():
        ranges = row_ranges(adjacency, 16 * width)
        launch(_edge_softmax, (min(width, 32),), ranges, adjacency.indptr, adjacency.edge_ids, logits, out, width)
    return out


def _aggregate_log_softmax(signature: str, lanes: int) -> Body:
    """Threads take ranges of rows. A tile is summed in registers, and the row is normalised before it leaves L1."""

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, weights, x, bias, out, width = unpack(packed, signature)
        last = at(indptr, stop) - 1
        for row in range(start, stop):
            highest, total = full(out, -math.inf, 1), full(out, 0, 1)
            for first in range(0, width, lanes):
                lane = min(first, width - lanes)
                logits = load(bias, lane, lanes)
                for k in range(at(indptr, row), at(indptr, row + 1)):
                    prefetch(x, at(columns, min(k + PREFETCH, last)) * width + lane, lanes)
                    logits = logits + load(x, at(columns, k) * width + lane, lanes) * load(weights, k, 1)
                store(out, row * width + lane, logits)
                top = fold("max", logits)
                highest = choose(top, ">", highest, top, highest)
            for first in range(0, width, lanes):
                lane = min(first, width - lanes)
                total = total + fold("sum", skip(first - lane, exp(load(out, row * width + lane, lanes) - highest)))
            # The last tile overlaps the one before, so it is read before that one changes.
            tail, shift = load(out, (row + 1) * width - lanes, lanes), apply("log", total)
            for lane in range(0, width - lanes, lanes):
                store(out, row * width + lane, load(out, row * width + lane, lanes) - highest - shift)
            store(out, (row + 1) * width - lanes, tail - highest - shift)

    return body


def aggregate_log_softmax(matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
    adjacency, width = matrix.adjacency, x.shape[1]
    out = empty((adjacency.num_rows, width), computed_type(x))
    structure = adjacency.indptr, adjacency.columns, matrix.weights(out.dtype)
    ranges = row_ranges(adjacency, width)
    launch(_aggregate_log_softmax, (tile(width, out.dtype),), ranges, *structure, x, bias, out, width)
    return out.to(x.dtype)
