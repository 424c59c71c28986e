"""The signal that favours the items that a user has had, where repeats count."""

from __future__ import annotations

import numpy as np

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.boosts import Boosted, Cells
from gnn_ascend.models.signals.timing import decayed


class Repeats(Boosted):
    """By log(1 + the user's own decayed count of the item). Rows count by their share of the user's mean weight."""

    def boosts(self, histories: Histories) -> tuple[Cells, np.ndarray]:
        def cells() -> Cells:
            return Cells(histories.lists.rows() * histories.num_items + histories.lists.items, histories)

        events = histories.events
        means = np.bincount(events.places, events.weights) / np.maximum(np.bincount(events.places), 1)
        counts = histories.summed(decayed(histories, self.half_life) / means[events.places])
        return histories.derived("own items", cells), np.log1p(counts)
