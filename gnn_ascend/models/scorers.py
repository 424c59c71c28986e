"""Scorers turn a batch of users' histories into item scores and top-k recommendations.

Evaluation and serving use the same scorer, so the reported metrics are those of the served recommendations.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import InputError
from gnn_ascend.models.core.fold_in import FoldIn, as_host_array
from gnn_ascend.models.core.fold_in import Folding as Folding
from gnn_ascend.models.core.histories import Histories as Histories
from ops_ascend.backends import backend_for
from ops_ascend.backends.top_k import ItemLists, hide, queries_per_batch, top_k
from ops_ascend.operators.top_k import TopKIndex
from ops_ascend.runtime.transfer import upload

# User vectors (num_users, dim), item vectors (num_items, dim) and item biases (num_items,).
Factors = tuple[Tensor, Tensor, Tensor]

FOLD_IN_TOLERANCE = 0.02  # the relative error that a fold-in may have on trained users; it allows for rounding
LINEAR_TOLERANCE = 1e-3  # the relative error of rounding that a linear filter's sum over items may have
PAIRS_PER_CHUNK = 2**16  # bounds the memory of the vectors that `DotProduct.pair_scores` gathers


def require_finite(*tensors: Tensor) -> None:
    """Raise InputError if a model's output tensors hold NaN or infinity, which would give meaningless predictions."""
    if not all(bool(tensor.sum().isfinite()) for tensor in tensors):
        raise InputError("the model's outputs have become NaN or infinite; lower train.lr")


