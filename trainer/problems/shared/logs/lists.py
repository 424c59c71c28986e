"""Make users' top-k recommendations from a scorer. Evaluation and serving both use this loop, so they agree.

A "position" is a user's index within a request, and "keys" are the sorted keys of `trainer.problems.histories`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.pairs import NO_KEYS, first_of, pack, second_of
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Model
from gnn_ascend.models.core.histories import UserEvents
from gnn_ascend.models.scorers import Histories, Scorer
from ops_ascend.backends.top_k import ItemLists
from trainer.problems.histories import ItemsByUser, as_item_lists, sorted_unique, union
from trainer.problems.shared.logs.training_log import NO_EVENTS, TrainingLog

FOLD_IN_CHECK_USERS = 64  # trained users on whom a scorer checks that fold-in reproduces their vectors
EXPORT_BATCH = 4096  # users at a time, when all users' vectors are computed
Batches = Iterable[tuple[slice, Histories]]  # each batch's positions in the request, and its users' histories


def _keys_of(events: UserEvents) -> np.ndarray:
    """Return the distinct (position, item) keys of the events."""
    if not len(events.items):
        return NO_KEYS
    return sorted_unique(pack(events.places, events.items))


def takes_relations(model: Model | type[Model]) -> bool:
    """Return whether a model, or its class, uses side information such as user-user or item-genre relations."""
    return "relations" in model.uses or "metapaths" in model.uses


def indices_in_relations(data: Interactions, kind: str) -> np.ndarray:
    """Return the indices, with repeats, of the model's users or items that appear in a side relation.

    Args:
        kind: "user" or "item".
    """
    if not isinstance(data, Network):
        return NO_KEYS
    columns = [NO_KEYS]
    for name, pairs in data.relations.items():  # a name gives its columns' node types, as in "item-genre"
        is_of_kind = [node_type == kind for node_type in name.split("-")]
        columns.append(pairs[:, is_of_kind].ravel())
    indices = np.concatenate(columns)
    count = data.num_users if kind == "user" else data.num_items
    return indices[indices < count]


class _Popularity(NamedTuple):
    """The items ordered by popularity."""

    order: np.ndarray  # all items, the most popular first
    ranks: np.ndarray  # each item's index in `order`
    counts: np.ndarray | None  # held so that no other array can get its `id`, which is the key in the cache


class ListMaker:
    """Makes top-k recommendations with any scorer. It supplies users' histories, and popular items as the fallback.

    Args:
        users: the range of users that it serves. The index -1 stands for an unknown user.
        known_without_pairs: users whom the model knows even if they have no training pair.

    Attributes:
        train_items: each served user's training items.
        log: the training interactions, with their times and weights.
        is_known: by user index, whether the model learned anything of the user. The last entry, for -1, is False.
    """

    def __init__(self, data: Interactions, device: torch.device, users: range, known_without_pairs: np.ndarray) -> None:
        self.data = data
        self.device = device
        self.train_items = ItemsByUser([data.train], users)
        self.log = TrainingLog(data)
        self.is_known = np.zeros(users.stop + 1, bool)
        self.is_known[users.start : -1] = self.train_items.counts() > 0
        self.is_known[known_without_pairs[known_without_pairs < users.stop]] = True
        self._popularity_cache: dict[int, _Popularity] = {}

    def histories(self, users: np.ndarray, added: UserEvents, batch_size: int) -> Histories:
        """Return the histories of one batch of users, for a scorer: their training interactions and the `added` ones.

        The `Histories` read each user's items, and their times and weights, only when a scorer asks for them.

        Args:
            users: (users,) indices, with -1 for an unknown user.
            added: new interactions, whose `places` are positions in `users`.
            batch_size: the size of a full batch, to which a scorer pads its products. `users` may be fewer.
        """
        is_extended = np.zeros(len(users), bool)
        is_extended[added.places] = True
        known_users = np.where(self.is_known[users], users, -1)
        is_weighted = self.data.has_column("weights") or (len(added.items) > 0 and bool((added.weights != 1).any()))

        # Items and events are read only if the scorer asks for them. A plain dot product does not.
        def read_items() -> ItemLists:
            return as_item_lists(union(self.train_items.keys(users), _keys_of(added)), len(users))

        read_events = partial(self.log.events_of, users, added)
        return Histories(
            known_users, is_extended, self.data.num_items, batch_size, self.device, is_weighted, read_items, read_events
        )

    def sample_histories(self) -> Histories:
        """Return the histories of the first 64 users who have training items, for a scorer to check its fold-in.

        Fold-in computes a user's vector from a history, so on these users it should give the trained vectors.
        """
        users = self.train_items.first_user + np.flatnonzero(self.train_items.counts())[:FOLD_IN_CHECK_USERS]
        return self.histories(users, NO_EVENTS, len(users))

    def batches(self, users: np.ndarray, added: UserEvents, batch_size: int) -> Batches:
        """Cut `users` into batches, and yield each batch's slice of `users` with the histories that a scorer takes.

        Args:
            users: (users,) indices, with -1 for an unknown user.
            added: new interactions that extend the users' histories. Their `places` are positions in `users`.
        """
        for start in range(0, len(users), batch_size):
            part = slice(start, start + batch_size)
            added_to_batch = added.part(part) if len(added.items) else added
            yield part, self.histories(users[part], added_to_batch, batch_size)

    def all_histories(self) -> Iterator[Histories]:
        """Yield the training histories of all of the model's users, a batch at a time."""
        for _, histories in self.batches(np.arange(self.data.num_users), NO_EVENTS, EXPORT_BATCH):
            yield histories

    def best(
        self,
        scorer: Scorer,
        users: np.ndarray,
        k: int,
        excluded: np.ndarray,
        batch_size: int,
        added: UserEvents = NO_EVENTS,
        among: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and the indices of each user's top-k items.

        A user whom the scorer cannot rank for gets the most popular items, with NaN as their scores.

        Args:
            users: (users,) indices, with -1 for an unknown user.
            excluded: the pairs that must not be recommended, as sorted int64 keys, `position << 32 | item`, where the
                position is the user's index in `users`.
            batch_size: the number of users to score at a time.
            added: new interactions that extend the users' histories.
            among: the only items that may be recommended, or None for all.

        Returns:
            Two (users, at most k) arrays, best first, padded with -inf and -1.

        Raises:
            InputError: if the model gives a score of NaN or +inf.
        """
        k = min(k, self.data.num_items if among is None else len(among))
        if k == 0 or len(users) == 0:
            return np.empty((len(users), 0), np.float32), np.empty((len(users), 0), np.int64)

        excluded_lists = as_item_lists(excluded, len(users))
        can_rank = np.empty(len(users), bool)
        results = []
        for part, histories in self.batches(users, added, batch_size):
            queries = scorer.queries(histories)
            can_rank[part] = scorer.can_rank(histories, queries)
            results.append(scorer.top_k(queries, k, excluded_lists.part(part.start, part.stop), among))
        if len(results) == 1:
            scores, items = (tensor.cpu().numpy() for tensor in results[0])
        else:
            scores, items = (torch.cat(tensors).cpu().numpy() for tensors in zip(*results, strict=True))

        # NaN fails both comparisons. The first is a cheap test that nearly always settles the matter.
        if not (scores.max() < np.inf or (scores[can_rank] < np.inf).all()):
            raise InputError("the model's scores have become NaN or infinite; lower train.lr")
        if not can_rank.all():
            popular = self.most_popular(np.flatnonzero(~can_rank), k, excluded, among, scorer.popularity())
            items[~can_rank] = popular
            scores[~can_rank] = np.where(popular < 0, -np.inf, np.nan)
        items[scores == -np.inf] = -1
        return scores, items

    def pair_scores(
        self,
        scorer: Scorer,
        users: np.ndarray,
        positions: np.ndarray,
        items: np.ndarray,
        batch_size: int,
        added: UserEvents,
    ) -> np.ndarray:
        """Return the (pairs,) scores of user-item pairs. An unknown item, or a user the scorer lacks, gives NaN.

        Args:
            users: (users,) the users' indices, with -1 for an unknown user.
            positions: (pairs,) the position in `users` of each pair's user.
            items: (pairs,) each pair's item index, or -1 for an unknown item.
            batch_size: the number of users to score at a time.
            added: new interactions that extend the users' histories. Their `places` are positions in `users`.
        """
        scores = np.full(len(items), np.nan, np.float32)
        order = np.flatnonzero(items >= 0)
        order = order[positions[order].argsort()]
        batch_starts = np.arange(batch_size, len(users), batch_size)
        pairs_by_batch = np.split(order, positions[order].searchsorted(batch_starts))
        for (part, histories), pairs in zip(self.batches(users, added, batch_size), pairs_by_batch, strict=False):
            queries = scorer.queries(histories)
            rows = positions[pairs] - part.start
            can_rank = scorer.can_rank(histories, queries)[rows]
            scores[pairs] = np.where(can_rank, scorer.pair_scores(queries, rows, items[pairs]), np.nan)
        return scores

    def rerank(
        self, scorer: Scorer, users: np.ndarray, k: int, candidates: np.ndarray, batch_size: int, added: UserEvents
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and the indices of the top k among each user's own candidate items.

        A user whom the scorer cannot rank for gets the candidates by popularity, with NaN as their scores.

        Args:
            users: (users,) indices, with -1 for an unknown user.
            candidates: the pairs to choose among, as sorted int64 keys, `position << 32 | item`, where the position is
                the user's index in `users`.
            batch_size: the number of users to score at a time.
            added: new interactions that extend the users' histories.

        Returns:
            Two (users, k) arrays, best first, padded with -inf and -1.
        """
        positions = first_of(candidates)
        items = second_of(candidates)
        scores = self.pair_scores(scorer, users, positions, items, batch_size, added)
        popularity_ranks = self._popularity(scorer.popularity()).ranks
        sort_keys = np.where(np.isnan(scores), popularity_ranks[items], -scores.astype(np.float64))
        order = np.lexsort((sort_keys, positions))  # it is stable, so ties go to the lower item
        ranks = np.arange(len(positions)) - positions.searchsorted(positions)
        kept = ranks < k
        best_scores = np.full((len(users), k), -np.inf, np.float32)
        best_items = np.full((len(users), k), -1)
        best_scores[positions[kept], ranks[kept]] = scores[order[kept]]
        best_items[positions[kept], ranks[kept]] = items[order[kept]]
        return best_scores, best_items

    def _popularity(self, counts: np.ndarray | None) -> _Popularity:
        """Order the items by descending `counts`, or by training pairs if it is None. Ties go to the lower index."""
        if id(counts) not in self._popularity_cache:
            item_counts = self.data.degrees(1) if counts is None else counts
            order = np.argsort(-item_counts, kind="stable")
            self._popularity_cache[id(counts)] = _Popularity(order, np.argsort(order), counts)
        return self._popularity_cache[id(counts)]

    def most_popular(
        self,
        positions: np.ndarray,
        k: int,
        excluded: np.ndarray,
        among: np.ndarray | None,
        counts: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the k most popular items that each user may get, as (positions, k), padded with -1.

        Args:
            positions: the index of each user to answer for, within the request's list of users.
            excluded: the pairs that must not be recommended, as sorted int64 keys, `position << 32 | item`.
            among: the only items that may be recommended, or None for all.
            counts: (num_items,) each item's popularity. By default, its number of training pairs.
        """
        order, rank_of_item, _ = self._popularity(counts)
        if among is not None:
            num_items = len(order)
            order = order[np.unique(rank_of_item[among])]
            rank_of_item = np.full(num_items, -1)
            rank_of_item[order] = np.arange(len(order))

        # Restate the exclusions as keys of (position, rank in `order`).
        excluded_ranks = rank_of_item[second_of(excluded)]
        blocked = np.sort(pack(first_of(excluded), excluded_ranks)[excluded_ranks >= 0])
        # A user's n-th blocked rank r has r - n free ranks before it. So a search for j in those counts tells how
        # many blocked ranks the user's j-th free rank must step over.
        free_before = blocked - (np.arange(len(blocked)) - blocked.searchsorted(pack(first_of(blocked))))
        user_keys = pack(positions)[:, None]
        slots = np.arange(k)
        ranks = slots + free_before.searchsorted(user_keys + slots, "right") - blocked.searchsorted(user_keys)
        return np.where(ranks < len(order), order.take(ranks, mode="clip"), -1)
