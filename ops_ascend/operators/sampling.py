"""Neighbour sampling, and the renumbering of what it finds."""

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
from ops_ascend.operators.transforms import uncompiled


@uncompiled
def sample_neighbors(
    g: Graph, nodes: Any, fanout: int, seed: int = 0, weights: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Choose `fanout` in-edges of each node, uniformly and without replacement (Floyd's algorithm).

    With (num_edges,) positive `weights`, each pick is in proportion to its weight among the edges that are left.
    A fan-out of -1, or one above the degree, gives all of them. The result depends only on the arguments.

    Returns:
        The neighbours, node after node; how many each node got; and the edge ids. All are int64.
    """
    check_graph(g)
    adjacency, sampling_weights = g._adjacency("dst"), None if weights is None else SamplingWeights.of(g, weights)
    positions, _, counts = sample_positions(
        g, as_ids_below("nodes", nodes, g.num_dst, g.device), fanout, seed, sampling_weights
    )
    return adjacency.columns.index_select(0, positions).long(), counts, adjacency.edge_ids_at(positions)


def sample_positions(
    g: Graph, nodes: Tensor, fanout: int, seed: int, sampling_weights: SamplingWeights | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """For checked int64 nodes: the chosen positions in the graph's adjacency, each node's offset, and its count."""
    adjacency = g._adjacency("dst")
    counts = adjacency.degrees().index_select(0, nodes).long()
    if fanout != -1:
        counts = counts.clamp(max=min(as_count("fanout", fanout), g.num_edges))
    longest = min(adjacency.longest or g.num_edges, g.num_edges if fanout == -1 else fanout)
    offsets = offsets_of(counts, len(nodes) * longest)
    backend, asked = backend_for(g.device), (nodes, offsets, int(offsets[-1]), key_of(seed, "neighbours"))
    if sampling_weights is None or fanout == -1:
        return backend.sample(adjacency, *asked), offsets, counts
    return backend.sample_weighted(adjacency, sampling_weights.ends, *asked), offsets, counts


@uncompiled
def reindex(nodes: Any, neighbors: Any, counts: Any, table: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Number `nodes` first, then new neighbours in order of first appearance.

    Args:
        nodes: (n,) ids, which may be any int64.
        neighbors: their neighbours, node after node.
        counts: (n,) how many neighbours each node has.
        table: optional int32 scratch space with an entry for every possible id, which is faster than hashing.
            Fill it with -1 once; a call resets what it touched. Threads must not share one.

    Returns:
        Each edge's source and destination in the new numbers, and the id of each number. All are int64.
    """
    nodes, neighbors = (dense.long().contiguous() for dense in (as_ids("nodes", nodes), as_ids("neighbors", neighbors)))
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
    src, all_nodes = backend_for(nodes.device).reindex(nodes, neighbors, table)
    return src.long(), owners(offsets_of(counts.long(), total), total), all_nodes
