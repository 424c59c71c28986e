"""Top-k inner product search by a full sort."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.top_k import ItemLists, hide


@dataclass(frozen=True)
class SortedSearch:
    """A `Search` that takes one query at a time, and sorts all of its scores."""

    items: Tensor  # (num_items, dim)
    bias: Tensor  # (num_items,)

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        """Return each query's k best scores and items; see `Search.best`."""
        best_scores = queries.new_empty(len(queries), k)
        best_items = queries.new_empty(len(queries), k, dtype=torch.int64)
        for index, query in enumerate(queries):
            scores = self.items @ query + self.bias
            scores = hide(scores.unsqueeze(0), exclude.part(index, index + 1), among)[0]
            sorted_scores, sorted_items = scores.sort(descending=True, stable=True)
            best_scores[index] = sorted_scores[:k]
            best_items[index] = sorted_items[:k]
        return best_scores, best_items.masked_fill_(best_scores == -torch.inf, -1)
