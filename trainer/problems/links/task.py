"""Batches of links, each set against random nodes. A batch's own links pass no messages in its step."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data.links import Links
from gnn_ascend.data.pairs import pair_keys
from gnn_ascend.models.losses import link_loss
from trainer.config.settings import Train
from trainer.problems.links.evaluator import LinkEvaluator
from trainer.problems.shared.graphs.task import GraphTask
from trainer.problems.task import Step

WHOLE_STEPS = 4  # in an epoch on the whole graph, so that each step still sees most of it
Batch = tuple[ops.Batch, Tensor, int]  # also `link_loss`'s pairs, and the number of links on all ranks


class LinkPrediction(GraphTask[Links, Batch]):
    def __init__(self, evaluator: LinkEvaluator, settings: Train) -> None:
        super().__init__(evaluator, evaluator.inputs.graph, settings)
        data = self.data
        if self.sampled:
            self.edge_ids = self._edges_of_links(torch.stack(self.graph.to("cpu").edges(), 1).numpy())
        else:
            self.steps = -(-len(data.train) // (settings.batch_size or -(-len(data.train) // WHOLE_STEPS)))
            self.visible, self.edge_ids = data.visible(), self._edges_of_links(data.edges)

    def _edges_of_links(self, edges: np.ndarray) -> scipy.sparse.csr_array:
        """A row for each training link, whose columns are the rows of `edges` that join its ends in any way."""
        keys, wanted = pair_keys(np.sort(edges)), pair_keys(self.data.train)
        links = wanted.searchsorted(keys).clip(max=len(wanted) - 1)
        rows = np.flatnonzero(wanted[links] == keys)
        return scipy.sparse.csr_array((np.ones(len(rows), bool), (links[rows], rows)), (len(wanted), len(edges)))

    def _pairs(self, links: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Either end may come first. Links share one random node each, so negatives add no more nodes than that."""
        ends = random.permuted(self.data.train[links], axis=1).T
        drawn = random.integers(len(self.data.node_ids), size=len(links))
        return np.stack([*ends, *(np.roll(drawn, shift) for shift in range(self.model.link_negatives))])

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        wholes = np.array_split(random.permutation(len(self.data.train)), self.steps)
        return self._blocks(wholes, random) if self.sampled else (self._without(x, random) for x in wholes)

    def _without(self, links: np.ndarray, random: np.random.Generator) -> Batch:
        kept = self.visible.copy()
        kept[self.edge_ids[links].indices] = False
        pairs = self.evaluator.on_device(self._pairs(links, random))
        return self._whole(self.evaluator.inputs.graph_of(kept)), pairs, len(links)

    def _blocks(self, wholes: list[np.ndarray], random: np.random.Generator) -> Iterator[Batch]:
        seed = int(random.integers(2**62)) + self.world.rank
        pairs = (self._pairs(links, random)[:, self.world.share(len(links))] for links in wholes)
        first, second = itertools.tee(np.unique(x, return_inverse=True) for x in pairs)
        hidden = (torch.from_numpy(self.edge_ids[links].indices) for links in wholes)
        parts = self.loader.batches((torch.from_numpy(nodes) for nodes, _ in first), seed, hidden)
        for part, (_, places), links in zip(parts, second, wholes, strict=True):
            yield part, self.evaluator.on_device(places.reshape(2 + self.model.link_negatives, -1)), len(links)

    def loss(self, batch: Batch) -> Step:
        part, pairs, samples = batch
        loss = link_loss(self._outputs(part), pairs, self.model.link_temperature)
        return self._step(loss * (self.ranks / samples), part, samples)
