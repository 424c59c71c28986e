"""The base classes of signals. A signal scores items for a batch of histories, and adds to a model's own score.

A signal is a weighted sum of terms, which differ in their half-life or in the variant of their formula. Its strength is
the sum of the absolute values of their weights. To add a signal, subclass one of the four kinds below in a file of its
own, list it in `weighted_sum.SIGNALS`, and give it a strength in `SignalSettings`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
import scipy.sparse
from torch import Tensor

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import gather_scores
from gnn_ascend.models.signals.decay import NO_DECAY, HalfLife
from gnn_ascend.models.signals.inputs import SignalInputs

HISTORY_HALF_LIVES = (HalfLife(0.5, "basket"), HalfLife(3, "basket"), HalfLife(16, "basket"))


class Term(NamedTuple):
    """One term of a signal, which has a weight of its own.

    Attributes:
        variant: which of the signal's formulas it uses, such as "plain" or "root", or which column of the item table.
        half_life: the age at which an interaction counts half in it.
    """

    variant: str
    half_life: HalfLife = NO_DECAY

    def __str__(self) -> str:
        """Return the name under which a run stores the term's weight, such as "root@3baskets"."""
        return self.variant if self.half_life == NO_DECAY else f"{self.variant}@{self.half_life}"

    @classmethod
    def parse(cls, name: str) -> Term:
        """Read a term's name, such as "root@3baskets"."""
        variant, _, half_life = name.partition("@")
        return cls(variant, HalfLife.parse(half_life)) if half_life else cls(variant)


TermWeights = Mapping[Term, float]


