"""The one loop from users to their lists. Evaluation and serving both use it, so they give the same lists."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.pairs import NO_KEYS, first_of, pack, second_of
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Model
from gnn_ascend.models.core.histories import Events
from gnn_ascend.models.scorers import Histories, Scorer
from ops_ascend.backends.top_k import ItemLists
from trainer.problems.histories import ItemsByUser, as_lists, distinct, union
from trainer.problems.shared.logs.training_log import NO_EVENTS, TrainingLog

CHECKED_USERS = 64
Batches = Iterable[tuple[slice, Histories]]


def keys_of(events: Events) -> np.ndarray:
    return distinct(pack(events.places, events.items)) if len(events.items) else NO_KEYS


def takes_relations(model: Model | type[Model]) -> bool:
    """Return whether a model, or its class, uses a log's relations."""
    return not {"relations", "metapaths"}.isdisjoint(model.uses)


def in_relations(data: Interactions, kind: str) -> np.ndarray:
    """The indices of the users or items that a relation names."""
    relations = data.relations if isinstance(data, Network) else {}
    named = [pairs[:, [side == kind for side in name.split("-")]].ravel() for name, pairs in relations.items()]
    ids = np.concatenate([NO_KEYS, *named])
    return ids[ids < (data.num_users if kind == "user" else data.num_items)]


