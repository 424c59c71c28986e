"""Batches of labelled nodes: all of them with the whole graph, or some with their sampled blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

import ops_ascend as ops
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.models.layers.inputs import types_of, weights_of, with_edge_data
from trainer.config.settings import Train
from trainer.problems.nodes.evaluator import NodeEvaluator
from trainer.problems.shared.graphs.layerwise import blocks_of, loader_of
from trainer.problems.shared.graphs.task import GraphTask
from trainer.problems.task import Step

IGNORED = -100  # the label that `nll_loss` leaves out


class Classification(GraphTask[Nodes, tuple[ops.Batch, int]]):
    """Of any target."""

    evaluator: NodeEvaluator

    def __init__(self, evaluator: NodeEvaluator, settings: Train) -> None:
        model = evaluator.model
        data = evaluator.data
        graph = evaluator.inputs.graph
        if model.inductive:
            hidden = np.zeros(data.num_nodes, bool)
            hidden[data.valid] = hidden[data.test] = True
            graph = evaluator.inputs.graph_of(~hidden[data.edges].any(1))
        super().__init__(evaluator, graph, settings)
        # Hidden nodes must not enter a norm's statistics, and the last layers need not compute other kinds of node.
        self.on_blocks = self.sampled or ("blocks" in model.uses and (model.inductive or bool(data.other_ids)))
        if not self.sampled:
            self.everything = self._reach() if self.on_blocks else self._whole(self.graph)
        goals, self.trained = evaluator.target.goals(data), evaluator.on_device(data.train)
        if data.target == "class":
            goals, known = np.full(data.num_nodes, IGNORED), goals[data.train]
            goals[data.train] = known
        self.labels = evaluator.on_device(goals if self.on_blocks or data.target == "class" else goals[data.train])

    def unused_settings(self) -> dict[str, str]:
        return super().unused_settings() | ({} if self.sampled else {"train.batch_size": "without model.fanouts"})

    def _reach(self) -> ops.Batch:
        """All training nodes, with all of their neighbours. The host finds them."""
        host, features = torch.device("cpu"), self.features
        graph = with_edge_data(
            self.graph.to(host), *(x if x is None else x.cpu() for x in (weights_of(self.graph), types_of(self.graph)))
        )
        loader = loader_of(graph, features, [-1] * len(self.model.layers), self.world.device)
        (batch,) = loader.batches([torch.from_numpy(self.data.train)])
        return replace(batch, blocks=blocks_of(batch), weights=None, types=None)

    def batches(self, random: np.random.Generator) -> Iterator[tuple[ops.Batch, int]]:
        """This rank's part of each batch, and the batch's whole size."""
        if not self.sampled:
            return iter([(self.everything, len(self.data.train))])
        wholes = torch.from_numpy(random.permutation(self.data.train)).tensor_split(self.steps)
        parts = (nodes[self.world.share(len(nodes))] for nodes in wholes)
        return zip(
            self.loader.batches(parts, int(random.integers(2**62)) + self.world.rank), map(len, wholes), strict=True
        )

    def loss(self, batch: tuple[ops.Batch, int]) -> Step:
        part, samples = batch
        out = self._outputs(part)
        labels = self.labels.index_select(0, part.nodes) if self.on_blocks else self.labels
        if self.data.target == "class" and self.ranks == 1:  # one operator, where the general way takes three
            return self._step(F.nll_loss(out, labels), part, samples)
        out = out if self.on_blocks else out.index_select(0, self.trained)
        return self._step(self.evaluator.target.loss(out, labels) * (self.ranks / samples), part, samples)
