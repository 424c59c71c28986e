"""Who interacted with what: the data of a ranking task."""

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
from gnn_ascend.data.checks import distinct_names, pairs_below, require_rows
from gnn_ascend.data.extremes import EXTREME_SHARE
from gnn_ascend.data.log_rows import Rows, checked_rows, merged_rows, of_users, user_ranges
from gnn_ascend.data.pairs import contains, degrees, distinct_pairs, is_sorted, latest_of_each, pair_keys, pairs_of
from gnn_ascend.data.schema import TableSchema
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


class Splits(NamedTuple):
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


@dataclass
class Interactions(Data):
    """Each split is an (n, 2) array of (user, item) indices. The trainer works with the result of `checked`.

    A model has the users in `user_ids` and the items in `item_ids`. Higher indices stand for the `later` ids, which
    only test pairs have, and then for `filtered_user_ids`.
    """

    user_ids: list[str]
    item_ids: list[str]
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    test_given: bool = False  # the test pairs have a file of their own, so `predict` may recommend them
    # Pairs that a filter dropped, which `predict` hides too.
    filtered: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    filtered_user_ids: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)  # file -> SHA-256
    _: KW_ONLY
    # "user" or "item" -> Arrow's name for the numbers that its ids were given as
    id_types: dict[str, str] = field(default_factory=dict)
    by_time: bool = False  # whether the splits follow each other in time, so that a model must finish on `valid` too
    repeats: bool = False  # whether a pair counts again in a later split, so that splits may share pairs
    later_user_ids: list[str] = field(default_factory=list)
    later_item_ids: list[str] = field(default_factory=list)
    rows: dict[str, Rows] = field(
        default_factory=dict
    )  # of each split, with their repeats, if they have times or weights
    test_rows: dict[str, int] = field(default_factory=dict)  # what became of those after the cut, or of a test file's
    # Pairs that have a row of weight 0. `predict` hides them, even where repeats count.
    disliked: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    table_schema: dict[str, Any] = field(default_factory=dict)  # how the log was read: a `TableSchema`, as JSON
    extreme_share: float = EXTREME_SHARE  # of the rows, whose times may be taken for strays at either end

    @property
    def schema(self) -> TableSchema:
        return TableSchema.from_json(self.table_schema)

    @property
    def times_are_order(self) -> bool:
        """Whether the rows' times only say what came first, as basket numbers do, and are not seconds."""
        return self.schema.column("time").times.is_order

    @property
    def num_users(self) -> int:
        return len(self.user_ids)

    @property
    def num_items(self) -> int:
        return len(self.item_ids)

    def ids(self) -> dict[str, list[str]]:
        return {"user": self.user_ids, "item": self.item_ids}

    def all_ids(self) -> dict[str, list[str]]:
        return {"user": self.user_ids + self.later_user_ids, "item": self.item_ids + self.later_item_ids}

    def row_counts(self) -> dict[str, int]:
        counts = {"rows": sum(len(rows["pairs"]) for rows in self.rows.values())} if self.rows else {}
        return counts | {"distinct pairs": len(self.train) + len(self.valid) + len(self.test)}

    def sizes_with_later(self) -> tuple[int, int]:
        return self.num_users + len(self.later_user_ids), self.num_items + len(self.later_item_ids)

    def checked(self) -> Self:
        """A copy whose splits are sorted, with repeats merged. A pair in two splits or a bad index is refused."""
        data = copy.copy(self)
        for name in ("user_ids", "item_ids", "filtered_user_ids"):
            setattr(data, name, distinct_names(name, getattr(self, name)))
        everyone = data.sizes_with_later()[0] + len(data.filtered_user_ids)
        data.filtered = pairs_below("filtered", self.filtered, (everyone, data.num_items))
        data.disliked = pairs_below("disliked", self.disliked, (everyone, data.sizes_with_later()[1]))
        for name in SPLITS:
            limits = data.sizes_with_later() if name == "test" else (data.num_users, data.num_items)
            pairs = pairs_below(name, getattr(self, name), limits)
            data.rows = data.rows and data.rows | {name: checked_rows(name, data.rows, limits)}
            data._take(name, pairs, slice(None) if is_sorted(pairs) else latest_of_each(pairs, None))
            if merged := len(pairs) - len(getattr(data, name)):
                log.info(f"{name}: {merged:,} pairs merged as repeats")
        require_rows(train=data.train)
        for first, second in itertools.combinations(() if self.repeats else SPLITS, 2):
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
        users = range(self.sizes_with_later()[0]) if users is None else users
        cuts = {int(user) for pairs in self.of_users(users) for user in pairs[disk.BLOCK :: disk.BLOCK, 0]}
        for start, stop in itertools.pairwise([users.start, *sorted(cuts), users.stop]):
            yield self.of_users(range(start, stop))
            disk.release(self.train, self.valid, self.test)

    def degrees(self, side: int) -> np.ndarray:
        """The number of training pairs of each user (0) or item (1)."""
        return degrees(self.train, side, self.num_items if side else self.num_users)

    def with_validation(self, scratch: Path | None = None) -> Self:
        """A copy in which the validation pairs train too. They lie under `scratch`, if it is given."""
        return self._merged(SPLITS[:2], scratch)

    def whole(self, scratch: Path | None = None) -> Self:
        """Likewise a copy in which every pair trains."""
        data = self.checked()._merged(SPLITS, scratch)
        data.user_ids, data.item_ids = data.user_ids + data.later_user_ids, data.item_ids + data.later_item_ids
        data.later_user_ids, data.later_item_ids, data.test_rows, data.test_given = [], [], {}, False
        data.extreme_share = EXTREME_SHARE
        return data

    def _merged(self, splits: Sequence[str], scratch: Path | None) -> Self:
        """The first splits become the training one."""
        data, partitions, merged = copy.copy(self), disk.Partitions(scratch), []
        for number, block in enumerate(self.blocks()):
            partitions.add(number, pairs=distinct_pairs(*block[: len(splits)]))
            merged.append(number)
        vars(data).update({name: self.train[:0] for name in splits}, train=partitions.joined(merged, "pairs"))
        data.rows = self.rows and merged_rows(self.rows, splits, scratch)
        return data

    def _take(self, split: str, pairs: np.ndarray, rows: np.ndarray | slice) -> None:
        """Make those rows of `pairs` the split, with whatever belongs to each."""
        setattr(self, split, pairs[rows])

    def has(self, column: str) -> bool:
        """Whether its rows have "times", or "weights"."""
        return column in self.rows.get("train", ())

    def pair_weights(self) -> np.ndarray:
        """Of each training pair: the sum of its rows'."""
        rows, weights, done = self.rows["train"], np.empty(len(self.train)), 0
        for users in user_ranges(rows):
            keys, theirs = pair_keys(pairs_of(self.train, users)), of_users(rows, users)
            sums = np.bincount(keys.searchsorted(pair_keys(theirs["pairs"])), theirs["weights"], len(keys))
            weights[done : (done := done + len(keys))] = sums
        return weights

    def given(self) -> list[np.ndarray]:
        """The pairs in the data that the run was given, in sorted parts. A test file of its own does not count."""
        test = self.test[: 0 if self.test_given else None]
        test = test[test[:, 1] < self.num_items] if self.later_item_ids else test
        filtered = self.filtered if is_sorted(self.filtered) else distinct_pairs(self.filtered)
        return [self.train, self.valid, filtered, test, self.only_disliked()]

    def only_disliked(self) -> np.ndarray:
        """Return the sorted pairs that have a row of weight 0 and no training row, among the model's items."""
        disliked = distinct_pairs(self.disliked[self.disliked[:, 1] < self.num_items])
        if not len(disliked):
            return disliked
        is_trained = np.zeros(len(disliked), bool)
        for pairs in disk.blocks(self.train):
            is_trained |= contains(pairs, disliked)
        return disliked[~is_trained]

    def unseen(self) -> dict[str, int]:
        """The test set's users and items that have no training pair, and its pairs with such a side, counted."""
        trained = [degrees(self.train, side, size) > 0 for side, size in enumerate(self.sizes_with_later())]
        users, items = (int((~x & (degrees(self.test, side, len(x)) > 0)).sum()) for side, x in enumerate(trained))
        known = sum(int((trained[0][x[:, 0]] & trained[1][x[:, 1]]).sum()) for x in disk.blocks(self.test))
        return {"users": users, "items": items, "pairs": len(self.test) - known}

    def describe(self) -> str:
        users, items = self.sizes_with_later()
        return (
            f"{users:,} users, {items:,} items; "
            f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test pairs"
        )
