"""Exact top-k selection and inner product search, from torch operators that are native on an NPU."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ops_ascend.graph.indexing import assign
from ops_ascend.runtime.transfer import upload

ITEMS_PER_BLOCK = 32  # `top_k` keeps or discards this many items together, by their maximum
MAX_SCORES = 2**26  # the most scores that are held at a time: 256 MiB of float32
MOST_QUERIES = 256  # the most queries in one matrix product


class ItemLists(NamedTuple):
    """A list of items for each query or user, in CSR form on the host.

    List r is `items[offsets[r]:offsets[r + 1]]`, in ascending order. Both arrays are int64.
    """

    offsets: np.ndarray
    items: np.ndarray

    def rows(self) -> np.ndarray:
        """Return, for each entry of `items`, the index of the list that holds it."""
        num_lists = len(self.offsets) - 1
        return np.repeat(np.arange(num_lists), np.diff(self.offsets))

    def part(self, start: int, stop: int) -> ItemLists:
        """Return the lists of the queries or users `start:stop`, renumbered from 0. `stop` may lie past the end."""
        offsets = self.offsets[start : stop + 1]
        return ItemLists(offsets - offsets[0], self.items[offsets[0] : offsets[-1]])


class Search(Protocol):
    """An index of item vectors and biases for exact top-k search, made by `Backend.search`. Threads may share one."""

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        """Find for each query the k items with the highest `query · item + bias`. Ties go to the lower item.

        Args:
            queries: (n, dim) finite float32 vectors, with n >= 1.
            k: from 1 to the number of items.
            exclude: for each query, the items that it must not get.
            among: the only items that any query may get, or None for all.
            batch_size: the most queries whose scores may be held at a time.

        Returns:
            float32 scores and int64 items, both (n, k) and best first. A query that runs out of items gets -inf and -1.
        """


def queries_per_batch(num_items: int, most: int = MOST_QUERIES) -> int:
    """Return how many queries to score against all items at once: from 1 to `most`, as far as `MAX_SCORES` allows."""
    return max(1, min(most, MAX_SCORES // max(num_items, 1)))


def hide(scores: Tensor, exclude: ItemLists, among: np.ndarray | None) -> Tensor:
    """Set the scores of the items that a query must not get to -inf, in place, and return the scores.

    Args:
        scores: contiguous (num_queries, num_items).
        exclude: for each query, the items to hide from it.
        among: the only items that any query may get, or None for all.
    """
    num_items = scores.shape[1]
    if among is not None:
        is_hidden = np.ones(num_items, bool)
        is_hidden[among] = False
        scores.masked_fill_(upload(torch.from_numpy(is_hidden), scores.device), -math.inf)
    flat_indices = upload(torch.from_numpy(exclude.rows() * num_items + exclude.items), scores.device)
    return assign(scores.view(-1), flat_indices, -math.inf).view_as(scores)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the k highest of each query's contiguous (num_queries, num_items) scores, and their items.

    Both results are (num_queries, k), best first. Unlike in `torch.topk`, ties go to the lower item.

    Items are taken in blocks of `ITEMS_PER_BLOCK` (32). The k best items lie in the k blocks with the highest maxima,
    and a maximum is far cheaper than a selection. So only the items of those blocks take part in the selection.
    """
    padding = -scores.shape[1] % ITEMS_PER_BLOCK
    if padding:
        scores = F.pad(scores, (0, padding), value=-math.inf)
    blocks = scores.view(len(scores), -1, ITEMS_PER_BLOCK)
    best_blocks = _best_columns(blocks.amax(2), min(k, blocks.shape[1])).unsqueeze(2)
    candidate_scores = blocks.gather(1, best_blocks.expand(-1, -1, ITEMS_PER_BLOCK)).flatten(1)
    candidate_items = (best_blocks * ITEMS_PER_BLOCK + torch.arange(ITEMS_PER_BLOCK, device=scores.device)).flatten(1)

    # Candidates are in the order of their items, so a stable sort keeps the lower item first in a tie.
    best = _best_columns(candidate_scores, k)
    best_scores, order = candidate_scores.gather(1, best).sort(dim=1, descending=True, stable=True)
    return best_scores, candidate_items.gather(1, best.gather(1, order))


def _best_columns(scores: Tensor, k: int) -> Tensor:
    """Return the columns of each row's k highest scores, in ascending order. Ties go to the lower column."""
    num_columns = scores.shape[1]
    # `topk` breaks ties as it likes, so the first call only finds the k-th highest score.
    threshold = scores.topk(k, sorted=False).values.amin(1, keepdim=True)
    # The second call takes every score above that, and then the equal ones from the left.
    # Priorities and columns are floats, because an NPU sorts integers slowly.
    columns = torch.arange(num_columns, device=scores.device, dtype=torch.float32)
    priorities = torch.where(scores == threshold, -columns, -num_columns)
    priorities = torch.where(scores > threshold, num_columns, priorities)
    return priorities.topk(k, sorted=False).indices.float().sort().values.long()


class DenseSearch:
    """An index for exact top-k search on any device, which scores queries against all items with a matrix product.

    A short batch of queries is padded, so that every product has the same shape and no score depends on the other
    queries.

    Args:
        items: (num_items, dim) finite float32 item vectors.
        bias: (num_items,) what is added to each item's score.
    """

    def __init__(self, items: Tensor, bias: Tensor) -> None:
        # Padding the items to whole blocks once saves `top_k` from padding each batch of scores.
        padding = -len(items) % ITEMS_PER_BLOCK
        self.items = F.pad(items, (0, 0, 0, padding))
        self.bias = F.pad(bias, (0, padding), value=-math.inf)

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        """Find for each query the k items with the highest `query · item + bias`. Ties go to the lower item.

        Args:
            queries: (n, dim) finite float32 vectors, with n >= 1.
            k: from 1 to the number of items.
            exclude: for each query, the items that it must not get.
            among: the only items that any query may get, or None for all.
            batch_size: the most queries whose scores may be held at a time.

        Returns:
            float32 scores and int64 items, both (n, k) and best first. A query that runs out of items gets -inf and -1.
        """
        batch_size = queries_per_batch(len(self.items), min(batch_size, MOST_QUERIES))
        scores_by_batch = []
        items_by_batch = []
        for start in range(0, len(queries), batch_size):
            batch = queries[start : start + batch_size]
            padded_batch = F.pad(batch, (0, 0, 0, batch_size - len(batch)))
            scores = torch.addmm(self.bias, padded_batch, self.items.T)[: len(batch)]
            scores = hide(scores, exclude.part(start, start + batch_size), among)
            best_scores, best_items = top_k(scores, k)
            scores_by_batch.append(best_scores)
            items_by_batch.append(best_items)
        scores = torch.cat(scores_by_batch)
        items = torch.cat(items_by_batch)
        return scores, items.masked_fill_(scores == -math.inf, -1)
