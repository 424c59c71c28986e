"""From rows of (user, item, rating, time) to the splits of a ranking or rating task."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.building.logs import holdout
from gnn_ascend.data.building.logs.dealing import Dealt, Numbering, hold_out, number_ids
from gnn_ascend.data.building.logs.event_partitions import EventPartitions, Stream, is_liked
from gnn_ascend.data.building.relations import (
    Relations,
    described,
    link,
    reachable,
    require_matching,
    tidy_relations,
)
from gnn_ascend.data.extremes import Period, usual_period
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.labels import Labels, shared_types
from gnn_ascend.data.metapaths import default_metapaths, parse_metapaths, relation_types, walkable
from gnn_ascend.data.network import Network
from gnn_ascend.data.pairs import distinct_pairs, first_of
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.schema import TimeSchema
from gnn_ascend.data.source import Request
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.data.tables.times import format_time
from gnn_ascend.errors import InputError, require_at_least, require_choice, require_share
from gnn_ascend.log import log

# Where many rows share a time, a split by time cannot hold out the share that was asked for. It may hold out from
# half of that to this much more. Validation may take more, since the model finishes on its rows too.
MOST_EXTRA_SHARE = {"test": 0.1, "validation": 0.3}
FEW_ROWS = 10  # by which a split may always miss its share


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
    cut: str | None = field(default=None, kw_only=True)
    repeats: bool = field(default=False, kw_only=True)

    def check(self) -> None:
        require_choice("dataset.split", self.split, ("auto", "random", "last", "time", "tail"))
        if self.cut is not None and self.split not in ("auto", "time"):
            raise InputError(f"dataset.cut splits by time, so it cannot go with dataset.split={self.split}")
        require_share({"dataset.train": self.train, "dataset.valid": self.valid})
        require_at_least(1, {"dataset.core": self.core})

    def build(
        self, request: Request, events: Events | Stream, test: Events | Stream | None, relations: Relations
    ) -> Interactions:
        """Cut by time, merge repeats, filter, number what is left, and split. Rows stay under `request.scratch`."""
        parts = [x.stream() if isinstance(x, Events) else x for x in (events, test) if x is not None]
        columns = ["row"] * (self.split == "tail") + ["rating"] * (request.task == "rating")
        partitions = EventPartitions(parts, request.scratch, columns, self.repeats)
        self._note_disliked(partitions)
        period = self._period(partitions, parts[0].time_schema) if parts[0].timed else None
        way = self._way(period, request)
        if self.repeats and not (request.task == "ranking" and (way in ("time", "last") or test or request.whole)):
            raise InputError("dataset.repeats is for ranking, and needs a split by time or a test file")
        self._note_unused(parts[0], way, test is not None, request)
        listed = list(relations)
        relations = tidy_relations(relations, partitions.ids)
        require_matching(relations, partitions.ids)
        relations, paths = self._used(request, relations, listed)
        if by_time := way in ("time", "last") and not request.whole:
            self._cut(partitions, way, parts[0].time_schema)
        if parts[0].weighted and not parts[0].weights_are_settings:
            partitions.clip_weights()
        partitions.merge(self.min_rating)
        users, items = self._numbered(partitions, {} if request.ignores_relations else relations, by_time)
        self._report(partitions, request)

        numbers, tiers = [users.numbers, items.numbers], [users.paired, len(users.known)]
        self._hold_out(request, partitions, users.numbers, way)
        dealt = Dealt(partitions, numbers, tiers)
        pairs = dealt.take("distinct")
        train, valid, tested = (pairs[name]["pairs"] for name in SPLITS)
        data = Interactions(users.known, items.known, train, valid, tested, test_given=test is not None)
        all_tiers = [*tiers, len(users.known + users.later)]
        data.filtered = partitions.set_aside("dropped", numbers, all_tiers, len(items.known))
        data.disliked = partitions.set_aside("disliked", numbers, all_tiers, len(items.known + items.later))
        data.filtered_user_ids, data.later_user_ids, data.later_item_ids = users.others, users.later, items.later
        data.id_types = shared_types(user=[part.users for part in parts], item=[part.items for part in parts])
        data.by_time, data.repeats, data.rows = by_time, self.repeats, dealt.take("rows")
        if dealt.test_rows:
            read, repeats = (partitions.rows["test"][name] for name in ("read", "repeats"))
            filtered = read - repeats - dealt.test_rows.pop("kept")
            data.test_rows = {"rows": read, "repeats": repeats, "filtered": filtered, **dealt.test_rows}
        for name in ("train",) if request.whole else ("train", "test"):
            if not len(getattr(data, name)):
                raise InputError(
                    f"the split leaves no {name} pair; use more data, or change dataset.split or dataset.train"
                )
        if request.task == "ranking" and not (relations or request.walks):
            return data
        main = {"user": users.known, "item": items.known}
        linked, held, ids = link(relations, main, distinct_pairs(data.valid, data.test))
        network = Network(**vars(data), relations=linked, sizes={kind: len(x) for kind, x in ids.items()})
        network.other_ids = {kind: names[len(main.get(kind, ())) :] for kind, names in ids.items()}
        network.metapaths, network.held_relations = paths, held
        if request.task == "ranking":
            return network
        return Ratings(**vars(network), values={name: pairs[name]["values"] for name in SPLITS})

    def _note_disliked(self, events: EventPartitions) -> None:
        disliked = sum(counts["disliked"] for counts in events.rows.values())
        if disliked:
            log.info(f"{disliked:,} rows have the weight 0. They are left out, and only keep that item from that user")
        if not events.size("main"):
            raise InputError("the log has no row that has a time and a weight above 0")

    def _period(self, events: EventPartitions, schema: TimeSchema) -> Period:
        """Return the period of the log's usual times, and warn of the rows outside it."""
        period = usual_period(partial(events.column, "time"))
        events.latest = period.last
        if period.strays:
            first = format_time(period.first, schema.is_order)
            last = format_time(period.last, schema.is_order)
            log.warning(
                f"{period.strays:,} rows have a time far outside the others', which run from {first} to {last}. "
                "They are kept, as the oldest or the newest rows, but do not count toward the log's span or a trend"
            )
        return period

    def _way(self, period: Period | None, request: Request) -> str:
        """Return `dataset.split`, with "auto" decided. `period` is None for a log without times."""
        if period is None:
            if self.cut is not None:
                raise InputError("dataset.cut needs a column of times; name it with dataset.time")
            return "tail" if self.split == "tail" else "random"
        if self.split != "auto":
            return self.split
        if period.first == period.last and self.cut is None:
            log.warning("every row has the same time, so the split is random")
            return "random"
        if not request.whole:
            log.info("The log has times, so it is split by time; dataset.split=last or random changes that")
        return "time"

    def _cut_time(self, schema: TimeSchema) -> float:
        raise InputError("dataset.cut is for your own files")

    def _cut(self, events: EventPartitions, way: str, schema: TimeSchema) -> None:
        """Set the test rows apart and mark the validation rows.

        This comes before repeats are merged, so that a later row changes nothing that is earlier.
        """
        if self.cut is not None and not events.test_given:
            cut = self._cut_time(schema)
            first, last = holdout.span(events.column)
            if not first < cut <= last:
                raise InputError(
                    f"dataset.cut={self.cut} leaves no row {'after' if cut > last else 'before'} it: "
                    f"the times run from {format_time(first, schema.is_order)} to {format_time(last, schema.is_order)}"
                )
            events.cut(times >= cut for times in events.column("time"))
        elif not events.test_given:
            events.cut(self._latest_rows(events, way, "test", 1 - self.train))
        events.mark_late(self._latest_rows(events, way, "validation", self.valid))

    def _latest_rows(self, events: EventPartitions, way: str, split: str, share: float) -> Iterator[np.ndarray]:
        """Return a mask of the rows of "test" or "validation" for each partition. A share far off is refused."""
        if way == "last" and share:
            parts = (events.partitions.read(("main", partition)) for partition in range(events.count))
            return (holdout.last_baskets(first_of(x["key"]), x["time"], is_liked(x, self.min_rating)) for x in parts)
        rows = events.size("main")
        masks, held_out = holdout.latest_of_all(events.column, events.sizes(), share)
        too_many = held_out > (share + MOST_EXTRA_SHARE[split]) * rows + FEW_ROWS
        too_few = split == "test" and held_out < share / 2 * rows - FEW_ROWS
        if too_many or too_few:
            other_setting = "dataset.cut" if split == "test" else "dataset.valid"
            raise InputError(
                f"so many rows share one time that a split by time would give {held_out / rows:.0%} of the rows to the "
                f"{split} set, and not {share:.0%}. Set dataset.split=random or last, or {other_setting}"
            )
        return masks

    def _numbered(self, events: EventPartitions, relations: Relations, by_time: bool) -> list[Numbering]:
        """Of the users and of the items, after `core`. An id that only relations name joins the others."""
        joining = [described(relations, kind) for kind in events.ids]
        degrees = events.degrees("main") if any(joining) else []
        for ids, names, counts in zip(joining, events.ids.values(), degrees, strict=False):
            ids -= {names[index] for index in np.flatnonzero(counts).tolist()}  # so one that `core` drops stays out
        events.keep_core(self.core)
        paired = [counts > 0 for counts in events.degrees(*events.parts[: 1 if by_time else 2])]
        if by_time and self.core > 1:
            events.keep_among("test", paired)
        tested = [counts > 0 for counts in events.degrees("test")] if by_time else paired
        return list(map(number_ids, events.ids.values(), paired, joining, tested))

    def _report(self, events: EventPartitions, request: Request) -> None:
        read, had, liked = (events.rows["main"][name] for name in ("read", "distinct", "liked"))
        was_cut, kept = "test" in events.parts and not events.test_given, events.size("main")
        log.info(
            f"{read:,} rows {'before the cut' if was_cut else 'read'}, {read - had:,} merged as repeats, "
            f"{had - liked:,} filtered by rating, {liked - kept:,} filtered by core, {kept:,} kept"
        )
        if not kept:
            setting = f"dataset.core={self.core}" if liked else f"dataset.min_rating={self.min_rating}"
            raise InputError(f"{setting} leaves none of the {had:,} pairs; lower it")
        if "test" in events.parts:
            (read, had), kept = (events.rows["test"][name] for name in ("read", "distinct")), events.size("test")
            where = "after the cut" if was_cut else "of the test file"
            advice = "; change dataset.split, dataset.train or dataset.cut" * was_cut
            if read and not kept and not request.whole:
                raise InputError(f"every pair {where} is filtered out, or is in the training data too{advice}")
            log.info(
                f"{read:,} rows {where}, {read - had:,} merged as repeats, "
                f"{had - kept:,} filtered or known from training, {kept:,} kept"
            )

    def _hold_out(self, request: Request, events: EventPartitions, users: np.ndarray, way: str) -> None:
        """The test pairs, unless they are apart already, and then validation from what is left."""
        random = request.random()

        def free(column: str) -> Iterator[np.ndarray]:
            return (
                (users.take(first_of(x)) for x in events.column("key")) if column == "user" else events.column(column)
            )

        for split, share in (("test", 1 - self.train), ("valid", self.valid))["test" in events.parts :]:
            sizes = events.sizes()
            if not share or not sum(sizes) or request.whole:
                masks: Iterator[np.ndarray] = (np.zeros(size, bool) for size in sizes)
            elif way in ("time", "last"):
                masks = events.column("late")
            elif way == "tail":
                masks = holdout.tail_of_each(free, share, random)
            elif request.task == "rating":  # over all ratings, as the literature on them does
                masks = holdout.share_of_all(sizes, share, random)
            else:
                masks = holdout.share_of_each(free, sizes, share, random)
            hold_out(events, split, masks)

    def _used(self, request: Request, relations: Relations, listed: list[str]) -> tuple[Relations, list[list[str]]]:
        """Return the relations that the model will use, and its meta-paths. `listed` names the empty relations too."""
        if not request.takes_relations:
            request.leave_out(relations)
            return {}, []
        paths, used, reason = [], reachable(relations), "nothing joins the relation {} to users or items"
        if request.task == "rating" or request.walks:
            paths = walkable(parse_metapaths(self.metapaths, listed), relations) or self._default_metapaths(relations)
            steps = {frozenset(step) for path in paths for step in itertools.pairwise(path)}
            used = [name for name in relations if frozenset(relation_types(name)) in steps]
            reason = "no meta-path uses the relation {}"
        for name in (name for name in relations if name not in used):
            log.warning(f"{reason.format(name)}; note that the rated types are called user and item")
        return {name: relations[name] for name in used}, paths

    def _default_metapaths(self, relations: Relations) -> list[list[str]]:
        return default_metapaths(relations)

    def _note_unused(self, events: Stream, way: str, test_given: bool, request: Request) -> None:
        if not events.rated:
            request.note_unused(["min_rating"], "on data without ratings")
        if self.split in ("last", "time") and not events.timed:
            request.note_unused(["split"], "on data without times; the split is random")
        if request.whole:
            return
        if test_given:
            request.note_unused(["train", "cut"], "beside a test file")
            if not self.valid and self.split in ("last", "time"):
                request.note_unused(["split"], "beside a test file, with dataset.valid=0")
        elif way == "last":
            request.note_unused(["train"], "with dataset.split=last")
        elif self.cut is not None:
            request.note_unused(["train"], "beside dataset.cut")