class ListMaker:
    """Holds what lists need besides a scorer: users' training items, and the order of popularity.

    `hidden` are rising keys of (a place in `users`, an item) that may not be given. `added` are rows that extend
    histories, by their places. The user -1 is an unknown one.
    """

    def __init__(self, data: Interactions, device: torch.device, users: range, described: np.ndarray) -> None:
        """It serves those `users`. The model knows the `described` ones even where they have no training pair."""
        self.data, self.device, self.trained = data, device, ItemsByUser([data.train], users)
        self.log, self._orders = TrainingLog(data), dict[int, Any]()
        self.known = np.zeros(users.stop + 1, bool)
        self.known[users.start : -1] = self.trained.counts() > 0
        self.known[described[described < users.stop]] = True

    def histories(self, users: np.ndarray, added: Events, batch_size: int) -> Histories:
        extended = np.zeros(len(users), bool)
        extended[added.places] = True

        def lists() -> ItemLists:
            return as_lists(union(self.trained.keys(users), keys_of(added)), len(users))

        known, events = np.where(self.known[users], users, -1), partial(self.log.of, users, added)
        weighted = self.data.has("weights") or (len(added.items) > 0 and bool((added.weights != 1).any()))
        return Histories(known, extended, self.data.num_items, batch_size, self.device, weighted, lists, events)

    def sample(self) -> Histories:
        """Of some users who have training items."""
        users = self.trained.first + np.flatnonzero(self.trained.counts())[:CHECKED_USERS]
        return self.histories(users, NO_EVENTS, len(users))

    def batches(self, users: np.ndarray, added: Events, size: int) -> Batches:
        for part in (slice(start, start + size) for start in range(0, len(users), size)):
            yield part, self.histories(users[part], added.part(part) if len(added.items) else added, size)

    def everyone(self) -> Iterator[Histories]:
        return (histories for _, histories in self.batches(np.arange(self.data.num_users), NO_EVENTS, 4096))

    def best(
        self,
        scorer: Scorer,
        users: np.ndarray,
        k: int,
        hidden: np.ndarray,
        batch_size: int,
        added: Events = NO_EVENTS,
        among: np.ndarray | None = None,
        batches: Batches | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(users, at most k) scores and items, best first, padded with -inf and -1. `among` are the only items allowed.

        A user whom the scorer cannot rank for gets the most popular items, with NaN for their scores.
        A caller that ranks the same users again and again may keep their `batches`.
        """
        k = min(k, self.data.num_items if among is None else len(among))
        if not (k and len(users)):
            return np.empty((len(users), 0), np.float32), np.empty((len(users), 0), np.int64)
        found, ranked, exclude = [], np.empty(len(users), bool), as_lists(hidden, len(users))
        for part, histories in batches or self.batches(users, added, batch_size):
            queries = scorer.queries(histories)
            ranked[part] = scorer.can_rank(histories, queries)
            found.append(scorer.top_k(queries, k, exclude.part(part.start, part.stop), among))
        joined = found[0] if len(found) == 1 else (torch.cat(x, -2) for x in zip(*found, strict=True))
        scores, items = (x.cpu().numpy() for x in joined)
        if not (scores.max() < np.inf or (scores[..., ranked, :] < np.inf).all()):
            raise InputError("the model's scores have become NaN or infinite; lower train.lr")
        if not ranked.all():
            popular = self.most_popular(np.flatnonzero(~ranked), k, hidden, among, scorer.popularity())
            items[..., ~ranked, :] = popular
            scores[..., ~ranked, :] = np.where(popular < 0, -np.inf, np.nan)
        items[scores == -np.inf] = -1
        return scores, items

    def pair_scores(
        self, scorer: Scorer, users: np.ndarray, places: np.ndarray, items: np.ndarray, batch_size: int, added: Events
    ) -> np.ndarray:
        """Return the score of each pair of a place in `users` and an item.

        It is NaN for the item -1, and for a user whom the scorer cannot rank for.
        """
        scores = np.full(len(items), np.nan, np.float32)
        order = np.flatnonzero(items >= 0)
        order = order[places[order].argsort()]
        groups = np.split(order, places[order].searchsorted(np.arange(batch_size, len(users), batch_size)))
        for (part, histories), group in zip(self.batches(users, added, batch_size), groups, strict=False):
            queries = scorer.queries(histories)
            rows = places[group] - part.start
            can_rank = scorer.can_rank(histories, queries)[rows]
            scores[group] = np.where(can_rank, scorer.pair_scores(queries, rows, items[group]), np.nan)
        return scores

    def best_of_own(
        self, scorer: Scorer, users: np.ndarray, k: int, candidates: np.ndarray, batch_size: int, added: Events
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what `best` does, where each user has candidates of their own.

        `candidates` are the rising keys of (a place in `users`, an item).
        """
        places = first_of(candidates)
        items = second_of(candidates)
        scores = self.pair_scores(scorer, users, places, items, batch_size, added)
        _, popularity_ranks = self._popular(scorer.popularity())
        sort_keys = np.where(np.isnan(scores), popularity_ranks[items], -scores.astype(np.float64))
        order = np.lexsort((sort_keys, places))  # it is stable, so ties go to the lower item
        ranks = np.arange(len(places)) - places.searchsorted(places)
        kept = ranks < k
        best_scores = np.full((len(users), k), -np.inf, np.float32)
        best_items = np.full((len(users), k), -1)
        best_scores[places[kept], ranks[kept]] = scores[order[kept]]
        best_items[places[kept], ranks[kept]] = items[order[kept]]
        return best_scores, best_items

    def _popular(self, counts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """All items, by falling `counts` or else training counts, and then by index; and each one's place there."""
        if id(counts) not in self._orders:
            order = np.argsort(-(self.data.degrees(1) if counts is None else counts), kind="stable")
            self._orders[id(counts)] = order, np.argsort(order), counts  # kept, so that its id stays its own
        return self._orders[id(counts)][:2]

    def most_popular(
        self, places: np.ndarray, k: int, hidden: np.ndarray, among: np.ndarray | None, counts: np.ndarray | None = None
    ) -> np.ndarray:
        """For those places in the request, the first k items of that order that they may get, padded with -1.

        A user's n-th hidden position p has p - n free ones before it, so a search in those counts steps over them.
        """
        (order, position), rows, items = self._popular(counts), first_of(hidden), second_of(hidden)
        if among is not None:
            order, position = order[np.unique(position[among])], np.full(len(order), -1)
            position[order] = np.arange(len(order))
        taken = np.sort(pack(rows, position[items])[position[items] >= 0])
        free_before = taken - (np.arange(len(taken)) - taken.searchsorted(pack(first_of(taken))))
        starts, wanted = pack(places)[:, None], np.arange(k)
        positions = wanted + free_before.searchsorted(starts + wanted, "right") - taken.searchsorted(starts)
        return np.where(positions < len(order), order.take(positions, mode="clip"), -1)
