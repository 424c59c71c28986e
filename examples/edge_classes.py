"""An example of your own problem: predict the class of an edge. Run it from this folder:

    python -m trainer --config-dir conf model=edge_classifier dataset=labelled_edges dataset.path=edges.csv

The table has the columns src, dst and label. The parts below follow a run's data: its type, its source, the model,
and the evaluator, task and predictor that the problem puts together.
"""

import math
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
    """A dataset of edges that each have a class, split into `train`, `valid` and `test`.

    Each split is (edges, 3): an edge's source and destination as indices into `node_ids`, and its class as an index
    into `classes`. `sources` holds the hashes of the files that were read.
    """

    node_ids: list[str]
    classes: list[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    sources: dict[str, str] = field(default_factory=dict)

    def ids(self) -> dict[str, list[str]]:
        """Return the names of each type of id. Here the only type is the node."""
        return {"node": self.node_ids}

    def whole(self, scratch: Path | None = None) -> "LabelledEdges":
        """Return a copy in which every edge trains and none is held out, to retrain on all data (a refit).

        `scratch`, a folder for rows that need not be in memory, is not used.
        """
        all_edges = np.concatenate([self.train, self.valid, self.test])
        return replace(self, train=all_edges, valid=self.valid[:0], test=self.test[:0])


@dataclass
class EdgeTable:
    """A dataset source that reads a table of labelled edges. Its fields are the keys under `dataset`.

    Attributes:
        path: the table's file, with the columns src, dst and label.
    """

    path: str | None = None

    def load(self, request: Request) -> LabelledEdges:
        """Read the table, and split its edges at random: 70% for training, 10% for validation and 20% for the test.

        Args:
            request: gives the table, from `dataset.path` or from memory, and the run's random generator.
        """
        source = request.table("path", self.path)
        if source is None:
            raise InputError("set dataset.path to a table with the columns src, dst and label")
        columns = read_table(source, [Column("src"), Column("dst"), Column("label")], TextFormat()).columns
        node_ids, (src, dst) = unite([columns["src"], columns["dst"]])  # one numbering for both columns
        edges = request.random().permutation(np.stack([src, dst, columns["label"].codes], 1))
        train, valid, test = np.split(edges, [int(0.7 * len(edges)), int(0.8 * len(edges))])
        return LabelledEdges(node_ids, columns["label"].names, train, valid, test, hashes(source))


class EdgeClassifier(Model):
    """A model that classifies an edge by a perceptron over the vectors of its two ends.

    A node's vector is its own embedding plus the mean of its neighbours' embeddings.

    Args:
        edges: (edges, 2) the sources and destinations of the training edges.
        dim: the width of the embeddings and of the perceptron's hidden layer.
    """

    task = "edge classification"
    num_arguments = 3  # `EdgeClassification.arguments` supplies these, and the config the rest

    def __init__(self, num_nodes: int, num_classes: int, edges: Tensor, dim: int = 16) -> None:
        super().__init__()
        both_ways = torch.cat([edges, edges.flip(1)])
        self.graph = ops.Graph.from_edges(both_ways[:, 0], both_ways[:, 1], num_nodes, num_nodes)
        self.nodes = nn.Parameter(0.1 * torch.randn(num_nodes, dim))
        self.perceptron = nn.Sequential(nn.Linear(2 * dim, dim), nn.ReLU(), nn.Linear(dim, num_classes))

    def forward(self, edges: Tensor) -> Tensor:
        """Return the (edges, classes) logits of (edges, 2) pairs of nodes."""
        vectors = self.nodes + ops.gspmm(self.graph.to(edges.device), "copy_lhs", "mean", self.nodes)
        both_ends = vectors.index_select(0, edges.reshape(-1)).view(len(edges), -1)  # (edges, 2 * dim)
        return self.perceptron(both_ends)


class EdgeEvaluator(Evaluator[EdgeClassifier, LabelledEdges]):
    """Measures an edge classifier's accuracy, and that of always predicting the commonest class."""

    baseline_name = "majority class"

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """Return the names of the validation metrics that can choose the best epoch."""
        return ["accuracy"]

    def predicted_classes(self, edges: np.ndarray) -> np.ndarray:
        """Return the index of the likeliest class for each of the (edges, 2) pairs of nodes."""
        return self.model(self.on_device(edges)).argmax(1).cpu().numpy()

    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the model's accuracy on the split "valid" or "test"."""
        edges = getattr(self.data, split)
        is_right = self.predicted_classes(edges[:, :2]) == edges[:, 2]
        return Evaluation({"accuracy": float(np.mean(is_right))})

    def baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test accuracy of always predicting the commonest class of the training edges."""
        majority = np.bincount(self.data.train[:, 2]).argmax()
        return {"accuracy": float(np.mean(self.data.test[:, 2] == majority))}


class EdgeTask(Task[EdgeClassifier, LabelledEdges, Tensor]):
    """Gives the training loop shuffled batches of edges, and their cross-entropy loss."""

    def __init__(self, evaluator: EdgeEvaluator, batch_size: int) -> None:
        super().__init__(evaluator)
        self.steps = math.ceil(len(self.data.train) / batch_size)

    def batches(self, random: np.random.Generator) -> Iterator[Tensor]:
        """Return an epoch's shuffled batches on the device, each (batch, 3): source, destination and class."""
        shuffled = self.evaluator.on_device(random.permutation(self.data.train))
        return iter(shuffled.tensor_split(self.steps))

    def loss(self, batch: Tensor) -> Step:
        """Return the mean cross-entropy of a (batch, 3) tensor of sources, destinations and classes."""
        logits = self.model(batch[:, :2])
        return Step.of(F.cross_entropy(logits, batch[:, 2]), samples=len(batch))


class EdgePredictor(Predictor[EdgeClassifier, LabelledEdges]):
    """Answers `run.score(pairs)`, and `python -m trainer.predict input=FILE`, with each pair's class."""

    roles = ("src", "dst")
    evaluator: EdgeEvaluator

    def predict(self, reader: Any, input: Any, pairs: Any, options: Any, ranks: Any) -> Chunks:
        """Return the rows that `python -m trainer.predict` writes: the class of each edge in `input` or `pairs`.

        Args:
            reader: reads the caller's tables and files, with the caller's column names and text format.
            input, pairs: a file with the columns src and dst. One of the two must be given.
            options, ranks: not used.

        Returns:
            Chunks of rows, each a dict of the columns src, dst and label.
        """
        if input is None and pairs is None:
            raise InputError("set input to a table with the columns src and dst")
        return self.score(reader, input or pairs)

    def score(self, reader: Any, pairs: Any, history: Any = None) -> Chunks:
        """Yield the columns src, dst and label, with the predicted class of each edge in the table `pairs`.

        Args:
            reader: reads the caller's tables and files, with the caller's column names and text format.
            pairs: a table, or its file, with the node ids src and dst. An unknown node raises InputError.
            history: not used.
        """
        nodes = self.ids["node"]
        names = reader.read_id_columns(pairs, "pairs", self.roles, nodes.index)
        edges = np.stack([nodes.find(names[end]) for end in self.roles], 1)
        if not len(edges) or edges.min() < 0:  # `find` gives -1 for an unknown node
            raise InputError("pairs must list edges between nodes that the run knows")
        with self.computing():
            labels = np.array(self.data.classes, object)[self.evaluator.predicted_classes(edges)]
        yield {end: nodes.typed(names[end]) for end in self.roles} | {"label": labels}


@register
class EdgeClassification(Problem):
    """The problem of classifying edges, which ties together its model, data, evaluator, task and predictor.

    `@register` makes it known to the trainer when this module is imported, as `model._target_` does.
    """

    model_base = EdgeClassifier
    data_type = LabelledEdges
    file_keys = ("path",)
    evaluator = EdgeEvaluator

    def arguments(self, data: LabelledEdges) -> tuple[int, int, Tensor]:
        """Return the model's first arguments: the numbers of nodes and classes, and the (edges, 2) training edges."""
        return len(data.node_ids), len(data.classes), torch.tensor(data.train[:, :2])

    def new_task(self, model: EdgeClassifier, data: LabelledEdges, world: Any) -> EdgeTask:
        """Return the task that trains the model, in batches of `train.batch_size` edges or else 256."""
        return EdgeTask(EdgeEvaluator(model, data, world), self.config.train.batch_size or 256)

    def new_predictor(self, model: EdgeClassifier, data: LabelledEdges, world: Any) -> EdgePredictor:
        """Return the predictor that answers requests to a loaded run."""
        return EdgePredictor(EdgeEvaluator(model, data, world), self.config)
