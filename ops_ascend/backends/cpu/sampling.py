"""Random choices of edges: neighbour sampling, with and without weights, and random walks."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from numba.extending import register_jitable
from torch import Tensor

from ops_ascend.backends import counter
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH_AHEAD, even_ranges
from ops_ascend.backends.cpu.vector import at, prefetch, put, unpack
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.host_memory import empty

draw = register_jitable(error_model="numpy")(counter.draw)

# The work of one result, in the unit that `even_ranges` counts: elements of a gathered row.
SAMPLE_COST = 16
WEIGHTED_SAMPLE_COST = 4 * SAMPLE_COST
WALK_STEP_COST = 2 * SAMPLE_COST

WALKERS_PER_BATCH = 2**14  # so few that their steps are still in the cache when they are transposed into the result
STEP_PADDING = 24  # a stride that is no power of two keeps one walker's steps out of a single cache set


def _sample_kernel(signature: str) -> Body:
    """Build the kernel of `sample`. Threads take ranges of nodes.

    It uses Floyd's algorithm, as `reference.sampling.sample` explains. That needs no memory beyond a node's results.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, nodes, offsets, out, key = unpack(packed, signature)
        for index in range(start, stop):
            prefetch(indptr, at(nodes, min(index + PREFETCH_AHEAD, stop - 1)), 1)
            begin = at(indptr, at(nodes, index))
            out_start = at(offsets, index)
            degree = at(indptr, at(nodes, index) + 1) - begin
            count = at(offsets, index + 1) - out_start
            for k in range(count):
                top = begin + degree - count + k
                position = top  # which is the k-th edge, for a node that keeps all of them
                if count < degree:
                    drawn = begin + draw(key, index, k, top - begin + 1)
                    is_taken = False
                    for earlier in range(k):
                        is_taken |= at(out, out_start + earlier) == drawn
                    position = top if is_taken else drawn
                put(out, out_start + k, position)

    return body


def sample(adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Sample edges of each of `nodes`, uniformly and without replacement.

    Args:
        adjacency: the graph in CSR form, with a row of edges for each node.
        nodes: (n,) int64 rows to sample from.
        offsets: (n + 1,) int64. `nodes[k]` gets `offsets[k + 1] - offsets[k]` samples, which is the lower of its
            degree and a fan-out that all nodes share.
        total: `offsets[-1]`, the number of samples in all.
        key: the 64-bit random seed, from `counter.key_of`.

    Returns:
        (total,) int64 indices into `adjacency.columns`. The samples of `nodes[k]` start at `offsets[k]`.
    """
    out = empty((total,), torch.int64)
    ranges = even_ranges(len(nodes), total * SAMPLE_COST)
    launch(_sample_kernel, (), ranges, adjacency.indptr, nodes, offsets, out, key)
    return out


def _sample_weighted_kernel(signature: str) -> Body:
    """Build the kernel of `sample_weighted`, by the method of `weighted_sampling.py`. Threads take ranges of nodes.

    `taken` holds a node's samples so far in ascending order, so that a drawn point can step over their intervals.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, ends, nodes, offsets, out, taken, key = unpack(packed, signature)
        for index in range(start, stop):
            begin = at(indptr, at(nodes, index))
            out_start = at(offsets, index)
            end = at(indptr, at(nodes, index) + 1)
            count = at(offsets, index + 1) - out_start
            weight_left = at(ends, end - 1) if count < end - begin else 0
            for k in range(count):
                if count == end - begin:  # the node keeps all its edges
                    put(out, out_start + k, begin + k)
                    continue

                # Draw a point, and move it past each taken interval that starts at or before it.
                point = draw(key, index, k, weight_left)
                rank = 0
                while rank < k:
                    earlier = at(taken, out_start + rank)
                    interval_start = at(ends, earlier - 1) if earlier > begin else 0
                    if interval_start > point:
                        break
                    point = point + at(ends, earlier) - interval_start
                    rank += 1

                # Bisect for the edge that owns the point.
                low = begin
                high = end - 1
                while low < high:
                    middle = (low + high) >> 1
                    if at(ends, middle) > point:
                        high = middle
                    else:
                        low = middle + 1

                # Insert it into `taken`, after the `rank` samples that it stepped over.
                for later in range(k, rank, -1):
                    put(taken, out_start + later, at(taken, out_start + later - 1))
                put(taken, out_start + rank, low)
                put(out, out_start + k, low)
                weight_left -= at(ends, low) - (at(ends, low - 1) if low > begin else 0)

    return body


def sample_weighted(adjacency: Adjacency, ends: Tensor, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Sample edges of each of `nodes` without replacement, each in proportion to its weight among those not yet drawn.

    Args:
        adjacency: the graph in CSR form, with a row of edges for each node.
        ends: (num_edges,) int32, in the order of `adjacency.columns`: the running sum of the edges' integer weights,
            which starts again in each row.
        nodes: (n,) int64 rows to sample from.
        offsets: (n + 1,) int64. `nodes[k]` gets `offsets[k + 1] - offsets[k]` samples, at most its degree.
        total: `offsets[-1]`, the number of samples in all.
        key: the 64-bit random seed, from `counter.key_of`.

    Returns:
        (total,) int64 indices into `adjacency.columns`. The samples of `nodes[k]` start at `offsets[k]`.
    """
    out = empty((total,), torch.int64)
    taken = empty((total,), torch.int64)
    ranges = even_ranges(len(nodes), total * WEIGHTED_SAMPLE_COST)
    launch(_sample_weighted_kernel, (), ranges, adjacency.indptr, ends, nodes, offsets, out, taken, key)
    return out


def _walk_step_kernel(signature: str) -> Body:
    """Build the kernel that fills `visited[step + 1]` from `visited[step]`, which has a node for each walker.

    Threads take ranges of walkers. Their steps are independent, so the processor overlaps the cache misses.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, visited, step_stride, first_walker, step, key = unpack(packed, signature)
        for walker in range(start, stop):
            node = at(visited, step * step_stride + walker)
            next_node = -1
            if node >= 0:
                begin = at(indptr, node)
                degree = at(indptr, node + 1) - begin
                if degree > 0:
                    next_node = at(columns, begin + draw(key, first_walker + walker, step, degree))
            put(visited, (step + 1) * step_stride + walker, next_node)

    return body


def walk(adjacencies: Sequence[Adjacency], starts: Tensor, length: int, key: int) -> Tensor:
    """Take a uniform random walk of `length` steps from each of the nodes `starts`.

    Args:
        adjacencies: graphs in CSR form. Step k follows `adjacencies[k % len(adjacencies)]`, so several of them make
            a meta-path.
        starts: (num_walks,) int64 node ids.
        length: the number of steps in a walk.
        key: the 64-bit random seed, from `counter.key_of`.

    Returns:
        (num_walks, length + 1) int64 nodes, beginning with the start. After a dead end they are -1.
    """
    out = empty((len(starts), length + 1), torch.int64)
    step_stride = min(len(starts), WALKERS_PER_BATCH) + STEP_PADDING
    visited = empty((length + 1, step_stride), torch.int64)
    for first in range(0, len(starts), WALKERS_PER_BATCH):
        count = min(WALKERS_PER_BATCH, len(starts) - first)
        visited[0, :count] = starts[first : first + count]
        ranges = even_ranges(count, count * WALK_STEP_COST)
        for step in range(length):
            adjacency = adjacencies[step % len(adjacencies)]
            args = (adjacency.indptr, adjacency.columns, visited, step_stride, first, step, key)
            launch(_walk_step_kernel, (), ranges, *args)
        out[first : first + count] = visited[:, :count].T
    return out
