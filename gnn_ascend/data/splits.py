"""Random and stratified splits of rows that fit in memory. `building/logs/holdout.py` splits rows that do not."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.pairs import first_of, pack, second_of

SPLITS = ("train", "valid", "test")


def _ranks_in_group(groups: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's rank within its group when rows are visited in `order`, and each group's size."""
    keys = np.sort(pack(groups[order], np.arange(len(order))))  # (group, position in `order`)
    sizes = np.bincount(groups)
    group_starts = np.cumsum(sizes) - sizes
    ranks = np.empty(len(groups), np.int64)
    ranks[order[second_of(keys)]] = np.arange(len(groups)) - group_starts[first_of(keys)]
    return ranks, sizes


def held_out_counts(sizes: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Return how many rows to hold out of each group, such as a user or a class, to hold out `share` of all rows.

    Every group keeps at least one row. Fractions of a row are carried from group to group, in a random order,
    so small groups are held out at the same rate as large ones.

    Args:
        sizes: (groups,) the number of rows in each group. An empty group gets the count -1.
        share: the fraction of all rows to hold out, from 0 to 1.

    Returns:
        (groups,) the number of rows to hold out of each group.
    """
    order = rng.permutation(len(sizes))
    counts = np.empty_like(sizes)
    counts[order] = np.diff(np.round(np.cumsum(sizes[order]) * share), prepend=0)
    return np.minimum(counts, sizes - 1)


def share_per_group(groups: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Choose at random the fraction `share` of each group's rows to hold out. Every group keeps at least one row.

    Args:
        groups: (rows,) the index of each row's group, such as its user or its class.

    Returns:
        A (rows,) boolean mask, which is True for a held-out row.
    """
    if not share:
        return np.zeros(len(groups), bool)
    ranks, sizes = _ranks_in_group(groups, rng.permutation(len(groups)))
    return ranks < held_out_counts(sizes, share, rng)[groups]


def random_share(rows: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """Return a (rows,) mask that holds out a random `share` of the rows."""
    return rng.permutation(rows) < round(rows * share)


def stratified(
    labels: np.ndarray, train: float, valid: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the labelled rows at random, class by class, and return the training, validation and test row indices.

    A class with one member, which scikit-learn would refuse, goes to training.

    Args:
        labels: (rows,) class indices. A row with a negative label is in no split.
        train, valid: the shares of each class for training and for validation. The rest is the test split.
    """
    labelled = np.flatnonzero(labels >= 0)
    is_test = share_per_group(labels[labelled], 1 - train - valid, rng)
    rest = labelled[~is_test]
    valid_share_of_rest = valid / (train + valid) if valid else 0.0
    is_valid = share_per_group(labels[rest], valid_share_of_rest, rng)
    return rest[~is_valid], rest[is_valid], labelled[is_test]
