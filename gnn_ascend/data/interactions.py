"""Who interacted with what: the data of a ranking task."""

from __future__ import annotations

import bisect
import copy
import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

from gnn_ascend.data import disk
from gnn_ascend.data.promises import distinct_names, pairs_below, require_rows
from gnn_ascend.errors import InputError

SPLITS = ("train", "valid", "test")
log = logging.getLogger(__name__)


class Splits(NamedTuple):
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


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
            data._take(name, pairs, slice(None) if is_sorted(pairs) else latest_of_each(pairs, None))
            if merged := len(pairs) - len(getattr(data, name)):
                log.info(f"{name}: {merged:,} pairs merged as repeats")
        require_rows(train=data.train)
        for first, second in itertools.combinations(SPLITS, 2):
            found = (getattr(x, second)[contains(getattr(x, first), getattr(x, second))] for x in data.blocks())
            if len(shared := np.concatenate(list(found))):
                raise InputError(
                    f"the dataset has {len(shared):,} pairs in both {first} and {second}, such as the user "
                    f"{data.user_ids[shared[0, 0]]!r} with the item {data.item_ids[shared[0, 1]]!r}"
                )
        return data

    def of_users(self, users: range) -> Splits:
        """Their pairs, once the data is checked. Nothing is copied."""
        return Splits(*(pairs_of(getattr(self, name), users) for name in SPLITS))

    def blocks(self, users: range | None = None) -> Iterator[Splits]:
        """The same, for some of them at a time."""
        users = range(self.num_users) if users is None else users
        cuts = {int(user) for pairs in self.of_users(users) for user in pairs[disk.BLOCK :: disk.BLOCK, 0]}
        for start, stop in itertools.pairwise([users.start, *sorted(cuts), users.stop]):
            yield self.of_users(range(start, stop))
            disk.release(self.train, self.valid, self.test)

    def degrees(self, side: int) -> np.ndarray:
        """The number of training pairs of each user (0) or item (1)."""
        return degrees(self.train, side, self.num_items if side else self.num_users)

    def whole(self, scratch: Path | None = None) -> Self:
        """A copy in which every pair trains. They lie under `scratch`, if it is given."""
        data, piles, merged = self.checked(), disk.Piles(scratch), []
        for number, block in enumerate(data.blocks()):
            piles.add(number, pairs=distinct_pairs(*block))
            merged.append(number)
        data.train, data.valid, data.test = piles.joined(merged, "pairs"), data.valid[:0], data.test[:0]
        data.test_given = False
        return data

    def _take(self, split: str, pairs: np.ndarray, rows: np.ndarray | slice) -> None:
        """Make those rows of `pairs` the split, with whatever belongs to each."""
        setattr(self, split, pairs[rows])

    def given(self) -> list[np.ndarray]:
        """The pairs in the data that the run was given, in sorted parts. A test file of its own does not count."""
        filtered = self.filtered if is_sorted(self.filtered) else distinct_pairs(self.filtered)
        return [self.train, self.valid, filtered, self.test[: 0 if self.test_given else None]]

    def had(self) -> np.ndarray:
        return distinct_pairs(*self.given())

    def unseen(self) -> dict[str, int]:
        """The test set's users and items that have no training pair, and its pairs with such a side, counted."""
        trained = [self.degrees(side) > 0 for side in (0, 1)]
        users, items = (int((~x & (degrees(self.test, side, len(x)) > 0)).sum()) for side, x in enumerate(trained))
        known = sum(int((trained[0][x[:, 0]] & trained[1][x[:, 1]]).sum()) for x in disk.blocks(self.test))
        return {"users": users, "items": items, "pairs": len(self.test) - known}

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


def is_sorted(pairs: np.ndarray) -> bool:
    """And distinct."""
    return all((np.diff(pair_keys(block)) > 0).all() for block in disk.blocks(pairs, overlap=1))


def pairs_of(sorted_pairs: np.ndarray, users: range) -> np.ndarray:
    start, stop = (bisect.bisect_left(sorted_pairs[:, 0], user) for user in (users.start, users.stop))
    return sorted_pairs[start:stop]


def degrees(pairs: np.ndarray, side: int, size: int) -> np.ndarray:
    return sum((np.bincount(x[:, side], minlength=size) for x in disk.blocks(pairs)), np.zeros(size, np.int64))


def latest_of_each(pairs: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """One row for each distinct pair, in the pairs' order: its latest, or else its last in the file."""
    return latest_of_keys(pair_keys(pairs), times)


def latest_of_keys(keys: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    if times is None and len(keys):  # a stable sort would take several times as long
        order = np.argsort(keys)
        return np.maximum.reduceat(order, np.flatnonzero(np.diff(keys[order], prepend=-1)))
    order = np.lexsort((keys if times is None else times, keys))
    return order[np.diff(keys[order], append=-1) != 0]
