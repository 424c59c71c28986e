"""User-item interactions, split for training and testing: the data of a ranking task."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Self

from gnn_ascend.data import disk
from gnn_ascend.data.base import Data
from gnn_ascend.data.checks import checked_ids, checked_pairs, require_rows
from gnn_ascend.data.extremes import EXTREME_SHARE
from gnn_ascend.data.item_table import ItemTable
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.log_rows import Rows, checked_rows, move_rows_to_train, rows_of_users, user_ranges
from gnn_ascend.data.pairs import (
    contains,
    degrees,
    distinct_pairs,
    is_sorted,
    latest_of_each,
    pair_keys,
    pairs_of_users,
)
from gnn_ascend.data.schema import TableSchema
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


class Splits(NamedTuple):
    """The training, validation and test interactions of a range of users.

    Attributes:
        train, valid, test: each (n, 2), with a user index and an item index in each row, sorted by user.
    """

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


@dataclass
class Interactions(Data):
    """The user-item pairs of a ranking task, split into training, validation and test.

    A model has weights for the users in `user_ids` and the items in `item_ids`. Higher indices stand for
    `later_user_ids` and `later_item_ids`, and still higher user indices for `filtered_user_ids`.
    The trainer works with the result of `checked`, in which each split is sorted and has no pair twice.

    Attributes:
        user_ids, item_ids: the id of each user and of each item, by index.
        train, valid, test: (n, 2) pairs of a user index and an item index.
        test_given: whether the test pairs came from a file of their own, so that `predict` may recommend them.
        filtered: (n, 2) pairs that a filter such as `dataset.min_rating` dropped. `predict` does not recommend them.
        filtered_user_ids: the users who have no pair left in any split.
        sources: the SHA-256 of each file that the data was read from, by its path.
        id_types: Arrow's name for the type of the "user" and the "item" ids, where those were given as numbers.
        by_time: whether the splits follow each other in time, so that a model must finish by training on `valid` too.
        repeats: whether a pair that occurs again in a later split counts there too, so that splits may share pairs.
        later_user_ids, later_item_ids: the cold-start users and items, which only test pairs have.
        rows: each split's individual interactions, repeats included: (n, 2) "pairs", and perhaps (n,) "times",
            "weights" and "ratings". Empty unless the data has times or weights, or `repeats` is set.
        test_rows: counts of the rows after the time cut, or in the test file: all "rows", the "repeats" of earlier
            pairs, the "filtered" ones, and the kept ones of "unseen_users" and of "unseen_items".
        disliked: (n, 2) pairs that have a row of weight 0. `predict` does not recommend them, even with `repeats`.
        table_schema: how the table of interactions was read: a `TableSchema`, as JSON.
        extreme_share: the largest share of the rows, at either end of the period, whose times may count as outliers.
        sessions: whether each user is one anonymous session. Held-out sessions are then scored click by click, from
            their `rows`. It needs `repeats`.
        item_table: the fields of the `ItemTable` that describes the items, or nothing.
    """

    user_ids: list[str]
    item_ids: list[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    test_given: bool = False
    filtered: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    filtered_user_ids: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    _: KW_ONLY
    id_types: dict[str, str] = field(default_factory=dict)
    by_time: bool = False
    repeats: bool = False
    later_user_ids: list[str] = field(default_factory=list)
    later_item_ids: list[str] = field(default_factory=list)
    rows: dict[str, Rows] = field(default_factory=dict)
    test_rows: dict[str, int] = field(default_factory=dict)
    disliked: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    table_schema: dict[str, Any] = field(default_factory=dict)
    extreme_share: float = EXTREME_SHARE
    sessions: bool = False
    item_table: dict[str, Any] = field(default_factory=dict)

    @property
    def schema(self) -> TableSchema:
        """How the table of interactions was read: which column had which role, and how its cells were written."""
        return TableSchema.from_json(self.table_schema)

    def catalogue(self) -> ItemTable | None:
        """Return the item table with one row for each of `item_ids`, in that order, or None if the data has none."""
        if not self.item_table:
            return None
        return ItemTable(**self.item_table).for_items(self.item_ids)

    def with_items(self, table: ItemTable) -> Self:
        """Return a copy whose item table also has the rows of `table`, and whose `item_ids` end with its new items.

        Args:
            table: further items, or newer rows of known ones. It must have been read with the recipe of `item_table`.
        """
        known = set(self.item_ids)
        new_ids = [item for item in table.ids if item not in known]
        data = copy.copy(self)
        data.item_table = vars(ItemTable(**self.item_table).followed_by(table))
        data.item_ids = self.item_ids + new_ids
        known.update(new_ids)
        data.later_item_ids = [item for item in self.later_item_ids if item not in known]

        # The items that only the test has are numbered after `item_ids`, so their indices have moved.
        old_ids = self.all_ids()["item"]
        new_indices = Labels(old_ids, np.arange(len(old_ids))).codes_among(data.all_ids()["item"])

        def renumber(pairs: np.ndarray) -> np.ndarray:
            return np.stack([pairs[:, 0], new_indices[pairs[:, 1]]], 1)

        data.test = distinct_pairs(renumber(self.test))
        data.disliked = renumber(self.disliked)
        if self.rows:
            data.rows = self.rows | {"test": self.rows["test"] | {"pairs": renumber(self.rows["test"]["pairs"])}}
        return data

    @property
    def times_are_order(self) -> bool:
        """Whether the interactions' times only say what came first, as basket numbers do, and are not seconds."""
        return self.schema.column("time").times.is_order

    @property
    def num_users(self) -> int:
        return len(self.user_ids)

    @property
    def num_items(self) -> int:
        return len(self.item_ids)

    def ids(self) -> dict[str, list[str]]:
        """Return the ids that a model has weights for, under "user" and "item"."""
        return {"user": self.user_ids, "item": self.item_ids}

    def all_ids(self) -> dict[str, list[str]]:
        """Return the "user" and "item" ids that a model knows, followed by those that only the test split has."""
        return {"user": self.user_ids + self.later_user_ids, "item": self.item_ids + self.later_item_ids}

    def row_counts(self) -> dict[str, int]:
        """Count the interactions of all splits together.

        Returns:
            The number of "distinct pairs" of a user and an item. If the data keeps individual interactions, repeats
            included, their number comes first, under "rows".
        """
        counts = {}
        if self.rows:
            counts["rows"] = sum(len(rows["pairs"]) for rows in self.rows.values())
        counts["distinct pairs"] = len(self.train) + len(self.valid) + len(self.test)
        return counts

    def sizes_with_later(self) -> tuple[int, int]:
        """Return the numbers of users and of items, including the cold-start ones that only the test split has."""
        return self.num_users + len(self.later_user_ids), self.num_items + len(self.later_item_ids)

    def checked(self) -> Self:
        """Return a validated copy in which each split is sorted and its repeated pairs are merged.

        Raises:
            InputError: for an id that is listed twice, an index out of range, an empty training split,
                or a pair in two splits unless `repeats` is set.
        """
        data = copy.copy(self)
        data.user_ids = checked_ids("user_ids", self.user_ids)
        data.item_ids = checked_ids("item_ids", self.item_ids)
        data.filtered_user_ids = checked_ids("filtered_user_ids", self.filtered_user_ids)

        users_with_later, items_with_later = data.sizes_with_later()
        all_users = users_with_later + len(data.filtered_user_ids)
        data.filtered = checked_pairs("filtered", self.filtered, (all_users, data.num_items))
        data.disliked = checked_pairs("disliked", self.disliked, (all_users, items_with_later))

        for split in SPLITS:
            if split == "test":
                limits = (users_with_later, items_with_later)
            else:
                limits = (data.num_users, data.num_items)
            pairs = checked_pairs(split, getattr(self, split), limits)
            if data.rows:
                data.rows = data.rows | {split: checked_rows(split, data.rows, limits)}
            if is_sorted(pairs):
                data._set_split(split, pairs, slice(None))  # a view, so that a memory-mapped split stays on disk
            else:
                data._set_split(split, pairs, latest_of_each(pairs, None))
            num_merged = len(pairs) - len(getattr(data, split))
            if num_merged:
                log.info(f"{split}: {num_merged:,} pairs merged as repeats")

        require_rows(train=data.train)
        if self.sessions and not (self.repeats and self.has_column("times")):
            raise InputError("a dataset of sessions must have rows with times, and repeats=True")
        if not self.repeats:
            for first, second in itertools.combinations(SPLITS, 2):
                data._require_disjoint(first, second)
        return data

    def _require_disjoint(self, first: str, second: str) -> None:
        """Raise InputError if the two splits with these names share a pair."""
        shared_by_block = []
        for block in self.blocks():
            second_pairs = getattr(block, second)
            shared_by_block.append(second_pairs[contains(getattr(block, first), second_pairs)])
        shared = np.concatenate(shared_by_block)
        if len(shared):
            user, item = shared[0]
            raise InputError(
                f"the dataset has {len(shared):,} pairs in both {first} and {second}, such as the user "
                f"{self.user_ids[user]!r} with the item {self.item_ids[item]!r}"
            )

    def _set_split(self, split: str, pairs: np.ndarray, selection: np.ndarray | slice) -> None:
        """Make `pairs[selection]` the named split. A subclass selects its values for each pair here too."""
        setattr(self, split, pairs[selection])

    def of_users(self, users: range) -> Splits:
        """Return the interactions of the users whose indices are in the range `users`.

        The splits must be sorted by user, as they are in the result of `checked()`.

        Returns:
            The named tuple (train, valid, test), each an (n, 2) view of pairs of a user index and an item index.
        """
        return Splits(
            pairs_of_users(self.train, users), pairs_of_users(self.valid, users), pairs_of_users(self.test, users)
        )

    def blocks(self, users: range | None = None) -> Iterator[Splits]:
        """Yield the pairs of all three splits for one range of users after another, so that little is in memory.

        The splits must be sorted by user, as they are in the result of `checked()`.

        Args:
            users: the user indices to cover. None means all, including the users that only the test split has.

        Yields:
            The named tuple (train, valid, test), each an (n, 2) view of up to about `disk.BLOCK` (2^21) user-item
            pairs.
        """
        if users is None:
            users = range(self.sizes_with_later()[0])
        boundaries = set()
        for pairs in self.of_users(users):
            boundaries.update(pairs[disk.BLOCK :: disk.BLOCK, 0].tolist())
        for start, stop in itertools.pairwise([users.start, *sorted(boundaries), users.stop]):
            yield self.of_users(range(start, stop))
            disk.release(self.train, self.valid, self.test)

    def degrees(self, side: int) -> np.ndarray:
        """Count the training pairs of each user (`side` 0) or of each item (`side` 1)."""
        return degrees(self.train, side, self.num_items if side else self.num_users)

    def with_validation(self, scratch: Path | None = None) -> Self:
        """Return a copy in which the validation pairs have joined the training split.

        Args:
            scratch: a folder in which to keep the new split as a memory-mapped file. None keeps it in memory.
        """
        return self._move_to_train(("train", "valid"), scratch)

    def whole(self, scratch: Path | None = None) -> Self:
        """Return a copy in which all pairs are in the training split, for a refit (training again on all data).

        The users and items that only the test split had join `user_ids` and `item_ids`.

        Args:
            scratch: a folder in which to keep the new split as a memory-mapped file. None keeps it in memory.
        """
        data = self.checked()._move_to_train(SPLITS, scratch)
        data.user_ids = data.user_ids + data.later_user_ids
        data.item_ids = data.item_ids + data.later_item_ids
        data.later_user_ids = []
        data.later_item_ids = []
        data.test_rows = {}
        data.test_given = False
        data.extreme_share = EXTREME_SHARE
        return data

    def _move_to_train(self, splits: Sequence[str], scratch: Path | None) -> Self:
        """Return a copy whose training split is the union of `splits`, which must be the first two or all three."""
        partitions = disk.Partitions(scratch)
        block_numbers = []
        for number, block in enumerate(self.blocks()):
            partitions.add(number, pairs=distinct_pairs(*block[: len(splits)]))
            block_numbers.append(number)

        data = copy.copy(self)
        for split in splits:
            setattr(data, split, self.train[:0])
        data.train = partitions.take_concatenated(block_numbers, "pairs")
        if self.rows:
            data.rows = move_rows_to_train(self.rows, splits, scratch)
        return data

    def has_column(self, column: str) -> bool:
        """Return whether the individual interactions in `rows` have that column: "times" or "weights"."""
        return column in self.rows.get("train", ())

    def pair_weights(self) -> np.ndarray:
        """Return each training pair's weight, (len(train),): the sum of the weights of its interactions.

        The data must have been read with a column of weights, such as a weight for each view or purchase.
        """
        rows = self.rows["train"]
        weights = np.empty(len(self.train))
        start = 0
        for users in user_ranges(rows):
            keys = pair_keys(pairs_of_users(self.train, users))
            block = rows_of_users(rows, users)
            pair_of_row = keys.searchsorted(pair_keys(block["pairs"]))
            weights[start : start + len(keys)] = np.bincount(pair_of_row, block["weights"], len(keys))
            start += len(keys)
        return weights

    def known_pairs(self) -> list[np.ndarray]:
        """Return the user-item pairs that must not be recommended, since the user already has or dislikes the item.

        Returns:
            Five sorted (n, 2) arrays of a user index and an item index: the training pairs, the validation pairs, the
            pairs that a filter such as `dataset.min_rating` dropped, the test pairs, and the untrained pairs with an
            interaction of weight 0. The test array is empty if the test pairs came from a file of their own. Items that
            only the test split has are left out.
        """
        test = self.test[:0] if self.test_given else self.test
        if self.later_item_ids:
            test = test[test[:, 1] < self.num_items]
        filtered = self.filtered
        if not is_sorted(filtered):
            filtered = distinct_pairs(filtered)
        return [self.train, self.valid, filtered, test, self.only_disliked()]

    def only_disliked(self) -> np.ndarray:
        """Return the user-item pairs that have an interaction of weight 0 (a dislike) and are not training pairs.

        Returns:
            Sorted, distinct (n, 2) user and item indices. Items that only the test split has are left out.
        """
        disliked = distinct_pairs(self.disliked[self.disliked[:, 1] < self.num_items])
        if not len(disliked):
            return disliked
        is_trained = np.zeros(len(disliked), bool)
        for pairs in disk.blocks(self.train):
            is_trained |= contains(pairs, disliked)
        return disliked[~is_trained]

    def cold_start_counts(self) -> dict[str, int]:
        """Count the cold-start part of the test split.

        Returns:
            The numbers of test "users" and of test "items" that have no training pair, and of test "pairs" whose
            user or item has no training pair.
        """
        num_users, num_items = self.sizes_with_later()
        user_is_trained = degrees(self.train, 0, num_users) > 0
        item_is_trained = degrees(self.train, 1, num_items) > 0
        user_is_tested = degrees(self.test, 0, num_users) > 0
        item_is_tested = degrees(self.test, 1, num_items) > 0
        warm_pairs = 0
        for pairs in disk.blocks(self.test):
            warm_pairs += int((user_is_trained[pairs[:, 0]] & item_is_trained[pairs[:, 1]]).sum())
        return {
            "users": int((user_is_tested & ~user_is_trained).sum()),
            "items": int((item_is_tested & ~item_is_trained).sum()),
            "pairs": len(self.test) - warm_pairs,
        }

    def describe(self) -> str:
        """Return the numbers of users, of items and of each split's pairs, as one line for the run's log."""
        num_users, num_items = self.sizes_with_later()
        return (
            f"{num_users:,} {'sessions' if self.sessions else 'users'}, {num_items:,} items; "
            f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test pairs"
        )
