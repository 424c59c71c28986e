"""Who interacted with what: the data of a ranking task."""

from __future__ import annotations

import copy
import itertools
import logging
from dataclasses import dataclass, field

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.promises import distinct_names, pairs_below, require_rows
from gnn_ascend.errors import InputError

SPLITS = ("train", "valid", "test")
log = logging.getLogger(__name__)


@dataclass
class Interactions:
    """Each split is an (n, 2) array of (user, item) indices. The trainer works with the result of `checked`."""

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
    # "user" or "item" -> Arrow's name for the numbers that its ids were given as
    id_types: dict[str, str] = field(default_factory=dict, kw_only=True)

    @property
    def num_users(self) -> int:
        return len(self.user_ids)

    @property
    def num_items(self) -> int:
        return len(self.item_ids)

    def checked(self) -> Self:
        """A copy whose splits are sorted, with repeats merged. A pair in two splits or a bad index is refused."""
        data = copy.copy(self)
        for name in ("user_ids", "item_ids", "filtered_user_ids"):
            setattr(data, name, distinct_names(name, getattr(self, name)))
        everyone = data.num_users + len(data.filtered_user_ids)
        data.filtered = pairs_below("filtered", self.filtered, (everyone, data.num_items))
        for name in SPLITS:
            pairs = pairs_below(name, getattr(self, name), (data.num_users, data.num_items))
            rows = slice(None) if (np.diff(pair_keys(pairs)) > 0).all() else latest_of_each(pairs, None)
            data._take(name, pairs, rows)
            if merged := len(pairs) - len(getattr(data, name)):
                log.info(f"{name}: {merged:,} pairs merged as repeats")
        require_rows(train=data.train)
        for first, second in itertools.combinations(SPLITS, 2):
            shared = getattr(data, second)[contains(getattr(data, first), getattr(data, second))]
            if len(shared):
                raise InputError(
                    f"the dataset has {len(shared):,} pairs in both {first} and {second}, such as the user "
                    f"{data.user_ids[shared[0, 0]]!r} with the item {data.item_ids[shared[0, 1]]!r}"
                )
        return data

    def whole(self) -> Self:
        """A copy in which every pair trains."""
        data = copy.copy(self)
        data.train = np.concatenate([getattr(self, name) for name in SPLITS])
        data.valid, data.test, data.test_given = self.valid[:0], self.test[:0], False
        return data.checked()

    def _take(self, split: str, pairs: np.ndarray, rows: np.ndarray | slice) -> None:
        """Make those rows of `pairs` the split, with whatever belongs to each."""
        setattr(self, split, pairs[rows])

    def had(self) -> np.ndarray:
        """Every pair in the data that the run was given, sorted. A test file of its own does not count."""
        return distinct_pairs(self.train, self.valid, self.filtered, self.test[: 0 if self.test_given else None])

    def unseen(self) -> dict[str, int]:
        """The test set's users and items that have no training pair, and its pairs with such a side, counted."""
        new = [~np.isin(self.test[:, side], self.train[:, side]) for side in (0, 1)]
        users, items = (len(np.unique(self.test[new[side], side])) for side in (0, 1))
        return {"users": users, "items": items, "pairs": int((new[0] | new[1]).sum())}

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


def latest_of_each(pairs: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """One row for each distinct pair, in the pairs' order: its latest, or else its last in the file."""
    keys = pair_keys(pairs)
    if times is None:  # a stable sort would take several times as long
        order = np.argsort(keys)
        return np.maximum.reduceat(order, np.flatnonzero(np.diff(keys[order], prepend=-1)))
    order = np.lexsort((times, keys))
    return order[np.diff(keys[order], append=-1) != 0]
