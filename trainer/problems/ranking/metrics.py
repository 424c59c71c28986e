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
        self.ks, self.users, self.sums = ks, 0, np.zeros((len(ks), len(NAMES) - 1))
        self.covered = np.zeros((len(ks), num_items + 1), bool)  # the last entry takes the padding

    def add(self, held_out: np.ndarray, users: np.ndarray, lists: np.ndarray) -> None:
        """`held_out` has the sorted pairs of the rising `users`. Their `lists` are padded with -1."""
        ranks, self.users = _ranks(held_out, users, lists), self.users + len(users)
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
            sums += np.sum([hits / held, ndcg, hits / k, hits > 0, hit[firsts] / ranks[firsts], average_precision], 1)
            covered[lists[:, :k]] = True

    def metrics(self, world: World) -> dict[str, float]:
        """Means over all ranks' users, and the share of all items that is in someone's list."""
        users, sums, covered = zip(*world.gather((self.users, self.sums, self.covered[:, :-1])), strict=True)
        values = np.column_stack([np.sum(sums, 0) / sum(users), np.any(covered, 0).mean(1)])
        return dict(zip(metric_names(self.ks), values.ravel().tolist(), strict=True))


def _ranks(held_out: np.ndarray, users: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """The rank of each held-out pair. Ranks start at 1, and inf is a miss."""
    rows, places = np.nonzero(lists >= 0)
    listed = np.stack([users[rows], lists[rows, places]], axis=1)
    hit = contains(held_out, listed)
    ranks = np.full(len(held_out), np.inf)
    ranks[np.searchsorted(pair_keys(held_out), pair_keys(listed[hit]))] = places[hit] + 1
    return ranks
