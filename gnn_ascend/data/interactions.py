"""Who interacted with what: the data of a ranking task."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Interactions:
    """Each split is an (n, 2) array of distinct (user, item) indices, in sorted order. No pair is in two splits."""

    user_ids: list[str]
    item_ids: list[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    test_given: bool = False  # the test pairs have a file of their own, so `predict` may recommend them
    # Pairs that a filter dropped, which `predict` hides too. Users past `user_ids` are in `filtered_user_ids`.
    filtered: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    filtered_user_ids: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # file -> SHA-256

    @property
    def num_users(self) -> int:
        return len(self.user_ids)

    @property
    def num_items(self) -> int:
        return len(self.item_ids)

    def had(self) -> np.ndarray:
        """Every pair in the data that the run was given, sorted. A test file of its own does not count."""
        return distinct_pairs(self.train, self.valid, self.filtered, self.test[: 0 if self.test_given else None])

    def describe(self) -> str:
        return (
            f"{self.num_users:,} users, {self.num_items:,} items; "
            f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test pairs"
        )


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    """One int64 per pair, which sorts as the pairs do."""
    return pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1]


def from_keys(keys: np.ndarray) -> np.ndarray:
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1).astype(np.int32)


def distinct_pairs(*parts: np.ndarray) -> np.ndarray:
    """The pairs of all parts, sorted, each once."""
    keys = np.sort(np.concatenate([pair_keys(part) for part in parts]))
    return from_keys(keys[np.diff(keys, prepend=-1) != 0])


def contains(sorted_pairs: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Whether each of `pairs` is among `sorted_pairs`."""
    known, keys = np.append(pair_keys(sorted_pairs), -1), pair_keys(pairs)
    return known[np.searchsorted(known[:-1], keys)] == keys
