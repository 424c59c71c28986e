"""Who interacted with what: the data of a ranking task."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from typing_extensions import Self

from gnn_ascend.data import disk
from gnn_ascend.data.checks import distinct_names, pairs_below, require_rows
from gnn_ascend.data.pairs import contains, degrees, distinct_pairs, is_sorted, latest_of_each, pairs_of
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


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
        data, partitions, merged = self.checked(), disk.Partitions(scratch), []
        for number, block in enumerate(data.blocks()):
            partitions.add(number, pairs=distinct_pairs(*block))
            merged.append(number)
        data.train, data.valid, data.test = partitions.joined(merged, "pairs"), data.valid[:0], data.test[:0]
        data.test_given = False
        return data

    def _take(self, split: str, pairs: np.ndarray, rows: np.ndarray | slice) -> None:
        """Make those rows of `pairs` the split, with whatever belongs to each."""
        setattr(self, split, pairs[rows])

    def given(self) -> list[np.ndarray]:
        """The pairs in the data that the run was given, in sorted parts. A test file of its own does not count."""
        filtered = self.filtered if is_sorted(self.filtered) else distinct_pairs(self.filtered)
        return [self.train, self.valid, filtered, self.test[: 0 if self.test_given else None]]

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
