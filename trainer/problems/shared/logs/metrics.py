"""Ranking metrics, computed from the rank that each held-out item reached in its user's recommendations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gnn_ascend.data.pairs import contains, pair_keys
from trainer.parallel.world import World

PER_USER_METRICS = ("recall", "ndcg", "precision", "hit_rate", "mrr", "map")  # each is a mean over users
METRICS = (*PER_USER_METRICS, "coverage")


def metric_names(ks: Sequence[int]) -> list[str]:
    """Return the name of every ranking metric at every cutoff, such as "recall@20"."""
    return [f"{name}@{k}" for k in ks for name in METRICS]


class MetricAccumulator:
    """Accumulates ranking metrics at the cutoffs `ks`, over recommendations that arrive a batch of users at a time.

    Users are counted in two groups: 0 for those without training pairs (cold start), and 1 for those with some.

    Attributes:
        num_users: (2,) the users so far, by group.
        sums: (ks, per-user metrics, 2) each metric's sum over the users so far, by group.
        covered: (ks, num_items + 1) whether an item was in any user's top k. The padding, -1, marks the last column.
    """

    def __init__(self, num_items: int, ks: Sequence[int]) -> None:
        self.ks = ks
        self.num_users = np.zeros(2, np.int64)
        self.sums = np.zeros((len(ks), len(PER_USER_METRICS), 2))
        self.covered = np.zeros((len(ks), num_items + 1), bool)

    def add(self, held_out: np.ndarray, users: np.ndarray, recommended: np.ndarray, has_history: np.ndarray) -> None:
        """Score a batch of users' recommendations, and add the results to the running sums.

        Args:
            held_out: (pairs, 2) the sorted held-out (user, item) pairs of exactly these users.
            users: (users,) their indices, ascending.
            recommended: (users, k) each user's items, best first, padded with -1.
            has_history: (users,) whether each user has a training pair.
        """
        groups = (~has_history, has_history)
        self.num_users += [in_group.sum() for in_group in groups]

        _, user_of_pair, num_relevant = np.unique(held_out[:, 0], return_inverse=True, return_counts=True)
        first_pair = num_relevant.cumsum() - num_relevant
        ideal_dcg = np.cumsum(1 / np.log2(np.arange(num_relevant.max()) + 2))  # of 1, 2, 3... hits at the top
        # With each user's ranks in ascending order, the first is the best, and the n-th has a precision of n / rank.
        ranks = _held_out_ranks(held_out, users, recommended)
        ranks = ranks[np.lexsort((ranks, user_of_pair))]
        precision_at_rank = (np.arange(len(ranks)) - first_pair[user_of_pair] + 1) / ranks

        for k, sums, covered in zip(self.ks, self.sums, self.covered, strict=True):
            is_hit = ranks <= k
            num_hits = np.bincount(user_of_pair, is_hit)
            dcg = np.bincount(user_of_pair, is_hit / np.log2(ranks + 1))
            per_user = {
                "recall": num_hits / num_relevant,
                "ndcg": dcg / ideal_dcg[np.minimum(num_relevant, k) - 1],
                "precision": num_hits / k,
                "hit_rate": num_hits > 0,
                "mrr": is_hit[first_pair] / ranks[first_pair],
                "map": np.bincount(user_of_pair, precision_at_rank * is_hit) / num_relevant,
            }
            values = np.stack([per_user[name] for name in PER_USER_METRICS])
            sums += np.stack([values[:, in_group].sum(1) for in_group in groups], 1)
            covered[recommended[:, :k]] = True

    def metrics(self, world: World) -> dict[str, float]:
        """Return each ranking metric by name, over the users of all ranks. Every rank must call it.

        Coverage is the fraction of all items that some user was recommended. The other metrics are means over users.
        """
        by_rank = world.all_gather((self.num_users, self.sums, self.covered[:, :-1]))
        num_users, sums, covered = zip(*by_rank, strict=True)
        means = np.sum(sums, (0, 3)) / np.sum(num_users)  # summed over ranks and groups
        coverage = np.any(covered, 0).mean(1)
        values = np.column_stack([means, coverage])
        return dict(zip(metric_names(self.ks), values.ravel().tolist(), strict=True))

    def by_history(self, world: World) -> dict[str, dict[str, float]]:
        """Return the mean metrics of the users "with" a training pair, and of those "without". Every rank must call it.

        Each group also has its size, under "users". An empty group has nothing else.
        """
        num_users_by_rank, sums_by_rank = zip(*world.all_gather((self.num_users, self.sums)), strict=True)
        num_users = np.sum(num_users_by_rank, 0)
        sums = np.sum(sums_by_rank, 0)
        names = [f"{name}@{k}" for k in self.ks for name in PER_USER_METRICS]
        results: dict[str, dict[str, float]] = {}
        for label, group in (("with", 1), ("without", 0)):
            results[label] = {"users": int(num_users[group])}
            if num_users[group]:
                means = sums[..., group] / num_users[group]
                results[label].update(zip(names, means.ravel().tolist(), strict=True))
        return results


def _held_out_ranks(held_out: np.ndarray, users: np.ndarray, recommended: np.ndarray) -> np.ndarray:
    """Return each held-out pair's rank in its user's recommendations: from 1, or inf if it was not recommended."""
    rows, columns = np.nonzero(recommended >= 0)
    recommended_pairs = np.stack([users[rows], recommended[rows, columns]], axis=1)
    is_hit = contains(held_out, recommended_pairs)
    hit_pairs = np.searchsorted(pair_keys(held_out), pair_keys(recommended_pairs[is_hit]))
    ranks = np.full(len(held_out), np.inf)
    ranks[hit_pairs] = columns[is_hit] + 1
    return ranks
