"""Rows of (user, item, rating, time) in partitions, each with a range of users. One is in memory at a time."""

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

MOST_PARTITIONS = 2**15


@dataclass
class Stream:
    """A log's rows, which can be read again and again in their file's order.

    Attributes:
        users, items: the ids. Only their names and their type count.
        batches: gives the columns "user" and "item", as indices among those names, and those of "rating", "time"
            and "weight" that the log has. A time is NaN where its cell was empty.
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


def sides(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return first_of(keys), second_of(keys)


def among(rising: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.append(rising, -1)[rising.searchsorted(keys)] == keys


def is_liked(rows: disk.Columns, min_rating: float | None) -> np.ndarray:
    unfiltered = min_rating is None or "rating" not in rows
    return np.ones(len(rows["key"]), bool) if unfiltered else rows["rating"] >= min_rating


def _distinct(rows: disk.Columns, numbered: bool) -> disk.Columns:
    """The latest row of each pair. It is "late" if all of that pair's rows are, and "again" if any is."""
    if len(rows) == 1 and not numbered:
        keys = np.sort(rows["key"])
        return {"key": keys[np.diff(keys, prepend=-1) != 0]}
    latest = latest_of_keys(rows["key"], rows.get("time"))
    merged = {name: x[latest] for name, x in rows.items()} | {"row": latest}
    if "late" in rows:
        merged["late"] = ~among(np.sort(rows["key"][~rows["late"]]), merged["key"])
        merged["again"] = among(np.sort(rows["key"][rows["late"]]), merged["key"])
    return merged