def gather_scores(scores: Tensor, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return the entries of (users, num_items) scores at (pairs,) rows and items, as an array on the host."""
    flat_indices = upload(torch.from_numpy(rows * scores.shape[1] + items), scores.device)
    return scores.reshape(-1).index_select(0, flat_indices).cpu().numpy()


class Scorer(ABC):
    """Scores all items for a batch of users. A subclass defines `queries` and `scores`.

    No user's result may depend on the other users in the batch.

    Attributes:
        batch_size: the number of users to score at a time in evaluation, unless `eval.batch_size` is set.
        serving_batch_size: the same in a loaded run, where a lone user may cost as much as a whole batch.
        is_dot_product: whether a score is exactly user·item + bias, for the vectors and biases of `factors`.
    """

    batch_size = 64
    serving_batch_size = 16
    is_dot_product = False

    @abstractmethod
    def queries(self, histories: Histories) -> Any:
        """Return what this scorer needs to know about a batch of users, such as their vectors.

        The result may be of any type. It is passed as `queries` to `scores`, `top_k` and `pair_scores`.

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.
        """

    @abstractmethod
    def scores(self, queries: Any) -> Tensor:
        """Return every item's score for each user, (users, num_items), on the histories' device.

        The tensor must be a new one, since callers change it in place.

        Args:
            queries: what this scorer's `queries` method returned for the batch of users.
        """

    def top_k(self, queries: Any, k: int, exclude: ItemLists, among: np.ndarray | None) -> tuple[Tensor, Tensor]:
        """Return the scores and the indices of each user's k best items, both (users, k), best first.

        Where fewer than k items are allowed, the remaining scores are -inf.

        Args:
            queries: what this scorer's `queries` method returned for the batch of users.
            exclude: for each user, the items that must not be recommended.
            among: the only items that may be recommended, or None for all.
        """
        scores = self.scores(queries).float().contiguous()
        return top_k(hide(scores, exclude, among), k)

    def pair_scores(self, queries: Any, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the (pairs,) scores of chosen user-item pairs.

        Args:
            queries: what this scorer's `queries` method returned for the batch of users.
            rows: (pairs,) the position of each pair's user in the batch.
            items: (pairs,) each pair's item index.
        """
        return gather_scores(self.scores(queries), rows, items)

    def can_rank(self, histories: Histories, queries: Any) -> np.ndarray:
        """Return a (users,) mask of the users that the scorer knows anything of. The rest get popular items."""
        return (histories.users >= 0) | histories.extended

    def allow_histories(self, sample: Histories) -> None:
        """Prepare to score users from interactions that training did not see (fold-in), or raise InputError.

        It is called once, before the first request that adds interactions. By default it does nothing.

        Args:
            sample: the training histories of a few trained users, on which the scorer can check its fold-in.
        """

    def factors(self) -> Factors | None:
        """Return the user vectors, item vectors and item biases to export, or None if the scorer has no vectors."""
        return None

    def popularity(self) -> np.ndarray | None:
        """Return the (num_items,) counts that order the items for an unknown user, or None for the training counts."""
        return None

    def sources(self, histories: Histories, item: int) -> np.ndarray | None:
        """Divide one item's score among the items that the user has had, for `run.explain`.

        Args:
            histories: a batch of one user.
            item: the index of the scored item.

        Returns:
            A contribution for each of the user's distinct items, in the order of `histories.lists.items`. What they
            leave of the score is shown without a source. None, the default, if the score cannot be divided so.
        """
        return None


class GraphFilter(Scorer):
    """Scores items by a function of the users' histories alone, with no learned user vectors.

    Args:
        history_scores: maps a graph from items to a batch's users to (users, num_items) scores, as
            `HistoryModel.history_scores` does.
    """

    def __init__(self, history_scores: Callable[[ops.Graph], Tensor], num_items: int) -> None:
        self.history_scores = history_scores
        self.batch_size = queries_per_batch(num_items, Scorer.batch_size)

    def queries(self, histories: Histories) -> Histories:
        """Return the histories themselves, which are all that the filter needs."""
        return histories

    def scores(self, queries: Histories) -> Tensor:
        """Return the filter's (users, num_items) scores, without the rows that pad a short batch."""
        return self.history_scores(queries.graph())[: len(queries.users)]

    def sources(self, histories: Histories, item: int) -> np.ndarray | None:
        """Return the score that each of the one user's items would give `item` alone, if those add up to its score.

        They do for a linear filter. For any other the result is None.
        """
        parts = [np.empty(0)]
        for alone in histories.each_item_alone(self.batch_size):
            parts.append(as_host_array(self.scores(alone)[:, item]))
        contributions = np.concatenate(parts)
        if histories.weights is not None:
            contributions *= histories.weights
        score = float(self.scores(histories)[0, item])
        is_linear = abs(contributions.sum() - score) <= LINEAR_TOLERANCE * np.abs(contributions).sum()
        return contributions if is_linear else None


class UserQueries(NamedTuple):
    """The vectors of a batch of users, which a `DotProduct` scorer multiplies with the item vectors.

    Attributes:
        vectors: (users, dim) float32 user vectors, on the host.
        batch_size: the size of a full batch. A short batch is padded to it, so that its scores are rounded alike.
    """

    vectors: np.ndarray
    batch_size: int


class HostFactors(NamedTuple):
    """User vectors (num_users, dim), item vectors (num_items, dim) and item biases (num_items,) as float32 arrays."""

    users: np.ndarray
    items: np.ndarray
    bias: np.ndarray


class DotProduct(Scorer):
    """Scores an item for a user as user·item + the item's bias.

    A user whose history the caller has extended gets a new vector from the model's fold-in.

    Args:
        factors: user vectors (num_users, dim), item vectors (num_items, dim) and item biases (num_items,).
        folding: returns the model's formula for a user's vector from a history of items, or None if it has none. It is
            called only if a request adds interactions.
        model: the name of the model's class, for error messages.
        first_user: the index of the user whose vector is the first in `factors`. It is 0 unless ranks shard the users.
    """

    batch_size = 2**13
    serving_batch_size = batch_size
    is_dot_product = True

    def __init__(
        self, factors: Factors, folding: Callable[[], Folding | None], model: str, first_user: int = 0
    ) -> None:
        self._factors = factors
        self._make_folding = folding
        self._model_name = model
        self._first_user = first_user
        self._fold_in: FoldIn | None = None

    def factors(self) -> Factors:
        """Return the user vectors, item vectors and item biases that the scores are made of."""
        return self._factors

    @cached_property
    def on_host(self) -> HostFactors:
        """The user vectors, item vectors and item biases as NumPy arrays."""
        return HostFactors(*map(as_host_array, self._factors))

    @cached_property
    def _index(self) -> TopKIndex:
        _, item_vectors, bias = self._factors
        require_finite(item_vectors, bias)
        return TopKIndex(item_vectors, bias)

    def allow_histories(self, sample: Histories) -> None:
        """Prepare to compute user vectors from interactions that training did not see (fold-in).

        Args:
            sample: the training histories of a few trained users, on which the scorer can check its fold-in.

        Raises:
            InputError: if the model has no `folding()`, or if that misses the trained vectors of the users in `sample`
                by over 2%. A subclass that changes how user vectors are made can inherit such a fold-in.
        """
        refusal = f"{self._model_name} cannot fold in a history"
        folding = self._make_folding()
        if folding is None:
            raise InputError(f"{refusal}: it has no folding(). Hide those items with `exclude`, or refit")
        fold_in = FoldIn(folding, self._first_user)
        folded = fold_in.vectors(sample, sample.users >= 0, use_weights=False)
        trained = self.on_host.users[sample.users - self._first_user]
        tolerance = FOLD_IN_TOLERANCE * np.linalg.norm(trained)
        if folded.shape != trained.shape or np.linalg.norm(folded - trained) > tolerance:
            raise InputError(f"{refusal}: its folding() does not give its own users' vectors. Override it")
        self._fold_in = fold_in

    def sources(self, histories: Histories, item: int) -> np.ndarray | None:
        """Return the product of `item`'s vector with what each of the one user's items adds to the user's vector.

        The result is None unless `allow_histories` has succeeded, since the fold-in gives those parts.
        """
        if self._fold_in is None or not len(histories.lists.items):
            return None
        # Training gives every item of a user the same weight in the user's vector.
        return self._fold_in.item_parts(histories, use_weights=histories.extended[0]) @ self.on_host.items[item]

    def with_new_items(self, count: int) -> DotProduct:
        """Return a scorer that also has `count` more items, whose vectors and biases are zeros."""

        def padded(table: Tensor) -> Tensor:
            return torch.cat([table, table.new_zeros(count, *table.shape[1:])])

        def padded_folding() -> Folding | None:
            folding = self._make_folding()
            return None if folding is None else folding._replace(items=padded(folding.items))

        user_vectors, item_vectors, bias = self._factors
        factors = (user_vectors, padded(item_vectors), padded(bias))
        return DotProduct(factors, padded_folding, self._model_name, self._first_user)

    def queries(self, histories: Histories) -> UserQueries:
        """Return the batch's (users, dim) user vectors on the host, with the size of a full batch.

        A user gets their trained vector. If the request added interactions for the user, the vector is computed from
        the whole history instead (fold-in).

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.
        """
        # An unknown user gets the first vector as a placeholder, and `can_rank` sets their result aside.
        vectors = self.on_host.users[np.maximum(histories.users - self._first_user, 0)]
        if histories.extended.any():
            assert self._fold_in is not None  # `allow_histories` comes first
            vectors[histories.extended] = self._fold_in.vectors(histories, histories.extended)
        if not np.isfinite(vectors.sum()):
            require_finite(torch.from_numpy(vectors))
        return UserQueries(vectors, histories.batch_size)

    def can_rank(self, histories: Histories, queries: UserQueries) -> np.ndarray:
        """Return a (users,) mask of the users who have a trained vector, or a folded-in one that is not all zeros."""
        return np.where(histories.extended, queries.vectors.any(1), histories.users >= 0)

    def scores(self, queries: UserQueries) -> Tensor:
        """Return user·item + bias for each user in the batch and every item, (users, num_items).

        Args:
            queries: holds the batch's (users, dim) user vectors.
        """
        _, item_vectors, bias = self._factors
        num_users = len(queries.vectors)
        padded = np.pad(queries.vectors, ((0, queries.batch_size - num_users), (0, 0)))
        user_vectors = upload(torch.from_numpy(padded), item_vectors.device)
        scores = torch.addmm(bias.float(), user_vectors, item_vectors.float().T)
        return scores[:num_users]

    def top_k(
        self, queries: UserQueries, k: int, exclude: ItemLists, among: np.ndarray | None
    ) -> tuple[Tensor, Tensor]:
        """Return the scores and the indices of each user's k best items by user·item + bias, both (users, k).

        Args:
            queries: holds the batch's (users, dim) user vectors.
            exclude: for each user in the batch, the indices of the items that must not be recommended.
            among: the indices of the only items that may be recommended, or None for all items.
        """
        user_vectors = upload(torch.from_numpy(queries.vectors), self._index.device)
        return self._index.search(user_vectors, k, exclude, among, queries.batch_size)

    @cached_property
    def _item_vectors_for_backend(self) -> Tensor:
        """The item vectors as contiguous (num_items, 1, dim) float32, which is how a back end's SDDMM takes them."""
        _, item_vectors, _ = self._factors
        return item_vectors.detach().float().contiguous().unsqueeze(1)

    def edge_scores(self, queries: UserQueries, graph: ops.Graph, items: np.ndarray) -> np.ndarray:
        """Return user·item + bias for each edge of a graph from items to the batch's users, (edges,).

        Args:
            queries: holds the batch's (users, dim) user vectors.
            graph: has an edge for each pair to score, from the item to the user's position in the batch.
            items: (edges,) the edges' sources, on the host.
        """
        user_vectors = upload(torch.from_numpy(queries.vectors), graph.device).unsqueeze(1)
        # The checks of `ops.gsddmm` would cost a lone user more than the work, so this calls the back end itself.
        backend = backend_for(graph.device)
        products = backend.sddmm(graph, "dot", self._item_vectors_for_backend, "src", user_vectors, "dst")
        return products.cpu().numpy().ravel() + self.on_host.bias[items]

    def pair_scores(self, queries: UserQueries, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return user·item + bias for chosen user-item pairs, (pairs,).

        Args:
            queries: holds the batch's (users, dim) user vectors.
            rows: (pairs,) the position of each pair's user in the batch.
            items: (pairs,) each pair's item index.
        """
        _, item_vectors, bias = self.on_host
        products = []
        for start in range(0, max(len(rows), 1), PAIRS_PER_CHUNK):  # no pairs still make one, empty, chunk
            chunk = slice(start, start + PAIRS_PER_CHUNK)
            products.append(
                np.einsum("nd,nd->n", queries.vectors[rows[chunk]], item_vectors[items[chunk]], dtype=np.float64)
            )
        return np.concatenate(products) + bias[items]


class Blend(Scorer):
    """Scores items by the `first` scorer's score plus `weight` times the `second`'s.

    The first scorer alone supplies the exported vectors, and decides which users can be ranked for.
    """

    def __init__(self, first: Scorer, second: Scorer, weight: float) -> None:
        self.first = first
        self.second = second
        self.weight = weight
        self.batch_size = min(first.batch_size, second.batch_size)

    def queries(self, histories: Histories) -> tuple[Any, Any]:
        """Return the first scorer's queries for the batch, and the second's."""
        return self.first.queries(histories), self.second.queries(histories)

    def scores(self, queries: tuple[Any, Any]) -> Tensor:
        """Return the first scorer's (users, num_items) scores plus `weight` times the second's.

        Args:
            queries: the first scorer's and the second scorer's description of the batch of users, from their `queries`.
        """
        first_queries, second_queries = queries
        return self.first.scores(first_queries).add_(self.second.scores(second_queries), alpha=self.weight)

    def can_rank(self, histories: Histories, queries: tuple[Any, Any]) -> np.ndarray:
        """Return a (users,) mask of the batch's users whom the first of the two blended scorers knows anything of.

        Args:
            histories: a batch of users, with their training interactions and any interactions that the request added.
            queries: the first scorer's and the second scorer's description of that batch, from their `queries`.
        """
        first_queries, _ = queries
        return self.first.can_rank(histories, first_queries)

    def allow_histories(self, sample: Histories) -> None:
        """Prepare both blended scorers for interactions that training did not see (fold-in), or raise InputError.

        Args:
            sample: the training histories of a few trained users, on which the scorer can check its fold-in.
        """
        self.first.allow_histories(sample)
        self.second.allow_histories(sample)

    def factors(self) -> Factors | None:
        """Return the first scorer's vectors and biases. They leave the second scorer's part of a score out."""
        return self.first.factors()

    def popularity(self) -> np.ndarray | None:
        """Return the counts by which the first scorer orders the items for an unknown user."""
        return self.first.popularity()
