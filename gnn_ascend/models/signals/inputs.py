"""What the signals of a ranking score are computed from: the trained model's scorer and tables, and the data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import DotProduct, Scorer
from gnn_ascend.models.signals.decay import HalfLife


class TransitionTable(NamedTuple):
    """For each item, its strongest links to the items that followed it in users' histories. It lies on the host.

    Attributes:
        items: (num_items, links) the item that each link leads to.
        weights: (num_items, links) each link's weight. 0 pads the row of an item with fewer links.
    """

    items: np.ndarray
    weights: np.ndarray


class ItemCounts(Protocol):
    """The training interactions, as far as the signals need them."""

    @property
    def span(self) -> tuple[float, float]:
        """The earliest and the latest training time."""

    @property
    def gap_between_baskets(self) -> float | None:
        """The usual time between a user's consecutive baskets, or None if no user has two."""

    @property
    def has_repeats(self) -> bool:
        """Whether any user has several interactions with one item."""

    def age_of_latest_users(self, count: int) -> float:
        """Return how far back from the latest time one must go to meet `count` users, or all if there are fewer."""

    def counts(self, half_life: float = np.inf, only_first: bool = False) -> np.ndarray:
        """Return each item's number of interactions, (num_items,), each halved for every `half_life` of its age.

        With `only_first`, only each user's first interaction with an item counts.
        """


@dataclass(frozen=True)
class SignalInputs:
    """Everything that a signal may read about the trained model and its data.

    Attributes:
        base: the model's own scorer.
        num_items: the number of items to score.
        num_trained_items: how many of those the model has weights for. The others were added after training.
        log: the training interactions.
        all_histories: yields the training histories of all users, a batch at a time.
        has_times: whether the interactions have times.
        times_are_order: whether those times are plain numbers that only say what came first.
        repeats: whether a user may be recommended an item that they have had.
        chooses_popularity: whether validation may scale the model's own item biases.
        transitions: which items follow which, if the model has counted that.
        graph_filter: the scorer of the model's graph filter, if it has one.
        content: for each column of the item table, (num_items, width) vectors of length 1 or 0, dense or CSR.
    """

    base: Scorer
    num_items: int
    num_trained_items: int
    log: ItemCounts
    all_histories: Callable[[], Iterator[Histories]]
    has_times: bool
    times_are_order: bool
    repeats: bool
    chooses_popularity: bool
    transitions: TransitionTable | None
    graph_filter: Scorer | None
    content: dict[str, Any]

    @property
    def has_vectors(self) -> bool:
        """Whether the model's score is exactly user·item + bias, so that signals can fold into its vectors."""
        return type(self.base) is DotProduct

    @property
    def vectors(self) -> DotProduct:
        """The model's own scorer, for a model that `has_vectors`."""
        assert isinstance(self.base, DotProduct)
        return self.base

    @cached_property
    def score_unit(self) -> float | None:
        """The mean squared length of the model's item vectors, which is about the score of a perfect match.

        Strengths are multiplied by it, so that one strength suits any model. It is 1 for cosine scores, and None for a
        model without vectors.
        """
        factors = self.base.factors()
        if factors is None:
            return None
        _, item_vectors, _ = factors
        return float(item_vectors[: self.num_trained_items].detach().float().square().sum(1).mean())

    def fraction_of_period(self, fraction: float) -> HalfLife:
        """Return a fraction of the training data's time span as a half-life, rounded to three digits."""
        first, last = self.log.span
        length = (last - first) * fraction
        if length == 0:  # all times are equal, but a half-life must be positive
            length = 1
        return self.half_life_in_time(length)

    def half_life_in_time(self, length: float) -> HalfLife:
        """Return a difference between two of the data's times as a half-life, rounded to three digits."""
        return HalfLife.parse(str(HalfLife(length, "step" if self.times_are_order else "second")))

    def base_queries(self, histories: Histories) -> Any:
        """Return the model's own description of a batch of users, which is computed once for the batch."""
        return histories.cached("base queries", lambda: self.base.queries(histories))

    def base_scores(self, histories: Histories) -> Tensor:
        """Return the model's own (users, num_items) scores. They are kept for the batch, so do not change them."""
        return histories.cached("base scores", lambda: self.base.scores(self.base_queries(histories)).float())

    def units(self, histories: Histories) -> np.ndarray:
        """Return the (users,) scale of the model's scores: `score_unit`, or else each user's best score."""
        if self.score_unit is not None:
            return np.full(len(histories.users), self.score_unit, np.float32)
        return histories.cached("units", lambda: self.base_scores(histories).amax(1).clamp(min=0).cpu().numpy())
