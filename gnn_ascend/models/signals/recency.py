"""The signal that favours the items that are like a user's latest ones."""

from __future__ import annotations

import numpy as np

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.decay import HalfLife, decayed_weights
from gnn_ascend.models.signals.inputs import SignalInputs
from gnn_ascend.models.signals.signal import TermWeights, VectorSignal, weights_by_item

SMALLEST_LENGTH = 1e-30  # is divided by in place of 0, so that an empty history's sum stays 0


def why_times_cannot_fold(inputs: SignalInputs) -> str | None:
    """Return why a signal that needs times cannot fold into the model's vectors, or None if it can."""
    if not inputs.has_times:
        return "on data without times"
    if not inputs.has_vectors:
        return "on a model without vectors"
    return None


class Recency(VectorSignal):
    """Moves a user's vector u by |u| times the direction of the time-decayed sum of the vectors of the user's items."""

    name = "recency"
    first_guess = 0.5

    def why_unavailable(self) -> str | None:
        """Return a reason unless the log has times and the model ranks by vectors."""
        return why_times_cannot_fold(self.inputs)

    def _decayed_sums(self, histories: Histories, half_life: HalfLife) -> np.ndarray:
        """Return each user's time-decayed sum of their items' vectors, (users, dim)."""
        events = histories.events
        weights = decayed_weights(histories, half_life)
        matrix = weights_by_item(histories, events.places, events.items, weights, len(self.item_vectors))
        return matrix @ self.item_vectors

    def _user_lengths(self, histories: Histories) -> np.ndarray:
        return _lengths(self.inputs.base_queries(histories).vectors)

    def shift(self, histories: Histories, terms: TermWeights) -> np.ndarray:
        """Return what to add to each user's vector u, (users, dim): |u| times a weighted sum of unit vectors.

        Each unit vector is the direction of the sum of the user's item vectors, decayed by one half-life.

        Args:
            histories: a batch of users.
            terms: the weight of each half-life.
        """
        directions = np.zeros((len(histories.users), self.item_vectors.shape[1]), np.float32)
        for term, weight in terms.items():
            sums = self._decayed_sums(histories, term.half_life)
            directions += np.float32(weight) * (sums / np.maximum(_lengths(sums), SMALLEST_LENGTH))
        return self._user_lengths(histories) * directions

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray:
        """Return each of the one user's items' part of the signal: its decayed weight times its product with `item`."""
        products = self.item_vectors[histories.events.items] @ self.item_vectors[item]
        event_weights = np.zeros(len(products))
        for term, weight in terms.items():
            length = max(_lengths(self._decayed_sums(histories, term.half_life)).item(), SMALLEST_LENGTH)
            event_weights += weight * decayed_weights(histories, term.half_life) / length
        return histories.sum_by_pair(self._user_lengths(histories).item() * event_weights * products)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean lengths of (n, dim) vectors, as (n, 1)."""
    return np.sqrt(np.square(vectors).sum(1, keepdims=True))
