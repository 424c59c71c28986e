"""Sampling, renumbering and walks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from ops_ascend.backends import counter
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH, even_ranges
from ops_ascend.backends.cpu.vector import at, prefetch, put, unpack
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.host_memory import empty

draw = register_jitable(error_model="numpy")(counter.draw)
GOLDEN = counter.GOLDEN_GAMMA
DRAW_COST = 16  # in elements of a gathered row
WALKERS = 2**14  # walk together, so that their steps stay in the cache until they are laid out by walker


def _sample(signature: str) -> Body:
    """Threads take ranges of nodes. Floyd's algorithm looks only at a node's earlier picks."""

    def body(packed: int, start: int, stop: int) -> None:
        indptr, nodes, offsets, out, key = unpack(packed, signature)
        for place in range(start, stop):
            prefetch(indptr, at(nodes, min(place + PREFETCH, stop - 1)), 1)
            begin, first = at(indptr, at(nodes, place)), at(offsets, place)
            degree, count = at(indptr, at(nodes, place) + 1) - begin, at(offsets, place + 1) - first
            for k in range(count):
                pick = top = begin + degree - count + k
                if count < degree:
                    pick, taken = begin + draw(key, place, k, top - begin + 1), False
                    for earlier in range(k):
                        taken |= at(out, first + earlier) == pick
                    pick = top if taken else pick
                put(out, first + k, pick)

    return body


def sample(adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    out = empty((total,), torch.int64)
    launch(_sample, (), even_ranges(len(nodes), total * DRAW_COST), adjacency.indptr, nodes, offsets, out, key)
    return out


def _sample_weighted(signature: str) -> Body:
    """Threads take ranges of nodes. `taken` keeps a node's picks in order, so that a draw can step past each."""

    def body(packed: int, start: int, stop: int) -> None:
        indptr, ends, nodes, offsets, out, taken, key = unpack(packed, signature)
        for place in range(start, stop):
            begin, first = at(indptr, at(nodes, place)), at(offsets, place)
            end, count = at(indptr, at(nodes, place) + 1), at(offsets, place + 1) - first
            left = at(ends, end - 1) if count < end - begin else 0
            for k in range(count):
                if count == end - begin:
                    put(out, first + k, begin + k)
                    continue
                drawn, rank = draw(key, place, k, left), 0
                while rank < k:
                    other = at(taken, first + rank)
                    below = at(ends, other - 1) if other > begin else 0
                    if below > drawn:
                        break
                    drawn, rank = drawn + at(ends, other) - below, rank + 1
                low, high = begin, end - 1
                while low < high:
                    middle = (low + high) >> 1
                    low, high = (low, middle) if at(ends, middle) > drawn else (middle + 1, high)
                for later in range(k, rank, -1):
                    put(taken, first + later, at(taken, first + later - 1))
                put(taken, first + rank, low)
                put(out, first + k, low)
                left -= at(ends, low) - (at(ends, low - 1) if low > begin else 0)

    return body


def sample_weighted(adjacency: Adjacency, ends: Tensor, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    out, taken = empty((total,), torch.int64), empty((total,), torch.int64)
    ranges = even_ranges(len(nodes), 4 * total * DRAW_COST)
    launch(_sample_weighted, (), ranges, adjacency.indptr, ends, nodes, offsets, out, taken, key)
    return out


def _reindex(signature: str, hashed: bool) -> Body:
    """One thread, since order matters. The table maps an id, or its hash with linear probing, to its number.

    An entry counts only if the id with that number agrees, so a table with stale entries cannot mislead.
    """

    def body(packed: int, start: int, stop: int) -> None:
        nodes, num_nodes, neighbors, table, mask, src, ids, found = unpack(packed, signature)
        count = 0
        for k in range(start, stop):
            node = at(nodes, k) if k < num_nodes else at(neighbors, k - num_nodes)
            if not hashed and num_nodes <= k + PREFETCH < stop:
                prefetch(table, at(neighbors, k + PREFETCH - num_nodes), 1)
            slot = (node * GOLDEN >> 32) & mask if hashed else node
            while hashed and at(table, slot) >= 0 and at(ids, at(table, slot)) != node:
                slot = (slot + 1) & mask
            number = at(table, slot)
            new = not (0 <= number < count and at(ids, number) == node)
            if new:
                number = count
                put(table, slot, number)
            if new or k < num_nodes:
                put(ids, count, node)
                count += 1
            if k >= num_nodes:
                put(src, k - num_nodes, number)
        put(found, 0, count)
        for number in range(0 if hashed else count):
            put(table, at(ids, number), -1)

    return body


def reindex(nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
    total, hashed = len(nodes) + len(neighbors), table is None
    if table is None:
        table = torch.full((2 << total.bit_length(),), -1, dtype=torch.int32, device="cpu")
    src, ids, found = empty(neighbors.shape, torch.int32), empty((total,), torch.int64), empty((1,), torch.int64)
    args = nodes, len(nodes), neighbors, table, len(table) - 1, src, ids, found
    launch(_reindex, (hashed,), np.array([0, total]), *args)
    return src, ids[: int(found)]


def _walk_step(signature: str) -> Body:
    """Threads take ranges of walkers. Their steps are independent, so the processor overlaps the cache misses."""

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, steps, stride, first_walker, step, key = unpack(packed, signature)
        for walker in range(start, stop):
            here, there = at(steps, step * stride + walker), -1
            if here >= 0:
                begin = at(indptr, here)
                degree = at(indptr, here + 1) - begin
                if degree > 0:
                    there = at(columns, begin + draw(key, first_walker + walker, step, degree))
            put(steps, (step + 1) * stride + walker, there)

    return body


def walk(adjacencies: Sequence[Adjacency], starts: Tensor, length: int, key: int) -> Tensor:
    out = empty((len(starts), length + 1), torch.int64)
    # The odd stride keeps one walker's steps out of a single cache set.
    steps = empty((length + 1, min(len(starts), WALKERS) + 24), torch.int64)
    for first in range(0, len(starts), WALKERS):
        count = min(WALKERS, len(starts) - first)
        steps[0, :count], ranges = starts[first : first + count], even_ranges(count, 2 * count * DRAW_COST)
        for step in range(length):
            adjacency = adjacencies[step % len(adjacencies)]
            launch(_walk_step, (), ranges, adjacency.indptr, adjacency.columns, steps, steps.shape[1], first, step, key)
        out[first : first + count] = steps[:, :count].T
    return out
