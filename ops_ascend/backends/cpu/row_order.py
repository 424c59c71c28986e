"""An order in which to compute rows, so that rows with the same neighbours find them still in the cache.

Each row is summed as before and stored in its own place, so the order changes no bit of a result.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.processor import cache_bytes
from ops_ascend.backends.cpu.vector import at, put, unpack
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.indexing import offsets_of, owners, stable_order

ROUNDS = 3  # more found no better order
CACHED_BYTES = 4 * cache_bytes(2)  # a smaller table gains too little
RECENT = cache_bytes(2) // 256  # gathers, for which a row of 64 floats stays in L2
PAYS_AFTER = 8  # passes over the graph, which is about what an order costs to find


class RowOrder(NamedTuple):
    adjacency: Adjacency  # with its rows in the order of the visits
    rows: Tensor | None = None  # the row of each visit; None is the plain order


def _vote(signature: str) -> Body:
    """A round of label propagation (Raghavan et al., 2007): each row takes its neighbours' commonest label."""

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, labels, votes = unpack(packed, signature)
        for row in range(start, stop):
            best, most = at(labels, row), 0
            for k in range(at(indptr, row), at(indptr, row + 1)):
                label = at(labels, at(columns, k))
                put(votes, label, at(votes, label) + 1)
                if at(votes, label) > most:
                    best, most = label, at(votes, label)
            for k in range(at(indptr, row), at(indptr, row + 1)):
                put(votes, at(labels, at(columns, k)), 0)
            put(labels, row, best)

    return body


def _count_misses(signature: str) -> Body:
    def body(packed: int, start: int, stop: int) -> None:
        columns, cached_until, misses, recent = unpack(packed, signature)
        for k in range(start, stop):
            put(misses, 0, at(misses, 0) + (k >= at(cached_until, at(columns, k))))
            put(cached_until, at(columns, k), k + recent)

    return body


def _misses(adjacency: Adjacency) -> int:
    cached_until, misses = (torch.zeros(n, dtype=torch.int64, device="cpu") for n in (adjacency.num_rows, 1))
    launch(_count_misses, (), np.array([0, adjacency.num_edges]), adjacency.columns, cached_until, misses, RECENT)
    return int(misses)


def _by_community(adjacency: Adjacency) -> RowOrder | None:
    """Its edge ids are positions in `adjacency`. None where it would save too few misses to pay for its own jumps."""
    indptr, columns, n = adjacency.indptr, adjacency.columns, adjacency.num_rows
    labels = torch.arange(n, dtype=indptr.dtype, device="cpu")
    # The two sides of a bipartite graph share no neighbour, so each gets a turn of its own.
    side = columns[indptr[:-1].clamp(max=adjacency.num_edges - 1)] < labels
    for _ in range(ROUNDS):
        launch(_vote, (), np.array([0, n]), indptr, columns, labels, torch.zeros_like(labels))
    rows = stable_order(side * n + labels, 2 * n)
    starts = offsets_of(adjacency.degrees()[rows])
    positions = (indptr[rows] - starts[:-1])[owners(starts, adjacency.num_edges)]
    positions += torch.arange(adjacency.num_edges, dtype=indptr.dtype, device="cpu")
    route = Adjacency(starts, columns[positions], positions)
    return RowOrder(route, rows) if _misses(route) < 0.9 * _misses(adjacency) else None


def row_order(adjacency: Adjacency, table: Tensor | None) -> RowOrder:
    """The order for a pass that gathers rows of `table`. Only a square graph that is used often gets its own."""
    if table is None or len(table) != adjacency.num_rows or table.nbytes < CACHED_BYTES or not adjacency.num_edges:
        return RowOrder(adjacency)
    passes = adjacency.derived("cpu passes", lambda: [0])
    passes[0] += 1
    if passes[0] <= PAYS_AFTER:
        return RowOrder(adjacency)
    found = adjacency.derived("cpu row_order", lambda: _by_community(adjacency))
    if found is None or adjacency.edge_ids is None:
        return found or RowOrder(adjacency)
    positions = found.adjacency.edge_ids
    assert positions is not None
    edge_ids = adjacency.derived("cpu row_order's edge ids", lambda: adjacency.edge_ids_at(positions))
    return RowOrder(replace(found.adjacency, edge_ids=edge_ids), found.rows)
