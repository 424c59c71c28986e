"""The time signal that favours the items that a user has already had, for data in which users repeat items."""

from __future__ import annotations

import numpy as np

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.boosts import BoostedScorer, ScoreCells
from gnn_ascend.models.signals.timing import decayed_weights


class Repeats(BoostedScorer):
    """A scorer that raises the scores of the items in a user's history, most for frequent and recent ones."""

    def boosts(self, histories: Histories) -> tuple[ScoreCells, np.ndarray]:
        """Compute how much to raise the score of each item that a user in the batch has already had.

        An interaction counts by its weight, relative to the mean weight of its user's interactions.

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.

        Returns:
            The distinct user-item pairs (cells) of the histories, and their (cells,) boosts: log(1 + the pair's
            time-decayed count).
        """

        def cells_of_own_items() -> ScoreCells:
            return ScoreCells(histories.lists.rows() * histories.num_items + histories.lists.items, histories)

        events = histories.events
        mean_weights = np.bincount(events.places, events.weights) / np.maximum(np.bincount(events.places), 1)
        counts = histories.sum_by_pair(decayed_weights(histories, self.half_life) / mean_weights[events.places])
        return histories.cached("own items", cells_of_own_items), np.log1p(counts)
