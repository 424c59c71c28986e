"""The two signals that fold into a model's vectors and biases: a user's latest items, and the items in fashion."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy.sparse
import torch

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import DotProduct, Factors, Vectors
from gnn_ascend.models.signals.timing import HalfLife, decayed, score_unit
from ops_ascend.runtime.transfer import upload

FEW = 0.1  # added to a recent count under its logarithm


class TimeAwareScorer(DotProduct):
    """A product plus a bias still: users' vectors lean toward their latest items, and the bias follows recent counts.

    `everyone` gives the histories of all users, for their exported vectors.
    """

    def __init__(
        self,
        plain: DotProduct,
        recency: tuple[float, HalfLife] | None,
        trend: tuple[float, float, np.ndarray] | None,
        everyone: Callable[[], Iterator[Histories]],
    ) -> None:
        """`trend` has its strength, the share of the old bias that stays, and each item's recent count."""
        users, items, bias = plain.factors()
        if trend:
            logs = (trend[0] * score_unit(plain.factors()) * np.log(trend[2] + FEW)).astype(np.float32)
            bias = trend[1] * bias + upload(torch.from_numpy(logs), bias.device)
        self._plain, self._recency, self._everyone, self._counts = plain, recency, everyone, trend and trend[2]
        self._factors = users, items, bias

    @cached_property
    def on_host(self) -> list[np.ndarray]:
        return [*self._plain.on_host[:2], self._factors[2].detach().float().cpu().numpy()]

    def allow_histories(self, sample: Histories) -> None:
        self._plain.allow_histories(sample)

    def popularity(self) -> np.ndarray | None:
        return self._counts

    def _latest(self, histories: Histories, half_life: HalfLife) -> np.ndarray:
        """The direction of each user's latest items."""
        events, items = histories.events, self.on_host[1]
        offsets = events.places.searchsorted(np.arange(len(histories.users) + 1))
        weights = decayed(histories, half_life).astype(np.float32)
        sums = scipy.sparse.csr_array((weights, events.items, offsets), (len(histories.users), len(items))) @ items
        return sums / np.maximum(np.sqrt(np.square(sums).sum(1, keepdims=True)), 1e-30)

    def queries(self, histories: Histories) -> Vectors:
        queries = self._plain.queries(histories)
        if self._recency is None:
            return queries
        strength, half_life = self._recency
        latest = histories.derived(("latest", half_life), lambda: self._latest(histories, half_life))
        lengths = np.sqrt(np.square(queries.rows).sum(1, keepdims=True))
        return queries._replace(rows=queries.rows + np.float32(strength) * lengths * latest)

    @cached_property
    def _leaning(self) -> Factors:
        users = self.on_host[0].copy()
        for histories in self._everyone():
            known = histories.users >= 0
            users[histories.users[known]] = self.queries(histories).rows[known]
        return torch.from_numpy(users), *self._factors[1:]

    def factors(self) -> Factors:
        return self._leaning if self._recency else self._factors
