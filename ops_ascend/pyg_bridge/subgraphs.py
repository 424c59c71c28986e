"""Neighbour sampling in the form that PyG's loaders take: one subgraph for a batch, and not a block for each layer.

The subgraph's nodes are its seeds, then the nodes that the first hop found, and so on. Each node is sampled for once,
in the hop after the one that found it. Edges are in the order of their hops. All tensors here are on the CPU.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.counter import key_of
from ops_ascend.checks import as_count
from ops_ascend.graph.graph import Graph
from ops_ascend.graph.indexing import offsets_of, owners
from ops_ascend.operators.sampling import ALL_NEIGHBORS, sample_positions
from ops_ascend.operators.sampling_weights import SamplingWeights

CPU = torch.device("cpu")
MAX_TABLE_RATIO = 16  # filling a table with this many slots for each id costs less than hashing the ids


class Edges(NamedTuple):
    """Some edges of one type.

    Attributes:
        src, dst: (n,) int64 nodes at their ends.
        positions: (n,) int64 indices of the edges among all of their type, sorted by destination.
    """

    src: Tensor
    dst: Tensor
    positions: Tensor


class Relation:
    """The edges of one type, prepared for sampling.

    Args:
        src_type, dst_type: The types of the nodes at the edges' ends.
        g: The edges, from `Graph.from_offsets`, so that an edge's id is its position.
        weights: (num_edges,) finite weights of at least 0 to sample by, or None to sample uniformly.
    """

    def __init__(self, src_type: Hashable, dst_type: Hashable, g: Graph, weights: Tensor | None) -> None:
        self.src_type = src_type
        self.dst_type = dst_type
        self._all_edges = g
        # The edges that can be drawn. If some have a weight of 0, these are the others, at `_drawable_positions`.
        self._drawable = g
        self._drawable_positions: Tensor | None = None
        self._weights: SamplingWeights | None = None
        if weights is None:
            return
        is_positive = weights > 0
        if not is_positive.all():
            adjacency = g._adjacency("dst")
            offsets = offsets_of(is_positive.long()).index_select(0, adjacency.indptr)
            self._drawable = Graph.from_offsets(offsets, adjacency.columns[is_positive], g.num_src, copy=False)
            self._drawable_positions = is_positive.nonzero().squeeze(1)
        self._weights = SamplingWeights.from_edge_weights(self._drawable, weights[is_positive])

    def sample(self, nodes: Tensor, fanout: int, replace: bool, seed: int) -> Edges:
        """Sample `fanout` in-edges of each of `nodes`, or all of them for -1. The result's `dst` indexes `nodes`."""
        if fanout == ALL_NEIGHBORS:
            positions, offsets, _ = sample_positions(self._all_edges, nodes, fanout, seed)
        else:
            if replace:
                positions, offsets = self._draw_with_replacement(nodes, as_count("fanout", fanout), seed)
            else:
                positions, offsets, _ = sample_positions(self._drawable, nodes, fanout, seed, self._weights)
            if self._drawable_positions is not None:
                positions = self._drawable_positions.index_select(0, positions)
        src = self._all_edges._adjacency("dst").columns.index_select(0, positions).long()
        return Edges(src, owners(offsets, len(positions)), positions)

    def _draw_with_replacement(self, nodes: Tensor, fanout: int, seed: int) -> tuple[Tensor, Tensor]:
        """Return the positions of `fanout` independent draws for each node that has an edge, and each node's offset."""
        # A draw of one edge, made `fanout` times for each node.
        positions, offsets, _ = sample_positions(
            self._drawable, nodes.repeat_interleave(fanout), 1, seed, self._weights
        )
        return positions, offsets.index_select(0, torch.arange(len(nodes) + 1, device=CPU) * fanout)


def _relabel(known: Tensor, neighbors: Tensor) -> tuple[Tensor, Tensor]:
    """Number the non-negative int64 ids in `known`, and then the new ones in `neighbors` as they first appear.

    Returns:
        The int32 number of each entry of `neighbors`, and the id that has each number.
    """
    num_slots = 1 + max((int(ids.max()) for ids in (known, neighbors) if len(ids) > 0), default=0)
    table = None
    if num_slots <= MAX_TABLE_RATIO * (len(known) + len(neighbors)):
        table = torch.full((num_slots,), -1, dtype=torch.int32, device=CPU)
    return backend_for(CPU).reindex(known, neighbors, table)


