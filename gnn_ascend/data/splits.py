"""Ways to hold rows in memory out. Unless it says otherwise, each returns a mask of the rows that are held out."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.pairs import first_of, pack, second_of

SPLITS = ("train", "valid", "test")


def _place_in_group(groups: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in its group when rows are visited in `order`, and each group's size."""
    keys = np.sort(pack(groups[order], np.arange(len(order))))
    sizes = np.bincount(groups)
    places = np.empty(len(groups), np.int64)
    places[order[second_of(keys)]] = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[first_of(keys)]
    return places, sizes


def quotas(sizes: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """How many rows each group gives up.

    Every group keeps at least one row. Fractions of a row are carried from group to group, so small groups are held
    out at the same rate as large ones.
    """
    order, counts = rng.permutation(len(sizes)), np.empty_like(sizes)
    counts[order] = np.diff(np.round(np.cumsum(sizes[order]) * share), prepend=0)
    return np.minimum(counts, sizes - 1)


def share_per_group(groups: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """A random `share` of each group, such as a class."""
    if not share:
        return np.zeros(len(groups), bool)
    places, sizes = _place_in_group(groups, rng.permutation(len(groups)))
    return places < quotas(sizes, share, rng)[groups]


def random_share(rows: int, share: float, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(rows) < round(rows * share)


def stratified(
    labels: np.ndarray, train: float, valid: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training, validation and test rows among those with a label of 0 or more, as shares of each class.

    scikit-learn refuses a class with one member; here it trains.
    """
    rows = np.flatnonzero(labels >= 0)
    tested = share_per_group(labels[rows], 1 - train - valid, rng)
    rest = rows[~tested]
    validated = share_per_group(labels[rest], valid and valid / (train + valid), rng)
    return rest[~validated], rest[validated], rows[tested]
