"""The signal that favours the items that a user has already had, for data in which users repeat items."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.decay import HalfLife, decayed_weights
from gnn_ascend.models.signals.signal import SparseSignal, Term, TermWeights, weights_by_item

HAS_ITEM = Term("ever")
ITEM_RATE = Term("rate")
PRIOR_INTERACTIONS = 10  # at the whole log's rate of repeats are added to each item's own, to steady a rare item's rate


class Repeats(SparseSignal):
    """Changes the scores of the items in a user's history, by a weighted sum of three formulas (variants).

    The variant "plain" is log(1 + the user's time-decayed count of the item). An interaction counts by its weight,
    relative to the mean weight of its user's interactions. The variant "ever" is 1 for each item that the user has had.
    The variant "rate" is, for those items, the logarithm of how much more often than other items all users repeat them.
    """

    name = "repeat"
    variants = ("plain", HAS_ITEM.variant, ITEM_RATE.variant)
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
        """Return the decayed count at each of these half-lives, and the two terms that do not decay."""
        return [*(Term("plain", half_life) for half_life in half_lives), HAS_ITEM, ITEM_RATE]

    @cached_property
    def _log_rates(self) -> np.ndarray:
        """The logarithm of each item's share of repeats among its interactions, over the whole log's: (num_items,)."""
        counts = self.inputs.log.counts()
        repeats = (counts - self.inputs.log.counts(only_first=True)).clip(min=0)
        overall_rate = repeats.sum() / counts.sum()
        if overall_rate == 0:
            return np.zeros(len(counts))
        return np.log((repeats / overall_rate + PRIOR_INTERACTIONS) / (counts + PRIOR_INTERACTIONS))

    def _pair_boosts(self, histories: Histories, terms: TermWeights) -> np.ndarray:
        """Return the boost of each distinct user-item pair of the batch, in the order of `histories.lists`."""
        events = histories.events
        mean_weights = np.bincount(events.places, events.weights) / np.maximum(np.bincount(events.places), 1)
        boosts = np.zeros(len(histories.lists.items))
        for term, weight in terms.items():
            if term == HAS_ITEM:
                boosts += weight
            elif term == ITEM_RATE:
                boosts += weight * self._log_rates[histories.lists.items]
            else:
                event_counts = decayed_weights(histories, term.half_life) / mean_weights[events.places]
                boosts += weight * np.log1p(histories.sum_by_pair(event_counts))
        return boosts

    def boosts(self, histories: Histories, terms: TermWeights) -> scipy.sparse.csr_array:
        """Return the weighted terms' sum for each item in a user's history, as (users, num_items)."""
        lists = histories.lists
        boosts = self._pair_boosts(histories, terms)
        return weights_by_item(histories, lists.rows(), lists.items, boosts, histories.num_items)

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray:
        """Give the whole boost to `item` itself, if the one user has had it."""
        return self._pair_boosts(histories, terms) * self.inputs.units(histories) * (histories.lists.items == item)
