"""The one loop from users to their lists. Evaluation and serving both use it, so they give the same lists."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.pairs import NO_KEYS, first_of, pack, second_of
from gnn_ascend.errors import InputError
from gnn_ascend.models.scorers import Histories, Scorer
from ops_ascend.backends.top_k import ItemLists
from trainer.problems.histories import ItemsByUser, as_lists, union, within

CHECKED_USERS = 64


def in_relations(data: Interactions, kind: str) -> np.ndarray:
    """The indices of the users or items that a relation names."""
    relations = data.relations if isinstance(data, Network) else {}
    named = [pairs[:, [side == kind for side in name.split("-")]].ravel() for name, pairs in relations.items()]
    ids = np.concatenate([NO_KEYS, *named])
    return ids[ids < (data.num_users if kind == "user" else data.num_items)]


class ListMaker:
    """Holds what lists need besides a scorer: users' training items, and the order of popularity.

    `hidden` and `added` are rising keys of (a place in `users`, an item): what may not be given, and what extends
    a history. The user -1 is an unknown one.
    """

    def __init__(self, data: Interactions, device: torch.device, users: range, described: np.ndarray) -> None:
        """It serves those `users`. The model knows the `described` ones even where they have no training pair."""
        self.data, self.device, self.trained = data, device, ItemsByUser([data.train], users)
        self.known = np.zeros(users.stop + 1, bool)
        self.known[users.start : -1] = self.trained.counts() > 0
        self.known[described[described < users.stop]] = True

    def histories(self, users: np.ndarray, added: np.ndarray, batch_size: int) -> Histories:
        extended = np.zeros(len(users), bool)
        extended[first_of(added)] = True

        def lists() -> ItemLists:
            return as_lists(union(self.trained.keys(users), added), len(users))

        known = np.where(self.known[users], users, -1)
        return Histories(known, extended, self.data.num_items, batch_size, self.device, lists)

    def sample(self) -> Histories:
        """Of some users who have training items."""
        users = self.trained.first + np.flatnonzero(self.trained.counts())[:CHECKED_USERS]
        return self.histories(users, NO_KEYS, len(users))

    def batches(self, users: np.ndarray, added: np.ndarray, size: int) -> Iterator[tuple[slice, Histories]]:
        for part in (slice(start, start + size) for start in range(0, len(users), size)):
            yield part, self.histories(users[part], within(added, part), size)

    def best(
        self,
        scorer: Scorer,
        users: np.ndarray,
        k: int,
        hidden: np.ndarray,
        batch_size: int,
        added: np.ndarray = NO_KEYS,
        among: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(users, at most k) scores and items, best first, padded with -inf and -1. `among` are the only items allowed.

        A user whom the scorer cannot rank for gets the most popular items, with NaN for their scores.
        """
        k = min(k, self.data.num_items if among is None else len(among))
        if not (k and len(users)):
            return np.empty((len(users), 0), np.float32), np.empty((len(users), 0), np.int64)
        found, ranked, exclude = [], np.empty(len(users), bool), as_lists(hidden, len(users))
        for part, histories in self.batches(users, added, batch_size):
            queries = scorer.queries(histories)
            ranked[part] = scorer.can_rank(histories, queries)
            found.append(scorer.top_k(queries, k, exclude.part(part.start, part.stop), among))
        joined = found[0] if len(found) == 1 else (torch.cat(x, -2) for x in zip(*found, strict=True))
        scores, items = (x.cpu().numpy() for x in joined)
        if not (scores.max() < np.inf or (scores[..., ranked, :] < np.inf).all()):
            raise InputError("the model's scores have become NaN or infinite; lower train.lr")
        if not ranked.all():
            items[..., ~ranked, :] = popular = self.most_popular(np.flatnonzero(~ranked), k, hidden, among)
            scores[..., ~ranked, :] = np.where(popular < 0, -np.inf, np.nan)
        items[scores == -np.inf] = -1
        return scores, items

    @cached_property
    def _popular(self) -> tuple[np.ndarray, np.ndarray]:
        """All items, by falling training count and then by index; and each item's place in that order."""
        order = np.argsort(-self.data.degrees(1), kind="stable")
        return order, np.argsort(order)

    def most_popular(self, places: np.ndarray, k: int, hidden: np.ndarray, among: np.ndarray | None) -> np.ndarray:
        """For those places in the request, the first k items of that order that they may get, padded with -1.

        A user's n-th hidden position p has p - n free ones before it, so a search in those counts steps over them.
        """
        (order, position), rows, items = self._popular, first_of(hidden), second_of(hidden)
        if among is not None:
            order, position = order[np.unique(position[among])], np.full(len(order), -1)
            position[order] = np.arange(len(order))
        taken = np.sort(pack(rows, position[items])[position[items] >= 0])
        free_before = taken - (np.arange(len(taken)) - taken.searchsorted(pack(first_of(taken))))
        starts, wanted = pack(places)[:, None], np.arange(k)
        positions = wanted + free_before.searchsorted(starts + wanted, "right") - taken.searchsorted(starts)
        return np.where(positions < len(order), order.take(positions, mode="clip"), -1)
