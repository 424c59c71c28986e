"""Ranking metrics, from the rank that each held-out item reached."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gnn_ascend.data.pairs import contains, pair_keys
from trainer.parallel.world import World

NAMES = ("recall", "ndcg", "precision", "hit_rate", "mrr", "map", "coverage")


def metric_names(ks: Sequence[int]) -> list[str]:
    return [f"{name}@{k}" for k in ks for name in NAMES]


class Tally:
    """Adds up the metrics of lists that come a few users at a time."""

    def __init__(self, num_items: int, ks: Sequence[int]) -> None:
        self.ks, self.users = ks, np.zeros(2, np.int64)  # without a history, and with one
        self.sums = np.zeros((len(ks), len(NAMES) - 1, 2))
        self.covered = np.zeros((len(ks), num_items + 1), bool)  # the last entry takes the padding

    def add(self, held_out: np.ndarray, users: np.ndarray, lists: np.ndarray, with_history: np.ndarray) -> None:
        """`held_out` has the sorted pairs of the rising `users`. Their `lists` are padded with -1."""
        ranks, groups = _ranks(held_out, users, lists), np.stack([~with_history, with_history], 1)
        self.users += groups.sum(0)
        _, owners, held = np.unique(held_out[:, 0], return_inverse=True, return_counts=True)
        ideal, firsts = np.cumsum(1 / np.log2(np.arange(held.max()) + 2)), held.cumsum() - held
        ranks = ranks[np.lexsort((ranks, owners))]
        precisions = (np.arange(len(ranks)) - firsts[owners] + 1) / ranks
        for k, sums, covered in zip(self.ks, self.sums, self.covered, strict=True):
            hit = ranks <= k
            hits, gains = np.bincount(owners, hit), np.bincount(owners, hit / np.log2(ranks + 1))
            ndcg, average_precision = (
                gains / ideal[np.minimum(held, k) - 1],
                np.bincount(owners, precisions * hit) / held,
            )
            values = np.stack([hits / held, ndcg, hits / k, hits > 0, hit[firsts] / ranks[firsts], average_precision])
            sums += np.stack([values[:, group].sum(1) for group in groups.T], 1)
            covered[lists[:, :k]] = True

    def metrics(self, world: World) -> dict[str, float]:
        """Means over all ranks' users, and the share of all items that is in someone's list."""
        users, sums, covered = zip(*world.gather((self.users, self.sums, self.covered[:, :-1])), strict=True)
        values = np.column_stack([np.sum(sums, (0, 3)) / np.sum(users), np.any(covered, 0).mean(1)])
        return dict(zip(metric_names(self.ks), values.ravel().tolist(), strict=True))

    def by_history(self, world: World) -> dict[str, dict[str, float]]:
        """The same means, for the users "with" a training pair and those "without", and how many they are."""
        users, sums = (np.sum(x, 0) for x in zip(*world.gather((self.users, self.sums)), strict=True))
        names, groups = [x for x in metric_names(self.ks) if not x.startswith("coverage")], {}
        for name, group in (("with", 1), ("without", 0)):
            means = zip(names, (sums[..., group] / users[group]).ravel().tolist(), strict=True) if users[group] else ()
            groups[name] = {"users": int(users[group]), **dict(means)}
        return groups


def _ranks(held_out: np.ndarray, users: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """The rank of each held-out pair. Ranks start at 1, and inf is a miss."""
    rows, places = np.nonzero(lists >= 0)
    listed = np.stack([users[rows], lists[rows, places]], axis=1)
    hit = contains(held_out, listed)
    ranks = np.full(len(held_out), np.inf)
    ranks[np.searchsorted(pair_keys(held_out), pair_keys(listed[hit]))] = places[hit] + 1
    return ranks
