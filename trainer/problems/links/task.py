"""Train a node model to tell links from random pairs of nodes.

A batch's own links are removed from the graph for that step. Otherwise the model would learn to look for an edge
between the two nodes, which a held-out link never has.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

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

WHOLE_GRAPH_STEPS = 4  # in an epoch without sampling, by default. Each step then still sees most of the links


class LinkBatch(NamedTuple):
    """One rank's part of a batch of links.

    Attributes:
        inputs: the graph, or the sampled blocks, with the features.
        pairs: (2 + negatives, links) indices into the model's output vectors. A column holds a link's two ends, and
            then its negative nodes.
        size: the number of links in the whole batch, over all ranks.
    """

    inputs: ops.Batch
    pairs: Tensor
    size: int


class LinkTask(GraphTask[Links, LinkBatch]):
    """Trains a node model on batches of links with random negatives. A batch's links pass no messages in its step.

    Attributes:
        edges_of_link: a sparse matrix whose row for a training link has the indices of the edges between its ends.
        visible: without sampling, a mask of the data's edges that are not held out.
    """

    def __init__(self, evaluator: LinkEvaluator, settings: Train) -> None:
        super().__init__(evaluator, evaluator.inputs.graph, settings)
        if self.sampled:  # the sampler hides edges by their indices in the graph, and not in the data
            self.edges_of_link = self._match_edges(torch.stack(self.graph.to("cpu").edges(), 1).numpy())
        else:
            num_links = len(self.data.train)
            batch_size = settings.batch_size or math.ceil(num_links / WHOLE_GRAPH_STEPS)
            self.steps = math.ceil(num_links / batch_size)
            self.visible = self.data.message_edge_mask()
            self.edges_of_link = self._match_edges(self.data.edges)

    def unused_settings(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason. `eval.ks` is none of them: it gives the K of Hits@K."""
        reasons = super().unused_settings()
        del reasons["eval.ks"]
        return reasons | dict.fromkeys(("model.label_propagation", "model.propagation_weights"), "on links")

    def _match_edges(self, edges: np.ndarray) -> scipy.sparse.csr_array:
        """Return a (training links, edges) matrix that marks the edges between a link's ends, in either direction."""
        edge_keys = pair_keys(np.sort(edges))
        link_keys = pair_keys(self.data.train)
        link_of_edge = link_keys.searchsorted(edge_keys).clip(max=len(link_keys) - 1)
        matched = np.flatnonzero(link_keys[link_of_edge] == edge_keys)
        marks = np.ones(len(matched), bool)
        return scipy.sparse.csr_array((marks, (link_of_edge[matched], matched)), (len(link_keys), len(edges)))

    def _with_negatives(self, links: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return (2 + negatives, links) nodes: the two ends of each link in random order, and then its negatives."""
        ends = random.permuted(self.data.train[links], axis=1).T
        # The links share one pool of random nodes, so more negatives for each link add no more nodes to compute.
        pool = random.integers(len(self.data.node_ids), size=len(links))
        negatives = [np.roll(pool, shift) for shift in range(self.model.link_negatives)]
        return np.stack([*ends, *negatives])

    def batches(self, random: np.random.Generator) -> Iterator[LinkBatch]:
        """Return an epoch's batches: the shuffled training links, each batch with a graph that lacks its links."""
        link_batches = np.array_split(random.permutation(len(self.data.train)), self.steps)
        if self.sampled:
            return self._sampled_batches(link_batches, random)
        return (self._whole_graph_batch(links, random) for links in link_batches)

    def _whole_graph_batch(self, links: np.ndarray, random: np.random.Generator) -> LinkBatch:
        kept = self.visible.copy()
        kept[self.edges_of_link[links].indices] = False
        pairs = self.evaluator.on_device(self._with_negatives(links, random))
        graph = self.evaluator.inputs.build_graph(kept)
        return LinkBatch(self._whole_graph_inputs(graph), pairs, len(links))

    def _sampled_batches(self, link_batches: list[np.ndarray], random: np.random.Generator) -> Iterator[LinkBatch]:
        seed = int(random.integers(2**62)) + self.world.rank
        # Every rank draws the whole batch, which keeps their generators in step, and then takes its own part.
        local_nodes = (
            self._with_negatives(links, random)[:, self.world.even_slice(len(links))] for links in link_batches
        )
        # The loader needs each batch's distinct nodes, and the loss needs each node's row among them.
        for_loader, for_loss = itertools.tee(np.unique(nodes, return_inverse=True) for nodes in local_nodes)
        seed_nodes = (torch.from_numpy(distinct_nodes) for distinct_nodes, _ in for_loader)
        hidden_edges = (torch.from_numpy(self.edges_of_link[links].indices) for links in link_batches)
        sampled = self.loader.batches(seed_nodes, seed, hidden_edges)
        for inputs, (_, rows), links in zip(sampled, for_loss, link_batches, strict=True):
            pairs = self.evaluator.on_device(rows.reshape(2 + self.model.link_negatives, -1))
            yield LinkBatch(inputs, pairs, len(links))

    def loss(self, batch: LinkBatch) -> Step:
        """Return the contrastive loss of the batch's links against their negatives, as a mean over the links."""
        summed_loss = link_loss(self._forward(batch.inputs), batch.pairs, self.model.link_temperature)
        return self._step(summed_loss * (self.data_parallel_ranks / batch.size), batch.inputs, batch.size)
