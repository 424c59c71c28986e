"""Each query's best items, from torch operators that are native on an NPU."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ops_ascend.graph.indexing import assign
from ops_ascend.runtime.transfer import upload

BLOCK = 32  # items that one maximum stands for
SCORES = 2**26  # held at a time
MOST_QUERIES = 256  # in one product


class ItemLists(NamedTuple):
    """Compressed rows on the host: row r has the rising `items[offsets[r]:offsets[r + 1]]`. Both are int64."""

    offsets: np.ndarray
    items: np.ndarray

    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def part(self, start: int, stop: int) -> ItemLists:
        offsets = self.offsets[start : stop + 1]
        return ItemLists(offsets - offsets[0], self.items[offsets[0] : offsets[-1]])


class Search(Protocol):
    """Items with a bias each, as a back end lays them out. Threads may share one."""

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        """As `TopKIndex.search`, for at least one query and 1 <= k <= items."""


def queries_per_batch(num_items: int, most: int = MOST_QUERIES) -> int:
    return max(1, min(most, SCORES // max(num_items, 1)))


def _best_columns(scores: Tensor, k: int) -> Tensor:
    """The columns of each row's k highest scores, in rising order. Ties go to the lower column.

    `topk` breaks ties as it likes, so it only finds the threshold. Keys are floats as an NPU sorts integers slowly.
    """
    n = scores.shape[1]
    threshold = scores.topk(k, sorted=False).values.amin(1, keepdim=True)
    columns = torch.arange(n, device=scores.device, dtype=torch.float32)
    keys = torch.where(scores > threshold, n, torch.where(scores == threshold, -columns, -n))
    return keys.topk(k, sorted=False).indices.float().sort().values.long()


def hide(scores: Tensor, exclude: ItemLists, among: np.ndarray | None) -> Tensor:
    """Put -inf, in place, where contiguous (queries, items) scores may not be given."""
    if among is not None:
        barred = np.ones(scores.shape[1], bool)
        barred[among] = False
        scores.masked_fill_(upload(torch.from_numpy(barred), scores.device), -math.inf)
    cells = upload(torch.from_numpy(exclude.rows() * scores.shape[1] + exclude.items), scores.device)
    return assign(scores.view(-1), cells, -math.inf).view_as(scores)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k highest scores and their columns, best first. Ties go to the lower column.

    The k best lie in the k blocks with the highest maxima, and a maximum is far cheaper than a selection.
    """
    if scores.shape[1] % BLOCK:
        scores = F.pad(scores, (0, -scores.shape[1] % BLOCK), value=-math.inf)
    blocks = scores.view(len(scores), -1, BLOCK)
    chosen = _best_columns(blocks.amax(2), min(k, blocks.shape[1]))
    candidates = blocks.gather(1, chosen.unsqueeze(2).expand(-1, -1, BLOCK)).flatten(1)
    columns = (chosen.unsqueeze(2) * BLOCK + torch.arange(BLOCK, device=scores.device)).flatten(1)
    best = _best_columns(candidates, k)
    values, order = candidates.gather(1, best).sort(dim=1, descending=True, stable=True)
    return values, columns.gather(1, best.gather(1, order))


class DenseSearch:
    """Every product has the same shape, so that no score depends on the other queries."""

    def __init__(self, items: Tensor, bias: Tensor) -> None:
        padding = -len(items) % BLOCK
        self.items, self.bias = F.pad(items, (0, 0, 0, padding)), F.pad(bias, (0, padding), value=-math.inf)

    def best(
        self, queries: Tensor, k: int, exclude: ItemLists, among: np.ndarray | None, batch_size: int
    ) -> tuple[Tensor, Tensor]:
        size, found = queries_per_batch(len(self.items), min(batch_size, MOST_QUERIES)), []
        for start in range(0, len(queries), size):
            batch = queries[start : start + size]
            scores = torch.addmm(self.bias, F.pad(batch, (0, 0, 0, size - len(batch))), self.items.T)[: len(batch)]
            found.append(top_k(hide(scores, exclude.part(start, start + size), among), k))
        scores, items = map(torch.cat, zip(*found, strict=True))
        return scores, items.masked_fill_(scores == -math.inf, -1)
