"""Batches of labelled nodes: all of them with the whole graph, or some with their sampled blocks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.models.base import (
    NodeModel,
)
from trainer.config.settings import Train
from trainer.parallel.batches import BatchShares
from trainer.parallel.world import World
from trainer.reporting.board import Board
from trainer.reporting.progress import log
from trainer.tasks.base import Step, Task
from trainer.tasks.nodes.evaluator import NodeEvaluator

SAMPLED_BATCH = 512  # for each rank
IGNORED = -100  # the label that `nll_loss` leaves out
CONFUSION_CLASSES = 50  # the most frequent ones


class _WithInputs(torch.nn.Module):
    """The model with its embedding lookup inside `forward`, where DistributedDataParallel needs it."""

    def __init__(self, model: NodeModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, graphs: list[ops.Graph], features: Tensor | None, nodes: Tensor) -> Tensor:
        return self.model(graphs, self.model.inputs(features, nodes))


class Classification(Task[NodeModel, Nodes, tuple[ops.Batch, int]]):
    evaluated_by = NodeEvaluator
    evaluator: NodeEvaluator

    def __init__(self, model: NodeModel, data: Nodes, settings: Train, world: World) -> None:
        super().__init__(model, data, settings, world)
        self.evaluator = evaluator = NodeEvaluator(model, data, world, settings.on_device)
        targets = np.full(len(data.labels), IGNORED)
        targets[data.train] = data.labels[data.train]
        self.graph, self.labels = evaluator.graph, evaluator.on_device(targets)
        if model.inductive:
            hidden = np.zeros(len(data.node_ids), bool)
            hidden[data.valid] = hidden[data.test] = True
            self.graph = evaluator.graph_of(data.edges[~hidden[data.edges].any(1)])
        self.forward: torch.nn.Module = _WithInputs(model)
        self.sampled, self.steps = model.fanouts is not None, 1
        if model.fanouts is not None:
            self.steps = -(-len(data.train) // ((settings.batch_size or SAMPLED_BATCH) * world.size))
            self.loader = ops.NeighborLoader(self.graph, evaluator.features, model.fanouts, world.device)
            self.sharing = shares = BatchShares(world)
            self.forward = shares.synchronised(self.forward)
        elif world.size > 1:
            log.warning(
                "training on the whole graph cannot gain from several ranks: each repeats it. See model.fanouts"
            )

    @cached_property
    def _whole(self) -> ops.Batch:
        everyone = torch.arange(self.graph.num_src, device=self.world.device)
        return ops.Batch([self.graph] * len(self.model.layers), everyone, self.evaluator.features, everyone)

    def idle(self) -> dict[str, str]:
        whole = dict.fromkeys(() if self.sampled else ("train.batch_size", "train.on_device"), "without model.fanouts")
        return whole | dict.fromkeys(("eval.ks", "eval.batch_size"), "on a model that ranks nothing")

    def first_epoch_edges(self) -> int:
        return (2 * self.steps + 1) * len(self.model.layers) * (self.graph.num_edges + self.graph.num_dst)

    def batches(self, random: np.random.Generator) -> Iterator[tuple[ops.Batch, int]]:
        """This rank's part of each batch, and the batch's whole size."""
        if not self.sampled:
            return iter([(self._whole, len(self.data.train))])
        wholes = torch.from_numpy(random.permutation(self.data.train)).tensor_split(self.steps)
        parts = (nodes[self.world.share(len(nodes))] for nodes in wholes)
        return zip(
            self.loader.batches(parts, int(random.integers(2**62)) + self.world.rank), map(len, wholes), strict=True
        )

    def loss(self, batch: tuple[ops.Batch, int]) -> Step:
        part, samples = batch
        out = self.forward(part.blocks, part.features, part.inputs)
        labels = self.labels.index_select(0, part.nodes) if self.sampled else self.labels
        ranks = self.world.size if self.sampled else 1  # their gradients are averaged
        loss = F.nll_loss(out, labels) if ranks == 1 else F.nll_loss(out, labels, reduction="sum") * (ranks / samples)
        return Step(loss, samples / ranks, samples, ranks * sum(g.num_edges for g in part.blocks))

    def illustrate(self, board: Board, epoch: int) -> None:
        """It follows the evaluation of the test nodes."""
        from sklearn.metrics import confusion_matrix

        super().illustrate(board, epoch)
        truth = self.data.labels[self.data.test]
        if not len(truth):  # a refit
            return
        counts = np.bincount(truth, minlength=len(self.data.classes))
        shown = np.sort(np.argsort(-counts, kind="stable")[:CONFUSION_CLASSES])
        names = [self.data.classes[index] for index in shown]
        matrix = confusion_matrix(truth, self.evaluator.predicted, labels=shown) if len(shown) > 1 else [[len(truth)]]
        rows = [[name, *row] for name, row in zip(names, matrix, strict=True)]
        board.table("test/confusion_matrix", [["true / predicted", *names], *rows], epoch)