class EventPartitions:
    """The part "main" has the rows that a model may see, and "test" those of a test file or after a cut.

    Once they are merged, a partition's "key" column holds its distinct `pair_keys`, rising. "row" orders them as their
    file did, and "late" marks those that first occur in the validation period.
    """

    def __init__(self, parts: Sequence[Stream], folder: Path | None, columns: Sequence[str], repeats: bool) -> None:
        """`parts` are the data, and perhaps a test file. `columns` are those to keep, of "rating" and "row"."""
        self.parts, self.partitions, self.columns = ("main", "test")[: len(parts)], disk.Partitions(folder), columns
        self.repeats, self.test_given = repeats, len(parts) > 1
        self.keeps_rows = parts[0].timed or parts[0].weighted or repeats
        self.latest = 0.0  # the time of a test file's rows, if it has none
        self.ids, codes = {}, {}
        for kind, labels in (("user", [x.users for x in parts]), ("item", [x.items for x in parts])):
            self.ids[kind], codes[kind] = unite([Labels(x.names, np.arange(len(x.names))) for x in labels])
        rows = np.zeros(len(self.ids["user"]), np.int64)
        for part, users in zip(parts, codes["user"], strict=True):
            rows[users] += sum(np.bincount(batch["user"], minlength=len(users)) for batch in part.batches())
        size = max(disk.BLOCK // 2, -(-int(rows.sum()) // MOST_PARTITIONS))
        partition_of = np.unique((rows.cumsum() - rows) // size, return_inverse=True)[1].astype(np.uint16)
        self.count, self.rows = int(partition_of[-1]) + 1, {name: Counter[str]() for name in self.parts}
        for name, part, users, items in zip(self.parts, parts, codes["user"], codes["item"], strict=True):
            for batch in part.batches():
                user, item = batch.pop("user"), batch.pop("item")
                user, item = (user, item) if len(parts) == 1 else (users[user], items[item])
                self._take_batch(name, partition_of.take(user), batch | {"key": pack(user, item)})

    def _take_batch(self, part: str, partitions: np.ndarray, rows: disk.Columns) -> None:
        """Add the rows to their partitions. One of weight 0 or with no time only keeps its item from its user."""
        is_set_aside = {"disliked": np.zeros(len(partitions), bool), "dropped": np.zeros(len(partitions), bool)}
        if "weight" in rows:
            is_set_aside["disliked"] = rows["weight"] == 0
        if "time" in rows:
            is_set_aside["dropped"] = np.isnan(rows["time"])
        self.rows[part]["disliked"] += int(is_set_aside["disliked"].sum())
        if part == "main":
            for pile, chosen in is_set_aside.items():
                self._deal(pile, partitions[chosen], key=rows["key"][chosen])
        kept = ~(is_set_aside["disliked"] | is_set_aside["dropped"])
        if not kept.all():
            partitions = partitions[kept]
            rows = {name: values[kept] for name, values in rows.items()}
        self._deal(part, partitions, **rows)
        self.rows[part]["read"] += len(partitions)

    def _deal(self, part: str, partitions: np.ndarray, **columns: np.ndarray) -> None:
        order, ends = np.argsort(partitions, kind="stable"), np.bincount(partitions, minlength=self.count).cumsum()
        columns = {name: x.take(order) for name, x in columns.items()}
        for partition, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            self.partitions.add((part, partition), **{name: x[start:end] for name, x in columns.items()})

    def clip_weights(self) -> None:
        """Lower the few weights that are far above all others. Only the rows that a model may see set the limit."""
        limits = usual_weights(np.concatenate([weights.astype(np.float32) for weights in self.column("weight")]))
        extremes = []
        for part, partition in itertools.product(self.parts, range(self.count)):
            rows = self.partitions.take((part, partition))
            if "weight" in rows:
                is_extreme = rows["weight"].astype(np.float32) > limits[1]
                extremes += rows["weight"][is_extreme].tolist()
                rows["weight"] = np.where(is_extreme, limits[1], rows["weight"])
            self.partitions.add((part, partition), **rows)
        if extremes:
            warn_of_extremes(len(extremes), max(extremes), limits, "weights")

    def column(self, name: str) -> Iterator[np.ndarray]:
        return (self.partitions.column(("main", partition), name) for partition in range(self.count))

    def sizes(self) -> list[int]:
        return [self.partitions.sizes["main", partition] for partition in range(self.count)]

    def cut(self, masks: Iterable[np.ndarray]) -> None:
        """Before the merge: those rows of each partition are the test's."""
        self.parts, self.rows["test"] = ("main", "test"), Counter()
        for partition, later in enumerate(masks):
            rows = self.partitions.take(("main", partition))
            for part, kept in (("main", ~later), ("test", later)):
                self.partitions.add((part, partition), **{name: x[kept] for name, x in rows.items()})
            self.rows["main"]["read"] -= int(later.sum())
            self.rows["test"]["read"] += int(later.sum())

    def mark_late(self, masks: Iterable[np.ndarray]) -> None:
        """Likewise, those are in the validation period."""
        for partition, late in enumerate(masks):
            self.partitions.add(("main", partition), **self.partitions.take(("main", partition)), late=late)

    def merge(self, min_rating: float | None) -> None:
        """Keep the latest row of each pair, if it is liked. A test pair that the model may see is a repeat."""
        for partition in range(self.count):
            for part in self.parts:
                raw = self.partitions.take((part, partition))
                rows = _distinct(raw, "row" in self.columns)
                liked = kept = is_liked(rows, min_rating)
                if part == "main":
                    had = rows["key"]
                else:
                    kept = liked & (self.repeats | ~among(had, rows["key"]))
                    self.rows[part]["repeats"] += int(among(had, np.sort(raw["key"])).sum())
                if part == "main" or not self.test_given:
                    self.partitions.add(("dropped", partition), key=rows["key"][~liked])
                self.rows[part].update(distinct=len(kept), liked=int(kept.sum()))
                wanted = ("key", "late", *["again"] * self.repeats, *self.columns)
                self.partitions.add((part, partition), **{x: rows[x][kept] for x in wanted if x in rows})
                if self.keeps_rows:
                    liked = is_liked(raw, min_rating)
                    self.partitions.add(("rows", part, partition), **{name: x[liked] for name, x in raw.items()})

    def degrees(self, *parts: str) -> list[np.ndarray]:
        """Of the users, and of the items."""
        counts = [np.zeros(len(names), np.int64) for names in self.ids.values()]
        for keys in (
            self.partitions.column((part, partition), "key") for part in parts for partition in range(self.count)
        ):
            for total, side in zip(counts, sides(keys), strict=True):
                found = np.bincount(side - (lowest := side.min(initial=len(total))))
                total[lowest : lowest + len(found)] += found
        return counts

    def keep_core(self, k: int) -> None:
        """The k-core: the most pairs in which every user and item has at least k."""
        while k > 1:
            counts = self.degrees("main")
            if not any(((x > 0) & (x < k)).any() for x in counts):
                return
            self.keep_among("main", [x >= k for x in counts])

    def keep_among(self, part: str, allowed: Sequence[np.ndarray]) -> None:
        """Drop the pairs whose user or item is not marked there."""
        for partition in range(self.count):
            rows = self.partitions.take((part, partition))
            users, items = sides(rows["key"])
            kept = allowed[0][users] & allowed[1][items]
            if part == "main" or not self.test_given:
                self.partitions.add(("dropped", partition), key=rows["key"][~kept])
            self.partitions.add((part, partition), **{name: x[kept] for name, x in rows.items()})

    def size(self, part: str) -> int:
        return sum(self.partitions.sizes[part, partition] for partition in range(self.count))

    def set_aside(self, pile: str, numbers: Sequence[np.ndarray], tiers: Sequence[int], num_items: int) -> np.ndarray:
        """Return the distinct "dropped" or "disliked" pairs by their final numbers, sorted.

        Args:
            numbers: the final index of each user, and of each item.
            tiers: the final indices at which groups of users end. Users keep their order within a group.
            num_items: pairs with a later item are left out.
        """
        for partition in range(self.count):
            users, items = renumbered(self.partitions.take((pile, partition))["key"], numbers).T
            keys = np.sort(pack(users, items)[items < num_items])
            keys = keys[np.diff(keys, prepend=-1) != 0]
            for tier, part in enumerate(np.split(keys, keys.searchsorted(pack(tiers)))):
                self.partitions.add((pile, tier, partition), pairs=from_keys(part))
        order = [(pile, tier, partition) for tier in range(len(tiers) + 1) for partition in range(self.count)]
        return self.partitions.joined(order, "pairs")


def renumbered(keys: np.ndarray, numbers: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([number.take(side) for number, side in zip(numbers, sides(keys), strict=True)], 1)
