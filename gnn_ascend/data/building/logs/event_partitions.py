"""Keep interactions in partitions, each with a range of users, so that only one partition is in memory at a time."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.extremes import usual_weights, warn_of_extremes
from gnn_ascend.data.labels import Labels, unite
from gnn_ascend.data.pairs import first_of, from_keys, latest_of_keys, pack, second_of
from gnn_ascend.data.schema import TimeSchema

MAX_PARTITIONS = 2**15  # a partition's number must fit in 16 bits, for which NumPy has a fast stable sort


@dataclass
class Stream:
    """A table of interactions that can be read in batches any number of times, in the order of its file.

    Attributes:
        users, items: the ids. Only their `names` and their `type` are used.
        batches: returns an iterator over batches of columns: "user" and "item", as indices into those names, and
            whichever of "rating", "time" and "weight" the table has. A time is NaN where its cell was empty.
        rated, timed, weighted: whether the batches have "rating", "time" and "weight".
        weights_are_settings: whether the user chose each weight, in `dataset.events`, so that none is an outlier.
        time_schema: how the times were written.
    """

    users: Labels
    items: Labels
    batches: Callable[[], Iterator[disk.Columns]]
    rated: bool
    timed: bool
    weighted: bool = False
    weights_are_settings: bool = False
    time_schema: TimeSchema = TimeSchema()


def contains_keys(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return an (n,) boolean mask that says whether each of the (n,) `keys` is among the ascending `sorted_keys`.

    A key is a user-item pair packed into one int64, as `user << 32 | item`.
    """
    # A key above all others is looked up at the appended -1, which is no key.
    return np.append(sorted_keys, -1)[sorted_keys.searchsorted(keys)] == keys


def renumbered_pairs(keys: np.ndarray, new_indices: Sequence[np.ndarray]) -> np.ndarray:
    """Unpack user-item pairs from int64 keys, and return them as (n, 2) pairs under new user and item indices.

    Args:
        keys: (n,) pairs, each packed as `user << 32 | item`.
        new_indices: two arrays: the new index of each old user index, and of each old item index.
    """
    user_indices, item_indices = new_indices
    return np.stack([user_indices.take(first_of(keys)), item_indices.take(second_of(keys))], 1)


def reaches_min_rating(rows: disk.Columns, min_rating: float | None) -> np.ndarray:
    """Return a mask of the rows rated at least `min_rating`. All rows pass if that is None or there are no ratings.

    Args:
        rows: interactions as (n,) columns by name: "key", the packed user-item pairs, and perhaps "rating".
    """
    if min_rating is None or "rating" not in rows:
        return np.ones(len(rows["key"]), bool)
    return rows["rating"] >= min_rating


def _select(rows: disk.Columns, is_selected: np.ndarray) -> disk.Columns:
    """Return the rows that a boolean mask marks. If it marks all, they are not copied."""
    if is_selected.all():
        return rows
    positions = np.flatnonzero(is_selected)
    return {name: values.take(positions) for name, values in rows.items()}


def _sorted_distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def _distinct_pairs_with_lateness(rows: disk.Columns) -> disk.Columns:
    """Return the sorted distinct "key" of the rows, with "is_late" and "has_late_row" if the rows have "is_late"."""
    if "is_late" not in rows:
        return {"key": _sorted_distinct(rows["key"])}
    # With lateness as the lowest bit, a pair's first sorted row is late only if all are, and its last if any is.
    marked = np.sort(rows["key"] << 1 | rows["is_late"])
    keys = marked >> 1
    is_first = np.diff(keys, prepend=-1) != 0
    is_late = (marked & 1).astype(bool)
    return {"key": keys[is_first], "is_late": is_late[is_first], "has_late_row": is_late[np.roll(is_first, -1)]}


