"""A ranking score as the model's own score plus a weighted sum of signals."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import DotProduct, Factors, Scorer
from gnn_ascend.models.signals.cold_start import ColdStart
from gnn_ascend.models.signals.content import Content
from gnn_ascend.models.signals.decay import NO_DECAY, HalfLife
from gnn_ascend.models.signals.folded import FoldedSignals
from gnn_ascend.models.signals.graph_filter import FilterBlend
from gnn_ascend.models.signals.inputs import SignalInputs
from gnn_ascend.models.signals.popularity import Popularity
from gnn_ascend.models.signals.recency import Recency
from gnn_ascend.models.signals.repeats import Repeats
from gnn_ascend.models.signals.signal import BiasSignal, DenseSignal, Signal, SparseSignal, TermWeights, VectorSignal
from gnn_ascend.models.signals.sparse_boosts import Boosts, boosted_top_k
from gnn_ascend.models.signals.transitions import Transitions
from gnn_ascend.models.signals.trend import Trend
from ops_ascend.backends.top_k import ItemLists, queries_per_batch
from ops_ascend.runtime.transfer import upload

SIGNALS: tuple[type[Signal], ...] = (Popularity, Trend, Recency, Transitions, Repeats, FilterBlend, Content, ColdStart)
MAX_BATCH_SIZE = 1024  # in users; it bounds the memory of a batch's boosted cells

SignalWeights = Mapping[Signal, TermWeights]  # the signals that are on, each with the weights of its terms


def weighted_sum(
    inputs: SignalInputs, signals: SignalWeights, bias_share: float, new_user_half_life: HalfLife | None
) -> Scorer:
    """Return the scorer of the model's own score plus the weighted signals.

    Signals that fold into the model's vectors do so. If all of them do, the result is still a `DotProduct`.

    Args:
        inputs: holds the model's own scorer.
        signals: the signals that are on, each with the weights of its terms.
        bias_share: what the model's own item biases are multiplied by. It must be 1 unless a signal folds.
        new_user_half_life: the half-life of the popularity counts by which an unknown user's list is ordered. With
            None those are the trend's counts, or the all-time counts if the trend is off.
    """
    popular_counts = None
    if new_user_half_life is None:
        for signal, terms in signals.items():
            if isinstance(signal, Trend):
                popular_counts = signal.recent_counts(terms)
    elif new_user_half_life != NO_DECAY:
        popular_counts = inputs.log.counts(new_user_half_life.length, only_first=True)

    scorer = inputs.base
    if popular_counts is not None or any(isinstance(signal, BiasSignal | VectorSignal) for signal in signals):
        scorer = FoldedSignals(inputs, signals, bias_share, popular_counts)
    if any(isinstance(signal, SparseSignal | DenseSignal) for signal in signals):
        scorer = UnfoldedSignals(inputs, scorer, signals)
    return scorer


class _Queries(NamedTuple):
    """A batch of users as `UnfoldedSignals` scores them.

    Attributes:
        inner: the inner scorer's description of the batch.
        boosts: the sum of the sparse signals, or None if there is none.
    """

    histories: Histories
    inner: Any
    boosts: Boosts | None


class UnfoldedSignals(Scorer):
    """Adds the signals that exported vectors leave out, such as transitions and content, to an inner scorer's scores.

    With only sparse signals on a dot product, no dense (users, num_items) matrix is made for the top k.

    Args:
        inputs: holds the model's own scorer.
        inner: that scorer, or one that adds the signals which fold into its vectors.
        signals: the weights of each signal's terms. Only a `SparseSignal` or a `DenseSignal` is used.

    Attributes:
        names: the names of those signals.
    """

    def __init__(self, inputs: SignalInputs, inner: Scorer, signals: SignalWeights) -> None:
        self._inputs = inputs
        self._inner = inner
        self._sparse = {signal: terms for signal, terms in signals.items() if isinstance(signal, SparseSignal)}
        self._dense = {signal: terms for signal, terms in signals.items() if isinstance(signal, DenseSignal)}
        self.names = [signal.name for signal in (*self._sparse, *self._dense)]
        self.batch_size = min(inner.batch_size, MAX_BATCH_SIZE)
        self.serving_batch_size = min(inner.serving_batch_size, MAX_BATCH_SIZE)
        if self._dense:
            self.batch_size = queries_per_batch(inputs.num_items, min(inner.batch_size, Scorer.batch_size))
            self.serving_batch_size = min(inner.serving_batch_size, Scorer.serving_batch_size)

    def queries(self, histories: Histories) -> _Queries:
        """Return the inner scorer's description of a batch of users, with the sparse signals' boosts for them.

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.
        """
        is_plain = self._inner is self._inputs.base
        inner_queries = self._inputs.base_queries(histories) if is_plain else self._inner.queries(histories)
        if not self._sparse:
            return _Queries(histories, inner_queries, None)
        boosts = Boosts(
            reduce(operator.add, (signal.boosts(histories, terms) for signal, terms in self._sparse.items()))
        )
        boosts.values *= self._inputs.units(histories)[boosts.places]
        return _Queries(histories, inner_queries, boosts)

    def scores(self, queries: _Queries) -> Tensor:
        """Return the inner scorer's (users, num_items) scores plus those of all signals.

        Args:
            queries: what this scorer's `queries` method returned for the batch of users.
        """
        if self._inputs.score_unit is None:  # then the model's scores were needed for their unit, and so are at hand
            scores = self._inputs.base_scores(queries.histories).clone(memory_format=torch.contiguous_format)
        else:
            scores = self._inner.scores(queries.inner).float().contiguous()
        for signal, terms in self._dense.items():
            scores += signal.scores(queries.histories, terms)
        if queries.boosts is not None:
            keys = upload(torch.from_numpy(queries.boosts.keys), scores.device)
            scores.view(-1).index_add_(0, keys, upload(torch.from_numpy(queries.boosts.values), scores.device))
        return scores

    def top_k(self, queries: _Queries, k: int, exclude: ItemLists, among: np.ndarray | None) -> tuple[Tensor, Tensor]:
        """Return the scores and the indices of each user's k best items with all signals, both (users, k), best first.

        Args:
            queries: what this scorer's `queries` method returned for the batch of users.
            exclude: for each user in the batch, the indices of the items that must not be recommended.
            among: the indices of the only items that may be recommended, or None for all items.
        """
        if self._dense or queries.boosts is None or not isinstance(self._inner, DotProduct):
            return super().top_k(queries, k, exclude, among)
        return boosted_top_k(self._inner, queries.inner, queries.boosts, k, exclude, among)

    def pair_scores(self, queries: _Queries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the (pairs,) scores of chosen user-item pairs, with all signals.

        Args:
            queries: what this scorer's `queries` method returned for the batch of users.
            rows: (pairs,) the position of each pair's user in the batch.
            items: (pairs,) each pair's item index.
        """
        if self._dense or queries.boosts is None or not isinstance(self._inner, DotProduct):
            return super().pair_scores(queries, rows, items)
        return self._inner.pair_scores(queries.inner, rows, items) + queries.boosts.at(queries.boosts.find(rows, items))

    def can_rank(self, histories: Histories, queries: _Queries) -> np.ndarray:
        """Return a (users,) mask of the users whom the inner scorer, or a signal alone, can rank items for."""
        can_rank = self._inner.can_rank(histories, queries.inner)
        for signal in self._dense:
            can_rank = can_rank | signal.can_rank(histories)
        return can_rank

    def allow_histories(self, sample: Histories) -> None:
        """Prepare the inner scorer for histories with added interactions. The signals need no preparation."""
        self._inner.allow_histories(sample)

    def factors(self) -> Factors | None:
        """Return the inner scorer's vectors and biases. They leave these signals out."""
        return self._inner.factors()

    def popularity(self) -> np.ndarray | None:
        """Return the counts by which the inner scorer orders the items for an unknown user."""
        return self._inner.popularity()
