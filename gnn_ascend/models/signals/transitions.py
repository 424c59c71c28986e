"""The signal that favours the items that have followed a user's latest items in the training log."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.decay import decayed_weights, latest_events, shares_of_users
from gnn_ascend.models.signals.signal import SparseSignal, TermWeights, weights_by_item


class Transitions(SparseSignal):
    """Raises an item's score by the mean weight of the links to it from a user's latest 32 items.

    Older items count less in that mean. The variant "plain" takes the model's links as they are, and "root" takes their
    square roots, so that many weak links can outweigh a strong one.
    """

    name = "transitions"
    variants = ("plain", "root")
    first_guess = 0.5
    strength_without_validation = 0.5  # since the user has asked for them by the model

    def why_unavailable(self) -> str | None:
        """Return a reason unless the model has counted which items follow which."""
        return "on this model; lightgcn_sequential has them" if self.inputs.transitions is None else None

    @cached_property
    def _links(self) -> scipy.sparse.csr_array:
        """The links of all variants, as (variants * num_items, num_items): an items-by-items table for each."""
        assert self.inputs.transitions is not None
        targets, weights = self.inputs.transitions
        sources, columns = np.nonzero(weights)
        num_items = self.inputs.num_items
        entries = (weights[sources, columns], (sources.astype(np.int32), targets[sources, columns]))
        plain = scipy.sparse.csr_array(entries, (num_items, num_items))
        return scipy.sparse.vstack([plain, plain.sqrt()], format="csr")

    def _latest_events(self, histories: Histories, terms: TermWeights) -> tuple[np.ndarray, np.ndarray]:
        """Return the (latest,) indices of each user's latest events, and their (latest, variants) weights."""
        events = histories.events
        latest = latest_events(histories)
        weights = np.zeros((len(latest), len(self.variants)))
        for term, weight in terms.items():
            shares = shares_of_users(events.places[latest], decayed_weights(histories, term.half_life)[latest])
            weights[:, self.variants.index(term.variant)] += weight * shares
        return latest, weights

    def _link_rows(self, items: np.ndarray) -> np.ndarray:
        """Return the (items, variants) rows of `_links` that lead from these items."""
        return items[:, None] + self.inputs.num_items * np.arange(len(self.variants))

    def boosts(self, histories: Histories, terms: TermWeights) -> scipy.sparse.csr_array:
        """Return how strongly each item tends to follow each user's latest 32 items, as sparse (users, num_items).

        Args:
            histories: a batch of users.
            terms: the weight of each combination of a variant ("plain" or "root") and a half-life.
        """
        events = histories.events
        latest, weights = self._latest_events(histories, terms)
        is_used = weights != 0
        places = events.places[latest].repeat(is_used.sum(1))
        link_rows = self._link_rows(events.items[latest])[is_used]
        return weights_by_item(histories, places, link_rows, weights[is_used], self._links.shape[0]) @ self._links

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray:
        """Divide the signal's boost of `item` among one user's items, by how often `item` has followed each of them."""
        latest, weights = self._latest_events(histories, terms)
        link_rows = self._link_rows(histories.events.items[latest])
        links = self._links[link_rows.ravel()][:, [item]].toarray().reshape(link_rows.shape)
        by_event = np.bincount(latest, (weights * links).sum(1), len(histories.events.items))
        return histories.sum_by_pair(by_event) * self.inputs.units(histories)
