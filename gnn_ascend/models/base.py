"""What the trainer asks of a model, for each task. A new model subclasses one of these."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.errors import (
    InputError,
    require_at_least,
    require_at_most,
    require_choice,
    require_positive,
    require_share,
)
from gnn_ascend.models.abilities import can
from gnn_ascend.models.abilities import declares as declares
from gnn_ascend.models.boosts import Links
from gnn_ascend.models.dropout import dropout
from gnn_ascend.models.histories import Events
from gnn_ascend.models.residual import NORMS, ResidualLayer
from gnn_ascend.models.scorers import Blend, DotProduct, GraphFilter, Scorer
from gnn_ascend.models.scorers import Folding as Folding
from ops_ascend import Graph

WIDE, WIDE_DROPOUT = 256, 0.6  # more features than that get that input dropout, unless it is set
# Of a layer's output, as measured on a CPU: what a layer keeps for the backward pass, and what lives only for a moment.
PLAIN_COPIES = 3
RESIDUAL_COPIES = 5
PASSING_COPIES = 3


class RankingArguments(NamedTuple):
    num_users: int
    num_items: int
    users: Tensor  # (pairs,) of the training pairs: int64, or with train.shard=rows int32 that stay on disk
    items: Tensor


class RatingArguments(NamedTuple):
    num_users: int
    num_items: int
    ratings: Tensor  # the training values
    starts: list[str]  # for each meta-path, "user" or "item"


class NodeArguments(NamedTuple):
    num_nodes: int
    num_features: int  # 0 where the data has none
    num_classes: int  # or labels; 1 for a number, and 0 for links


Arguments = RankingArguments | RatingArguments | NodeArguments


class NetworkEdges(NamedTuple):
    """A network whose nodes are numbered in one run: the users, the items, then the others."""

    num_users: int
    others: int
    pairs: Tensor  # (n, 2): the training pairs, as a user's and an item's index
    relations: Tensor  # (n, 2): each pair of related nodes once
    starts: list[str]  # for each meta-path, "user" or "item"

    @property
    def interactions(self) -> Tensor:
        """(n, 2): the training pairs, as nodes."""
        return self.pairs + torch.tensor([0, self.num_users])


class NodeKinds(NamedTuple):
    """A graph with types. Its nodes are numbered in one run: the kind to predict, then the others."""

    relations: int  # the types of edge, with the reversed ones
    others: int  # nodes of the other kinds
    featureless: int  # those that have no features, which come last
    has_features: bool  # whether the kind to predict has


class Model(nn.Module, ABC):
    """The trainer builds a model as `cls(*arguments, **settings)`: its task's arguments, then the `model` keys."""

    task: ClassVar[str]
    operators: ClassVar[tuple[str, ...] | None] = None  # of ops_ascend, to check on an accelerator; None is all
    uses: ClassVar[
        tuple[str, ...]
    ] = ()  # "relations", "metapaths", "sequences"; of a node model, "any target", "types"

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[Model]:
        """The class to build, where a setting decides the task."""
        return cls

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        """Those of `operators` that it never calls with these settings, so that their kernels need not be built."""
        return set()

    def join(self, network: NetworkEdges) -> None:
        """Called after the constructor, if the model `uses` something and the data is a network."""

    def idle(self) -> dict[str, str]:
        """Its settings that have no effect as it was built, with the reasons. A run warns of any that is changed."""
        return {}

    def initialise(self) -> None:
        """Costly set-up of the weights. It runs once, on the CPU, and not when weights are loaded."""

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        """For a warm start: a parameter's name -> whose rows it holds in turn, of "user", "item", "other" and "node".

        () means nobody's. For a parameter that is left out, its number of rows must tell.
        """
        return {}

    def folding(self) -> Folding | None:
        """How a recommender with vectors gives one to a user whose history has items that training did not see."""
        return None

    def start_epoch(self, epoch: int) -> None:
        """Runs before each epoch, counted from 0. For an exact resume it may use only `state_dict()`."""


class Ranker(Model):
    """Built from `RankingArguments`. It ranks items through its `scorer`. As it stands it has no epochs."""

    task = "ranking"
    edges_per_step = 0  # messages of one forward pass, for the throughput

    def fit(self) -> None:
        """Fill its buffers. It runs once before any epoch, on the device, and not when they are loaded."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """For the present weights."""

    def weigh(self, totals: Tensor) -> None:
        """Called after the constructor where rows have weights, with each item's share of an epoch's samples."""

    def follow(self, blocks: Iterable[Events], counts: np.ndarray) -> None:
        """Called before `fit` if it `uses` "sequences": with all training rows, and each item's weighted count."""

    def links(self) -> Links | None:
        """The transitions that it found there."""
        return None


