"""Mini-batches for message passing: one sampled block per layer."""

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
from ops_ascend.operators.sampling import sample_positions
from ops_ascend.operators.sampling_weights import SamplingWeights
from ops_ascend.operators.sparse_rows import SparseRows
from ops_ascend.operators.transforms import uncompiled
from ops_ascend.runtime.host_memory import gather_rows
from ops_ascend.runtime.transfer import upload


@uncompiled
def sample_blocks(g: Graph, nodes: Any, fanouts: Sequence[int], seed: int = 0) -> tuple[list[Graph], Tensor]:
    """One block per fan-out, input layer first, and the ids of the first block's sources.

    The last block's destinations are `nodes`. Each block's destinations are its first sources.
    """
    return NeighborLoader(g, None, fanouts).blocks(nodes, seed)


@dataclass(frozen=True)
class Batch:
    blocks: list[Graph]  # input layer first
    inputs: Tensor  # the ids of the first block's sources
    features: Any  # their rows, as a tensor or `SparseRows`; None where the loader has none
    nodes: Tensor  # the ids of the last block's destinations
    weights: list[Tensor] | None = None  # of each block's edges, where the loader has weights
    types: list[Tensor] | None = None  # likewise. They stay where the graph lies


class NeighborLoader:
    """Samples blocks where the graph lies, gathers features where they lie, and delivers both to `device`.

    Features on the host may be memory-mapped. One thread at a time may use a loader.

    `weights` are as in `sample_neighbors`. A batch has each picked edge's weight over its rough chance of being picked,
    so that a weighted mean of a sample estimates that of all neighbours. `types` are a whole number for each edge.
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
        self._types = None if types is None else upload(types, g.device)
        self.g, self.features, self.fanouts = g, features, list(fanouts)
        self.device = g.device if device is None else torch.empty(0, device=device).device
        self._table = torch.full((g.num_src,), -1, dtype=torch.int32, device=g.device)
        self._weights = None if weights is None else SamplingWeights.of(g, weights)

    @cached_property
    def _shown(self) -> Tensor:
        return torch.ones(self.g.num_edges, dtype=torch.bool, device=self.g.device)

    def blocks(self, nodes: Any, seed: int) -> tuple[list[Graph], Tensor]:
        batch = self._sampled(nodes, seed, None)
        return batch.blocks, batch.inputs

    def _sampled(self, nodes: Any, seed: int, shown: Tensor | None) -> Batch:
        g, adjacency, blocks, weights, types = self.g, self.g._adjacency("dst"), [], [], []
        seeds = nodes = as_ids_below("nodes", nodes, g.num_dst, g.device)
        for layer, fanout in reversed(list(enumerate(self.fanouts))):
            positions, offsets, counts = sample_positions(g, nodes, fanout, key_of(seed, layer), self._weights)
            if shown is not None:
                kept = shown.index_select(0, adjacency.edge_ids_at(positions))
                positions, offsets = (
                    positions.masked_select(kept),
                    offsets_of(kept.long(), len(kept)).index_select(0, offsets),
                )
            if self._weights is not None:
                cut = counts < adjacency.degrees().index_select(0, nodes)
                least = self._weights.sums.index_select(0, nodes) * cut / max(fanout, 1)
                least = least.index_select(0, owners(offsets, len(positions)))
                weights.append(torch.maximum(self._weights.weights.index_select(0, positions), least))
            if self._types is not None:
                types.append(self._types.index_select(0, adjacency.edge_ids_at(positions)))
            src, nodes = backend_for(g.device).reindex(nodes, adjacency.columns.index_select(0, positions), self._table)
            index = index_dtype(len(src), len(nodes))
            longest = adjacency.longest if fanout == -1 else min(fanout, adjacency.longest or fanout)
            blocks.append(Graph._from_offsets(offsets.to(index), src.to(index), len(nodes), longest))
        return Batch(blocks[::-1], nodes, None, seeds, weights[::-1] or None, types[::-1] or None)

    def batches(
        self, seeds: Iterable[Tensor], seed: int = 0, without: Iterable[Tensor] | None = None
    ) -> Iterator[Batch]:
        """A batch for each tensor of node ids. While an accelerator works on one, the host prepares the next.

        A CPU prepares each in turn: there a second thread would only take cores from the step.
        `without` has, for each batch, the ids of edges that are dropped from its blocks.
        """
        parts = zip(seeds, repeat(None) if without is None else without, strict=without is not None)
        jobs = ((nodes, key_of(seed, "batch", number), hidden) for number, (nodes, hidden) in enumerate(parts))
        if self.g.device == self.device or self.g.device.type != "cpu":
            yield from (self._deliver(self._prepare(*job)) for job in jobs)
            return
        with ThreadPoolExecutor(1, "neighbour loader") as worker:
            ready = None
            for job in jobs:
                coming = worker.submit(copy_context().run, partial(self._prepare, *job))
                if ready is not None:
                    yield self._deliver(ready.result())
                ready = coming
            if ready is not None:
                yield self._deliver(ready.result())

    def _prepare(self, nodes: Tensor, seed: int, hidden: Tensor | None) -> Batch:
        g, shown = self.g, None
        if hidden is not None:
            hidden = as_ids_below("without", upload(hidden, g.device), g.num_edges, g.device)
            shown = assign(self._shown, hidden, False)
        try:
            batch = self._sampled(upload(nodes, g.device), seed, shown)
        finally:
            if hidden is not None:
                assign(self._shown, hidden, True)
        if g.device != self.device:
            for block in batch.blocks:
                block._adjacency("src")  # sorted here, off the main thread
        rows: Tensor | SparseRows | None = None
        if isinstance(self.features, SparseRows):
            rows = self.features.take(batch.inputs.to(self.features.device))
        elif self.features is not None and self.features.device.type == "cpu":
            rows = gather_rows(self.features, batch.inputs.cpu())
        return replace(batch, features=rows)

    def _deliver(self, batch: Batch) -> Batch:
        inputs, rows = upload(batch.inputs, self.device), batch.features
        if isinstance(self.features, Tensor):
            rows = self.features.index_select(0, inputs) if rows is None else upload(rows, self.device)
        elif rows is not None:
            rows = rows.to(self.device)
        blocks, weights = (
            [block.to(self.device) for block in batch.blocks],
            [upload(x, self.device) for x in batch.weights or ()],
        )
        return Batch(blocks, inputs, rows, inputs[: len(batch.nodes)], weights or None, batch.types)
