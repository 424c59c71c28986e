"""Recall, NDCG, precision and hit rate, from the rank that each held-out item reached."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gnn_ascend.data.interactions import contains, pair_keys

NAMES = ("recall", "ndcg", "precision", "hit_rate")


def metric_names(ks: Sequence[int]) -> list[str]:
    return [f"{name}@{k}" for k in ks for name in NAMES]


def metrics_from_ranks(users: np.ndarray, ranks: np.ndarray, ks: Sequence[int]) -> dict[str, float]:
    """Means over users. `users` and `ranks` have one entry per held-out pair; ranks start at 1, and inf is a miss."""
    _, users, held = np.unique(users, return_inverse=True, return_counts=True)
    ideal = np.cumsum(1 / np.log2(np.arange(held.max()) + 2))
    values = []
    for k in ks:
        hits = np.bincount(users, ranks <= k)
        gains = np.bincount(users, (ranks <= k) / np.log2(ranks + 1))
        values += [hits / held, gains / ideal[np.minimum(held, min(k, len(ideal))) - 1], hits / k, hits > 0]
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
    return np.argsort(-np.bincount(train[:, 1], minlength=num_items), kind="stable")


def ranks_in_order(held_out: np.ndarray, seen: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The rank of each held-out pair when every user gets the items in `order`, less those they have seen."""
    place = np.argsort(order)
    seen_keys, keys = (pair_keys(np.stack([x[:, 0], place[x[:, 1]]], axis=1)) for x in (seen, held_out))
    seen_keys.sort()
    skipped = np.searchsorted(seen_keys, keys) - np.searchsorted(seen_keys, keys >> 32 << 32)
    return place[held_out[:, 1]] - skipped + 1.0
