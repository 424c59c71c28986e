"""Node classification, on the whole graph or on sampled blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

import ops_ascend as ops
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.tables import Column, Table
from trainer.reporting.board import Board
from trainer.reporting.progress import log
from trainer.tasks.base import Step, Task, require_finite
from trainer.tasks.nodes import layerwise

SAMPLED_BATCH = 512  # for each rank
CONFUSION_CLASSES = 50  # the most frequent ones
CHUNK = 2**16  # nodes written at a time


class _WithInputs(torch.nn.Module):
    """The model with its embedding lookup inside `forward`, where DistributedDataParallel needs it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, graphs: list[ops.Graph], features: Tensor | None, nodes: Tensor) -> Tensor:
        return self.model(graphs, self.model.inputs(features, nodes))


class Classification(Task):
    baseline_name = "majority class"
    given = 3
    input_columns = (Column("node", setting="columns.node"),)
    output_columns = {"node": "VARCHAR", "label": "VARCHAR", "probability": "FLOAT"}
    data: Nodes

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return ["accuracy", "macro_f1"]

    def model_arguments(self) -> tuple:
        data = self.data
        return len(data.node_ids), 0 if data.features is None else data.features.shape[1], len(data.classes)

    def set_up(self) -> None:
        data, world, model = self.data, self.world, self.model.to(self.world.device)
        self.sampled, self.forward = model.fanouts is not None, _WithInputs(model)
        on_device = self.config.train.on_device if self.sampled else "all"
        self.feature_home = torch.device("cpu") if on_device == "nothing" else world.device
        self.features = None if data.features is None else torch.from_numpy(data.features).to(self.feature_home)
        self.labels = self.on_device(data.labels)
        graph_home = world.device if on_device == "all" else torch.device("cpu")
        self.graph = self.train_graph = self._graph(data.edges).to(graph_home)
        if model.inductive:
            hidden = np.zeros(len(data.node_ids), bool)
            hidden[data.valid] = hidden[data.test] = True
            self.train_graph = self._graph(data.edges[~hidden[data.edges].any(1)]).to(graph_home)
        self.steps = 1
        if self.sampled:
            self.size = (self.config.train.batch_size or SAMPLED_BATCH) * world.size
            self.steps, self.shares_loss, self.seed_offset = -(-len(data.train) // self.size), True, world.rank
            self.loader = ops.NeighborLoader(self.train_graph, self.features, model.fanouts, world.device)
        if world.size > 1 and self.sampled:
            idle = any(isinstance(part, torch.nn.LSTM) for part in model.modules())  # in a block with no edges
            self.forward = DistributedDataParallel(self.forward, find_unused_parameters=idle)  # type: ignore[assignment]
        elif world.size > 1:
            log.warning(
                "training on the whole graph cannot gain from several ranks: each repeats it. See model.fanouts"
            )

    def _graph(self, edges: np.ndarray) -> ops.Graph:
        count = len(self.data.node_ids)
        if self.model.self_loops:
            edges = np.concatenate([edges[edges[:, 0] != edges[:, 1]], np.arange(count).repeat(2).reshape(-1, 2)])
        return ops.Graph(torch.from_numpy(edges[:, 0]), torch.from_numpy(edges[:, 1]), count, count)

    def first_epoch_edges(self) -> int:
        return (2 * self.steps + 1) * len(self.model.layers) * (self.graph.num_edges + self.graph.num_dst)

    def batches(self, random: np.random.Generator) -> Iterator[tuple[ops.Batch, int]]:
        """This rank's part of each batch, and the batch's whole size."""
        if not self.sampled:
            graphs, nodes = [self.train_graph] * len(self.model.layers), self.on_device(self.data.train)
            inputs = torch.arange(self.graph.num_src, device=self.world.device)
            return iter([(ops.Batch(graphs, inputs, self.features, nodes), len(nodes))])
        wholes = torch.from_numpy(random.permutation(self.data.train)).tensor_split(self.steps)
        parts = (nodes[self.world.share(len(nodes))] for nodes in wholes)
        return zip(
            self.loader.batches(parts, int(random.integers(2**62)) + self.world.rank), map(len, wholes), strict=True
        )

    def loss(self, batch: tuple[ops.Batch, int]) -> Step:
        part, samples = batch
        out = self.forward(part.blocks, part.features, part.inputs)
        out = out if self.sampled else out.index_select(0, part.nodes)
        summed = -out.gather(1, self.labels.index_select(0, part.nodes).unsqueeze(1)).sum()
        ranks = self.world.size if self.sampled else 1  # their gradients are averaged
        return Step(summed * (ranks / samples), samples / ranks, samples, ranks * sum(g.num_edges for g in part.blocks))

    def _outputs(self, nodes: np.ndarray, layers: int) -> Tensor:
        """After that many layers, with all neighbours."""
        if self.sampled:
            wanted = torch.tensor(nodes)
            return layerwise.infer(self.model, self.graph, self.features, wanted, layers, self.feature_home, self.world)
        everyone = torch.arange(self.graph.num_src, device=self.world.device)
        x = self.model([self.graph] * layers, self.model.inputs(self.features, everyone))
        return x.index_select(0, self.on_device(nodes))

    def _classify(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's class, and its probability."""
        best = self._outputs(nodes, len(self.model.layers)).max(1)
        require_finite(best.values)
        return best.indices.cpu().numpy(), best.values.exp().cpu().numpy()

    def _scores(self, nodes: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import accuracy_score, f1_score

        truth = self.data.labels[nodes]
        macro_f1 = f1_score(truth, predicted, average="macro", zero_division=0)
        return {"accuracy": float(accuracy_score(truth, predicted)), "macro_f1": float(macro_f1)}

    def evaluate(self, split: str) -> dict[str, float]:
        nodes = getattr(self.data, split)
        self.predicted = self._classify(nodes)[0]
        return self._scores(nodes, self.predicted)

    def baseline(self) -> dict[str, float]:
        data = self.data
        return self._scores(data.test, np.full(len(data.test), np.bincount(data.labels[data.train]).argmax()))

    def illustrate(self, board: Board, epoch: int) -> None:
        """It follows the evaluation of the test nodes."""
        from sklearn.metrics import confusion_matrix

        super().illustrate(board, epoch)
        truth = self.data.labels[self.data.test]
        counts = np.bincount(truth, minlength=len(self.data.classes))
        shown = np.sort(np.argsort(-counts, kind="stable")[:CONFUSION_CLASSES])
        names = [self.data.classes[index] for index in shown]
        matrix = confusion_matrix(truth, self.predicted, labels=shown) if len(shown) > 1 else [[len(truth)]]
        rows = [[name, *row] for name, row in zip(names, matrix, strict=True)]
        board.table("test/confusion_matrix", [["true / predicted", *names], *rows], epoch)

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """The last hidden layer, or the output where there is none."""
        everyone = np.arange(len(self.data.node_ids))
        return {"node": (self.data.node_ids, self._outputs(everyone, max(1, len(self.model.layers) - 1)))}

    def predict(self, table: Table | None, k: int) -> Iterator[Sequence[Sequence[Any]]]:
        data = self.data
        names, nodes = np.array(data.node_ids, object), np.arange(len(data.node_ids))
        if table is not None:
            asked = table.columns["node"]
            names, nodes = np.array(asked.names, object)[asked.codes], asked.codes_among(data.node_ids)
            if nodes.min() < 0:
                first = names[nodes.argmin()]
                log.warning(f"{(nodes < 0).sum():,} unknown nodes, such as {first!r}, get the majority class")
        classes, probabilities = self._classify(nodes.clip(0))
        labels = np.array(data.classes, object)[
            np.where(nodes < 0, np.bincount(data.labels[data.train]).argmax(), classes)
        ]
        probabilities = np.where(nodes < 0, math.nan, probabilities)
        for part in (slice(start, start + CHUNK) for start in range(0, len(nodes), CHUNK)):
            yield list(names[part]), list(labels[part]), [None if math.isnan(x) else x for x in probabilities[part]]