class RankingModel(Ranker):
    """Learns vectors from a loss. A score is user·item + bias, unless it has another `scorer`."""

    needs_negatives = True
    first_user = 0  # whose vector comes first, where ranks share the users

    @abstractmethod
    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        """The mean over a batch of pairs. With `needs_negatives`, each has an item that its user lacks."""

    @abstractmethod
    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """User vectors, item vectors and item biases."""

    def scorer(self) -> Scorer:
        return DotProduct(self.factors(), self.folding, type(self).__name__, self.first_user)

    def groups(self, samples: int) -> list[int]:
        """The sizes of consecutive runs of a batch whose losses are independent. Ranks take whole ones."""
        return [samples]


class BlendedModel(RankingModel):
    """Adds `blend` times its `filter_scores` to its vectors' scores.

    With `model.blend=null` it trains and validates at 0, and then takes the best of `blends` on validation.
    """

    blends: ClassVar[tuple[float, ...]]
    blend: Tensor  # a buffer
    chooses_blend: bool  # whether it is left to validation
    num_items: int

    @abstractmethod
    def filter_scores(self, histories: Graph) -> Tensor:
        """As `HistoryModel.history_scores`."""

    def scorers(self) -> tuple[Scorer, Scorer]:
        return super().scorer(), GraphFilter(self.filter_scores, self.num_items)

    def scorer(self) -> Scorer:
        vectors, graph_filter = self.scorers()
        return Blend(vectors, graph_filter, weight) if (weight := float(self.blend)) else vectors


class HistoryModel(Ranker):
    """Scores items from what a user has. It has no epochs and no vectors, so a new user is like any other."""

    def __init__(self, num_users: int, num_items: int) -> None:
        super().__init__()
        self.num_users, self.num_items = num_users, num_items

    @abstractmethod
    def history_scores(self, histories: Graph) -> Tensor:
        """(n, items) scores for n users. `histories` has an edge from each item to each of them who has it.

        No user's row may depend on the others.
        """

    def scorer(self) -> Scorer:
        return GraphFilter(self.history_scores, self.num_items)


class RatingModel(Model):
    """Built from `RatingArguments`."""

    task = "rating"

    @abstractmethod
    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """The rating of each pair."""

    def losses(self, errors: Tensor) -> Tensor:
        return errors.square()

    def penalty(self) -> Tensor | float:
        """What is added to the sum of the losses over all training ratings."""
        return 0.0

    @abstractmethod
    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """As `RankingModel.factors`. They must rank as the ratings do, and are exported as giving them."""

    def scorer(self) -> Scorer:
        return DotProduct(self.factors(), self.folding, type(self).__name__)


