"""Weighted neighbour sampling without replacement, in torch operators: the default of `Backend.sample_weighted`.

Lay a row's integer weights end to end on a line, so that the edge at position p owns the interval that ends at
`ends[p]`. Each sample takes three steps:

1. Draw a point on the shorter line that is left when the intervals of the earlier samples are cut out.
2. Map it back to the whole line, by adding the length of each interval that was cut at or before it.
3. Find the edge that owns that point, by bisection.

All of this is exact integer arithmetic, so the kernels of the other back ends choose the same edges.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.counter import draw
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.indexing import owners


def sample_weighted(adjacency: Adjacency, ends: Tensor, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
    """Sample each node's edges without replacement, each in proportion to its weight among those not yet drawn.

    All nodes draw their k-th sample together.

    Args:
        adjacency: the graph in CSR form, with each node's neighbours in its row.
        ends: (num_edges,) int32, in CSR order: the running sum of the integer edge weights within each row, below 2^24.
        nodes: (n,) int64 nodes to sample for.
        offsets: (n + 1,) int64. Node k gets `offsets[k + 1] - offsets[k]` samples, which is the lower of its degree and
            a fan-out that all nodes share.
        total: `offsets[-1]`, which the caller already has on the host.
        key: the random seed, hashed to 64 bits by `counter.key_of`.

    Returns:
        (total,) int64 indices into `adjacency.columns`, with those of node k from `offsets[k]` on.
    """
    # Start from each node's first edges, which is already the result for a node that keeps all of them.
    owner = owners(offsets, total)
    positions = adjacency.indptr[nodes[owner]] + torch.arange(total, device=nodes.device) - offsets[owner]

    counts = offsets.diff()
    drawing = (adjacency.degrees()[nodes] > counts).nonzero().squeeze(1)  # indices into `nodes`
    if not len(drawing):
        return positions
    fanout = int(counts[drawing].max())
    first = adjacency.indptr[nodes[drawing]].long()
    last = adjacency.indptr[nodes[drawing] + 1].long() - 1

    # These get a column for each sample: where its interval was cut from the shorter line, and its length.
    cut_points = nodes.new_zeros(len(drawing), 0)
    cut_lengths = nodes.new_zeros(len(drawing), 0)
    for k in range(fanout):
        weight_left = ends[last] - cut_lengths.sum(1)
        point = draw(key, drawing, torch.full_like(drawing, k), weight_left)
        cut_before = cut_points <= point.unsqueeze(1)
        shift = (cut_lengths * cut_before).sum(1)
        chosen = _first_end_above(ends, first, last, point + shift)
        positions[offsets[drawing] + k] = chosen

        interval_start = torch.where(chosen > first, ends[chosen - 1], 0)
        length = (ends[chosen] - interval_start).long().unsqueeze(1)
        cut_points = torch.where(cut_before, cut_points, cut_points - length)  # the new cut moves later ones down
        cut_points = torch.cat([cut_points, (interval_start - shift).unsqueeze(1)], 1)
        cut_lengths = torch.cat([cut_lengths, length], 1)
    return positions


def _first_end_above(ends: Tensor, first: Tensor, last: Tensor, points: Tensor) -> Tensor:
    """For each point, bisect the positions `first` to `last`, inclusive, for the first whose end is above it."""
    low, high = first, last
    for _ in range(int((last - first).max()).bit_length()):
        middle = (low + high) // 2
        is_above = ends[middle] > points
        low = torch.where(is_above, low, middle + 1)
        high = torch.where(is_above, middle, high)
    return low
