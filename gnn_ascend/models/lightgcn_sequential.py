"""LightGCN with a table of transitions between items: which items followed which in the same user's history."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from gnn_ascend.errors import InputError, require_at_least, require_at_most
from gnn_ascend.models.core.histories import UserEvents
from gnn_ascend.models.lightgcn import LightGCN
from gnn_ascend.models.signals.inputs import TransitionTable

EVENTS_PER_BASKET = 2  # an event is linked to at most this * `window` later events, so that huge baskets stay cheap
SPARE_FACTOR = 4  # while the log is read in blocks, an item keeps this many times `links`, as weak ones may yet grow


class SequentialLightGCN(LightGCN):
    """LightGCN for next-item recommendation: items that tend to follow a user's latest items get a higher score.

    It trains as LightGCN does. Beside that, it counts the transitions between items in users' histories:

        link(i, j) = (Σ 1 / distance over the times that j followed i) / (count_i^0.5 count_j^damping)

    The distance is in baskets, and a basket is the interactions that have the same user and time. An item's score gains
    `model.transitions` times the mean link to it from the user's latest items. The other settings are those of
    `LightGCN`.

    Args:
        window: how many baskets after an interaction count as following it, from 1 to 1000. The items of one basket
            follow each other, both ways.
        backward: the share of a transition that also counts in the opposite direction, from 0.
        links: the number of strongest links that each item keeps, from 1 to 1000.
        damping: the power of its target item's count that a link is divided by, from 0. Higher favours rare items.
    """

    operators = (*LightGCN.operators, "gsddmm")  # which scores the linked items of each batch of users
    uses = ("relations", "sequences")
    linked_items: Tensor  # (num_items, links) the item that each link leads to
    link_weights: Tensor  # (num_items, links) each link's weight; 0 pads an item with fewer links

    def __init__(
        self, *args: Any, window: int = 10, backward: float = 0.25, links: int = 32, damping: float = 0.2, **rest: Any
    ) -> None:
        super().__init__(*args, **rest)
        require_at_least(1, {"model.window": window, "model.links": links})
        require_at_least(0, {"model.backward": backward, "model.damping": damping})
        require_at_most(1000, {"model.window": window, "model.links": links})
        self.window = window
        self.backward = backward
        self.damping = damping
        self.register_buffer("linked_items", torch.zeros(self.num_items, links, dtype=torch.int32))
        self.register_buffer("link_weights", torch.zeros(self.num_items, links))

    def _count_transitions(self, events: UserEvents) -> scipy.sparse.csr_array:
        """Return the weighted (num_items, num_items) counts of the transitions in events sorted by user and time."""
        items = events.items.astype(np.int32)
        baskets = events.basket_numbers()
        root_weights = np.sqrt(events.weights, dtype=np.float32)  # a transition has its two events' geometric mean
        parts = []  # of (weights, earlier items, later items)
        for lag in range(1, EVENTS_PER_BASKET * self.window + 1):  # pairs each event with the one `lag` rows later
            distances = baskets[lag:] - baskets[:-lag]
            is_transition = events.places[lag:] == events.places[:-lag]
            is_transition &= items[lag:] != items[:-lag]
            is_transition &= distances <= self.window
            earlier = np.flatnonzero(is_transition)
            distances = distances[earlier]
            weights = root_weights[earlier] * root_weights[earlier + lag] / np.maximum(distances, 1, dtype=np.float32)
            # Transitions within a basket are counted apart, in a second table to the right of the first.
            columns = items[earlier + lag] + (distances == 0) * np.int32(self.num_items)
            parts.append((weights, items[earlier], columns))
        weights, rows, columns = map(np.concatenate, zip(*parts, strict=True))
        counts = _summed(weights, rows, columns, (self.num_items, 2 * self.num_items))
        between_baskets = counts[:, : self.num_items]
        within_baskets = counts[:, self.num_items :] * np.float32((1 + self.backward) / 2)  # a basket has no order
        backward = between_baskets * np.float32(self.backward) + within_baskets
        return between_baskets + within_baskets + backward.T.tocsr()

    def fit(self) -> None:
        """Count which items follow which in the training interactions, and store each item's strongest successors.

        Each item keeps `model.links` of them. The interactions are read in blocks, so the memory is that of one block
        and of about four times the stored table, however many interactions there are.
        """
        sequences = self.model_data.sequences
        if sequences is None:
            raise InputError(f"{type(self).__name__} needs the log's rows in model_data.sequences")
        num_links = self.link_weights.shape[1]
        counts = sequences.counts()
        counts = counts / np.median(counts[counts > 0])
        target_factors = np.where(counts > 0, counts, 1).astype(np.float32) ** -self.damping

        total = None
        for events in sequences.blocks():
            transitions = self._count_transitions(events)
            transitions.data *= target_factors[transitions.indices]
            if total is None:
                total = transitions
            else:
                total = _keep_strongest(total, SPARE_FACTOR * num_links) + transitions
        assert total is not None

        links = _keep_strongest(total, num_links).tocoo()
        # The source's count scales a whole row, so it can wait until the row's strongest links are chosen.
        self._store_links(links.row, links.col, links.data / np.sqrt(counts[links.row]))

    def _store_links(self, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Fill the two link tables from (links,) columns that are sorted by source item."""
        row_starts = sources.searchsorted(sources)
        if len(weights):
            # An item's strongest link is 1 on average, so that `model.transitions` means the same on any data.
            weights = weights / np.maximum.reduceat(weights, np.unique(row_starts)).mean()
        columns = np.arange(len(sources)) - row_starts
        for table, values in ((self.linked_items, targets), (self.link_weights, weights)):
            padded = np.zeros(table.shape, values.dtype)
            padded[sources, columns] = values
            table.copy_(torch.from_numpy(padded))

    def links(self) -> TransitionTable:
        """Return each item's strongest links to the items that follow it, as `fit` counted them."""
        return TransitionTable(self.linked_items.cpu().numpy(), self.link_weights.cpu().numpy())


def _summed(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    """Return the sparse matrix in which the values at equal (row, column) positions are added up."""
    # Entries that come in the order of their columns spare SciPy a sort of each row, which is most of its time.
    by_column = scipy.sparse.csr_array((values, columns, np.arange(len(values) + 1)), (len(values), shape[1])).tocsc()
    sorted_columns = np.arange(shape[1], dtype=columns.dtype).repeat(np.diff(by_column.indptr))
    return scipy.sparse.csr_array((by_column.data, (rows[by_column.indices], sorted_columns)), shape)


def _keep_strongest(matrix: scipy.sparse.csr_array, per_row: int) -> scipy.sparse.csr_array:
    """Drop all but the `per_row` highest entries of each row, in place, and return the matrix.

    The entries must be non-negative float32. Ties go to the lower column.
    """
    matrix.sort_indices()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    # Non-negative floats sort as their bits do. So one int64 key sorts by row, and then by descending value.
    keys = (rows << 32) | (2**31 - 1 - matrix.data.view(np.int32))
    starts = matrix.indptr[rows]
    weakest_kept = np.sort(keys)[np.minimum(starts + per_row, matrix.indptr[rows + 1]) - 1]
    is_stronger = keys < weakest_kept
    is_tied = keys == weakest_kept
    ties_before = np.cumsum(is_tied) - is_tied
    places_for_ties = per_row - np.bincount(rows[is_stronger], minlength=matrix.shape[0])
    is_kept = is_stronger | (is_tied & (ties_before - ties_before[starts] < places_for_ties[rows]))
    matrix.data[~is_kept] = 0
    matrix.eliminate_zeros()
    return matrix
