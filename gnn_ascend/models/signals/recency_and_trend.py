"""The two time signals that keep a score a dot product plus a bias: a user's latest items, and trending items."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy.sparse
import torch

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import DotProduct, Factors, HostFactors, UserQueries, as_host_array
from gnn_ascend.models.signals.timing import HalfLife, decayed_weights, score_unit
from ops_ascend.runtime.transfer import upload

PSEUDO_COUNT = 0.1  # is added to an item's recent count, so that a count of 0 has a finite logarithm


class TimeAwareScorer(DotProduct):
    """A dot-product scorer whose user vectors lean toward users' latest items, and whose biases favour trending items.

        user = the model's vector + recency strength * its length * the direction of the user's latest items
        bias = bias share * the model's bias + trend strength * score_unit * log(the item's recent count + 0.1)

    Args:
        plain: the model's own scorer.
        recency: the recency strength, and the half-life of a user's interactions. None leaves user vectors unchanged.
        trend: the trend strength, the bias share, and the (num_items,) recent counts. None leaves biases unchanged.
        everyone: yields the histories of all users in batches, from which the exported user vectors are made.
    """

    def __init__(
        self,
        plain: DotProduct,
        recency: tuple[float, HalfLife] | None,
        trend: tuple[float, float, np.ndarray] | None,
        everyone: Callable[[], Iterator[Histories]],
    ) -> None:
        # DotProduct's constructor is not called: `plain` does the fold-in, and the inherited methods need `_factors`.
        self._plain = plain
        self._recency = recency
        self._all_histories = everyone
        self._recent_counts: np.ndarray | None = None
        user_vectors, item_vectors, bias = plain.factors()
        if trend is not None:
            strength, bias_share, recent_counts = trend
            log_counts = np.log(recent_counts + PSEUDO_COUNT)
            trend_bias = (strength * score_unit(plain.factors()) * log_counts).astype(np.float32)
            bias = bias_share * bias + upload(torch.from_numpy(trend_bias), bias.device)
            self._recent_counts = recent_counts
        self._factors = (user_vectors, item_vectors, bias)

    @cached_property
    def on_host(self) -> HostFactors:
        """The model's own user and item vectors, and the item biases with the trend, as NumPy arrays."""
        _, _, bias = self._factors
        return self._plain.on_host._replace(bias=as_host_array(bias))

    def allow_histories(self, sample: Histories) -> None:
        """Prepare the model's own scorer to fold in new interactions. It raises InputError if it cannot."""
        self._plain.allow_histories(sample)

    def popularity(self) -> np.ndarray | None:
        """Return the (num_items,) recent counts, which order the items for an unknown user. None without a trend."""
        return self._recent_counts

    def _latest_directions(self, histories: Histories, half_life: HalfLife) -> np.ndarray:
        """Return each user's decayed sum of their items' vectors, scaled to length 1, (users, dim)."""
        events = histories.events
        item_vectors = self.on_host.items
        num_users = len(histories.users)
        offsets = events.places.searchsorted(np.arange(num_users + 1))
        weights = decayed_weights(histories, half_life).astype(np.float32)
        user_by_item = scipy.sparse.csr_array((weights, events.items, offsets), (num_users, len(item_vectors)))
        sums = user_by_item @ item_vectors
        return sums / np.maximum(_lengths(sums), 1e-30)  # an empty history stays 0

    def queries(self, histories: Histories) -> UserQueries:
        """Return `UserQueries`, whose `vectors` are the batch's (users, dim) user vectors on the host.

        If the recency signal is on, each vector u becomes u + `model.recency` * |u| * d. Here d is the direction of
        the time-decayed sum of the user's item vectors.

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.
        """
        queries = self._plain.queries(histories)
        if self._recency is None:
            return queries
        strength, half_life = self._recency
        directions = histories.cached(("latest", half_life), lambda: self._latest_directions(histories, half_life))
        vectors = queries.vectors + np.float32(strength) * _lengths(queries.vectors) * directions
        return queries._replace(vectors=vectors)

    @cached_property
    def _factors_with_recency(self) -> Factors:
        user_vectors = self.on_host.users.copy()
        for histories in self._all_histories():
            is_known = histories.users >= 0
            user_vectors[histories.users[is_known]] = self.queries(histories).vectors[is_known]
        _, item_vectors, bias = self._factors
        return torch.from_numpy(user_vectors), item_vectors, bias

    def factors(self) -> Factors:
        """Return user vectors, item vectors and item biases that include recency and trend, and so rank as served."""
        return self._factors if self._recency is None else self._factors_with_recency


def _lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean lengths of (n, dim) vectors, as (n, 1)."""
    return np.sqrt(np.square(vectors).sum(1, keepdims=True))
