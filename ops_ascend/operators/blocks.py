"""Mini-batches for message passing: one sampled block per layer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.counter import key_of
from ops_ascend.checks import ids_below
from ops_ascend.graph.graph import Graph, check_graph, index_type
from ops_ascend.operators.sampling import sample_positions
from ops_ascend.runtime.host_memory import gather_rows
from ops_ascend.runtime.transfer import upload


def sample_blocks(g: Graph, nodes: Any, fanouts: Sequence[int], seed: int = 0) -> tuple[list[Graph], Tensor]:
    """One block per fan-out, input layer first, and the ids of the first block's sources.

    The last block's destinations are `nodes`. Each block's destinations are its first sources.
    """
    return NeighborLoader(g, None, fanouts).blocks(nodes, seed)


@dataclass(frozen=True)
class Batch:
    blocks: list[Graph]  # input layer first
    inputs: Tensor  # the ids of the first block's sources
    features: Tensor | None  # their rows
    nodes: Tensor  # the ids of the last block's destinations


class NeighborLoader:
    """Samples blocks where the graph lies, gathers features where they lie, and delivers both to `device`.

    Features on the host may be memory-mapped. One thread at a time may use a loader.
    """

    def __init__(
        self, g: Graph, features: Tensor | None, fanouts: Sequence[int], device: torch.device | str | None = None
    ) -> None:
        check_graph(g)
        if g.num_src != g.num_dst:
            raise ValueError(f"g must have num_src == num_dst, got {g.num_src} and {g.num_dst}")
        if features is not None and len(features) != g.num_src:
            raise ValueError(f"features must have {g.num_src} rows, one per node; got {len(features)}")
        self.g, self.features, self.fanouts = g, features, list(fanouts)
        self.device = g.device if device is None else torch.empty(0, device=device).device
        self._table = torch.full((g.num_src,), -1, dtype=torch.int32, device=g.device)

    def blocks(self, nodes: Any, seed: int) -> tuple[list[Graph], Tensor]:
        g, blocks = self.g, []
        nodes = ids_below("nodes", nodes, g.num_dst, g.device)
        for layer in reversed(range(len(self.fanouts))):
            positions, offsets, _ = sample_positions(g, nodes, self.fanouts[layer], key_of(seed, layer))
            neighbors = g._adjacency("dst").columns.index_select(0, positions)
            src, nodes = backend_for(g.device).reindex(nodes, neighbors, self._table)
            index = index_type(len(src), len(nodes))
            blocks.append(Graph._from_offsets(offsets.to(index), src.to(index), len(nodes)))
        return blocks[::-1], nodes

    def batches(self, seeds: Iterable[Tensor], seed: int = 0) -> Iterator[Batch]:
        """A batch for each tensor of node ids. While an accelerator works on one, the host prepares the next.

        A CPU prepares each in turn: there a second thread would only take cores from the step.
        """
        jobs = ((nodes, key_of(seed, "batch", number)) for number, nodes in enumerate(seeds))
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

    def _prepare(self, nodes: Tensor, seed: int) -> Batch:
        blocks, inputs = self.blocks(upload(nodes, self.g.device), seed)
        if self.g.device != self.device:
            for block in blocks:
                block._adjacency("src")  # sorted here, off the main thread
        rows = None
        if self.features is not None and self.features.device.type == "cpu":
            rows = gather_rows(self.features, inputs.cpu())
        return Batch(blocks, inputs, rows, nodes)

    def _deliver(self, batch: Batch) -> Batch:
        inputs, rows = upload(batch.inputs, self.device), batch.features
        if self.features is not None:
            rows = self.features.index_select(0, inputs) if rows is None else upload(rows, self.device)
        return Batch([block.to(self.device) for block in batch.blocks], inputs, rows, inputs[: len(batch.nodes)])
