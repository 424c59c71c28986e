"""The signal that favours the items that a user has already had, for data in which users repeat items."""

from __future__ import annotations

import numpy as np
import scipy.sparse

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.decay import HalfLife, decayed_weights
from gnn_ascend.models.signals.signal import SparseSignal, Term, TermWeights, weights_by_item

HAS_ITEM = Term("ever")


class Repeats(SparseSignal):
    """Changes the scores of the items in a user's history.

    The shape "plain" is log(1 + the user's time-decayed count of the item). An interaction counts by its weight,
    relative to the mean weight of its user's interactions. The shape "ever" is 1 for each item that the user has had.
    """

    name = "repeat"
    shapes = ("plain", HAS_ITEM.shape)
    first_guess = 0.5
    strength_without_validation = 1.0  # since the user has asked for repeats
    least_weight = -np.inf  # since users of some logs, such as those of news, seldom return to an item

    def why_unavailable(self) -> str | None:
        """Return a reason unless users may be recommended what they have had."""
        return None if self.inputs.repeats else "without dataset.repeats=true"

    def default_half_life(self) -> HalfLife:
        """Return a quarter of the training period."""
        return self.inputs.fraction_of_period(1 / 4)

    def terms_to_fit(self, half_lives: list[HalfLife]) -> list[Term]:
        """Return the decayed count at each of these half-lives, and whether the user has had the item at all."""
        return [*(Term("plain", half_life) for half_life in half_lives), HAS_ITEM]

    def _pair_boosts(self, histories: Histories, terms: TermWeights) -> np.ndarray:
        """Return the boost of each distinct user-item pair of the batch, in the order of `histories.lists`."""
        events = histories.events
        mean_weights = np.bincount(events.places, events.weights) / np.maximum(np.bincount(events.places), 1)
        boosts = np.zeros(len(histories.lists.items))
        for term, weight in terms.items():
            if term == HAS_ITEM:
                boosts += weight
                continue
            counts = histories.sum_by_pair(decayed_weights(histories, term.half_life) / mean_weights[events.places])
            boosts += weight * np.log1p(counts)
        return boosts

    def boosts(self, histories: Histories, terms: TermWeights) -> scipy.sparse.csr_array:
        """Return the weighted terms' sum for each item in a user's history, as (users, num_items)."""
        lists = histories.lists
        boosts = self._pair_boosts(histories, terms)
        return weights_by_item(histories, lists.rows(), lists.items, boosts, histories.num_items)

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray:
        """Give the whole boost to `item` itself, if the one user has had it."""
        return self._pair_boosts(histories, terms) * self.inputs.units(histories) * (histories.lists.items == item)
