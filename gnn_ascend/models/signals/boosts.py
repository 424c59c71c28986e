"""The base of scorers that raise a few of each user's scores, such as those of the items that the user already has.

A cell is an entry of a batch's (users, num_items) score matrix. A user's place is their position in the batch.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.scorers import DotProduct, Factors, Scorer
from gnn_ascend.models.signals.timing import HalfLife
from ops_ascend.backends.top_k import ItemLists
from ops_ascend.runtime.transfer import upload

MAX_BATCH_SIZE = 1024  # in users; it bounds the memory of a batch's boosted cells


def batch_graph(
    offsets: np.ndarray, sources: np.ndarray, num_sources: int, device: torch.device, destinations: Any = None
) -> ops.Graph:
    """Build a graph on `device` for one batch, from edges in CSR form by destination, without checking the ids.

    Args:
        offsets: (destinations + 1,) where each destination's edges start.
        sources: (edges,) each edge's source, below `num_sources`.
        destinations: (edges,) each edge's destination, if the caller has them. Otherwise they follow from `offsets`.
    """

    def to_device(ids: np.ndarray) -> Tensor:
        return upload(torch.from_numpy(ids.astype(np.int32)), device)

    dst = None if destinations is None else to_device(destinations)
    return ops.Graph._from_offsets(to_device(offsets), to_device(sources), num_sources, dst=dst)


class ScoreCells:
    """A sparse set of entries (cells) of the (users, num_items) score matrix of a batch of `histories`.

    Attributes:
        keys: (cells,) each cell's index in the flattened matrix, place * num_items + item, in ascending order.
        places: (cells,) the position of each cell's user in the batch.
        items: (cells,) each cell's item.
        graph: a graph on the histories' device with an edge for each cell, from its item to its user.
    """

    def __init__(self, keys: np.ndarray, histories: Histories) -> None:
        self.num_items = histories.num_items
        self._padded_keys = np.append(keys, -1)  # a search that ends past the last key reads the -1
        self.keys = self._padded_keys[:-1]
        self.places, self.items = np.divmod(keys, self.num_items)
        offsets = self.places.searchsorted(np.arange(len(histories.users) + 1))
        self.graph = batch_graph(offsets, self.items, self.num_items, histories.device, self.places)

    def find(self, places: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the (n,) indices of n user-item cells in this sparse set. An absent cell, or the item -1, gives -1.

        Cell i is the item `items[i]` of the user at position `places[i]` of the batch.
        """
        keys = places * self.num_items + items
        indices = self.keys.searchsorted(keys)
        is_present = (self._padded_keys[indices] == keys) & (items >= 0)
        return np.where(is_present, indices, -1)


class _BoostedQueries(NamedTuple):
    """A batch of users as a `BoostedScorer` scores them.

    Attributes:
        base: the base scorer's queries.
        cells: the cells whose scores are raised.
        boosts: (cells + 1,) what is added to each cell, at least 0. The last entry is 0, so that the index -1 from
            `cells.find` adds nothing.
    """

    base: Any
    cells: ScoreCells
    boosts: np.ndarray


