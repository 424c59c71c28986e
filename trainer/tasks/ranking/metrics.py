"""Ranking metrics, from the rank that each held-out item reached and the best rank that each item had for anyone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gnn_ascend.data.interactions import contains, degrees, pair_keys

NAMES = ("recall", "ndcg", "precision", "hit_rate", "mrr", "map", "coverage")


def metric_names(ks: Sequence[int]) -> list[str]:
    return [f"{name}@{k}" for k in ks for name in NAMES]


def metrics_from_ranks(users: np.ndarray, ranks: np.ndarray, best: np.ndarray, ks: Sequence[int]) -> dict[str, float]:
    """Means over users, and the share of all items that is in someone's list. Ranks start at 1, and inf is a miss.

    `users` and `ranks` have an entry for each held-out pair, and `best` has one for each item.
    """
    _, users, held = np.unique(users, return_inverse=True, return_counts=True)
    ideal, order, firsts = (
        np.cumsum(1 / np.log2(np.arange(held.max()) + 2)),
        np.lexsort((ranks, users)),
        held.cumsum() - held,
    )
    rising, owners = ranks[order], users[order]
    precisions = (np.arange(len(ranks)) - firsts[owners] + 1) / rising
    values = []
    for k in ks:
        hits = np.bincount(users, ranks <= k)
        gains = np.bincount(users, (ranks <= k) / np.log2(ranks + 1))
        values += [hits / held, gains / ideal[np.minimum(held, min(k, len(ideal))) - 1], hits / k, hits > 0]
        values += [
            (rising[firsts] <= k) / rising[firsts],
            np.bincount(owners, precisions * (rising <= k)) / held,
            best <= k,
        ]
    return {name: float(value.mean()) for name, value in zip(metric_names(ks), values, strict=True)}


def ranks_in_lists(held_out: np.ndarray, users: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """The rank of each sorted `held_out` pair, where `lists[n]` holds the best items of `users[n]`, padded with -1."""
    rows, places = np.nonzero(lists >= 0)
    listed = np.stack([users[rows], lists[rows, places]], axis=1)
    hit = contains(held_out, listed)
    ranks = np.full(len(held_out), np.inf)
    ranks[np.searchsorted(pair_keys(held_out), pair_keys(listed[hit]))] = places[hit] + 1
    return ranks


def most_popular(train: np.ndarray, num_items: int) -> np.ndarray:
    """All items, by falling training count and then by index."""
    return np.argsort(-degrees(train, 1, num_items), kind="stable")


def ranks_in_order(held_out: np.ndarray, seen: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The rank of each held-out pair when every user gets the items in `order`, less those they have seen."""
    place = np.argsort(order)
    seen_keys, keys = (pair_keys(np.stack([x[:, 0], place[x[:, 1]]], axis=1)) for x in (seen, held_out))
    seen_keys.sort()
    skipped = np.searchsorted(seen_keys, keys) - np.searchsorted(seen_keys, keys >> 32 << 32)
    return place[held_out[:, 1]] - skipped + 1.0


def best_ranks_in_order(users: np.ndarray, seen: np.ndarray, order: np.ndarray, k: int) -> np.ndarray:
    """Each item's best rank in those lists, among the rising `users`; above k where it is in nobody's first k."""
    best, counts = np.full(len(order), np.inf), np.bincount(seen[:, 0], minlength=users[-1] + 1)
    place, before = np.argsort(order), np.zeros(len(counts), np.int64)
    length = min(len(order), k + int(counts[users].max()))
    seen = seen[place[seen[:, 1]] < length]
    seen = seen[np.argsort(place[seen[:, 1]], kind="stable")]
    bounds = np.searchsorted(place[seen[:, 1]], np.arange(length + 1))
    for position in range(length):
        has, skipped = seen[bounds[position] : bounds[position + 1], 0], before[users]
        lacking = ~np.isin(users, has)
        if lacking.any():
            best[order[position]] = position + 1 - skipped[lacking].max()
        before[has] += 1
        users = users[position + 1 - before[users] < k]  # the others' lists are full
        if not len(users):
            break
    return best
