"""Mini-batches for message passing, by neighbour sampling as in GraphSAGE.

A *block* is the small graph on which one layer runs. Its destinations are the nodes that the layer must compute. Its
sources are those same nodes, followed by their sampled neighbours.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.counter import key_of
from ops_ascend.checks import as_ids_below
from ops_ascend.graph.graph import Graph, check_graph, index_dtype
from ops_ascend.graph.indexing import assign, offsets_of, owners
from ops_ascend.operators.sampling import ALL_NEIGHBORS, sample_positions
from ops_ascend.operators.sampling_weights import SamplingWeights
from ops_ascend.operators.sparse_rows import SparseRows
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.runtime.host_memory import gather_rows
from ops_ascend.runtime.transfer import upload


@exclude_from_compile
def sample_blocks(g: Graph, nodes: Any, fanouts: Sequence[int], seed: int = 0) -> tuple[list[Graph], Tensor]:
    """Sample the blocks that a network with `len(fanouts)` layers needs in order to compute `nodes`.

    A block is a small graph on which one layer runs. The last block's destinations are `nodes`, and each block's
    sources are the destinations of the block before it. A block's destinations are also its first sources, so
    `h[: block.num_dst]` are their own features. For many batches, a `NeighborLoader` saves the set-up of each call.

    Args:
        g: A graph with as many source as destination nodes.
        nodes: (n,) ids of the nodes to compute.
        fanouts: For each layer, input layer first, how many in-edges to sample for a node. -1 takes all.
        seed: The random seed.

    Returns:
        The blocks, input layer first, and the int64 ids in `g` of the first block's sources, (blocks[0].num_src,).
    """
    return NeighborLoader(g, None, fanouts).blocks(nodes, seed)


@dataclass(frozen=True)
class Batch:
    """One mini-batch from a `NeighborLoader`.

    Attributes:
        blocks: A small sampled graph for each layer, input layer first. A block's destinations are the nodes that its
            layer computes. Its sources are those same nodes, followed by their sampled neighbours.
        inputs: (blocks[0].num_src,) the ids of the first block's sources in the whole graph.
        features: The features of `inputs`, as a tensor or as `SparseRows`. None if the loader has no features.
        nodes: (blocks[-1].num_dst,) the ids of the last block's destinations, which are the nodes to compute.
        weights: For each block, (block.num_edges,) each edge's weight divided by its approximate chance of being
            sampled. None if the loader has no weights.
        types: For each block, (block.num_edges,) the type of each edge. None if the loader has no types. Unlike the
            other tensors, they stay on the device of the whole graph.
    """

    blocks: list[Graph]
    inputs: Tensor
    features: Any
    nodes: Tensor
    weights: list[Tensor] | None = None
    types: list[Tensor] | None = None


class NeighborLoader:
    """A source of mini-batches with sampled neighbours.

    It samples blocks on the graph's device, gathers features on their device, and delivers both to `device`. Only one
    thread at a time may use a loader.

    Args:
        g: A graph with as many source as destination nodes.
        features: (num_nodes, ...) node features as a tensor or as `SparseRows`, or None. On the CPU they may be
            memory-mapped.
        fanouts: For each layer, input layer first, how many in-edges to sample for a node. -1 takes all.
        device: Where batches are delivered. By default it is the graph's device.
        weights: (num_edges,) positive weights to sample by, as in `sample_neighbors`. A batch then has each sampled
            edge's weight divided by its approximate chance of being sampled, so that a weighted mean over the sample
            estimates the one over all neighbours.
        types: (num_edges,) an integer type for each edge. A batch then has the types of its edges.
    """

    def __init__(
        self,
        g: Graph,
        features: Tensor | SparseRows | None,
        fanouts: Sequence[int],
        device: torch.device | str | None = None,
        weights: Any = None,
        types: Tensor | None = None,
    ) -> None:
        check_graph(g)
        if g.num_src != g.num_dst:
            raise ValueError(f"g must have num_src == num_dst, got {g.num_src} and {g.num_dst}")
        if features is not None and len(features) != g.num_src:
            raise ValueError(f"features must have {g.num_src} rows, one per node; got {len(features)}")
        if types is not None and types.shape != (g.num_edges,):
            raise ValueError(f"types must have the shape ({g.num_edges},), one per edge; got {tuple(types.shape)}")
        self.g = g
        self.features = features
        self.fanouts = list(fanouts)
        self._types = None if types is None else upload(types, g.device)
        # An empty tensor gives the device with its number, so that "npu" compares equal to a graph's "npu:0".
        self.device = g.device if device is None else torch.empty(0, device=device).device
        self._reindex_table = torch.full((g.num_src,), -1, dtype=torch.int32, device=g.device)
        self._weights = None if weights is None else SamplingWeights.from_edge_weights(g, weights)

    def blocks(self, nodes: Any, seed: int) -> tuple[list[Graph], Tensor]:
        """Sample a small graph (a block) for each layer of a network that computes `nodes`. No features are gathered.

        Args:
            nodes: (n,) ids of the nodes to compute, which become the last block's destinations.
            seed: The random seed.

        Returns:
            The blocks, input layer first, and the int64 ids in the whole graph of the first block's sources,
            (blocks[0].num_src,). All are on the graph's device.
        """
        batch = self._sample(nodes, seed, edge_mask=None)
        return batch.blocks, batch.inputs

    def batches(
        self, seeds: Iterable[Tensor], seed: int = 0, without: Iterable[Tensor] | None = None
    ) -> Iterator[Batch]:
        """Yield a batch for each tensor of node ids in `seeds`.

        If the graph is on the CPU and batches go to an accelerator, a second thread prepares the next batch while the
        caller works on this one. When training on a CPU that thread would only take cores from the step.

        Args:
            seeds: For each batch, (n,) the ids of the nodes to compute.
            seed: The random seed. Each batch gets its own random numbers from it.
            without: For each batch, the ids of edges to leave out of its blocks, such as the links that it is to
                predict. They are dropped after sampling, so a node may keep fewer edges than the fan-out.

        Yields:
            A `Batch` on the loader's device, with a sampled graph (a block) for each layer and the input nodes'
            features.
        """
        if without is None:
            nodes_and_exclusions: Iterable[tuple[Tensor, Tensor | None]] = zip(seeds, repeat(None))
        else:
            nodes_and_exclusions = zip(seeds, without, strict=True)
        jobs = (
            (nodes, key_of(seed, "batch", number), excluded_edges)
            for number, (nodes, excluded_edges) in enumerate(nodes_and_exclusions)
        )
        prefetch = self.g.device.type == "cpu" and self.device != self.g.device
        if not prefetch:
            for job in jobs:
                yield self._deliver(self._prepare(*job))
            return
        with ThreadPoolExecutor(1, "neighbour loader") as worker:
            previous = None
            for job in jobs:
                # The caller's context carries its `use_backend` over to the worker.
                submitted = worker.submit(copy_context().run, partial(self._prepare, *job))
                if previous is not None:
                    yield self._deliver(previous.result())
                previous = submitted
            if previous is not None:
                yield self._deliver(previous.result())

    def _prepare(self, nodes: Tensor, seed: int, excluded_edges: Tensor | None) -> Batch:
        """Sample a batch and gather its features, unless they are a tensor on an accelerator. A worker may run it."""
        batch = self._sample_without(nodes, seed, excluded_edges)
        if self.g.device != self.device:
            for block in batch.blocks:
                block._adjacency("src")  # moving a block needs this sort, which is better done off the main thread
        features: Tensor | SparseRows | None = None
        if isinstance(self.features, SparseRows):
            features = self.features.take(batch.inputs.to(self.features.device))
        elif self.features is not None and self.features.device.type == "cpu":
            features = gather_rows(self.features, batch.inputs.cpu())
        return replace(batch, features=features)

    def _deliver(self, batch: Batch) -> Batch:
        """Move a prepared batch to `self.device`, and gather the features that were on an accelerator already."""
        inputs = upload(batch.inputs, self.device)
        features = batch.features
        if isinstance(features, SparseRows):
            features = features.to(self.device)
        elif features is not None:
            features = upload(features, self.device)
        elif isinstance(self.features, Tensor):
            features = self.features.index_select(0, inputs)
        blocks = [block.to(self.device) for block in batch.blocks]
        weights = None
        if batch.weights is not None:
            weights = [upload(block_weights, self.device) for block_weights in batch.weights]
        nodes = inputs[: len(batch.nodes)]  # they are the first inputs, so they need no copy of their own
        return Batch(blocks, inputs, features, nodes, weights, batch.types)

    @cached_property
    def _edge_mask(self) -> Tensor:
        """(num_edges,) scratch space that says which edges a batch may use. Between batches it is all True."""
        return torch.ones(self.g.num_edges, dtype=torch.bool, device=self.g.device)

    def _sample_without(self, nodes: Tensor, seed: int, excluded_edges: Tensor | None) -> Batch:
        """Sample a batch whose blocks have none of `excluded_edges`."""
        g = self.g
        if excluded_edges is None:
            return self._sample(upload(nodes, g.device), seed, edge_mask=None)
        excluded_edges = as_ids_below("without", upload(excluded_edges, g.device), g.num_edges, g.device)
        assign(self._edge_mask, excluded_edges, False)
        try:
            return self._sample(upload(nodes, g.device), seed, self._edge_mask)
        finally:
            assign(self._edge_mask, excluded_edges, True)

    def _sample(self, nodes: Any, seed: int, edge_mask: Tensor | None) -> Batch:
        """Sample a batch with no features, on the graph's device. Edges that are False in `edge_mask` are dropped."""
        g = self.g
        adjacency = g._adjacency("dst")
        output_nodes = as_ids_below("nodes", nodes, g.num_dst, g.device)
        blocks: list[Graph] = []
        weights: list[Tensor] = []
        types: list[Tensor] = []
        # Go from the output layer to the input layer. One layer's sources are the next one's nodes to sample for.
        frontier = output_nodes
        for layer in reversed(range(len(self.fanouts))):
            fanout = self.fanouts[layer]
            positions, offsets, counts = sample_positions(g, frontier, fanout, key_of(seed, layer), self._weights)
            if edge_mask is not None:
                is_kept = edge_mask.index_select(0, adjacency.edge_ids_at(positions))
                positions = positions.masked_select(is_kept)
                # A node's new offset is the number of kept edges before its old one.
                offsets = offsets_of(is_kept.long(), max_total=len(is_kept)).index_select(0, offsets)
            if self._weights is not None:
                # An edge is sampled with a chance of about min(1, fanout * weight / node's total). Its weight over
                # that chance is max(weight, total / fanout). A node that kept all its edges needs no correction.
                lost_edges = counts < adjacency.degrees().index_select(0, frontier)
                node_floors = self._weights.node_totals.index_select(0, frontier) * lost_edges / max(fanout, 1)
                edge_floors = node_floors.index_select(0, owners(offsets, len(positions)))
                weights.insert(0, torch.maximum(self._weights.edge_weights.index_select(0, positions), edge_floors))
            if self._types is not None:
                types.insert(0, self._types.index_select(0, adjacency.edge_ids_at(positions)))

            neighbors = adjacency.columns.index_select(0, positions)
            src, frontier = backend_for(g.device).reindex(frontier, neighbors, self._reindex_table)
            dtype = index_dtype(len(src), len(frontier))
            longest = _max_sampled_degree(fanout, adjacency.longest)
            blocks.insert(0, Graph._from_offsets(offsets.to(dtype), src.to(dtype), len(frontier), longest))
        return Batch(
            blocks,
            inputs=frontier,
            features=None,
            nodes=output_nodes,
            weights=weights if weights else None,
            types=types if types else None,
        )


def _max_sampled_degree(fanout: int, max_degree: int | None) -> int | None:
    """Return an upper bound on a block's in-degrees, from its fan-out and the whole graph's bound. None is unknown."""
    if fanout == ALL_NEIGHBORS:
        return max_degree
    if not max_degree:
        return fanout
    return min(fanout, max_degree)
