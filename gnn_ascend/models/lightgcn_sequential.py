"""LightGCN with a graph of transitions between items: what followed what, in the same user's rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from gnn_ascend.errors import InputError, require_at_least, require_at_most
from gnn_ascend.models.core.histories import Events
from gnn_ascend.models.lightgcn import LightGCN
from gnn_ascend.models.signals.transitions import TransitionTable

ROWS_PER_BASKET = 2  # of the window. A row is linked to at most that many later rows, however large the baskets
SPARE = 4  # times as many links as are kept in the end, while the log is read in blocks


class SequentialLightGCN(LightGCN):
    """An item's score gains from the links that lead to it from the user's latest items; see `Timing.transitions`.

    Args:
        window: the baskets after a row that count as following it, each by 1 / its distance. A basket's own items
            follow each other, both ways.
        backward: the share of a transition that counts the other way too.
        links: the strongest ones that each item keeps.
        damping: a link is divided by its source's count^0.5 and by its target's count^damping.
    """

    # Transitions are such a product, on a graph for one batch.
    operators = (*LightGCN.operators, "SparseRows", "gsddmm")
    uses = ("relations", "sequences")
    linked_items: Tensor
    link_weights: Tensor

    def __init__(
        self, *args: Any, window: int = 10, backward: float = 0.25, links: int = 32, damping: float = 0.2, **rest: Any
    ) -> None:
        super().__init__(*args, **rest)
        require_at_least(1, {"model.window": window, "model.links": links})
        require_at_least(0, {"model.backward": backward, "model.damping": damping})
        require_at_most(1000, {"model.window": window, "model.links": links})
        self.window, self.backward, self.damping = window, backward, damping
        self.register_buffer("linked_items", torch.zeros(self.num_items, links, dtype=torch.int32))
        self.register_buffer("link_weights", torch.zeros(self.num_items, links))

    def _counted(self, events: Events) -> scipy.sparse.csr_array:
        """(items, items) sums of those rows' transitions."""
        items, baskets, shape = events.items.astype(np.int32), events.baskets(), (self.num_items, self.num_items)
        roots, parts = np.sqrt(events.weights, dtype=np.float32), []
        for ahead in range(1, ROWS_PER_BASKET * self.window + 1):
            gaps = baskets[ahead:] - baskets[:-ahead]
            linked = (events.places[ahead:] == events.places[:-ahead]) & (items[ahead:] != items[:-ahead])
            first = np.flatnonzero(linked & (gaps <= self.window))
            gaps, ends = gaps[first], (items[first], items[first + ahead])
            weights = roots[first] * roots[first + ahead] / np.maximum(gaps, 1, dtype=np.float32)
            together = (gaps == 0) * np.float32((1 - self.backward) / 2)
            parts += [(weights * (1 - together), *ends), (weights * (self.backward + together), *ends[::-1])]
        weights, src, dst = map(np.concatenate, zip(*parts, strict=True))
        return scipy.sparse.csr_array((weights, (src, dst)), shape)

    def fit(self) -> None:
        """Count the log's transitions, and keep each item's strongest.

        It takes the memory of one block of rows and of a few times the links, whatever the length of the log.
        """
        sequences = self.model_data.sequences
        if sequences is None:
            raise InputError(f"{type(self).__name__} needs the log's rows in model_data.sequences")
        counts = sequences.counts()
        most, counts = self.link_weights.shape[1], counts / np.median(counts[counts > 0])
        damped = np.where(counts > 0, counts, 1).astype(np.float32) ** -self.damping
        total = None
        for events in sequences.blocks():
            counted = self._counted(events)
            counted.data *= damped[counted.indices]
            total = counted if total is None else _strongest(total, SPARE * most) + counted
        assert total is not None
        kept = _strongest(total, most).tocoo()
        weights = kept.data / np.sqrt(counts[kept.row])
        firsts = kept.row.searchsorted(kept.row)
        best = np.maximum.reduceat(weights, np.unique(firsts)) if len(weights) else np.ones(1)
        for table, values in ((self.linked_items, kept.col), (self.link_weights, weights / best.mean())):
            filled = np.zeros(table.shape, values.dtype)
            filled[kept.row, np.arange(len(firsts)) - firsts] = values
            table.copy_(torch.from_numpy(filled))

    def links(self) -> TransitionTable:
        return TransitionTable(self.linked_items.cpu().numpy(), self.link_weights.cpu().numpy())


def _strongest(matrix: scipy.sparse.csr_array, most: int) -> scipy.sparse.csr_array:
    """The highest entries of each row. Ties go to the lower column."""
    matrix.sort_indices()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order = np.argsort(rows << 32 | (2**31 - 1 - matrix.data.view(np.int32)), kind="stable")
    matrix.data[order[np.arange(len(order)) - matrix.indptr[rows] >= most]] = 0
    matrix.eliminate_zeros()
    return matrix
