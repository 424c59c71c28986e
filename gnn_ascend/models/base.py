"""What the trainer asks of a model, for each task. A new model subclasses one of these."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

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
from gnn_ascend.models.dropout import dropout
from ops_ascend import Graph


class RankingArguments(NamedTuple):
    num_users: int
    num_items: int
    users: Tensor  # (pairs,) int64, of the training pairs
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


class Joined(NamedTuple):
    """A network whose nodes are numbered in one run: the users, the items, then the others."""

    others: int
    interactions: Tensor  # (n, 2): the training pairs
    relations: Tensor  # (n, 2): each pair of related nodes once
    starts: list[str]  # for each meta-path, "user" or "item"


class Folding(NamedTuple):
    """How a history gives a user's vector: own + (the sum of its items' rows) / (their number)^power."""

    items: Tensor  # (items, dim)
    power: float = 1.0
    normalised: bool = False  # whether the result is then scaled to length 1
    own: Tensor | None = None  # (users, dim); a new user has none
    others: tuple[Tensor, Tensor] | None = None  # each user's sum and number of rows that are not from a history


class Model(nn.Module, ABC):
    """The trainer builds a model as `cls(*arguments, **settings)`: its task's arguments, then the `model` keys."""

    task: ClassVar[str]
    operators: ClassVar[tuple[str, ...] | None] = None  # of ops_ascend, to check on an accelerator; None is all
    uses: ClassVar[tuple[str, ...]] = ()  # "relations", "metapaths"; of a node model, "any target"

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[Model]:
        """The class to build, where a setting decides the task."""
        return cls

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        """Those of `operators` that it never calls with these settings, so that their kernels need not be built."""
        return set()

    def join(self, network: Joined) -> None:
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
        """Of a recommender that can answer for a history which it was not trained on."""
        return None

    def start_epoch(self, epoch: int) -> None:
        """Runs before each epoch, counted from 0. For an exact resume it may use only `state_dict()`."""


class Ranker(Model):
    """Built from `RankingArguments`. A score is user·item + bias, plus `history_scores` if it `reads_histories`."""

    task = "ranking"
    reads_histories: ClassVar[bool] = False
    edges_per_step = 0  # messages of one forward pass, for the throughput

    @abstractmethod
    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """User vectors, item vectors and item biases."""

    def history_scores(self, histories: Graph) -> Tensor:
        """(n, items) scores for n users. `histories` has an edge from each item to each of them who has it.

        No user's row may depend on the others.
        """
        raise NotImplementedError(f"{type(self).__name__} sets reads_histories, so it must define history_scores()")


class RankingModel(Ranker):
    """Learns its vectors from a loss."""

    needs_negatives = True

    @abstractmethod
    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        """The mean over a batch of pairs. With `needs_negatives`, each has an item that its user lacks."""


class BlendedModel(RankingModel):
    """Adds `blend` times its `filter_scores` to its vectors' scores.

    With `model.blend=null` it trains and validates at 0, and then takes the best of `blends` on validation.
    """

    reads_histories = True
    blends: ClassVar[tuple[float, ...]]
    blend: Tensor  # a buffer
    open: bool  # whether it is left to validation

    def fit(self) -> None:
        """As `HistoryModel.fit`, before the first epoch."""

    @abstractmethod
    def filter_scores(self, histories: Graph) -> Tensor:
        """As `history_scores`."""

    def history_scores(self, histories: Graph) -> Tensor:
        return self.filter_scores(histories).mul_(self.blend)


class HistoryModel(Ranker):
    """Scores items from what a user has. It has no epochs and no vectors, so a new user is like any other."""

    reads_histories = True
    nothing: Tensor

    def __init__(self, num_users: int, num_items: int) -> None:
        super().__init__()
        self.num_users, self.num_items = num_users, num_items
        self.register_buffer("nothing", torch.zeros(0), persistent=False)

    def fit(self) -> None:
        """Fill its buffers. It runs once, on the device, and not when they are loaded."""

    @abstractmethod
    def history_scores(self, histories: Graph) -> Tensor: ...

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        zeros = self.nothing.new_zeros
        return zeros(self.num_users, 0), zeros(self.num_items, 0), zeros(self.num_items)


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
        """As `Ranker.factors`, up to a constant for each user and a positive scale."""


class NodeModel(Model):
    """Built from `NodeArguments`. A subclass fills `layers`.

    A layer maps (graph, source features) to destination features; the last gives log-probabilities.
    A model that `uses` "any target" must give plain outputs instead after `give_raw()`.
    A layer that sets `weighs` gets a `Weighted` graph, if edges have weights. One that sets `takes_sparse` may get
    `SparseRows` as the first.

    Args:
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
        input_dropout: float,
        objective: str = "labels",
        link_negatives: int = 5,
        link_temperature: float = 0.2,
    ) -> None:
        super().__init__()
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

    def idle(self) -> dict[str, str]:
        keys = ("inductive",) if self.objective == "links" else ("link_negatives", "link_temperature")
        return dict.fromkeys(keys, f"with model.objective={self.objective}")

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
        """Not if code from outside this package would meet the features before the first layer does."""
        ours = all(
            getattr(type(self), x).__module__.startswith(f"{__package__}.")
            for x in ("inputs", "apply_layer", "forward")
        )
        return ours and bool(len(self.layers)) and getattr(self.layers[0], "takes_sparse", False)

    def inputs(self, features: Tensor | None, nodes: Tensor) -> Tensor:
        """The given features of `nodes`, or their learned embeddings where the data has none."""
        return features if self.embedding is None else self.embedding(nodes)  # type: ignore[return-value]

    def apply_layer(self, index: int, g: Graph, x: Tensor) -> Tensor:
        x = self.layers[index](g, dropout(x, self.dropouts[index]) if self.training else x)
        return F.relu(x) if index < len(self.layers) - 1 else x

    def forward(self, graphs: list[Graph], x: Tensor) -> Tensor:
        for index, g in enumerate(graphs):
            x = self.apply_layer(index, g, x)
        return x


# Task -> the base that says what its models must define, and what they are built from.
CONTRACTS: dict[str, tuple[type[Model], type[Arguments]]] = {
    "ranking": (RankingModel, RankingArguments),
    "rating": (RatingModel, RatingArguments),
    "classification": (NodeModel, NodeArguments),
}
