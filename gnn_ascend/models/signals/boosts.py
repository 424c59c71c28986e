"""Scorers that add to a few of a user's scores: to the items that they have had, or to those that follow them."""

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

_LOW = 2**32 - 1


def batch_graph(
    offsets: np.ndarray, sources: np.ndarray, count: int, device: torch.device, rows: Any = None
) -> ops.Graph:
    """A graph for one batch, from ids that are known to be valid. `rows` are its destinations, if they are at hand."""

    def sent(ids: np.ndarray) -> Tensor:
        return upload(torch.from_numpy(ids.astype(np.int32)), device)

    return ops.Graph._from_offsets(sent(offsets), sent(sources), count, dst=None if rows is None else sent(rows))


class Cells:
    """Some items of each user in a batch. A cell's number is its user's place times the items, plus its item."""

    def __init__(self, numbers: np.ndarray, histories: Histories) -> None:
        self._ended, self.width = np.append(numbers, -1), histories.num_items
        self.numbers = self._ended[:-1]
        self.places, self.items = np.divmod(numbers, self.width)
        offsets = self.places.searchsorted(np.arange(len(histories.users) + 1))
        self.graph = batch_graph(offsets, self.items, self.width, histories.device, self.places)

    def find(self, places: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The index of each of those cells, or -1."""
        numbers = places * self.width + items
        found = self.numbers.searchsorted(numbers)
        return np.where((self._ended[found] == numbers) & (items >= 0), found, -1)


class _Boosts(NamedTuple):
    base: Any  # the base scorer's queries
    cells: Cells
    values: np.ndarray  # at least 0, for each cell and then for the index -1


class Boosted(Scorer):
    """Another scorer's scores plus `strength` times a boost. Over vectors, no table of users by items is made."""

    def __init__(self, base: Scorer, strength: float, half_life: HalfLife) -> None:
        self.base, self.strength, self.half_life = base, strength, half_life
        self.sparse: bool = isinstance(base, DotProduct) or (isinstance(base, Boosted) and base.sparse)
        self.batch_size, self.serving_batch_size = min(base.batch_size, 1024), min(base.serving_batch_size, 1024)

    @abstractmethod
    def boosts(self, histories: Histories) -> tuple[Cells, np.ndarray]: ...

    def queries(self, histories: Histories) -> _Boosts:
        cells, values = histories.derived((type(self), self.half_life), lambda: self.boosts(histories))
        return _Boosts(self.base.queries(histories), cells, np.append(self.strength * values, 0).astype(np.float32))

    def scores(self, queries: _Boosts) -> Tensor:
        scores = self.base.scores(queries.base).float().contiguous()
        cells, values = (
            upload(torch.from_numpy(x), scores.device) for x in (queries.cells.numbers, queries.values[:-1])
        )
        if self.factors() is None:  # such scores have no scale but their own
            values = values * scores.amax(1).clamp(min=0).index_select(0, cells // scores.shape[1])
        return scores.view(-1).index_add_(0, cells, values).view_as(scores)

    def _at(self, queries: _Boosts, cells: Cells) -> np.ndarray:
        """The scores of any cells, where it is `sparse`."""
        base: Any = self.base
        if isinstance(base, Boosted):
            scores = base._at(queries.base, cells)
        else:
            scores = base.cell_scores(queries.base, cells.graph, cells.items)
        own = slice(-1) if cells is queries.cells else queries.cells.find(cells.places, cells.items)
        return scores + queries.values[own]

    def top_k(self, queries: _Boosts, k: int, exclude: ItemLists, among: np.ndarray | None) -> tuple[Tensor, Tensor]:
        """A boost lowers no score, so the best are among the base's best and the boosted items."""
        if not self.sparse:
            return super().top_k(queries, k, exclude, among)
        scores, items = (x.cpu().numpy() for x in self.base.top_k(queries.base, k, exclude, among))
        cells, places, totals = queries.cells, np.arange(len(items)).repeat(k), self._at(queries, queries.cells)
        listed = cells.find(places, items.ravel())
        scores = scores + queries.values[listed].reshape(scores.shape)
        totals[listed[listed >= 0]] = -np.inf
        new = np.flatnonzero(totals >= np.maximum(scores.min(1), np.finfo(np.float32).min)[cells.places])
        barred = np.append(exclude.rows() * cells.width + exclude.items, -1)
        new = new[barred[barred[:-1].searchsorted(cells.numbers[new])] != cells.numbers[new]]
        if among is not None:
            new = new[np.isin(cells.items[new], among)]
        places, items = np.append(places, cells.places[new]), np.append(items, cells.items[new])
        return _first_of_each(places, np.append(scores, totals[new]), items, k)

    def pair_scores(self, queries: _Boosts, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        if not self.sparse:
            return super().pair_scores(queries, rows, items)
        return self.base.pair_scores(queries.base, rows, items) + queries.values[queries.cells.find(rows, items)]

    def can_rank(self, histories: Histories, queries: _Boosts) -> np.ndarray:
        return self.base.can_rank(histories, queries.base)

    def allow_histories(self, sample: Histories) -> None:
        self.base.allow_histories(sample)

    def factors(self) -> Factors | None:
        return self.base.factors()

    def popularity(self) -> np.ndarray | None:
        return self.base.popularity()


def _first_of_each(places: np.ndarray, scores: np.ndarray, items: np.ndarray, k: int) -> tuple[Tensor, Tensor]:
    """Of each place's entries, the k with the highest scores. Ties go to the lower item."""
    bits = (scores + 0).view(np.int32).astype(np.int64)
    order = np.argsort(~(bits ^ (bits >> 31 & 0x7FFFFFFF)) << 32 | items & _LOW)
    order = order[np.argsort(places.astype(np.uint16 if places.max() < 2**16 else np.int64)[order], kind="stable")]
    counts = np.bincount(places)
    best = order[(counts.cumsum() - counts)[:, None] + np.arange(k)]
    return torch.from_numpy(scores[best]), torch.from_numpy(items[best])
