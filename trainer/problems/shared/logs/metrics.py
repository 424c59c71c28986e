"""Ranking metrics, computed from the rank that each held-out item reached in its recommendations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gnn_ascend.data.pairs import contains, pair_keys
from trainer.parallel.world import World
from trainer.problems.shared.logs.user_means import UserMeans, UserSums

PER_USER_METRICS = ("recall", "ndcg", "precision", "hit_rate", "mrr", "map")  # each is a mean over users or clicks
METRICS = (*PER_USER_METRICS, "coverage")


def metric_names(ks: Sequence[int], metrics: Sequence[str] = METRICS) -> list[str]:
    """Return the name of each ranking metric at every cutoff, such as "recall@20"."""
    return [f"{name}@{k}" for k in ks for name in metrics]


def ideal_dcg(num_relevant: np.ndarray, k: int) -> np.ndarray:
    """Return the DCG of a perfect list of k items, for each of the (cases,) numbers of relevant items, from 1."""
    num_hits = np.minimum(num_relevant, k)
    return np.cumsum(1 / np.log2(np.arange(num_hits.max()) + 2))[num_hits - 1]


def metrics_of_cases(relevant: np.ndarray, recommended: np.ndarray, ks: Sequence[int]) -> np.ndarray:
    """Score lists of recommendations, one for each case, such as a user or a session's click.

    Args:
        relevant: (pairs, 2) the sorted pairs of a case's index and an item that is right for it. Every case has one.
        recommended: (cases, k) each case's items, best first, padded with -1.
        ks: the cutoffs.

    Returns:
        (cases, metrics) values, in the order of `metric_names(ks, PER_USER_METRICS)`.
    """
    case_of_pair = relevant[:, 0]
    num_relevant = np.bincount(case_of_pair)
    first_pair = num_relevant.cumsum() - num_relevant
    # With each case's ranks in ascending order, the first is the best, and the n-th has a precision of n / rank.
    ranks = _relevant_ranks(relevant, recommended)
    ranks = ranks[np.lexsort((ranks, case_of_pair))]
    precision_at_rank = (np.arange(len(ranks)) - first_pair[case_of_pair] + 1) / ranks

    columns = []
    for k in ks:
        is_hit = ranks <= k
        num_hits = np.bincount(case_of_pair, is_hit)
        values = {
            "recall": num_hits / num_relevant,
            "ndcg": np.bincount(case_of_pair, is_hit / np.log2(ranks + 1)) / ideal_dcg(num_relevant, k),
            "precision": num_hits / k,
            "hit_rate": num_hits > 0,
            "mrr": is_hit[first_pair] / ranks[first_pair],
            "map": np.bincount(case_of_pair, precision_at_rank * is_hit) / num_relevant,
        }
        columns += [values[name] for name in PER_USER_METRICS]
    return np.stack(columns, 1)


def _relevant_ranks(relevant: np.ndarray, recommended: np.ndarray) -> np.ndarray:
    """Return each relevant pair's rank in its case's recommendations: from 1, or inf if it was not recommended."""
    rows, columns = np.nonzero(recommended >= 0)
    recommended_pairs = np.stack([rows, recommended[rows, columns]], axis=1)
    is_hit = contains(relevant, recommended_pairs)
    hit_pairs = np.searchsorted(pair_keys(relevant), pair_keys(recommended_pairs[is_hit]))
    ranks = np.full(len(relevant), np.inf)
    ranks[hit_pairs] = columns[is_hit] + 1
    return ranks


class MetricAccumulator:
    """Accumulates ranking metrics at the cutoffs `ks`, over recommendations that arrive a chunk of users at a time.

    Attributes:
        groups: the running means of the users "with" a history, and of those "without" one (cold start).
        covered: (ks, num_items + 1) whether an item was in any top k. The padding, -1, marks the last column.
    """

    def __init__(self, num_items: int, ks: Sequence[int]) -> None:
        self.ks = ks
        self._names = metric_names(ks, PER_USER_METRICS)
        self.groups = {group: UserMeans(len(self._names)) for group in ("with", "without")}
        self.covered = np.zeros((len(ks), num_items + 1), bool)

    def add(self, sums: UserSums, recommended: np.ndarray, has_history: np.ndarray) -> None:
        """Add a chunk of users to the running means.

        Args:
            sums: each user's values from `metrics_of_cases`.
            recommended: (cases, k) the items that were recommended, best first, padded with -1.
            has_history: (users,) whether each user had any interaction to be recommended from.
        """
        for means, is_in_group in zip(self.groups.values(), (has_history, ~has_history), strict=True):
            means.add(sums.counts[is_in_group], sums.sums[is_in_group])
        for k, covered in zip(self.ks, self.covered, strict=True):
            covered[recommended[:, :k]] = True

    def gather(self, world: World) -> None:
        """Add the users of all other ranks. Every rank must call it, once, before the results are read."""
        self.groups = {group: means.over_ranks(world) for group, means in self.groups.items()}
        self.covered = np.any(world.all_gather(self.covered), 0)

    @property
    def _all_users(self) -> UserMeans:
        return self.groups["with"] + self.groups["without"]

    def metrics(self) -> dict[str, float]:
        """Return each ranking metric by name. Coverage is the fraction of all items that was ever recommended."""
        means = self._all_users.means().reshape(len(self.ks), -1)
        values = np.column_stack([means, self.covered[:, :-1].mean(1)])
        return dict(zip(metric_names(self.ks), values.ravel().tolist(), strict=True))

    def intervals(self) -> dict[str, list[float]]:
        """Return the two ends of the 95% interval over users, for each metric but coverage."""
        return dict(zip(self._names, self._all_users.intervals().clip(0, 1).tolist(), strict=True))

    def by_history(self) -> dict[str, dict[str, float]]:
        """Return the mean metrics of the users "with" a history, and of those "without".

        Each group also has its size, under "users". An empty group has nothing else.
        """
        results: dict[str, dict[str, float]] = {}
        for group, means in self.groups.items():
            results[group] = {"users": means.num_users}
            if means.num_users:
                results[group].update(zip(self._names, means.means().tolist(), strict=True))
        return results
