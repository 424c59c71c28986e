"""Let a trained scorer score items that were added after training, about which it knows nothing."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import DotProduct, Factors, Scorer


def with_new_items(scorer: Scorer, num_trained: int, num_items: int) -> Scorer:
    """Return a scorer of `num_items` items, which gives 0 to all but the first `num_trained`."""
    if num_items == num_trained:
        return scorer
    if type(scorer) is DotProduct:
        return scorer.with_new_items(num_items - num_trained)
    return _PaddedScorer(scorer, num_trained, num_items - num_trained)


class _PaddedScorer(Scorer):
    """Hides new items from the histories that another scorer sees, and pads its scores with zeros for them."""

    def __init__(self, scorer: Scorer, num_trained: int, num_new: int) -> None:
        self._scorer = scorer
        self._num_trained = num_trained
        self._num_new = num_new
        self.batch_size = scorer.batch_size
        self.serving_batch_size = scorer.serving_batch_size

    def _padded(self, tensor: Tensor, axis: int = 0) -> Tensor:
        shape = list(tensor.shape)
        shape[axis] = self._num_new
        return torch.cat([tensor, tensor.new_zeros(shape)], axis)

    def _trained(self, histories: Histories) -> Histories:
        return histories.cached("trained items", lambda: histories.among_first_items(self._num_trained))

    def queries(self, histories: Histories) -> Any:
        return self._scorer.queries(self._trained(histories))

    def scores(self, queries: Any) -> Tensor:
        return self._padded(self._scorer.scores(queries), axis=1)

    def can_rank(self, histories: Histories, queries: Any) -> np.ndarray:
        return self._scorer.can_rank(self._trained(histories), queries)

    def allow_histories(self, sample: Histories) -> None:
        self._scorer.allow_histories(self._trained(sample))

    def factors(self) -> Factors | None:
        factors = self._scorer.factors()
        if factors is None:
            return None
        user_vectors, item_vectors, bias = factors
        return user_vectors, self._padded(item_vectors), self._padded(bias)

    def popularity(self) -> np.ndarray | None:
        counts = self._scorer.popularity()
        return None if counts is None else np.pad(counts, (0, self._num_new))

    def sources(self, histories: Histories, item: int) -> np.ndarray | None:
        if item >= self._num_trained:
            return None
        parts = self._scorer.sources(self._trained(histories), item)
        # A user's items are in ascending order, so the new ones are the last.
        return None if parts is None else np.pad(parts, (0, len(histories.lists.items) - len(parts)))