@dataclass
class Nodes:
    """The nodes of one type that a subgraph has so far.

    Attributes:
        ids: (n,) int64 ids in the whole graph. A node's index here is its id in the subgraph.
        trees: If each seed has a subgraph of its own, (n,) the index of each node's seed. Otherwise None.
        counts: The number of seeds, and then of the new nodes in each hop.
    """

    ids: Tensor
    trees: Tensor | None
    counts: list[int]

    def add_hop(self, neighbors: Tensor, trees: Tensor | None) -> Tensor:
        """Append the `neighbors` that are new, or new to their `trees`. Return the subgraph's id of each neighbour."""
        num_known = len(self.ids)
        if len(neighbors) == 0:
            local_ids = neighbors
        elif self.trees is None or trees is None:
            local_ids, self.ids = _relabel(self.ids, neighbors)
        else:
            # A pair of a tree and a node is packed into one key.
            stride = int(torch.cat([self.ids, neighbors]).max()) + 1
            local_ids, keys = _relabel(self.trees * stride + self.ids, trees * stride + neighbors)
            self.trees = keys // stride
            self.ids = keys % stride
        self.counts.append(len(self.ids) - num_known)
        return local_ids.long()


@dataclass
class Subgraph:
    """The result of `sample_subgraph`.

    Attributes:
        nodes: The nodes of each type.
        hops: For each type of edge, its edges in each hop, between the subgraph's node ids.
    """

    nodes: dict[Hashable, Nodes] = field(default_factory=dict)
    hops: dict[Hashable, list[Edges]] = field(default_factory=dict)

    def edges(self, edge_type: Hashable) -> Edges:
        """Return the edges of one type, from all hops together."""
        hops = self.hops[edge_type]
        return Edges(*(_concatenate([hop[column] for hop in hops]) for column in range(len(Edges._fields))))


def _concatenate(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts)) if parts else torch.empty(0, dtype=torch.int64, device=CPU)


def sample_subgraph(
    relations: Mapping[Hashable, Relation],
    seeds: Mapping[Hashable, Tensor],
    fanouts: Mapping[Hashable, Sequence[int]],
    replace: bool,
    disjoint: bool,
    seed: int,
) -> Subgraph:
    """Sample the neighbourhood of some nodes, hop by hop.

    Args:
        relations: The edges of each type.
        seeds: For every type of node, (n,) int64 ids of the nodes to start from. They may be none.
        fanouts: For each type of edge, how many in-edges to sample for a node in each hop. -1 takes all.
        replace: Whether an edge may be drawn more than once.
        disjoint: Whether each seed gets a subgraph of its own, which shares no node with the others.
        seed: The random seed.
    """
    subgraph = Subgraph(hops={edge_type: [] for edge_type in relations})
    num_seeds = 0
    for node_type, ids in seeds.items():
        trees = torch.arange(num_seeds, num_seeds + len(ids), device=CPU) if disjoint else None
        subgraph.nodes[node_type] = Nodes(ids, trees, [len(ids)])
        num_seeds += len(ids)

    num_hops = max((len(counts) for counts in fanouts.values()), default=0)
    for hop in range(num_hops):
        sampled = {}
        for number, (edge_type, relation) in enumerate(relations.items()):
            destinations = subgraph.nodes[relation.dst_type]
            start = len(destinations.ids) - destinations.counts[-1]  # of the nodes that the last hop found
            edges = relation.sample(
                destinations.ids[start:], fanouts[edge_type][hop], replace, key_of(seed, hop, number)
            )
            sampled[edge_type] = edges._replace(dst=edges.dst + start)
        _add_hop(subgraph, relations, sampled)
    return subgraph


def _add_hop(subgraph: Subgraph, relations: Mapping[Hashable, Relation], sampled: dict[Hashable, Edges]) -> None:
    """Add one hop's edges of each type to `subgraph`, with their sources, which still have the whole graph's ids."""
    for node_type, nodes in subgraph.nodes.items():
        edge_types = [edge_type for edge_type in sampled if relations[edge_type].src_type == node_type]
        neighbors = [sampled[edge_type].src for edge_type in edge_types]
        trees = []
        for edge_type in edge_types:
            destination_trees = subgraph.nodes[relations[edge_type].dst_type].trees
            if destination_trees is not None:
                trees.append(destination_trees.index_select(0, sampled[edge_type].dst))
        local_ids = nodes.add_hop(_concatenate(neighbors), _concatenate(trees) if trees else None)
        for edge_type, src in zip(edge_types, local_ids.split([len(part) for part in neighbors]), strict=True):
            subgraph.hops[edge_type].append(sampled[edge_type]._replace(src=src))


def induced_edges(relation: Relation, subgraph: Subgraph) -> Edges:
    """Return all of a relation's edges between the nodes of `subgraph`, sampled or not, with the subgraph's ids."""
    sources = subgraph.nodes[relation.src_type].ids
    edges = relation.sample(subgraph.nodes[relation.dst_type].ids, ALL_NEIGHBORS, replace=False, seed=0)
    local_ids, _ = _relabel(sources, edges.src)
    is_inside = local_ids < len(sources)
    return Edges(local_ids[is_inside].long(), edges.dst[is_inside], edges.positions[is_inside])