class BoostedScorer(Scorer):
    """Scores items by a `base` scorer, and adds `strength` times a boost to a few items of each user.

    A subclass defines `boosts`, in which an interaction's weight halves with every `half_life` of its age.

    Attributes:
        is_sparse: whether the base is a dot product, possibly with other boosts. Then single cells can be scored, and
            no dense (users, num_items) matrix is made for the top k.
    """

    def __init__(self, base: Scorer, strength: float, half_life: HalfLife) -> None:
        self.base = base
        self.strength = strength
        self.half_life = half_life
        self.is_sparse: bool = isinstance(base, DotProduct) or (isinstance(base, BoostedScorer) and base.is_sparse)
        self.batch_size = min(base.batch_size, MAX_BATCH_SIZE)
        self.serving_batch_size = min(base.serving_batch_size, MAX_BATCH_SIZE)

    @abstractmethod
    def boosts(self, histories: Histories) -> tuple[ScoreCells, np.ndarray]:
        """Return the user-item cells whose scores rise, and their (cells,) non-negative boosts before `strength`."""

    def queries(self, histories: Histories) -> _BoostedQueries:
        """Compute what scoring a batch of users needs: the base scorer's input, and the boosts to add to its scores.

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.

        Returns:
            A record of `base`, the result of the base scorer's `queries`; `cells`, the user-item pairs whose scores
            rise; and `boosts`, the amount to add to each pair, followed by one 0.
        """
        cells, boosts = histories.cached((type(self), self.half_life), lambda: self.boosts(histories))
        base_queries = self.base.queries(histories)
        return _BoostedQueries(base_queries, cells, np.append(self.strength * boosts, 0).astype(np.float32))

    def scores(self, queries: _BoostedQueries) -> Tensor:
        """Return the base scorer's (users, num_items) scores, plus a boost on a few items of each user.

        Args:
            queries: the base scorer's input for the batch, with the user-item pairs to boost and the amounts to add.
        """
        scores = self.base.scores(queries.base).float().contiguous()
        keys = upload(torch.from_numpy(queries.cells.keys), scores.device)
        boosts = upload(torch.from_numpy(queries.boosts[:-1]), scores.device)
        if self.factors() is None:
            # Scores that do not come from vectors have no known scale, so boosts count in units of the user's best.
            best_scores = scores.amax(1).clamp(min=0)
            boosts = boosts * best_scores.index_select(0, keys // scores.shape[1])
        return scores.view(-1).index_add_(0, keys, boosts).view_as(scores)

    def _cell_scores(self, queries: _BoostedQueries, cells: ScoreCells) -> np.ndarray:
        """Return the boosted (cells,) scores of any set of cells. It needs `is_sparse`."""
        base: Any = self.base
        if isinstance(base, BoostedScorer):
            scores = base._cell_scores(queries.base, cells)
        else:
            scores = base.edge_scores(queries.base, cells.graph, cells.items)
        if cells is queries.cells:
            return scores + queries.boosts[:-1]
        return scores + queries.boosts[queries.cells.find(cells.places, cells.items)]

    def top_k(
        self, queries: _BoostedQueries, k: int, exclude: ItemLists, among: np.ndarray | None
    ) -> tuple[Tensor, Tensor]:
        """Return the scores and the indices of each user's k best items after boosting, both (users, k), best first.

        Args:
            queries: the base scorer's input for the batch, with the user-item pairs to boost and the amounts to add.
            exclude: for each user in the batch, the indices of the items that must not be recommended.
            among: the indices of the only items that may be recommended, or None for all items.
        """
        if not self.is_sparse:
            return super().top_k(queries, k, exclude, among)

        # A boost lowers no score, so the best items are among the base's k best and the boosted ones.
        base_scores, base_items = self.base.top_k(queries.base, k, exclude, among)
        scores = base_scores.cpu().numpy()
        items = base_items.cpu().numpy()
        places = np.arange(len(items)).repeat(k)
        cells = queries.cells
        listed_cells = cells.find(places, items.ravel())
        scores = scores + queries.boosts[listed_cells].reshape(scores.shape)

        # A boosted cell is a further candidate if it is not listed yet, and reaches its user's lowest listed score.
        cell_scores = self._cell_scores(queries, cells)
        cell_scores[listed_cells[listed_cells >= 0]] = -np.inf
        thresholds = np.maximum(scores.min(1), np.finfo(np.float32).min)  # finite, so that -inf never reaches one
        candidates = np.flatnonzero(cell_scores >= thresholds[cells.places])
        candidates = _allowed_candidates(cells, candidates, exclude, among)

        places = np.append(places, cells.places[candidates])
        items = np.append(items, cells.items[candidates])
        return _top_k_of_each_user(places, np.append(scores, cell_scores[candidates]), items, k)

    def pair_scores(self, queries: _BoostedQueries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the base scorer's score plus any boost for chosen user-item pairs, (pairs,).

        Args:
            queries: the base scorer's input for the batch, with the user-item pairs to boost and the amounts to add.
            rows: (pairs,) the position of each pair's user in the batch.
            items: (pairs,) each pair's item index.
        """
        if not self.is_sparse:
            return super().pair_scores(queries, rows, items)
        return self.base.pair_scores(queries.base, rows, items) + queries.boosts[queries.cells.find(rows, items)]

    def can_rank(self, histories: Histories, queries: _BoostedQueries) -> np.ndarray:
        """Return a (users,) mask of the users whom the base scorer can rank items for."""
        return self.base.can_rank(histories, queries.base)

    def allow_histories(self, sample: Histories) -> None:
        """Prepare the base scorer for histories with added interactions. The boosts need no preparation."""
        self.base.allow_histories(sample)

    def factors(self) -> Factors | None:
        """Return the base scorer's vectors and biases. They leave the boosts out."""
        return self.base.factors()

    def popularity(self) -> np.ndarray | None:
        """Return the counts by which the base scorer orders the items for an unknown user."""
        return self.base.popularity()


def _allowed_candidates(
    cells: ScoreCells, candidates: np.ndarray, exclude: ItemLists, among: np.ndarray | None
) -> np.ndarray:
    """Return the `candidates`, indices into `cells`, that `exclude` does not forbid and that `among` allows."""
    excluded_keys = np.append(exclude.rows() * cells.num_items + exclude.items, -1)  # -1 for a search past the end
    keys = cells.keys[candidates]
    is_excluded = excluded_keys[excluded_keys[:-1].searchsorted(keys)] == keys
    candidates = candidates[~is_excluded]
    if among is not None:
        candidates = candidates[np.isin(cells.items[candidates], among)]
    return candidates


def _top_k_of_each_user(places: np.ndarray, scores: np.ndarray, items: np.ndarray, k: int) -> tuple[Tensor, Tensor]:
    """Return the (users, k) best scores and their items, from flat candidates. Ties go to the lower item.

    Args:
        places: (candidates,) the position of each candidate's user in the batch. Every user has at least k.
        scores: (candidates,) float32 scores.
        items: (candidates,) item indices.
    """
    # One sort of int64 keys is faster than a lexsort. A key has the score in its high half and the item in its low.
    bits = (scores + 0).view(np.int32).astype(np.int64)  # adding 0 turns -0.0 into 0.0, so that the two tie
    bits ^= (bits >> 31) & 0x7FFFFFFF  # with negative floats' magnitudes flipped, the integers sort as the floats do
    order = np.argsort((~bits << 32) | (items & 0xFFFFFFFF))  # ~ puts the highest score first

    place_type = np.uint16 if places.max() < 2**16 else np.int64  # NumPy sorts 16-bit keys by radix, in linear time
    order = order[np.argsort(places.astype(place_type)[order], kind="stable")]
    counts = np.bincount(places)
    starts = counts.cumsum() - counts
    best = order[starts[:, None] + np.arange(k)]
    return torch.from_numpy(scores[best]), torch.from_numpy(items[best])