def _latest_row_of_each_pair(rows: disk.Columns, needs_positions: bool) -> disk.Columns:
    """Return one row for each distinct pair, sorted by key, with the columns that `EventPartitions` describes."""
    merged = _distinct_pairs_with_lateness(rows)
    if "rating" in rows or needs_positions:  # only these need the latest row, which is slow to find
        merged["position"] = latest_of_keys(rows["key"], rows.get("time"))
    if "rating" in rows:
        merged["rating"] = rows["rating"][merged["position"]]
    return merged


class EventPartitions:
    """Interactions on their way to being split, stored in partitions that each hold a range of users.

    The methods are steps that work on one partition at a time, in this order: `cut_off_test`, `mark_validation`,
    `clip_weights`, `merge_repeats`, `keep_core`, `hold_out`. Only `merge_repeats` and `hold_out` are always needed.

    Each row belongs to a named subset:
        "main": what a model may see. After `hold_out`, the training pairs.
        "test": the rows of a test file or after a time cut, or the pairs that `hold_out` moved there.
        "valid": the pairs that `hold_out` moved there.
        "dropped": the pairs that a filter removed, or that have a row without a time.
        "disliked": the pairs that have a row of weight 0.

    Besides "rating", "time" and "weight", rows may have these columns:
        "key": the user and the item, packed into one int64. After the merge, a partition's keys are distinct and rise.
        "position": after the merge, a number that orders the pairs of a partition as their file did.
        "is_late": whether the row is in the validation period. After the merge, whether all rows of the pair are.
        "has_late_row": after the merge, whether any row of the pair is in the validation period.

    Args:
        streams: the main table, and perhaps a test file.
        folder: where to keep the partitions as files. None keeps them in memory.
        merged_columns: which of "rating" and "position" the pairs keep after the merge.
        repeats: `dataset.repeats`: whether a pair that occurs again in a later split counts there too.

    Attributes:
        store: the rows, under the labels (subset, partition). With `keeps_rows`, the merge leaves the individual
            rows under ("rows", subset, partition).
        subsets: "main", and "test" too if a test file or a time cut gives test rows.
        ids: the "user" ids and the "item" ids of all streams, which the keys refer to.
        counts: for "main" and "test", how many rows were "read", "disliked" or "repeats" of a main pair, and how many
            pairs were "distinct" and were "kept" by the merge.
        has_test_file: whether a second stream gave the test rows.
        repeats: whether a pair that occurs again in a later split counts there too. It may change until the merge.
        keeps_rows: whether the individual rows are kept beside the distinct pairs.
        has_filtered: whether a rating or the k-core has removed any "main" pair.
        latest_time: the time that the rows of a test file get if that file has no times.
    """

    def __init__(
        self, streams: Sequence[Stream], folder: Path | None, merged_columns: Sequence[str], repeats: bool
    ) -> None:
        self.store = disk.Partitions(folder)
        self.has_test_file = len(streams) > 1
        self.subsets = ("main", "test") if self.has_test_file else ("main",)
        self.counts = {subset: Counter[str]() for subset in self.subsets}
        self.keeps_rows = streams[0].timed or streams[0].weighted or repeats
        self.has_filtered = False
        self.latest_time = 0.0
        self._merged_columns = merged_columns
        self.repeats = repeats

        user_ids, user_indices = _unite_ids([stream.users for stream in streams])
        item_ids, item_indices = _unite_ids([stream.items for stream in streams])
        self.ids = {"user": user_ids, "item": item_ids}
        partition_of_user = _partition_users(streams, user_indices, len(user_ids))
        self.num_partitions = int(partition_of_user[-1]) + 1

        for number, (subset, stream) in enumerate(zip(self.subsets, streams, strict=True)):
            for batch in stream.batches():
                users = batch.pop("user")
                items = batch.pop("item")
                if self.has_test_file:  # a single stream's indices are already right
                    users = user_indices[number][users]
                    items = item_indices[number][items]
                self._add_batch(subset, partition_of_user.take(users), batch | {"key": pack(users, items)})

    def _add_batch(self, subset: str, partition_of_row: np.ndarray, rows: disk.Columns) -> None:
        """Add rows to a subset. A row of weight 0 or with no time is set aside: it only keeps an item from a user."""
        no_rows = np.zeros(len(partition_of_row), bool)
        is_disliked = rows["weight"] == 0 if "weight" in rows else no_rows
        has_no_time = np.isnan(rows["time"]) if "time" in rows else no_rows
        self.counts[subset]["disliked"] += int(is_disliked.sum())
        if subset == "main":
            self._distribute("disliked", partition_of_row[is_disliked], {"key": rows["key"][is_disliked]})
            self._distribute("dropped", partition_of_row[has_no_time], {"key": rows["key"][has_no_time]})
        is_kept = ~(is_disliked | has_no_time)
        if not is_kept.all():
            partition_of_row = partition_of_row[is_kept]
            rows = _select(rows, is_kept)
        self._distribute(subset, partition_of_row, rows)
        self.counts[subset]["read"] += len(partition_of_row)

    def _distribute(self, subset: str, partition_of_row: np.ndarray, rows: disk.Columns) -> None:
        """Append each row to its partition of the subset. The rows of a partition keep their order."""
        order = np.argsort(partition_of_row, kind="stable")
        ends = np.bincount(partition_of_row, minlength=self.num_partitions).cumsum()
        rows = {name: values.take(order) for name, values in rows.items()}
        for partition, (start, end) in enumerate(itertools.pairwise([0, *ends])):
            self.store.add((subset, partition), **{name: values[start:end] for name, values in rows.items()})

    def column(self, name: str) -> Iterator[np.ndarray]:
        """Yield one column of the "main" subset, such as "time", for one partition after another."""
        return (self.store.column(("main", partition), name) for partition in range(self.num_partitions))

    def partition_sizes(self) -> list[int]:
        """Return the number of "main" rows in each partition."""
        return [self.store.sizes["main", partition] for partition in range(self.num_partitions)]

    def size(self, subset: str) -> int:
        """Return the number of rows of a subset, over all partitions."""
        return sum(self.store.sizes[subset, partition] for partition in range(self.num_partitions))

    def degrees(self, *subsets: str) -> list[np.ndarray]:
        """Count the interactions of each user and of each item.

        Args:
            subsets: the names of the subsets to count together, such as "main" (what a model may see), "valid" and
                "test".

        Returns:
            Two int64 arrays: the (users,) counts and the (items,) counts.
        """
        user_degrees = np.zeros(len(self.ids["user"]), np.int64)
        item_degrees = np.zeros(len(self.ids["item"]), np.int64)
        for subset, partition in itertools.product(subsets, range(self.num_partitions)):
            keys = self.store.column((subset, partition), "key")
            _add_occurrences(user_degrees, first_of(keys))
            _add_occurrences(item_degrees, second_of(keys))
        return [user_degrees, item_degrees]

    def cut_off_test(self, masks: Iterable[np.ndarray]) -> None:
        """Move interactions from the "main" subset (what a model may see) to "test". Call it before `merge_repeats`.

        Args:
            masks: for each partition (the interactions of one range of users), a boolean mask over its "main" rows that
                is True for a test row.
        """
        self.subsets = ("main", "test")
        self.counts["test"] = Counter()
        for partition, is_test in enumerate(masks):
            rows = self.store.take(("main", partition))
            self.store.add(("main", partition), **_select(rows, ~is_test))
            self.store.add(("test", partition), **_select(rows, is_test))
            num_moved = int(is_test.sum())
            self.counts["main"]["read"] -= num_moved
            self.counts["test"]["read"] += num_moved

    def mark_validation(self, masks: Iterable[np.ndarray]) -> None:
        """Mark the interactions of the validation period, in a new column "is_late". Call it before `merge_repeats`.

        Args:
            masks: for each partition (the interactions of one range of users), a boolean mask over its non-test rows
                that is True for a validation row.
        """
        for partition, is_late in enumerate(masks):
            self.store.add(("main", partition), **self.store.take(("main", partition)), is_late=is_late)

    def clip_weights(self) -> None:
        """Clip outliers among the interactions' weights to the largest other weight, in place and with a warning.

        Outliers are the few largest weights, at most a tenth, from one that is at least 5 times the next smaller
        weight. Only the non-test rows set the limit, but test rows are clipped too.
        """
        limits = usual_weights(np.concatenate([weights.astype(np.float32) for weights in self.column("weight")]))
        highest = limits[1]
        extremes = []
        for subset, partition in itertools.product(self.subsets, range(self.num_partitions)):
            rows = self.store.take((subset, partition))
            if "weight" in rows:
                is_extreme = rows["weight"].astype(np.float32) > highest
                extremes += rows["weight"][is_extreme].tolist()
                rows["weight"] = np.where(is_extreme, highest, rows["weight"])
            self.store.add((subset, partition), **rows)
        if extremes:
            warn_of_extremes(len(extremes), max(extremes), limits, "weights")

    def merge_repeats(self, min_rating: float | None) -> None:
        """Keep only the latest interaction of each user-item pair, in place, and drop the pairs with a low rating.

        A test pair that also occurs outside the test rows is dropped from the test, unless `dataset.repeats` is set.

        Args:
            min_rating: the lowest rating, of a pair's latest interaction, that keeps the pair. None keeps all pairs.
        """
        for partition in range(self.num_partitions):
            main_keys = self._merge_partition("main", partition, min_rating)
            if "test" in self.subsets:
                self._merge_partition("test", partition, min_rating, main_keys)

    def _merge_partition(
        self, subset: str, partition: int, min_rating: float | None, earlier_keys: np.ndarray | None = None
    ) -> np.ndarray:
        """Merge one partition of a subset, and return the sorted keys of all its pairs, even the filtered ones.

        Args:
            earlier_keys: for the "test" subset, the result for the same partition of "main".
        """
        rows = self.store.take((subset, partition))
        merged = _latest_row_of_each_pair(rows, "position" in self._merged_columns)
        is_liked = reaches_min_rating(merged, min_rating)
        self._record_dropped(subset, partition, merged["key"][~is_liked])

        is_kept = is_liked
        if earlier_keys is not None:
            is_repeat = contains_keys(earlier_keys, merged["key"])
            if not self.repeats:
                is_kept = is_liked & ~is_repeat
            self.counts[subset]["repeats"] += int(contains_keys(merged["key"][is_repeat], rows["key"]).sum())
        self.counts[subset].update(distinct=len(is_kept), kept=int(is_kept.sum()))

        names = ["key", "is_late", *self._merged_columns]
        if self.repeats:
            names.append("has_late_row")
        self.store.add((subset, partition), **{name: merged[name][is_kept] for name in names if name in merged})
        if self.keeps_rows:
            self.store.add(("rows", subset, partition), **_select(rows, reaches_min_rating(rows, min_rating)))
        return merged["key"]

    def _record_dropped(self, subset: str, partition: int, keys: np.ndarray) -> None:
        """Remember pairs that a filter removed, so that `predict` hides them. A test file's pairs are never hidden."""
        if subset == "main" or not self.has_test_file:
            self.store.add(("dropped", partition), key=keys)
        self.has_filtered |= subset == "main" and len(keys) > 0

    def keep_core(self, k: int) -> None:
        """Drop non-test user-item pairs, in place, until each user and item that is left has `k` pairs or more.

        The pairs that remain are the k-core. A `k` of 1 or less changes nothing.
        """
        if k <= 1:
            return
        while True:
            user_degrees, item_degrees = self.degrees("main")
            if not any(((degrees > 0) & (degrees < k)).any() for degrees in (user_degrees, item_degrees)):
                return
            self.keep_among("main", user_degrees >= k, item_degrees >= k)

    def keep_among(self, subset: str, user_is_allowed: np.ndarray, item_is_allowed: np.ndarray) -> None:
        """Drop, in place, the user-item pairs of one subset whose user or item is not allowed.

        Args:
            subset: "main" (the pairs that a model may see) or "test".
            user_is_allowed, item_is_allowed: (users,) and (items,) boolean masks.
        """
        for partition in range(self.num_partitions):
            rows = self.store.take((subset, partition))
            is_kept = user_is_allowed[first_of(rows["key"])] & item_is_allowed[second_of(rows["key"])]
            self._record_dropped(subset, partition, rows["key"][~is_kept])
            self.store.add((subset, partition), **_select(rows, is_kept))

    def hold_out(self, split: str, masks: Iterable[np.ndarray]) -> None:
        """Move user-item pairs from the "main" subset (the training pairs) to a held-out split, after `merge_repeats`.

        With `dataset.repeats`, a training pair that occurs again in the validation period is copied to that split too.

        Args:
            split: "valid" or "test".
            masks: for each partition (the pairs of one range of users), a boolean mask over its "main" pairs that is
                True for a pair to move.
        """
        for partition, is_held_out in enumerate(masks):
            rows = self.store.take(("main", partition))
            is_in_split = rows.get("has_late_row", is_held_out)
            for subset, mask in ((split, is_in_split), ("main", ~is_held_out)):
                self.store.add((subset, partition), **{name: values.compress(mask) for name, values in rows.items()})

    def take_set_aside_pairs(
        self, subset: str, new_indices: Sequence[np.ndarray], tier_ends: Sequence[int], num_items: int
    ) -> np.ndarray:
        """Remove a subset of pairs that were set aside, and return it as sorted, distinct (n, 2) user-item pairs.

        Args:
            subset: "dropped" for the pairs that a filter removed or that lack a time, or "disliked" for those with an
                interaction of weight 0.
            new_indices: two arrays: the final index of each user, and of each item. The result uses these indices.
            tier_ends: the final user indices at which the tiers end. A tier is a group of users, such as those that
                only the test has, whose order the renumbering keeps.
            num_items: pairs whose item has this final index, or a higher one, are left out.
        """
        for partition in range(self.num_partitions):
            users, items = renumbered_pairs(self.store.take((subset, partition))["key"], new_indices).T
            keys = _sorted_distinct(pack(users, items)[items < num_items])
            for tier, piece in enumerate(np.split(keys, keys.searchsorted(pack(tier_ends)))):
                self.store.add((subset, tier, partition), pairs=from_keys(piece))
        # Tier after tier, the pieces are in order of their final user indices.
        pieces = itertools.product(range(len(tier_ends) + 1), range(self.num_partitions))
        return self.store.take_concatenated([(subset, tier, partition) for tier, partition in pieces], "pairs")


