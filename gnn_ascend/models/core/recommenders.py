"""The bases of models that rank items or predict ratings."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gnn_ascend.models.core.model import Losses, Model
from gnn_ascend.models.scorers import DotProduct, GraphFilter, Scorer
from gnn_ascend.models.signals.inputs import TransitionTable
from ops_ascend import Graph


class RankingArguments(NamedTuple):
    """The first arguments of a `Ranker`'s constructor. User `users[i]` has a training pair with item `items[i]`.

    `users` and `items` are (pairs,) int64 tensors. Under `train.shard=rows` they are int32, and stay on disk.
    """

    num_users: int
    num_items: int
    users: Tensor
    items: Tensor


class RatingArguments(NamedTuple):
    """The first arguments of a `RatingModel`'s constructor.

    Attributes:
        ratings: (pairs,) the training ratings.
        starts: for each meta-path, the type that it starts from: "user" or "item".
    """

    num_users: int
    num_items: int
    ratings: Tensor
    starts: list[str]


class Ranker(Model):
    """The base of all models that rank items for users. A subclass defines `scorer`.

    The constructor's first arguments are `RankingArguments`. Only the subclass `RankingModel` is trained in epochs.

    Attributes:
        edges_per_step: the messages that one forward pass sends, for the reported throughput.
        chooses_popularity: whether the model's item biases are `self.popularity` times a measure of popularity, and
            validation is to choose that number.
    """

    task = "ranking"
    num_arguments = len(RankingArguments._fields)
    edges_per_step = 0
    chooses_popularity = False

    def fit(self) -> None:
        """Compute what the model takes from the data without gradient descent, and store it in the model's buffers.

        It runs once before any epoch, on the device, and not when the model is loaded from a run.
        """

    @abstractmethod
    def scorer(self) -> Scorer:
        """Return a `Scorer` that scores items for users with the model's present weights."""

    def links(self) -> TransitionTable | None:
        """Return each item's strongest transitions to other items, if the model has counted them."""
        return None


class RankingModel(Ranker):
    """The base of rankers that learn user and item vectors. A subclass defines `loss` and `factors`.

    A score is user·item + the item's bias, unless the subclass overrides `scorer`.

    Attributes:
        needs_negatives: whether `loss` gets a sampled negative item for each pair.
        first_user: the index of the first user whose vector `factors` returns. It is 0 unless ranks shard the users.
    """

    needs_negatives = True
    first_user = 0

    @abstractmethod
    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Losses:
        """Return the batch's mean loss: a scalar, or a dict of named scalars that are added up.

        A model that has its own `batches` gets their tensors as arguments instead.

        Args:
            users: (batch,) the users of observed user-item pairs.
            items: (batch,) their items.
            negatives: (batch,) for each pair, an item that its user has no training pair with.
                None if `needs_negatives` is False.
        """

    @abstractmethod
    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return user vectors (num_users, dim), item vectors (num_items, dim) and item biases (num_items,)."""

    def scorer(self) -> Scorer:
        """Return a scorer that gives user·item + bias, from the model's present `factors`."""
        return DotProduct(self.factors(), self.folding, type(self).__name__, self.first_user)

    def batches(self, random: np.random.Generator, batch_size: int) -> Sequence[Sequence[Tensor]] | None:
        """Return an epoch's batches, or None to train on the trainer's batches of pairs.

        A batch is a sequence of tensors on the CPU, each with one row for each sample. The trainer moves them to the
        device and calls `loss(*batch)`.

        Args:
            random: the epoch's generator. Draw only from it, so that a resumed run and every rank get the same batches.
            batch_size: `train.batch_size`, or its default for this data.
        """
        return None

    def groups(self, samples: int) -> list[int]:
        """Split a batch into consecutive groups whose losses are independent, and return the groups' sizes.

        A loss may compare samples only within a group, as with in-batch negatives. When several ranks divide a batch,
        each takes whole groups. By default the batch is one group.

        Args:
            samples: the number of samples in the batch.
        """
        return [samples]


class BlendedModel(RankingModel):
    """A ranking model that also has a graph filter, whose score the trainer adds as the signal "blend".

    A graph filter scores items from a user's history alone. A subclass defines it in `filter_scores`.

    Attributes:
        blend: a buffer with the strength of that signal.
        chooses_blend: whether validation chooses the strength. If so, `blend` is 0 until training has ended.
    """

    blend: Tensor
    chooses_blend: bool
    num_items: int

    @abstractmethod
    def filter_scores(self, histories: Graph) -> Tensor:
        """Return the graph filter's (users, num_items) scores, from a graph of edges from items to a batch's users."""


class HistoryModel(Ranker):
    """The base of rankers that score items from a user's history alone. A subclass defines `history_scores`.

    Such a model has no epochs and no vectors, and scores a new user's history as exactly as a known user's.
    """

    def __init__(self, num_users: int, num_items: int) -> None:
        super().__init__()
        self.num_users = num_users
        self.num_items = num_items

    @abstractmethod
    def history_scores(self, histories: Graph) -> Tensor:
        """Return (users, num_items) scores for a batch of users. No user's row may depend on the others.

        Args:
            histories: a graph with an edge from each item to each user in the batch who has it.
        """

    def scorer(self) -> Scorer:
        """Return a scorer that calls `history_scores` on each batch of users."""
        return GraphFilter(self.history_scores, self.num_items)


class RatingModel(Model):
    """The base of models that predict the rating that a user gives an item.

    A subclass defines `forward` and `factors`. Its constructor first takes the numbers of users and items, the training
    ratings, and the node type that starts each meta-path.
    """

    task = "rating"
    num_arguments = len(RatingArguments._fields)

    @abstractmethod
    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Return the predicted (batch,) ratings of the pairs of (batch,) user and item indices."""

    def losses(self, errors: Tensor) -> Tensor:
        """Return each rating's loss, (batch,), from its error: the predicted rating less the true one."""
        return errors.square()

    def penalty(self) -> Tensor | float:
        """Return the regularisation term. It is set against the sum of the losses over all training ratings."""
        return 0.0

    @abstractmethod
    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return user vectors, item vectors and item biases, such that user·item + bias is the predicted rating."""

    def scorer(self) -> Scorer:
        """Return a scorer that ranks items by their predicted ratings."""
        return DotProduct(self.factors(), self.folding, type(self).__name__)
