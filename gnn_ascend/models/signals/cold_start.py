"""The signal that ranks the items without any interaction, by their rows of the item table."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.content import Content
from gnn_ascend.models.signals.decay import latest_events, shares_of_users
from gnn_ascend.models.signals.inputs import SignalInputs
from gnn_ascend.models.signals.signal import DenseSignal, Term, TermWeights
from ops_ascend.runtime.transfer import upload

ITEMS_PER_BLOCK = 8192  # cold items whose similarities to a batch's items are held at a time
SAMPLED_ITEMS = 256  # the items among which the size of a column's cosines is measured


class ColdStart(Content):
    """Scores an item that has no training interaction by its similarity to the user's latest 32 items.

    Two items' similarity is the weighted sum of their cosines in the item table's columns. The score is the root mean
    square of those similarities, so one close match counts for more than many loose ones. That ranks new items better
    than the mean does, but costs a product for each of the user's items, which is why other items do without it.
    """

    name = "cold_start"
    decays = False
    first_guess = 2.0  # nothing else brings a cold item into a list

    def __init__(self, inputs: SignalInputs) -> None:
        super().__init__(inputs)
        self._tables: dict[tuple, tuple[scipy.sparse.csr_array, list[scipy.sparse.csr_array]]] = {}

    @cached_property
    def _cold_items(self) -> np.ndarray:
        return np.flatnonzero(self.inputs.log.counts() == 0)

    def has_effect(self) -> bool:
        """Return whether any item has no training interaction."""
        return len(self._cold_items) > 0

    def column_weights(self, content_weights: TermWeights) -> dict[Term, float]:
        """Return how much each column of the item table counts in the similarity of an item with no interactions.

        It starts from `content_weights`, which validation fitted for the content signal. Two related titles have a
        small cosine and two equal brands a cosine of 1, so each weight is divided by its column's typical nonzero
        cosine. Those weights only had to add to what the interactions already tell, and a new item has none. So a
        square root then moves them halfway to equal weights.
        """
        return {term: (weight / self._size_of_matches(term.variant)) ** 0.5 for term, weight in content_weights.items()}

    def _size_of_matches(self, column: str) -> float:
        """Return the mean absolute cosine of sampled pairs of items in a column, with each pair weighted by its own."""
        vectors = self.inputs.content[column]
        stride = max(vectors.shape[0] // SAMPLED_ITEMS, 1)
        sample = scipy.sparse.csr_array(vectors[::stride])
        cosines = np.abs(scipy.sparse.triu(sample @ sample.T, k=1).data)
        if not cosines.any():
            return 1.0
        return float(np.average(cosines, weights=cosines))

    def item_vectors(self, terms: TermWeights) -> scipy.sparse.csr_array:
        """Return (num_items, width) vectors whose products are the items' similarities under these columns' weights."""
        columns = [self.inputs.content[term.variant] * np.float32(weight**0.5) for term, weight in terms.items()]
        return scipy.sparse.hstack([scipy.sparse.csr_array(column) for column in columns], format="csr")

    def _weighted_tables(self, terms: TermWeights) -> tuple[scipy.sparse.csr_array, list[scipy.sparse.csr_array]]:
        """Return the `item_vectors`, and those of the cold items as (width, items) blocks. They are computed once."""
        key = tuple(terms.items())
        if key not in self._tables:
            vectors = self.item_vectors(terms)
            starts = range(0, len(self._cold_items), ITEMS_PER_BLOCK)
            blocks = [vectors[self._cold_items[start : start + ITEMS_PER_BLOCK]].T.tocsr() for start in starts]
            self._tables[key] = (vectors, blocks)
        return self._tables[key]

    def _latest_shares(self, histories: Histories) -> tuple[np.ndarray, np.ndarray]:
        """Return the (latest,) indices of each user's latest events, and their shares of that user's weight."""
        events = histories.events
        latest = latest_events(histories)
        return latest, shares_of_users(events.places[latest], events.weights[latest])

    def scores(self, histories: Histories, terms: TermWeights) -> Tensor:
        """Return (users, num_items) scores: a cold item's root mean square similarity to a user's items, or else 0."""
        vectors, cold_blocks = self._weighted_tables(terms)
        latest, shares = self._latest_shares(histories)
        history_vectors = vectors[histories.events.items[latest]]
        rows, starts = np.unique(histories.events.places[latest], return_index=True)  # the users who have any item
        mean_squares = []
        for block in cold_blocks:
            squares = np.square((history_vectors @ block).toarray())
            mean_squares.append(np.add.reduceat(squares * shares[:, None].astype(np.float32), starts))
        scores = np.zeros((len(histories.users), histories.num_items), np.float32)
        units = self.inputs.units(histories)[rows, None]
        scores[rows[:, None], self._cold_items] = np.sqrt(np.hstack(mean_squares)) * units
        return upload(torch.from_numpy(scores), histories.device)

    def pair_values(self, histories: Histories, terms: TermWeights, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the signal's score of each (row in the batch, item) pair, (pairs,)."""
        return DenseSignal.pair_values(self, histories, terms, rows, items)

    def sources(self, histories: Histories, terms: TermWeights, item: int) -> np.ndarray | None:
        """Divide the signal among the one user's items, in proportion to their squared similarities to `item`."""
        if item not in self._cold_items:
            return None
        vectors, _ = self._weighted_tables(terms)
        latest, shares = self._latest_shares(histories)
        squares = shares * np.square((vectors[histories.events.items[latest]] @ vectors[[item]].T).toarray().ravel())
        if not squares.any():
            return None
        by_event = np.bincount(latest, squares / np.sqrt(squares.sum()), len(histories.events.items))
        return histories.sum_by_pair(by_event) * self.inputs.units(histories)
