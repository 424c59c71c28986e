"""The signal that favours the items whose rows of the item table are like those of a user's items."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.decay import HalfLife, decayed_weights, shares_of_users
from gnn_ascend.models.signals.inputs import SignalInputs
from gnn_ascend.models.signals.signal import DenseSignal, Term, TermWeights, weights_by_item
from ops_ascend.runtime.transfer import upload


class ColumnSimilarity:
    """Computes sums of cosine similarities between items in columns of the item table, with no table of items by items.

    Args:
        columns: each column's (num_items, width) vectors of length 1 or 0: several CSR arrays, or one dense array.
        is_scored: (num_items,) the items that `to_all_items` gives a similarity. The others get 0.
    """

    def __init__(self, columns: list[Any], is_scored: np.ndarray) -> None:
        self._is_scored = is_scored
        self._is_sparse = scipy.sparse.issparse(columns[0])
        self._stacked = self._side_by_side = columns[0]
        if len(columns) > 1:  # so that one product serves all columns, since SciPy's overhead is most of a user's cost
            self._stacked = scipy.sparse.block_diag(columns, format="csr")
            self._side_by_side = scipy.sparse.hstack(columns, format="csr")

    @cached_property
    def _transposed(self) -> Any:
        """The scored items' vectors as (width, num_items). If sparse, that lists the items that have each word."""
        vectors = self._side_by_side
        if self._is_sparse:
            return (scipy.sparse.diags_array(self._is_scored, dtype=np.float32) @ vectors).T.tocsr()
        return (vectors if self._is_scored.all() else vectors * self._is_scored[:, None]).T

    def _weighted_sums(self, histories: Histories, weights: np.ndarray) -> Any:
        """Return the (users, width) sums of each user's items' vectors, under (events, columns) weights."""
        events = histories.events
        num_columns = weights.shape[1]
        rows = events.items[:, None] + histories.num_items * np.arange(num_columns)
        places = events.places.repeat(num_columns)
        return weights_by_item(histories, places, rows.ravel(), weights.ravel(), self._stacked.shape[0]) @ self._stacked

    def to_all_items(self, histories: Histories, weights: np.ndarray) -> np.ndarray:
        """Return each item's weighted sum of cosines with each user's items, as (users, num_items) float32.

        Args:
            histories: a batch of users.
            weights: (events, columns) the weight of each of their interactions in each column.
        """
        sums = self._weighted_sums(histories, weights)
        if self._is_sparse:
            return (sums @ self._transposed).toarray()
        padded = np.pad(sums, ((0, histories.batch_size - len(sums)), (0, 0)))  # so that all batches round alike
        return (padded @ self._transposed)[: len(sums)]

    def to_chosen_items(
        self, histories: Histories, weights: np.ndarray, rows: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        """Return, for chosen user-item pairs, the item's weighted sum of cosines with the user's items: (pairs,).

        Args:
            histories: a batch of users.
            weights: (events, columns) the weight of each of their interactions in each column.
            rows: (pairs,) the position of each pair's user in the batch.
            items: (pairs,) each pair's item index.
        """
        sums = self._weighted_sums(histories, weights)
        chosen = self._side_by_side[items]
        if not self._is_sparse:
            return np.einsum("nd,nd->n", sums[rows], chosen)
        pair_of_entry = np.arange(len(items)).repeat(np.diff(chosen.indptr))
        products = chosen.data * sums.toarray()[rows[pair_of_entry], chosen.indices]
        return np.bincount(pair_of_entry, products, len(items))


class Content(DenseSignal):
    """Raises an item's score by its mean cosine similarity to the user's items. Older items count less in that mean.

    Each column of the item table has weights of its own, so validation decides how much a title or a price counts.
    Items without a training interaction are left to `ColdStart`.
    """

    name = "content"
    first_guess = 0.5
    strength_without_validation = 0.5  # since the user has given an item table

    def __init__(self, inputs: SignalInputs) -> None:
        super().__init__(inputs)
        self.variants = tuple(inputs.content)
        self._similarities: dict[tuple[str, ...], ColumnSimilarity] = {}  # by the names of their columns

    def why_unavailable(self) -> str | None:
        """Return a reason unless an item table has a column by which items can be compared."""
        return None if self.variants else "without dataset.item_table"

    def plain_terms(self, half_life: HalfLife) -> dict[Term, float]:
        """Return a term for each column of the item table, with equal shares."""
        return {Term(column, half_life): 1 / len(self.variants) for column in self.variants}

    def _event_weights(self, histories: Histories, terms: TermWeights) -> dict[str, np.ndarray]:
        """Return, for each column that has a term, the (events,) weight of each interaction of the batch."""
        places = histories.events.places
        weights_by_column: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(places)))
        for term, weight in terms.items():
            weights_by_column[term.variant] += weight * shares_of_users(
                places, decayed_weights(histories, term.half_life)
            )
        return weights_by_column

    def _grouped(self, histories: Histories, terms: TermWeights) -> Iterator[tuple[ColumnSimilarity, np.ndarray]]:
        """Yield the terms' sparse columns together, and each dense one alone, with their (events, columns) weights."""
        content = self.inputs.content
        weights = self._event_weights(histories, terms)
        sparse_names = tuple(name for name in weights if scipy.sparse.issparse(content[name]))
        for names in (sparse_names, *((name,) for name in weights if name not in sparse_names)):
            if not names:
                continue
            if names not in self._similarities:
                self._similarities[names] = ColumnSimilarity([content[name] for name in names], self.is_scored)
            yield self._similarities[names], np.stack([weights[name] for name in names], 1)

    @cached_property
    def is_scored(self) -> np.ndarray:
        """A (num_items,) mask of the items whose scores the signal changes: those with a training interaction."""
        return self.inputs.log.counts() > 0

    def scores(self, histories: Histories, terms: TermWeights) -> Tensor:
        """Return each item's weighted mean cosine with each user's items, (users, num_items)."""
        scores = np.zeros((len(histories.users), histories.num_items), np.float32)
        for similarity, weights in self._grouped(histories, terms):
            scores += similarity.to_all_items(histories, weights)
        scores *= self.inputs.units(histories)[:, None]
        return upload(torch.from_numpy(scores), histories.device)

    def pair_values(self, histories: Histories, terms: TermWeights, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the signal's score of each (row in the batch, item) pair, (pairs,)."""
        scored = np.flatnonzero(self.is_scored[items])
        values = np.zeros(len(items))
        for similarity, weights in self._grouped(histories, terms):
            values[scored] += similarity.to_chosen_items(histories, weights, rows[scored], items[scored])
        return values * self.inputs.units(histories)[rows]

    def can_rank(self, histories: Histories) -> np.ndarray:
        """Return a (users,) mask of the users whose request added interactions, since content needs no training."""
        return histories.extended

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray | None:
        """Return each of the one user's items' part of the signal: its weight times its cosine with `item`."""
        by_event = np.zeros(len(histories.events.items))
        for column, weights in self._event_weights(histories, terms).items():
            vectors = self.inputs.content[column]
            cosines = vectors[histories.events.items] @ vectors[[item]].T
            by_event += weights * (cosines.toarray() if scipy.sparse.issparse(cosines) else cosines).ravel()
        return histories.sum_by_pair(by_event) * self.inputs.units(histories) * self.is_scored[item]
