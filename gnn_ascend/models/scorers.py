"""Scorers: how a ranking model turns users' histories into lists. Evaluation and serving use the same one."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import InputError
from gnn_ascend.models.core.histories import Histories as Histories
from ops_ascend.backends import backend_for
from ops_ascend.backends.top_k import ItemLists, hide, queries_per_batch, top_k
from ops_ascend.operators.top_k import TopKIndex
from ops_ascend.runtime.transfer import upload

Factors = tuple[Tensor, Tensor, Tensor]  # user vectors, item vectors and item biases


def require_finite(*tensors: Tensor) -> None:
    """NaN would otherwise rank, or be classified, as something."""
    if not all(bool(x.sum().isfinite()) for x in tensors):
        raise InputError("the model's outputs have become NaN or infinite; lower train.lr")


class Scorer(ABC):
    """A subclass defines `queries` and `scores`. No user's result may depend on the others in the batch."""

    batch_size = 64  # users at a time, unless eval.batch_size is set
    serving_batch_size = 16  # the same in a loaded run, where a lone user may cost as much as a whole batch
    is_dot_product = False  # whether `factors` give all of a score

    @abstractmethod
    def queries(self, histories: Histories) -> Any:
        """Whatever `scores` needs to know of those users."""

    @abstractmethod
    def scores(self, queries: Any) -> Tensor:
        """New (users, items) scores, on the histories' device."""

    def top_k(self, queries: Any, k: int, exclude: ItemLists, among: np.ndarray | None) -> tuple[Tensor, Tensor]:
        """(users, k) scores and items, best first; -inf where items run out. `among` are the only ones allowed."""
        return top_k(hide(self.scores(queries).float().contiguous(), exclude, among), k)

    def pair_scores(self, queries: Any, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """For pairs of a place in the batch and an item."""
        scores = self.scores(queries)
        cells = upload(torch.from_numpy(rows * scores.shape[1] + items), scores.device)
        return scores.reshape(-1).index_select(0, cells).cpu().numpy()

    def can_rank(self, histories: Histories, queries: Any) -> np.ndarray:
        """Whether it has anything to go on for each user. The others get the most popular items."""
        return (histories.users >= 0) | histories.extended

    def allow_histories(self, sample: Histories) -> None:
        """Called once before any history is extended, with some trained users. It may refuse."""

    def factors(self) -> Factors | None:
        """The vectors to export, if it has any."""
        return None

    def popularity(self) -> np.ndarray | None:
        """What orders the items for a user whom it cannot rank for, if not their training counts."""
        return None

    def wrapped(self, wrap: Callable[[Scorer], Scorer]) -> Scorer:
        """With the part that has the vectors replaced by what `wrap` makes of it."""
        return wrap(self)


class GraphFilter(Scorer):
    """Scores that follow from the histories alone; see `HistoryModel.history_scores`."""

    def __init__(self, history_scores: Callable[[ops.Graph], Tensor], num_items: int) -> None:
        self.history_scores, self.batch_size = history_scores, queries_per_batch(num_items, Scorer.batch_size)

    def queries(self, histories: Histories) -> Histories:
        return histories

    def scores(self, queries: Histories) -> Tensor:
        return self.history_scores(queries.graph())[: len(queries.users)]


class Folding(NamedTuple):
    """How a history gives a user's vector: own + (the sum of its items' rows) / (their number)^power."""

    items: Tensor  # (items, dim)
    power: float = 1.0
    normalised: bool = False  # whether the result is then scaled to length 1
    own: Tensor | None = None  # (users, dim); a new user has none
    others: tuple[Tensor, Tensor] | None = None  # each user's sum and number of rows that are not from a history


def _on_host(x: Tensor) -> np.ndarray:
    return x.detach().float().cpu().numpy()


class _FoldIn:
    """A `Folding` on the host."""

    def __init__(self, folding: Folding) -> None:
        self.power, self.normalised, self.items = folding.power, folding.normalised, _on_host(folding.items)
        self.own = None if folding.own is None else _on_host(folding.own)
        self.others = folding.others and tuple(map(_on_host, folding.others))

    def vectors(self, histories: Histories, chosen: np.ndarray, weighs: bool = True) -> np.ndarray:
        """Of the `chosen` users, who each have an item."""
        (offsets, items), users = histories.lists, histories.users[chosen]
        counts, known = np.diff(offsets), users >= 0
        entries, counts = chosen.repeat(counts), counts[chosen]
        rows = self.items[items[entries]]
        if weighs and histories.weights is not None:
            rows *= histories.weights[entries, None]
        sums = np.add.reduceat(rows, counts.cumsum() - counts, dtype=np.float64)
        if self.others:
            sums, counts = sums + self.others[0][users] * known[:, None], counts + self.others[1][users] * known
        sums /= counts[:, None] ** self.power
        if self.own is not None:
            sums += self.own[users] * known[:, None]
        if self.normalised:
            sums /= np.maximum(np.sqrt(np.square(sums).sum(1, keepdims=True)), 1e-12)
        return sums.astype(np.float32)


class Vectors(NamedTuple):
    rows: np.ndarray
    batch_size: int


class DotProduct(Scorer):
    """user·item + bias. A user whose history was extended gets a vector from the model's `folding`.

    `first_user` is the index of the first user vector, where ranks share the users.
    """

    batch_size = serving_batch_size = 2**13
    is_dot_product = True

    def __init__(
        self, factors: Factors, folding: Callable[[], Folding | None], model: str, first_user: int = 0
    ) -> None:
        self._factors, self._folding, self._model, self._first_user = factors, folding, model, first_user

    def factors(self) -> Factors:
        return self._factors

    @cached_property
    def on_host(self) -> list[np.ndarray]:
        return list(map(_on_host, self._factors))

    @cached_property
    def _index(self) -> TopKIndex:
        require_finite(*self._factors[1:])
        return TopKIndex(*self._factors[1:])

    def allow_histories(self, sample: Histories) -> None:
        """A subclass may change how its users' vectors are made, and inherit a folding that no longer holds."""
        refusal = f"{self._model} cannot fold in a history"
        if (folding := self._folding()) is None:
            raise InputError(f"{refusal}: it has no folding(). Hide those items with `exclude`, or refit")
        self._fold_in = _FoldIn(folding)
        folded, wanted = self._fold_in.vectors(sample, sample.users >= 0, False), self.on_host[0][sample.users]
        if folded.shape != wanted.shape or np.linalg.norm(folded - wanted) > 0.02 * np.linalg.norm(wanted):
            raise InputError(f"{refusal}: its folding() does not give its own users' vectors. Override it")

    def queries(self, histories: Histories) -> Vectors:
        rows = self.on_host[0][np.maximum(histories.users - self._first_user, 0)]
        if histories.extended.any():
            rows[histories.extended] = self._fold_in.vectors(histories, histories.extended)
        if not np.isfinite(rows.sum()):
            require_finite(torch.from_numpy(rows))
        return Vectors(rows, histories.batch_size)

    def can_rank(self, histories: Histories, queries: Vectors) -> np.ndarray:
        return np.where(histories.extended, queries.rows.any(1), histories.users >= 0)

    def scores(self, queries: Vectors) -> Tensor:
        _, items, bias = self._factors
        padded = np.pad(queries.rows, ((0, queries.batch_size - len(queries.rows)), (0, 0)))
        scores = torch.addmm(bias.float(), upload(torch.from_numpy(padded), items.device), items.float().T)
        return scores[: len(queries.rows)]

    def top_k(self, queries: Vectors, k: int, exclude: ItemLists, among: np.ndarray | None) -> tuple[Tensor, Tensor]:
        rows = upload(torch.from_numpy(queries.rows), self._index.device)
        return self._index.search(rows, k, exclude, among, queries.batch_size)

    @cached_property
    def _item_rows(self) -> Tensor:
        """As a back end takes them. The public operator's checks would cost a lone user more than the work."""
        return self._factors[1].detach().float().contiguous().unsqueeze(1)

    def cell_scores(self, queries: Vectors, cells: ops.Graph, items: np.ndarray) -> np.ndarray:
        """For each edge of a graph from items to queries. `items` are its sources, on the host."""
        rows = upload(torch.from_numpy(queries.rows), cells.device)
        products = backend_for(cells.device).sddmm(cells, "dot", self._item_rows, "src", rows.unsqueeze(1), "dst")
        return products.cpu().numpy().ravel() + self.on_host[2][items]

    def pair_scores(self, queries: Vectors, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        _, vectors, bias = self.on_host
        products = [
            np.einsum("nd,nd->n", queries.rows[rows[part]], vectors[items[part]], dtype=np.float64)
            for part in (slice(start, start + 2**16) for start in range(0, max(len(rows), 1), 2**16))
        ]
        return np.concatenate(products) + bias[items]


class Blend(Scorer):
    """One scorer's scores plus `weight` times another's. The first has the vectors."""

    def __init__(self, first: Scorer, second: Scorer, weight: float) -> None:
        self.first, self.second, self.weight = first, second, weight
        self.batch_size = min(first.batch_size, second.batch_size)

    def queries(self, histories: Histories) -> tuple[Any, Any]:
        return self.first.queries(histories), self.second.queries(histories)

    def scores(self, queries: tuple[Any, Any]) -> Tensor:
        return self.first.scores(queries[0]).add_(self.second.scores(queries[1]), alpha=self.weight)

    def can_rank(self, histories: Histories, queries: tuple[Any, Any]) -> np.ndarray:
        return self.first.can_rank(histories, queries[0])

    def allow_histories(self, sample: Histories) -> None:
        self.first.allow_histories(sample)
        self.second.allow_histories(sample)

    def factors(self) -> Factors | None:
        return self.first.factors()

    def popularity(self) -> np.ndarray | None:
        return self.first.popularity()

    def wrapped(self, wrap: Callable[[Scorer], Scorer]) -> Scorer:
        blend = copy.copy(self)
        blend.first = wrap(self.first)
        return blend


class BlendCandidates(Blend):
    """Scores a batch once and ranks it for each weight, so its lists are (weights, users, k)."""

    def __init__(self, first: Scorer, second: Scorer, weights: Sequence[float]) -> None:
        super().__init__(first, second, 0)
        self.weights = weights

    def top_k(self, queries: Any, k: int, exclude: ItemLists, among: np.ndarray | None) -> tuple[Tensor, Tensor]:
        first = hide(self.first.scores(queries[0]), exclude, among)
        second = self.second.scores(queries[1]).contiguous()
        lists = (top_k(first.add(second, alpha=weight), k) for weight in self.weights)
        scores, items = map(torch.stack, zip(*lists, strict=True))
        return scores, items
