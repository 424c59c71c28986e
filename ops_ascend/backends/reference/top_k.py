"""Each query's best items, by sorting all of its scores."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.top_k import ItemLists, hide


@dataclass(frozen=True)
class SortedSearch:
    items: Tensor
    bias: Tensor

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        scores, items = queries.new_empty(len(queries), k), queries.new_empty(len(queries), k, dtype=torch.int64)
        for row, query in enumerate(queries):
            allowed = hide((self.items @ query + self.bias).unsqueeze(0), exclude.part(row, row + 1), among)[0]
            scores[row], items[row] = (x[:k] for x in allowed.sort(descending=True, stable=True))
        return scores, items.masked_fill_(scores == -torch.inf, -1)
