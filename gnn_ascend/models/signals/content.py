"""The signal that favours the items whose rows of the item table are like those of a user's items."""

from __future__ import annotations

from collections import defaultdict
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
    """Computes cosine similarities between items in one column of the item table, with no table of items by items.

    Args:
        vectors: the column's (num_items, width) vectors of length 1 or 0, as a dense or a CSR array.
        is_scored: (num_items,) the items that `to_all_items` gives a similarity. The others get 0.
    """

    def __init__(self, vectors: Any, is_scored: np.ndarray) -> None:
        self.vectors = vectors
        self._is_scored = is_scored

    @cached_property
    def _transposed(self) -> Any:
        """The scored items' vectors as (width, num_items). If sparse, that lists the items that have each word."""
        if scipy.sparse.issparse(self.vectors):
            return (scipy.sparse.diags_array(self._is_scored, dtype=np.float32) @ self.vectors).T.tocsr()
        return (self.vectors if self._is_scored.all() else self.vectors * self._is_scored[:, None]).T

    def to_all_items(self, item_weights: scipy.sparse.csr_array, batch_size: int) -> np.ndarray:
        """Return each item's weighted sum of cosines with each query's items, as (queries, num_items) float32.

        Args:
            item_weights: (queries, num_items) the weight of each item in each query.
            batch_size: the size of a full batch. A short one is padded to it, so that its results are rounded alike.
        """
        sums = item_weights @ self.vectors
        if scipy.sparse.issparse(sums):
            return (sums @ self._transposed).toarray()
        padded = np.pad(sums, ((0, batch_size - len(sums)), (0, 0)))
        return (padded @ self._transposed)[: len(sums)]

    def to_chosen_items(self, item_weights: scipy.sparse.csr_array, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the entries of `to_all_items` at (pairs,) rows and items, without computing the others."""
        sums = item_weights @ self.vectors
        chosen = self.vectors[items]
        if not scipy.sparse.issparse(sums):
            return np.einsum("nd,nd->n", sums[rows], chosen)
        pair_of_entry = np.arange(len(items)).repeat(np.diff(chosen.indptr))
        products = chosen.data * sums.toarray()[rows[pair_of_entry], chosen.indices]
        return np.bincount(pair_of_entry, products, len(items))

    def to_one_item(self, items: np.ndarray, item: int) -> np.ndarray:
        """Return the (n,) cosines of n items with one item."""
        cosines = self.vectors[items] @ self.vectors[[item]].T
        return (cosines.toarray() if scipy.sparse.issparse(cosines) else cosines).ravel()


class Content(DenseSignal):
    """Raises an item's score by its mean cosine similarity to the user's items. Older items count less in that mean.

    Each column of the item table is a shape, so validation decides how much a title, a brand or a price counts. Items
    without a training interaction are left to `ColdStart`.
    """

    name = "content"
    first_guess = 0.5
    strength_without_validation = 0.5  # since the user has given an item table

    def __init__(self, inputs: SignalInputs) -> None:
        super().__init__(inputs)
        self.shapes = tuple(inputs.content)

    @cached_property
    def columns(self) -> dict[str, ColumnSimilarity]:
        """The similarity in each column of the item table, by the column's name."""
        return {name: ColumnSimilarity(vectors, self.is_scored) for name, vectors in self.inputs.content.items()}

    def why_unavailable(self) -> str | None:
        """Return a reason unless an item table has a column by which items can be compared."""
        return None if self.shapes else "without dataset.item_table"

    def plain_terms(self, half_life: HalfLife) -> dict[Term, float]:
        """Return a term for each column of the item table, with equal shares."""
        return {Term(column, half_life): 1 / len(self.shapes) for column in self.shapes}

    def _event_weights(self, histories: Histories, terms: TermWeights) -> dict[str, np.ndarray]:
        """Return, for each column that has a term, the (events,) weight of each interaction of the batch."""
        places = histories.events.places
        weights_by_column: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(places)))
        for term, weight in terms.items():
            weights_by_column[term.shape] += weight * shares_of_users(
                places, decayed_weights(histories, term.half_life)
            )
        return weights_by_column

    def _item_weights(self, histories: Histories, terms: TermWeights) -> dict[str, scipy.sparse.csr_array]:
        """Return, for each column that has a term, the (users, num_items) weights of each user's items."""
        events = histories.events
        return {
            column: weights_by_item(histories, events.places, events.items, weights, histories.num_items)
            for column, weights in self._event_weights(histories, terms).items()
        }

    @cached_property
    def is_scored(self) -> np.ndarray:
        """A (num_items,) mask of the items whose scores the signal changes: those with a training interaction."""
        return self.inputs.log.counts() > 0

    def scores(self, histories: Histories, terms: TermWeights) -> Tensor:
        """Return each item's weighted mean cosine with each user's items, (users, num_items)."""
        scores = np.zeros((len(histories.users), histories.num_items), np.float32)
        for column, item_weights in self._item_weights(histories, terms).items():
            scores += self.columns[column].to_all_items(item_weights, histories.batch_size)
        scores *= self.inputs.units(histories)[:, None]
        return upload(torch.from_numpy(scores), histories.device)

    def pair_values(self, histories: Histories, terms: TermWeights, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the signal's score of each (row in the batch, item) pair, (pairs,)."""
        scored = np.flatnonzero(self.is_scored[items])
        values = np.zeros(len(items))
        for column, item_weights in self._item_weights(histories, terms).items():
            values[scored] += self.columns[column].to_chosen_items(item_weights, rows[scored], items[scored])
        return values * self.inputs.units(histories)[rows]

    def can_rank(self, histories: Histories) -> np.ndarray:
        """Return a (users,) mask of the users whose request added interactions, since content needs no training."""
        return histories.extended

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray | None:
        """Return each of the one user's items' part of the signal: its weight times its cosine with `item`."""
        by_event = np.zeros(len(histories.events.items))
        for column, weights in self._event_weights(histories, terms).items():
            by_event += weights * self.columns[column].to_one_item(histories.events.items, item)
        return histories.sum_by_pair(by_event) * self.inputs.units(histories) * self.is_scored[item]
