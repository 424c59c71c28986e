"""Top-k inner product search by a full sort."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.top_k import ItemLists, hide


@dataclass(frozen=True)
class SortedSearch:
    """An index for exact top-k search by `query · item + bias`, which sorts all the scores of one query at a time.

    Attributes:
        items: (num_items, dim) item vectors.
        bias: (num_items,) added to each item's score.
    """

    items: Tensor  # (num_items, dim)
    bias: Tensor  # (num_items,)

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        """Find for each query the k items with the highest `query · item + bias`. Ties go to the lower item id.

        Args:
            queries: (n, dim) finite float32 vectors, with n >= 1.
            k: from 1 to the number of items.
            exclude: for each query, the items that it must not get.
            among: the ids of the only items that any query may get, or None for all.
            batch_size: ignored, since this search scores one query at a time.

        Returns:
            float32 scores and int64 items, both (n, k) and best first. A query that runs out of items gets -inf and -1.
        """
        best_scores = queries.new_empty(len(queries), k)
        best_items = queries.new_empty(len(queries), k, dtype=torch.int64)
        for index, query in enumerate(queries):
            scores = self.items @ query + self.bias
            scores = hide(scores.unsqueeze(0), exclude.part(index, index + 1), among)[0]
            sorted_scores, sorted_items = scores.sort(descending=True, stable=True)
            best_scores[index] = sorted_scores[:k]
            best_items[index] = sorted_items[:k]
        return best_scores, best_items.masked_fill_(best_scores == -torch.inf, -1)
