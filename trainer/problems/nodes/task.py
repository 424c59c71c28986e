"""Batches of labelled nodes: all of them with the whole graph, or some with their sampled blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F

import ops_ascend as ops
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.log import log
from gnn_ascend.models.layer_inputs import types_of, weights_of, with_edge_data
from trainer.config.model_spec import THRESHOLD
from trainer.config.settings import Eval, Train
from trainer.problems.graphs.layerwise import blocks_of, loader_of
from trainer.problems.graphs.task import GraphTask
from trainer.problems.nodes.evaluator import NodeEvaluator
from trainer.problems.nodes.targets import TwoClasses
from trainer.problems.task import Choice, Step

if TYPE_CHECKING:
    from trainer.reporting.board import Board

IGNORED = -100  # the label that `nll_loss` leaves out
CONFUSION_CLASSES = 50  # the most frequent ones


class Classification(GraphTask[Nodes, tuple[ops.Batch, int]]):
    """Of any target."""

    evaluator: NodeEvaluator

    def __init__(self, evaluator: NodeEvaluator, settings: Train) -> None:
        model, data, graph = evaluator.model, evaluator.data, evaluator.graph
        super().__init__(model, data, settings, evaluator.world)
        self.evaluator = evaluator
        if model.inductive:
            hidden = np.zeros(data.num_nodes, bool)
            hidden[data.valid] = hidden[data.test] = True
            graph = evaluator.graph_of(~hidden[data.edges].any(1))
        self._set_up(graph, settings)
        # Hidden nodes must not enter a norm's statistics, and the last layers need not compute other kinds of node.
        self.on_blocks = self.sampled or (model.on_blocks and (model.inductive or bool(data.other_ids)))
        if not self.sampled:
            self.everything = self._reach() if self.on_blocks else self._whole(self.graph)
        goals, self.trained = evaluator.target.goals(data), evaluator.on_device(data.train)
        if data.target == "class":
            goals, known = np.full(data.num_nodes, IGNORED), goals[data.train]
            goals[data.train] = known
        self.labels = evaluator.on_device(goals if self.on_blocks or data.target == "class" else goals[data.train])

    def idle(self) -> dict[str, str]:
        return super().idle() | ({} if self.sampled else {"train.batch_size": "without model.fanouts"})

    def _reach(self) -> ops.Batch:
        """All training nodes, with all of their neighbours. The host finds them."""
        host, features = torch.device("cpu"), self.evaluator.features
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
        out = self.model.normalised(self._outputs(part))
        labels = self.labels.index_select(0, part.nodes) if self.on_blocks else self.labels
        if self.data.target == "class" and self.ranks == 1:  # one operator, where the general way takes three
            return self._step(F.nll_loss(out, labels), part, samples)
        out = out if self.on_blocks else out.index_select(0, self.trained)
        return self._step(self.evaluator.target.loss(out, labels) * (self.ranks / samples), part, samples)

    def choose(self, settings: Eval) -> Choice | None:
        """The threshold for a rare class."""
        evaluator, target, valid = self.evaluator, self.evaluator.target, self.data.valid
        if not (isinstance(target, TwoClasses) and target.rare and target.threshold is None and len(valid)):
            return None
        evaluator.metrics("valid", settings)
        target.threshold = self.world.decide(target.best_threshold(self.data.labels[valid], evaluator.predicted))
        if target.threshold is None:
            return None
        log.info(
            f"Validation chose the threshold {target.threshold:.3g} for the class {target.classes[target.positive]!r}"
        )
        return Choice({THRESHOLD: target.threshold}, evaluator.metrics("valid", settings), {})

    def illustrate(self, board: Board, epoch: int) -> None:
        """It follows the evaluation of the test nodes."""
        from sklearn.metrics import confusion_matrix

        super().illustrate(board, epoch)
        truth = self.data.labels[self.data.test]
        if not len(truth) or self.data.target != "class":  # a refit has no test nodes
            return
        if isinstance(target := self.evaluator.target, TwoClasses):
            board.precision_recall(
                "test/precision_recall", truth == target.positive, self.evaluator.predicted[:, 2], epoch
            )
        counts = np.bincount(truth, minlength=len(self.data.classes))
        shown = np.sort(np.argsort(-counts, kind="stable")[:CONFUSION_CLASSES])
        names = [self.data.classes[index] for index in shown]
        predicted = self.evaluator.predicted[:, 0].astype(np.int64)
        matrix = confusion_matrix(truth, predicted, labels=shown) if len(shown) > 1 else [[len(truth)]]
        rows = [[name, *row] for name, row in zip(names, matrix, strict=True)]
        board.table("test/confusion_matrix", [["true / predicted", *names], *rows], epoch)
