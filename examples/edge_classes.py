"""A problem from outside the package: predict the class of an edge. From this folder:

    python -m trainer --config-dir conf model=edge_classifier dataset=labelled_edges dataset.path=edges.csv

The table has the columns src, dst and label. The parts below follow a run's data: its type, its source, the model,
and the evaluator, task and predictor that the problem puts together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.data.labels import unite
from gnn_ascend.data.source import Data, Request, hashes
from gnn_ascend.data.tables import Column, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Model
from trainer.config import Eval
from trainer.problems.evaluator import Evaluation, Evaluator
from trainer.problems.predictor import Chunks, Predictor
from trainer.problems.problem import Problem
from trainer.problems.registry import register
from trainer.problems.task import Step, Task


@dataclass
class LabelledEdges(Data):
    """Each split is (edges, 3): the indices of an edge's source, its destination and its class."""

    node_ids: list[str]
    classes: list[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    sources: dict[str, str] = field(default_factory=dict)

    def ids(self) -> dict[str, list[str]]:
        return {"node": self.node_ids}

    def whole(self, scratch: Path | None = None) -> "LabelledEdges":
        everything = np.concatenate([self.train, self.valid, self.test])
        return replace(self, train=everything, valid=self.valid[:0], test=self.test[:0])


@dataclass
class EdgeTable:
    """The source: a table of edges, of which a random 70% train, 10% validate and 20% are tested."""

    path: str | None = None

    def load(self, request: Request) -> LabelledEdges:
        source = request.table("path", self.path)
        if source is None:
            raise InputError("set dataset.path to a table with the columns src, dst and label")
        columns = read_table(source, [Column("src"), Column("dst"), Column("label")], TextFormat()).columns
        node_ids, ends = unite([columns["src"], columns["dst"]])
        edges = request.random().permutation(np.stack([*ends, columns["label"].codes], 1))
        train, valid, test = np.split(edges, [int(0.7 * len(edges)), int(0.8 * len(edges))])
        return LabelledEdges(node_ids, columns["label"].names, train, valid, test, hashes(source))


class EdgeClassifier(Model):
    """A perceptron over an edge's two ends. A node is its own embedding plus the mean of its neighbours'."""

    task = "edge classification"
    num_arguments = 3

    def __init__(self, num_nodes: int, num_classes: int, edges: Tensor, dim: int = 16) -> None:
        super().__init__()
        both_ways = torch.cat([edges, edges.flip(1)])
        self.graph = ops.Graph.from_edges(both_ways[:, 0], both_ways[:, 1], num_nodes, num_nodes)
        self.nodes = nn.Parameter(0.1 * torch.randn(num_nodes, dim))
        self.perceptron = nn.Sequential(nn.Linear(2 * dim, dim), nn.ReLU(), nn.Linear(dim, num_classes))

    def forward(self, edges: Tensor) -> Tensor:
        """Return the (edges, classes) logits of (edges, 2) pairs of nodes."""
        vectors = self.nodes + ops.gspmm(self.graph.to(edges.device), "copy_lhs", "mean", self.nodes)
        return self.perceptron(vectors.index_select(0, edges.reshape(-1)).view(len(edges), -1))


class EdgeEvaluator(Evaluator[EdgeClassifier, LabelledEdges]):
    """Measures accuracy, beside that of the commonest class."""

    baseline_name = "majority class"

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return ["accuracy"]

    def predicted_classes(self, edges: np.ndarray) -> np.ndarray:
        return self.model(self.on_device(edges)).argmax(1).cpu().numpy()

    def measure(self, split: str, settings: Eval) -> Evaluation:
        edges = getattr(self.data, split)
        return Evaluation({"accuracy": float(np.mean(self.predicted_classes(edges[:, :2]) == edges[:, 2]))})

    def baseline(self, settings: Eval) -> dict[str, float]:
        majority = np.bincount(self.data.train[:, 2]).argmax()
        return {"accuracy": float(np.mean(self.data.test[:, 2] == majority))}


class EdgeTask(Task[EdgeClassifier, LabelledEdges, Tensor]):
    """Trains on shuffled batches of edges."""

    def __init__(self, evaluator: EdgeEvaluator, batch_size: int) -> None:
        super().__init__(evaluator)
        self.steps = -(-len(self.data.train) // batch_size)

    def batches(self, random: np.random.Generator) -> Iterator[Tensor]:
        return iter(self.evaluator.on_device(random.permutation(self.data.train)).tensor_split(self.steps))

    def loss(self, batch: Tensor) -> Step:
        return Step.of(F.cross_entropy(self.model(batch[:, :2]), batch[:, 2]), samples=len(batch))


class EdgePredictor(Predictor[EdgeClassifier, LabelledEdges]):
    """Answers `run.score(pairs)`, and `python -m trainer.predict input=FILE`, with each pair's class."""

    roles = ("src", "dst")
    evaluator: EdgeEvaluator

    def predict(self, reader: Any, input: Any, pairs: Any, options: Any, ranks: Any) -> Chunks:
        if input is None and pairs is None:
            raise InputError("set input to a table with the columns src and dst")
        return self.score(reader, input or pairs)

    def score(self, reader: Any, pairs: Any, history: Any = None) -> Chunks:
        nodes = self.ids["node"]
        names = reader.table(pairs, "pairs", self.roles, nodes.index)
        edges = np.stack([nodes.find(names[end]) for end in self.roles], 1)
        if not len(edges) or edges.min() < 0:
            raise InputError("pairs must list edges between nodes that the run knows")
        with self.computing():
            labels = np.array(self.data.classes, object)[self.evaluator.predicted_classes(edges)]
        yield {end: nodes.typed(names[end]) for end in self.roles} | {"label": labels}


@register
class EdgeClassification(Problem):
    """Importing this module, as `model._target_` does, makes the problem known to the trainer."""

    model_base = EdgeClassifier
    data_type = LabelledEdges
    file_keys = ("path",)
    evaluator = EdgeEvaluator

    def arguments(self, data: LabelledEdges) -> tuple[int, int, Tensor]:
        return len(data.node_ids), len(data.classes), torch.tensor(data.train[:, :2])

    def new_task(self, model: EdgeClassifier, data: LabelledEdges, world: Any) -> EdgeTask:
        return EdgeTask(EdgeEvaluator(model, data, world), self.config.train.batch_size or 256)

    def new_predictor(self, model: EdgeClassifier, data: LabelledEdges, world: Any) -> EdgePredictor:
        return EdgePredictor(EdgeEvaluator(model, data, world), self.config)