def _unite_ids(columns: Sequence[Labels]) -> tuple[list[str], list[np.ndarray]]:
    """Return the ids of all columns together, and for each column the new index of each of its `names`."""
    return unite([Labels(column.names, np.arange(len(column.names))) for column in columns])


def _partition_users(streams: Sequence[Stream], user_indices: Sequence[np.ndarray], num_users: int) -> np.ndarray:
    """Return each user's partition, (num_users,), so that partitions are ranges of users with about as many rows."""
    rows_per_user = np.zeros(num_users, np.int64)
    for stream, indices in zip(streams, user_indices, strict=True):
        rows_per_user[indices] += sum(np.bincount(batch["user"], minlength=len(indices)) for batch in stream.batches())
    smallest_allowed_size = -(-int(rows_per_user.sum()) // MAX_PARTITIONS)  # rounded up
    rows_per_partition = max(disk.BLOCK // 2, smallest_allowed_size)
    first_rows = rows_per_user.cumsum() - rows_per_user
    # A user with very many rows would leave the next partitions empty; `unique` closes such gaps.
    _, partition_of_user = np.unique(first_rows // rows_per_partition, return_inverse=True)
    return partition_of_user.astype(np.uint16)


def _add_occurrences(totals: np.ndarray, indices: np.ndarray) -> None:
    """Add 1 to `totals` at each of the indices. Only their range is counted, since a partition has few of the users."""
    lowest = indices.min(initial=len(totals))
    counts = np.bincount(indices - lowest)
    totals[lowest : lowest + len(counts)] += counts