class Signal(ABC):
    """The base of all signals, such as recency or content.

    Attributes:
        name: the key under `model` that holds the signal's strength.
        variants: the formulas among which validation divides that strength. A user's own strength has the first.
        decays: whether older interactions may count less in it.
        first_guess: a strength that is of the right size on most data. Validation starts its search from it.
        strength_without_validation: what "auto" means for a run that has no validation data.
        least_weight: the lowest weight that validation may give a term. It is -inf if a term may count against an item.
    """

    name: ClassVar[str]
    variants: tuple[str, ...] = ("plain",)
    decays: ClassVar[bool] = True
    first_guess: ClassVar[float]
    strength_without_validation: ClassVar[float] = 0.0
    least_weight: ClassVar[float] = 0.0

    def __init__(self, inputs: SignalInputs) -> None:
        self.inputs = inputs

    @abstractmethod
    def why_unavailable(self) -> str | None:
        """Return why the signal cannot apply to this model and data, such as "on data without times", or None."""

    def has_effect(self) -> bool:
        """Return whether the available signal can change any score on this data, so that it is worth computing."""
        return True

    def has_term(self, term: Term) -> bool:
        """Return whether the signal has the term's variant."""
        return term.variant in self.variants

    def half_lives(self) -> list[HalfLife]:
        """Return the half-lives at which the signal is computed. Their results are added, with a fitted weight each.

        They are 0.5, 3 and 16 baskets, and twice the usual time between a user's baskets.
        """
        inputs = self.inputs
        if not (self.decays and inputs.has_times):
            return [NO_DECAY]
        if inputs.log.gap_between_baskets is None:
            return list(HISTORY_HALF_LIVES)
        return [*HISTORY_HALF_LIVES, inputs.half_life_in_time(2 * inputs.log.gap_between_baskets)]

    def default_half_life(self) -> HalfLife:
        """Return the half-life to use if neither the user nor validation has chosen one."""
        return HalfLife(4, "item") if self.decays and self.inputs.has_times else NO_DECAY

    def plain_terms(self, half_life: HalfLife) -> dict[Term, float]:
        """Return the terms that a strength set by the user stands for, each with its share of that strength."""
        return {Term(self.variants[0], half_life): 1.0}

    def terms_to_fit(self, half_lives: list[HalfLife]) -> list[Term]:
        """Return the terms whose weights validation fits: by default every variant at each of these half-lives."""
        return [Term(variant, half_life) for variant in self.variants for half_life in half_lives]

    @abstractmethod
    def pair_values(self, histories: Histories, terms: TermWeights, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return what the weighted terms add to the scores of chosen user-item pairs, (pairs,).

        Args:
            histories: a batch of users.
            terms: the weight of each term.
            rows: (pairs,) the position of each pair's user in the batch.
            items: (pairs,) each pair's item index.
        """

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray | None:
        """Divide what the weighted terms add to one item's score among the items that the user has had.

        Args:
            histories: a batch of one user.
            terms: the weight of each term.
            item: the index of the scored item.

        Returns:
            A contribution for each of the user's distinct items, in the order of `histories.lists.items`. None if the
            signal does not depend on them.
        """
        return None


class BiasSignal(Signal):
    """A signal that is the same for every user, and so folds into the items' biases."""

    @abstractmethod
    def bias(self, terms: TermWeights) -> np.ndarray:
        """Return what the weighted terms add to each item's bias, as (num_items,) float32."""

    def pair_values(self, histories: Histories, terms: TermWeights, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the signal's bias of each of the (pairs,) items."""
        return self.bias(terms)[items]


class VectorSignal(Signal):
    """A signal that is a product with the model's item vectors, and so folds into the users' vectors."""

    @abstractmethod
    def shift(self, histories: Histories, terms: TermWeights) -> np.ndarray:
        """Return what the weighted terms add to the vector of each user in the batch, as (users, dim) float32."""

    def pair_values(self, histories: Histories, terms: TermWeights, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the product of each pair's item vector with the signal's shift of its user's vector, (pairs,)."""
        return np.einsum("nd,nd->n", self.shift(histories, terms)[rows], self.item_vectors[items])

    @property
    def item_vectors(self) -> np.ndarray:
        """The model's (num_items, dim) item vectors, on the host."""
        return self.inputs.vectors.on_host.items


class SparseSignal(Signal):
    """A signal that changes the scores of only a few items for each user. Exported vectors leave it out."""

    @abstractmethod
    def boosts(self, histories: Histories, terms: TermWeights) -> scipy.sparse.csr_array:
        """Return what the weighted terms add to the scores, in units of `inputs.units`, as (users, num_items)."""

    def pair_values(self, histories: Histories, terms: TermWeights, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the signal's boost of each (row in the batch, item) pair, (pairs,)."""
        boosts = self.boosts(histories, terms)
        boosts.sum_duplicates()  # sorts each row, so that a look-up is a binary search
        return boosts[rows, items] * self.inputs.units(histories)[rows]


class DenseSignal(Signal):
    """A signal that may change the score of any item. Exported vectors leave it out."""

    @abstractmethod
    def scores(self, histories: Histories, terms: TermWeights) -> Tensor:
        """Return what the weighted terms add to the scores, as (users, num_items) on the histories' device."""

    def pair_values(self, histories: Histories, terms: TermWeights, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the signal's score of each (row in the batch, item) pair, (pairs,)."""
        return gather_scores(self.scores(histories, terms), rows, items)

    def can_rank(self, histories: Histories) -> np.ndarray:
        """Return a (users,) mask of the users whom this signal can rank for, even if the model cannot."""
        return np.zeros(len(histories.users), bool)


def weights_by_item(
    histories: Histories, places: np.ndarray, items: np.ndarray, weights: np.ndarray, width: int
) -> scipy.sparse.csr_array:
    """Return the (users, width) float32 matrix that has each weight at its user's row and its item's column.

    Args:
        histories: the batch of users.
        places: (entries,) the position of each entry's user in the batch, in ascending order.
        items: (entries,) each entry's column. A user's entries keep their order, and may repeat a column.
        weights: (entries,) their values.
    """
    num_users = len(histories.users)
    offsets = places.searchsorted(np.arange(num_users + 1)).astype(np.int32)
    return scipy.sparse.csr_array((weights.astype(np.float32), items.astype(np.int32), offsets), (num_users, width))
