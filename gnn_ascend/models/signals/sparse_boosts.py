"""Find each user's top k under a dot product plus a few boosted items, without a dense matrix of scores.

A cell is an entry of a batch's (users, num_items) score matrix. A user's place is their position in the batch.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.scorers import DotProduct, UserQueries
from ops_ascend.backends.top_k import ItemLists
from ops_ascend.runtime.transfer import upload


class Boosts:
    """What is added to a sparse set of entries (cells) of a batch's (users, num_items) score matrix.

    Args:
        matrix: the (users, num_items) amounts, which may be negative. Its rows are sorted in place.

    Attributes:
        keys: (cells,) each cell's index in the flattened matrix, place * num_items + item, in ascending order.
        places: (cells,) the position of each cell's user in the batch.
        items: (cells,) each cell's item.
        values: (cells,) the float32 amounts.
    """

    def __init__(self, matrix: scipy.sparse.csr_array) -> None:
        matrix.sum_duplicates()
        self.num_users, self.num_items = matrix.shape
        self._offsets = matrix.indptr
        self.places = np.arange(self.num_users).repeat(np.diff(matrix.indptr))
        self.items = matrix.indices
        self.keys = self.places * self.num_items + self.items
        self.values = matrix.data.astype(np.float32, copy=False)

    def find(self, places: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the (n,) indices of n user-item cells among the boosted ones. Any other, or the item -1, gives -1.

        Cell i is the item `items[i]` of the user at position `places[i]` of the batch.
        """
        return np.where(items >= 0, _find_sorted(self.keys, places * self.num_items + items), -1)

    def at(self, indices: np.ndarray) -> np.ndarray:
        """Return the amounts at (n,) indices that `find` gave, with 0 for the index -1."""
        return np.append(self.values, np.float32(0))[indices]

    def graph(self, device: torch.device) -> ops.Graph:
        """Return a graph on `device` with an edge for each cell, from its item to its user. No id is checked."""

        def to_device(ids: np.ndarray) -> Tensor:
            return upload(torch.from_numpy(ids.astype(np.int32)), device)

        offsets, items, places = map(to_device, (self._offsets, self.items, self.places))
        return ops.Graph._from_offsets(offsets, items, self.num_items, dst=places)


def _find_sorted(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each of the (n,) `keys` among the ascending `sorted_keys`, or -1 if it is not there."""
    indices = sorted_keys.searchsorted(keys)
    return np.where(np.append(sorted_keys, -1)[indices] == keys, indices, -1)  # a search past the end reads the -1


def boosted_top_k(
    scorer: DotProduct, queries: UserQueries, boosts: Boosts, k: int, exclude: ItemLists, among: np.ndarray | None
) -> tuple[Tensor, Tensor]:
    """Return the scores and the indices of each user's k best items by user·item + bias + boost, both (users, k).

    Args:
        scorer: has the item vectors and biases.
        queries: holds the batch's (users, dim) user vectors.
        boosts: what is added to a few scores of each user.
        exclude: for each user in the batch, the indices of the items that must not be recommended.
        among: the indices of the only items that may be recommended, or None for all items.
    """
    # The best items are among the boosted ones and the k best of those whose scores no boost lowers.
    excluded_keys = exclude.rows() * boosts.num_items + exclude.items
    is_lowered = boosts.values < 0
    if is_lowered.any():
        places, items = np.divmod(np.union1d(excluded_keys, boosts.keys[is_lowered]), boosts.num_items)
        exclude = ItemLists(places.searchsorted(np.arange(boosts.num_users + 1)), items)
    listed_scores, listed_items = scorer.top_k(queries, k, exclude, among)
    items = listed_items.cpu().numpy()
    places = np.arange(len(items)).repeat(k)
    listed_cells = boosts.find(places, items.ravel())
    scores = listed_scores.cpu().numpy() + boosts.at(listed_cells).reshape(items.shape)

    # A boosted cell is a further candidate if it is not listed yet, and reaches its user's lowest listed score.
    cell_scores = scorer.edge_scores(queries, boosts.graph(listed_scores.device), boosts.items) + boosts.values
    cell_scores[listed_cells[listed_cells >= 0]] = -np.inf
    thresholds = np.maximum(scores.min(1), np.finfo(np.float32).min)  # finite, so that -inf never reaches one
    candidates = np.flatnonzero(cell_scores >= thresholds[boosts.places])
    candidates = candidates[_find_sorted(excluded_keys, boosts.keys[candidates]) < 0]
    if among is not None:
        candidates = candidates[np.isin(boosts.items[candidates], among)]

    places = np.append(places, boosts.places[candidates])
    items = np.append(items, boosts.items[candidates])
    return _top_k_of_each_user(places, np.append(scores, cell_scores[candidates]), items, k)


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
