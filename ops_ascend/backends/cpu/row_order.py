"""An order in which to compute a graph's rows, so that rows with the same neighbours find them still in the cache.

Rows are grouped by community. Each is summed as before and stored in its own place, so no bit of a result changes.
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

LABEL_ROUNDS = 3  # of label propagation. More give no better order
MIN_TABLE_BYTES = 4 * cache_bytes(2)  # a smaller table of features gains too little
GATHERS_IN_CACHE = cache_bytes(2) // 256  # a row of 64 floats stays in L2 while this many others are gathered
# For each thread. Finding an order is serial, and takes as long as five passes on one thread. It saves about a
# fifth of a pass, and on a graph without communities nothing, so it waits until the passes so far
# could have paid for it.
PASSES_BEFORE_REORDERING = 24
MAX_MISS_RATIO = 0.9  # an order that keeps more of the cache misses does not pay for its scattered writes


class RowOrder(NamedTuple):
    """A graph's CSR adjacency with its rows in the order in which a kernel should compute them, to save cache misses.

    Attributes:
        adjacency: the adjacency with its rows permuted. Its columns keep their original node ids.
        rows: (num_rows,) the original row of each permuted row, or None if the order is unchanged.
    """

    adjacency: Adjacency
    rows: Tensor | None = None  # for each of its rows, the original row. None if the order is unchanged


def row_order(adjacency: Adjacency, table: Tensor | None) -> RowOrder:
    """Choose the order in which an aggregation computes a graph's rows, so that it finds neighbours in the CPU's cache.

    Rows are grouped by community if all of these hold, and otherwise keep their order:

    - `table` has as many rows as the adjacency, and at least `MIN_TABLE_BYTES` (four times the L2 cache).
    - The graph has had `PASSES_BEFORE_REORDERING` (24) such calls for each thread before this one.
    - The new order is estimated to have under `MAX_MISS_RATIO` (0.9) times the cache misses.

    Args:
        adjacency: the graph in CSR form. It caches the count of calls and the order.
        table: the node features that the aggregation gathers, or None if it gathers none.

    Returns:
        The adjacency to compute with, and the original row of each of its rows, which is None for an unchanged order.
    """
    if table is None or len(table) != adjacency.num_rows or table.nbytes < MIN_TABLE_BYTES or not adjacency.num_edges:
        return RowOrder(adjacency)
    num_passes = adjacency.derived("cpu passes", lambda: [0])  # a list, so that the cached count can change
    num_passes[0] += 1
    if num_passes[0] <= PASSES_BEFORE_REORDERING * torch.get_num_threads():
        return RowOrder(adjacency)
    order = adjacency.derived("cpu row_order", lambda: _order_by_community(adjacency))
    if order is None:
        return RowOrder(adjacency)
    if adjacency.edge_ids is None:
        return order

    # The cached order also serves `adjacency.by_position()`, so it has positions where this caller needs edge ids.
    positions = order.adjacency.edge_ids
    assert positions is not None
    edge_ids = adjacency.derived("cpu row_order's edge ids", lambda: adjacency.edge_ids_at(positions))
    return RowOrder(replace(order.adjacency, edge_ids=edge_ids), order.rows)


def _order_by_community(adjacency: Adjacency) -> RowOrder | None:
    """Sort the rows of a square adjacency by community, or return None if that would save too few cache misses.

    The edge ids of the result are positions in `adjacency`.
    """
    indptr = adjacency.indptr
    columns = adjacency.columns
    num_nodes = adjacency.num_rows
    node_ids = torch.arange(num_nodes, dtype=indptr.dtype, device="cpu")
    labels = node_ids.clone()
    for _ in range(LABEL_ROUNDS):
        launch(_vote_kernel, (), np.array([0, num_nodes]), indptr, columns, labels, torch.zeros_like(labels))

    # The two sides of a bipartite graph share no neighbour, so all rows of one side come before those of the other.
    # Where one side has all the lower ids, a node's first neighbour tells which side it is on.
    first_neighbors = columns[indptr[:-1].clamp(max=adjacency.num_edges - 1)]
    is_upper_side = first_neighbors < node_ids
    rows = stable_order(is_upper_side * num_nodes + labels, 2 * num_nodes)

    # All edges of a row move by the same distance, which gives the old position of each new one.
    new_indptr = offsets_of(adjacency.degrees()[rows])
    row_shifts = indptr[rows] - new_indptr[:-1]
    positions = row_shifts[owners(new_indptr, adjacency.num_edges)]
    positions += torch.arange(adjacency.num_edges, dtype=indptr.dtype, device="cpu")
    reordered = Adjacency(new_indptr, columns[positions], positions)
    if _estimate_misses(reordered) < MAX_MISS_RATIO * _estimate_misses(adjacency):
        return RowOrder(reordered, rows)
    return None


def _vote_kernel(signature: str) -> Body:
    """Build a round of label propagation (Raghavan et al., 2007): each row takes its neighbours' commonest label.

    It runs on one thread, since it updates `labels` in place. `votes` has a zero for each label, before and after.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, labels, votes = unpack(packed, signature)
        for row in range(start, stop):
            best_label = at(labels, row)
            most_votes = 0
            for position in range(at(indptr, row), at(indptr, row + 1)):
                label = at(labels, at(columns, position))
                put(votes, label, at(votes, label) + 1)
                if at(votes, label) > most_votes:
                    best_label = label
                    most_votes = at(votes, label)
            for position in range(at(indptr, row), at(indptr, row + 1)):
                put(votes, at(labels, at(columns, position)), 0)
            put(labels, row, best_label)

    return body


def _estimate_misses(adjacency: Adjacency) -> int:
    """Count the gathers of one pass whose column was not gathered within the last `GATHERS_IN_CACHE`."""
    evicted_at = torch.zeros(adjacency.num_rows, dtype=torch.int64, device="cpu")
    misses = torch.zeros(1, dtype=torch.int64, device="cpu")
    one_range = np.array([0, adjacency.num_edges])
    launch(_count_misses_kernel, (), one_range, adjacency.columns, evicted_at, misses, GATHERS_IN_CACHE)
    return int(misses)


def _count_misses_kernel(signature: str) -> Body:
    """Build the serial kernel of `_estimate_misses`. Column c leaves the cache at the position `evicted_at[c]`."""

    def body(packed: int, start: int, stop: int) -> None:
        columns, evicted_at, misses, lifetime = unpack(packed, signature)
        for position in range(start, stop):
            is_miss = position >= at(evicted_at, at(columns, position))
            put(misses, 0, at(misses, 0) + is_miss)
            put(evicted_at, at(columns, position), position + lifetime)

    return body
