"""Neighbour sampling, and the renumbering of the sampled nodes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.counter import key_of
from ops_ascend.checks import as_count, as_ids, as_ids_below, as_lengths, check_device, check_id_range
from ops_ascend.graph.graph import INT32_INDEX_LIMIT, Graph, check_graph
from ops_ascend.graph.indexing import offsets_of, owners
from ops_ascend.operators.sampling_weights import SamplingWeights
from ops_ascend.operators.transforms import exclude_from_compile

ALL_NEIGHBORS = -1  # the fan-out that takes every in-edge


@exclude_from_compile
def sample_neighbors(
    g: Graph, nodes: Any, fanout: int, seed: int = 0, weights: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample up to `fanout` in-edges of each node, without replacement.

    The result depends only on the arguments, and is the same on every back end.

    Args:
        g: The graph.
        nodes: (n,) ids of destination nodes. A node that repeats is sampled again.
        fanout: How many in-edges to sample for each node. A node with fewer gives all of them, and so does -1.
        seed: The random seed.
        weights: (num_edges,) positive weights in edge-id order. Each draw takes an edge in proportion to its weight
            among the node's edges that are left. With None, every subset is equally likely (Floyd's algorithm).

    Returns:
        Three int64 tensors, `(neighbors, counts, edge_ids)`. `neighbors`, (total,), has the source of each sampled
        edge: first those of `nodes[0]`, then those of `nodes[1]`, and so on. `counts`, (n,), says how many each node
        got. `edge_ids`, (total,), has the ids of the same edges.

    Raises:
        ValueError: If a node is out of range, `fanout` is below -1, or a weight is not positive and finite.
    """
    check_graph(g)
    adjacency = g._adjacency("dst")
    sampling_weights = None if weights is None else SamplingWeights.from_edge_weights(g, weights)
    nodes = as_ids_below("nodes", nodes, g.num_dst, g.device)
    positions, _, counts = sample_positions(g, nodes, fanout, seed, sampling_weights)
    neighbors = adjacency.columns.index_select(0, positions).long()
    return neighbors, counts, adjacency.edge_ids_at(positions)


def sample_positions(
    g: Graph, nodes: Tensor, fanout: int, seed: int, sampling_weights: SamplingWeights | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample up to `fanout` in-edges of each node without replacement, and return where the graph stores them.

    Args:
        g: The graph.
        nodes: (n,) int64 ids of destination nodes. The caller must have checked their range.
        fanout: How many in-edges to sample for each node. -1 takes all.
        seed: The random seed.
        sampling_weights: The edge weights to sample in proportion to. None samples uniformly.

    Returns:
        Three int64 tensors, `(positions, offsets, counts)`. `positions`, (total,), are the sampled edges' indices in
        the list of the graph's edges sorted by destination. Those of `nodes[k]` are `positions[offsets[k]:offsets[k +
        1]]`, and `counts[k]` is their number.
    """
    adjacency = g._adjacency("dst")
    counts = adjacency.degrees().index_select(0, nodes).long()
    max_count = g.num_edges
    if fanout != ALL_NEIGHBORS:
        max_count = min(as_count("fanout", fanout), g.num_edges)
        counts = counts.clamp(max=max_count)
    if adjacency.longest:
        max_count = min(max_count, adjacency.longest)
    offsets = offsets_of(counts, max_total=len(nodes) * max_count)

    backend = backend_for(g.device)
    total = int(offsets[-1])
    key = key_of(seed, "neighbours")
    if sampling_weights is None or fanout == ALL_NEIGHBORS:
        positions = backend.sample(adjacency, nodes, offsets, total, key)
    else:
        positions = backend.sample_weighted(adjacency, sampling_weights.cumulative_units, nodes, offsets, total, key)
    return positions, offsets, counts


@exclude_from_compile
def reindex(nodes: Any, neighbors: Any, counts: Any, table: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Renumber nodes and their sampled neighbours from 0, to make the edges of a block, as `dgl.to_block` does.

    `nodes` get the numbers 0 to n - 1. Neighbours that are not among them follow, in order of first appearance.

    Args:
        nodes: (n,) ids, which may be any int64.
        neighbors: (total,) ids: first the neighbours of `nodes[0]`, then those of `nodes[1]`, and so on.
        counts: (n,) how many neighbours each node has.
        table: Optional int32 scratch space with an entry for every possible id, which is faster than hashing. Fill it
            with -1 once, since a call resets what it touched. Threads must not share one.

    Returns:
        Three int64 tensors, `(src, dst, ids)`. `src` and `dst`, each (total,), are the edges from each neighbour to its
        node, in the new numbers. `ids[k]` is the original id of the number k.

    Raises:
        ValueError: If `counts` does not match `nodes` and `neighbors`, or an id lies outside `table`.
    """
    nodes = as_ids("nodes", nodes)
    neighbors = as_ids("neighbors", neighbors)
    nodes = nodes.long().contiguous()
    neighbors = neighbors.long().contiguous()
    counts, total = as_lengths("counts", counts)
    check_device("neighbors", neighbors, nodes.device)
    check_device("counts", counts, nodes.device)
    if len(counts) != len(nodes) or total != len(neighbors):
        raise ValueError(
            f"counts must have {len(nodes)} entries, one per node, that add up to the {len(neighbors)} neighbors; "
            f"got {len(counts)} that add up to {total}"
        )
    if len(nodes) + total >= INT32_INDEX_LIMIT:
        raise ValueError(f"nodes and neighbors must hold fewer than {INT32_INDEX_LIMIT:,} ids in all")
    if table is not None:
        if not isinstance(table, Tensor) or table.dtype != torch.int32 or table.dim() != 1 or not table.is_contiguous():
            raise TypeError("table must be a contiguous, one-dimensional int32 tensor")
        check_device("table", table, nodes.device)
        check_id_range("nodes", nodes, len(table))
        check_id_range("neighbors", neighbors, len(table))
    src, original_ids = backend_for(nodes.device).reindex(nodes, neighbors, table)
    src = src.long()
    dst = owners(offsets_of(counts.long(), max_total=total), total)
    return src, dst, original_ids
