"""From rows of (user, item, rating, time) to the splits of a ranking or rating task."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions, holdout
from gnn_ascend.data.interactions.event_partitions import EventPartitions, Stream, renumbered
from gnn_ascend.data.interactions.metapaths import default_metapaths, parse_metapaths, relation_types
from gnn_ascend.data.interactions.relations import (
    Relations,
    described,
    link,
    one_to_a_cell,
    reachable,
    require_matching,
)
from gnn_ascend.data.labels import Labels, in_order, shared_types
from gnn_ascend.data.network import Network
from gnn_ascend.data.pairs import distinct_pairs, first_of
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.source import Request
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError, no_effect, require_at_least, require_choice, require_share
from gnn_ascend.log import log


@dataclass
class Events:
    users: Labels
    items: Labels
    ratings: np.ndarray | None = None
    times: np.ndarray | None = None

    def stream(self) -> Stream:
        given = {"user": self.users.codes, "item": self.items.codes, "rating": self.ratings, "time": self.times}
        columns = {name: x for name, x in given.items() if x is not None}

        def batches() -> Iterator[disk.Columns]:
            for start in range(0, max(len(columns["user"]), 1), disk.BLOCK):
                yield {name: x[start : start + disk.BLOCK] for name, x in columns.items()}

        return Stream(self.users, self.items, batches, "rating" in columns, "time" in columns)


@dataclass
class Splitting:
    """The settings of a split. docs/data.md explains each."""

    split: str = "random"
    train: float = 0.8
    valid: float = 0.0
    min_rating: float | None = None
    core: int = 1
    metapaths: list[str | list[str]] = field(default_factory=list)

    def check(self) -> None:
        require_choice("dataset.split", self.split, ("random", "last", "time", "tail"))
        require_share({"dataset.train": self.train, "dataset.valid": self.valid})
        require_at_least(1, {"dataset.core": self.core})

    def build(
        self, request: Request, events: Events | Stream, test: Events | Stream | None, relations: Relations
    ) -> Interactions:
        """Merge repeated pairs, filter, number what is left, and split it. The rows stay under `request.scratch`."""
        parts = [x.stream() if isinstance(x, Events) else x for x in (events, test) if x is not None]
        self._note_idle(request, parts[0], test is not None)
        way = self.split if parts[0].timed or self.split == "tail" else "random"
        columns = {"random": [], "tail": ["row"], "last": ["time", "row"], "time": ["time"]}[way]
        partitions = EventPartitions(parts, request.scratch, columns + ["rating"] * (request.task == "rating"))
        relations = {name: one_to_a_cell(name, sides, partitions.ids) for name, sides in relations.items()}
        require_matching(relations, partitions.ids)
        relations, paths = self._used(request, relations)
        partitions.merge(self.min_rating)
        joining = [set() if request.uses == () else described(relations, kind) for kind in partitions.ids]
        # An id that only relations name joins the others. One that `core` drops stays out.
        degrees = partitions.degrees("main") if any(joining) else []
        for ids, names, counts in zip(joining, partitions.ids.values(), degrees, strict=False):
            ids -= {names[index] for index in np.flatnonzero(counts).tolist()}
        partitions.keep_core(self.core)
        self._report(partitions, request)

        used = [np.flatnonzero(counts) for counts in partitions.degrees(*partitions.parts)]
        (users, other_users, user_number), (items, _, item_number) = map(
            _used_first, partitions.ids.values(), used, joining
        )
        pairs, values = self._split(request, partitions, [user_number, item_number], way)
        data = Interactions(users, items, pairs["train"], pairs["valid"], pairs["test"], test_given=test is not None)
        data.filtered = partitions.filtered([user_number, item_number], [len(used[0]), len(users)], len(items))
        data.filtered_user_ids = other_users
        data.id_types = shared_types(user=[part.users for part in parts], item=[part.items for part in parts])
        for name in ("train",) if request.whole else ("train", "test"):
            if not len(getattr(data, name)):
                raise InputError(
                    f"the split leaves no {name} pair; use more data, or change dataset.split or dataset.train"
                )
        if request.task == "ranking" and not (relations or request.walks):
            return data
        linked, linked_ids = link(relations, {"user": users, "item": items}, distinct_pairs(data.valid, data.test))
        network = Network(**vars(data), relations=linked, sizes={kind: len(x) for kind, x in linked_ids.items()})
        others = {"user": linked_ids["user"][len(users) :], "item": linked_ids["item"][len(items) :]}
        network.other_ids, network.metapaths = linked_ids | others, paths
        return network if request.task == "ranking" else Ratings(**vars(network), values=values)

    def _report(self, partitions: EventPartitions, request: Request) -> None:
        read, had, liked = (partitions.rows["main"][name] for name in ("read", "distinct", "liked"))
        log.info(
            f"{read:,} rows read, {read - had:,} merged as repeats, {had - liked:,} filtered by rating, "
            f"{liked - partitions.size('main'):,} filtered by core, {partitions.size('main'):,} kept"
        )
        if not partitions.size("main"):
            setting = f"dataset.core={self.core}" if liked else f"dataset.min_rating={self.min_rating}"
            raise InputError(f"{setting} leaves none of the {had:,} pairs; lower it")
        if "test" in partitions.parts:
            read, had, kept = (partitions.rows["test"][name] for name in ("read", "distinct", "liked"))
            if not kept and not request.whole:
                raise InputError("every pair of the test file is filtered out, or is in the training file too")
            log.info(
                f"test file: {read:,} rows read, {read - had:,} merged as repeats, "
                f"{had - kept:,} filtered by rating or as training pairs, {kept:,} kept"
            )

    def _split(
        self, request: Request, events: EventPartitions, numbers: list[np.ndarray], way: str
    ) -> tuple[disk.Columns, disk.Columns]:
        """Each split's pairs, and its ratings. Validation is carved from what test leaves."""
        partitions, everyone, random = events.partitions, range(events.count), request.random()

        def free(column: str) -> Iterator[np.ndarray]:
            rows = (
                partitions.column(("main", partition), "key" if column == "user" else column) for partition in everyone
            )
            return (numbers[0].take(first_of(keys)) for keys in rows) if column == "user" else rows

        def put(split: str, partition: int, rows: disk.Columns) -> None:
            partitions.add((split, "pairs", partition), pairs=renumbered(rows["key"], numbers))
            partitions.add((split, "values", partition), values=rows.get("rating", rows["key"][:0]).astype(np.float32))

        for split, share in (("test", 1 - self.train), ("valid", self.valid)):
            if split in events.parts:
                for partition in everyone:
                    put(split, partition, partitions.take((split, partition)))
                continue
            sizes = [partitions.sizes["main", partition] for partition in everyone]
            if not share or not sum(sizes) or request.whole:
                masks: Iterator[np.ndarray] = (np.zeros(size, bool) for size in sizes)
            elif way == "last":
                masks = holdout.last_of_each(free)
            elif way == "time":
                masks = holdout.latest_of_all(free, sizes, share)
            elif way == "tail":
                masks = holdout.tail_of_each(free, share, random)
            elif request.task == "rating":  # over all ratings, as the literature on them does
                masks = holdout.share_of_all(sizes, share, random)
            else:
                masks = holdout.share_of_each(free, sizes, share, random)
            for partition, held in enumerate(masks):
                rows = partitions.take(("main", partition))
                put(split, partition, {name: x.compress(held) for name, x in rows.items()})
                partitions.add(("main", partition), **{name: x.compress(~held) for name, x in rows.items()})
        for partition in everyone:
            put("train", partition, partitions.take(("main", partition)))
        pairs, values = (
            {split: partitions.joined([(split, kind, partition) for partition in everyone], kind) for split in SPLITS}
            for kind in ("pairs", "values")
        )
        return pairs, values

    def _used(self, request: Request, relations: Relations) -> tuple[Relations, list[list[str]]]:
        """The relations that the model will use, and its meta-paths."""
        if not request.takes_relations:
            request.leave_out(relations)
            return {}, []
        paths, used, reason = [], reachable(relations), "nothing joins the relation {} to users or items"
        if request.task == "rating" or request.walks:
            paths = parse_metapaths(self.metapaths, relations) or self._default_metapaths(relations)
            steps = {frozenset(step) for path in paths for step in itertools.pairwise(path)}
            used = [name for name in relations if frozenset(relation_types(name)) in steps]
            reason = "no meta-path uses the relation {}"
        for name in (name for name in relations if name not in used):
            log.warning(f"{reason.format(name)}; note that the rated types are called user and item")
        return {name: relations[name] for name in used}, paths

    def _default_metapaths(self, relations: Relations) -> list[list[str]]:
        return default_metapaths(relations)

    def _note_idle(self, request: Request, events: Stream, test_given: bool) -> None:
        if self.min_rating is not None and not events.rated:
            no_effect(["dataset.min_rating"], "on data without ratings")
        if self.split in ("last", "time") and not events.timed:
            no_effect([f"dataset.split={self.split}"], "on data without times; the split is random")
        if self.train != Splitting.train and (test_given or (self.split == "last" and events.timed)):
            no_effect(["dataset.train"], "beside a test file" if test_given else "with dataset.split=last")
        if test_given and not self.valid and self.split not in ("random", "tail"):
            no_effect(["dataset.split"], "beside a test file, with dataset.valid=0")


def _used_first(ids: list[str], used: np.ndarray, joining: set[str]) -> tuple[list[str], list[str], np.ndarray]:
    """The ids in use, then those `joining`; the others; and each old index's place in the two lists together."""
    everyone = ids + in_order(joining.difference(ids))
    tiers = np.where([name in joining for name in everyone] if joining else np.zeros(len(ids), bool), 1, 2)
    tiers[used] = 0
    order, count = np.argsort(tiers, kind="stable"), int((tiers < 2).sum())
    names = [everyone[index] for index in order.tolist()]
    return names[:count], names[count:], np.argsort(order).astype(np.int32)