class NodeModel(Model):
    """Built from `NodeArguments`. A subclass fills `layers`, itself or through `stack`.

    A layer maps (graph, source features) to destination features; the last gives logits or log-probabilities.
    A model that `uses` "any target" must give plain outputs instead after `give_raw()`.
    A layer that sets `weighs` gets a `Weighted` graph, if edges have weights. `declares` opens faster ways.

    Args:
        input_dropout: the share of the features that a step drops. None is 0.6 of more than 256 features, else 0.
        residual: whether a layer's input is added to its output.
        norm: "none", "batch" or "layer". With it or `residual`, a linear layer comes first, and another last.
        fanouts: neighbours to sample for each layer, input layer first; -1 is all. None trains on the whole graph.
        objective: "labels", or "links": the outputs are then vectors, and an edge's two ends get a high cosine.
        link_negatives: the random nodes that each edge is set against.
        link_temperature: what cosines are divided by in that loss.
    """

    task = "classification"
    self_loops = False  # whether the graph that it gets has one on every node
    fanouts: list[int] | None = None  # input layer first; None trains on the whole graph
    inductive = False
    raw = False
    prefers_sparse = False  # even where mostly empty features come dense
    on_blocks = False  # whether blocks with all neighbours give what the whole graph does

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_classes: int,
        dim: int,
        layers: int,
        dropout: float,
        input_dropout: float | None,
        objective: str = "labels",
        link_negatives: int = 5,
        link_temperature: float = 0.2,
        residual: bool = False,
        norm: str = "none",
        fanouts: list[int] | None = None,
    ) -> None:
        super().__init__()
        require_choice("model.norm", norm, NORMS)
        if input_dropout is None:
            input_dropout = WIDE_DROPOUT * (num_features > WIDE)
        require_choice("model.objective", objective, ("labels", "links"))
        require_positive({"model.link_negatives": link_negatives, "model.link_temperature": link_temperature})
        require_at_most(1000, {"model.layers": layers, "model.link_negatives": link_negatives})
        self.objective, self.link_negatives, self.link_temperature = objective, link_negatives, link_temperature
        require_at_least(1, {"model.dim": dim, "model.layers": layers})
        require_share({"model.dropout": dropout, "model.input_dropout": input_dropout})
        self.embedding = None if num_features else nn.Embedding(num_nodes, dim)
        self.widths = [num_features or dim, *[dim] * (layers - 1), num_classes or dim]
        self.dropouts = [input_dropout, *[dropout] * (layers - 1)]
        self.layers = nn.ModuleList()
        self._layout = dim, residual, norm, dropout
        if fanouts is not None:
            self.set_fanouts(fanouts)

    def stack(self, convolution: Callable[[int, int, bool], nn.Module], entry: bool = True) -> None:
        """Fill `layers` as `residual` and `norm` say. Without an `entry`, the inputs have the layers' width already.

        `convolution` makes one from its inputs' width, its outputs' width, and whether those are the model's.
        """
        dim, residual, norm, share = self._layout
        if not residual and norm == "none":
            for index, (inputs, outputs) in enumerate(itertools.pairwise(self.widths), 1):
                self.layers.append(convolution(inputs, outputs, index == len(self.dropouts)))
            return
        layers = [ResidualLayer(convolution(dim, dim, False), dim, residual, norm, share) for _ in self.dropouts]
        for layer in layers if residual and self.self_loops else ():
            layer.own = nn.Linear(dim, dim, bias=False)
        if entry:
            layers[0].entry, layers[0].input_dropout = nn.Linear(self.widths[0], dim), self.dropouts[0]
        layers[-1].head = head = nn.Linear(dim, self.widths[-1])
        head.weight.detach().div_(len(layers))  # each layer adds to its input, and the first outputs should be small
        self.layers.extend(layers)

    def join_kinds(self, kinds: NodeKinds) -> None:
        """Called after the constructor, if the model `uses` "types"."""

    def edge_weights(
        self, edges: np.ndarray, weights: np.ndarray | None, types: np.ndarray | None
    ) -> np.ndarray | None:
        """The weights that its layers and its sampling get for a whole graph's (edges, 2), from the data's own."""
        return weights

    def idle(self) -> dict[str, str]:
        keys = ("inductive",) if self.objective == "links" else ("link_negatives", "link_temperature")
        stacked = any(isinstance(layer, ResidualLayer) for layer in self.layers)
        idle = {} if stacked else dict.fromkeys(("residual", "norm"), "on layers that do not come from `stack`")
        return idle | dict.fromkeys(keys, f"with model.objective={self.objective}")

    def activation_values(self, sizes: list[tuple[int, int]]) -> int:
        """Return about how many floats a training step holds at its peak, for the check of memory before a run.

        Args:
            sizes: for each layer from the input on, the nodes that it computes and the edges that it reads.
        """
        is_residual = any(isinstance(layer, ResidualLayer) for layer in self.layers)
        widths = [self._layout[0]] * len(sizes) if is_residual else self.widths[1:]
        outputs = [nodes * width for (nodes, _), width in zip(sizes, widths, strict=False)]
        kept = RESIDUAL_COPIES if is_residual else PLAIN_COPIES
        return kept * sum(outputs) + PASSING_COPIES * max(outputs)

    def give_raw(self) -> None:
        self.raw = True

    def set_fanouts(self, fanouts: list[int] | None) -> None:
        layers = len(self.dropouts)
        if fanouts is not None and (len(fanouts) != layers or min(fanouts) < -1):
            raise InputError(
                f"model.fanouts must have one count, or -1, for each of the {layers} layers; got {fanouts}"
            )
        self.fanouts = fanouts

    def takes_sparse(self) -> bool:
        return bool(self.layers) and can("sparse", self.inputs, self.forward, self.apply_layer, self.layers[0].forward)

    def is_layerwise(self) -> bool:
        """Whether its outputs can be computed a layer at a time, for all nodes."""
        return can("layerwise", self.forward)

    def normalised(self, out: Tensor) -> Tensor:
        """Log-probabilities from the last layer's output, unless it is `raw`."""
        return out if self.raw or can("normalised", self.forward, self.apply_layer) else out.log_softmax(1)

    @declares("sparse")
    def inputs(self, features: Tensor | None, nodes: Tensor) -> Tensor:
        """The given features of `nodes`, or their learned embeddings where the data has none."""
        return features if self.embedding is None else self.embedding(nodes)  # type: ignore[return-value]

    @declares("sparse")
    def apply_layer(self, index: int, g: Graph, x: Tensor) -> Tensor:
        if isinstance(layer := self.layers[index], ResidualLayer):
            return layer(g, x)
        x = layer(g, dropout(x, self.dropouts[index]) if self.training else x)
        return self.activation(x) if index < len(self.layers) - 1 else x

    def activation(self, x: Tensor) -> Tensor:
        """After each plain layer but the last."""
        return F.relu(x)

    @declares("sparse", "layerwise", "normalised")
    def forward(self, graphs: list[Graph], x: Tensor) -> Tensor:
        for index, g in enumerate(graphs):
            x = self.apply_layer(index, g, x)
        return x


# Task -> the base that says what its models must define, and what they are built from.
CONTRACTS: dict[str, tuple[type[Model], type[Arguments]]] = {
    "ranking": (Ranker, RankingArguments),
    "rating": (RatingModel, RatingArguments),
    "classification": (NodeModel, NodeArguments),
}
