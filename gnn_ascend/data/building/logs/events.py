"""Turn rows of (user, item, rating, time) into the splits of a ranking or rating task."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.building.logs import holdout, sessions
from gnn_ascend.data.building.logs.event_partitions import EventPartitions, Stream, reaches_min_rating
from gnn_ascend.data.building.logs.split_assignment import Numbering, SplitAssignment, number_ids
from gnn_ascend.data.building.relations import (
    Relations,
    ids_in_relations,
    number_relations,
    reachable_relations,
    require_matching_ids,
    tidy_relations,
    warn_of_distinct_values,
)
from gnn_ascend.data.extremes import Period, usual_period
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.labels import Labels, numeric_id_types
from gnn_ascend.data.metapaths import default_metapaths, parse_metapaths, relation_types, walkable_metapaths
from gnn_ascend.data.network import Network
from gnn_ascend.data.pairs import distinct_pairs, first_of
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.schema import TimeSchema
from gnn_ascend.data.source import Request
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.data.tables.times import format_time
from gnn_ascend.errors import InputError, require_at_least, require_choice, require_fraction
from gnn_ascend.log import log

TIME_SPLITS = ("time", "last", "sessions")  # the values of `dataset.split` that need times

# Where many rows share a time, a split by time cannot hold out the share that was asked for. It may hold out from
# half of that to this much more. Validation may take more, since the model finishes on its rows too.
MOST_EXTRA_SHARE = {"test": 0.1, "validation": 0.3}
FEW_ROWS = 10  # a split may always miss its share by this many rows


@dataclass
class InteractionTable:
    """A table of interactions that is wholly in memory.

    Attributes:
        users, items: each interaction's user id and item id.
        ratings, times: (interactions,) each, or None if the table has no such column.
    """

    users: Labels
    items: Labels
    ratings: np.ndarray | None = None
    times: np.ndarray | None = None

    def stream(self) -> Stream:
        """Return the interactions as a `Stream`, whose `batches()` yields them `disk.BLOCK` (2^21) rows at a time.

        A batch is a dict of (rows,) arrays: "user" and "item" indices, and "rating" and "time" if the table has them.
        """
        columns = {"user": self.users.codes, "item": self.items.codes}
        if self.ratings is not None:
            columns["rating"] = self.ratings
        if self.times is not None:
            columns["time"] = self.times

        def batches() -> Iterator[disk.Columns]:
            num_rows = max(len(columns["user"]), 1)  # an empty table still yields one batch, to show its columns
            for start in range(0, num_rows, disk.BLOCK):
                yield {name: values[start : start + disk.BLOCK] for name, values in columns.items()}

        return Stream(self.users, self.items, batches, rated="rating" in columns, timed="time" in columns)


@dataclass
class Splitting:
    """The settings that filter interactions and split them into training, validation and test. `build` applies them.

    Attributes:
        split: how pairs are held out. `time`: the latest share of all rows. `last`: each user's rows at their latest
            time, if they have earlier ones. `random`: a share of each user's items, or of all ratings in a rating task.
            `tail`: the last share of each user's rows in the file. `sessions`: each user is one visit; the latest
            visits are held out whole, and scored click by click. `auto`: `random` without times, `sessions` if nine in
            ten held-out users would be new, and otherwise `time`.
        train: the share of the data for training and validation together, below 1. The rest is the test split.
            It has no effect beside a test file, `cut` or `split=last`.
        valid: the share of the non-test data that validates, at least 0 and below 1. Under `split=last`, any share
            above 0 takes each user's basket before the last. With 0, there is no early stopping.
        min_rating: keep only the pairs whose latest rating is at least this. `null` keeps all.
        core: keep only users and items with at least this many pairs (the k-core). 1 keeps all.
        metapaths: the meta-paths that HERec follows, such as `[user-item-user, item-genre-item]`. Each starts and ends
            at `user`, or at `item`. With none, one goes there and back along the interactions and along each relation.
        cut: a date or time, such as `2011-11-01`, from which on the rows are the test split. A time with no zone is
            UTC. It needs `split=auto`, `time` or `sessions`.
        repeats: whether a pair that a user already has counts again in a later split, and may be recommended.
            It is for ranking, and needs a split by time or a test file. With `split=sessions` repeats always count.
    """

    split: str = "random"
    train: float = 0.8
    valid: float = 0.0
    min_rating: float | None = None
    core: int = 1
    metapaths: list[str | list[str]] = field(default_factory=list)
    cut: str | None = field(default=None, kw_only=True)
    repeats: bool = field(default=False, kw_only=True)

    def check(self) -> None:
        """Raise InputError if a setting of the split is out of range, or if `cut` contradicts `split`."""
        require_choice("dataset.split", self.split, ("auto", "random", "last", "time", "tail", "sessions"))
        if self.cut is not None and self.split not in ("auto", "time", "sessions"):
            raise InputError(f"dataset.cut splits by time, so it cannot go with dataset.split={self.split}")
        require_fraction({"dataset.train": self.train, "dataset.valid": self.valid})
        require_at_least(1, {"dataset.core": self.core})

    def build(
        self,
        request: Request,
        events: InteractionTable | Stream,
        test: InteractionTable | Stream | None,
        relations: Relations,
        catalogue_ids: Collection[str] = (),
    ) -> Interactions:
        """Build a split dataset from interactions: cut by time, merge repeats, filter, number the ids, and hold out.

        Args:
            request: the task and the seed. Large arrays stay in files under `request.scratch`.
            events: the interactions.
            test: the interactions of a test file, or None to hold the test split out of `events`.
            relations: side information: the two columns of ids of each relation, by its name, such as "item-genre". May
                be empty.
            catalogue_ids: items that the model must know even if they have no interaction.

        Returns:
            The split pairs as `Interactions`. For a rating task that is the subclass `Ratings`, and for a ranking model
            that uses relations or meta-paths the subclass `Network`.
        """
        streams = [_as_stream(events)]
        if test is not None:
            streams.append(_as_stream(test))
        main_stream = streams[0]
        partitions = self._partition(streams, request)
        method = self._choose_method(partitions, main_stream, request)
        partitions.repeats |= method == "sessions"
        self._note_unused(main_stream, method, partitions.has_test_file, request)
        relations, metapaths = self._choose_relations(relations, partitions.ids, request)

        by_time = method in TIME_SPLITS and not request.whole
        if by_time:
            self._cut_by_time(partitions, method, main_stream.time_schema)
        if main_stream.weighted and not main_stream.weights_are_settings:
            partitions.clip_weights()
        partitions.merge_repeats(self.min_rating)
        used_relations = {} if request.ignores_relations else relations
        listed_ids = {node_type: ids_in_relations(used_relations, node_type) for node_type in ("user", "item")}
        listed_ids["item"].update(catalogue_ids)
        users, items = self._filter_and_number(partitions, listed_ids, method if by_time else None)
        self._report_counts(partitions, request)
        self._hold_out(partitions, users.new_indices, method, request)

        data, ratings = _assemble(partitions, users, items)
        data.id_types = numeric_id_types(
            user=[stream.users for stream in streams], item=[stream.items for stream in streams]
        )
        data.by_time = by_time
        data.repeats = partitions.repeats
        data.sessions = method == "sessions"
        _require_pairs(data, ["train"] if request.whole else ["train", "test"])
        if data.sessions:
            sessions.check_held_out(data)

        if request.task == "ranking" and not relations and not request.follows_metapaths:
            return data
        network = _with_relations(data, relations, metapaths)
        if request.task == "ranking":
            return network
        return Ratings(**vars(network), values={split: ratings[split] for split in SPLITS})

    def _partition(self, streams: Sequence[Stream], request: Request) -> EventPartitions:
        """Read the streams into partitions, and refuse a table that has no usable row."""
        merged_columns = []
        if self.split == "tail":
            merged_columns.append("position")
        if request.task == "rating":
            merged_columns.append("rating")
        partitions = EventPartitions(streams, request.scratch, merged_columns, self.repeats)
        disliked = sum(counts["disliked"] for counts in partitions.counts.values())
        if disliked:
            log.info(f"{disliked:,} rows have the weight 0. They are left out, and only keep that item from that user")
        if not partitions.size("main"):
            raise InputError("the log has no row that has a time and a weight above 0")
        return partitions

    def _choose_method(self, partitions: EventPartitions, stream: Stream, request: Request) -> str:
        """Return the method of splitting that the data allows: "time", "last", "sessions", "random" or "tail"."""
        if stream.timed:
            period = _usual_period(partitions, stream.time_schema)
            partitions.latest_time = period.last
            method = self._method_with_times(partitions, period, stream.time_schema, request)
        elif self.cut is not None:
            raise InputError("dataset.cut needs a column of times; name it with dataset.time")
        else:
            method = "tail" if self.split == "tail" else "random"

        if method == "sessions" and request.task != "ranking":
            raise InputError("dataset.split=sessions is for ranking, not for a model that predicts ratings")
        allows_repeats = method in TIME_SPLITS or partitions.has_test_file or request.whole
        if self.repeats and not (request.task == "ranking" and allows_repeats):
            raise InputError("dataset.repeats is for ranking, and needs a split by time or a test file")
        return method

    def _method_with_times(
        self, partitions: EventPartitions, period: Period, schema: TimeSchema, request: Request
    ) -> str:
        """Return `dataset.split` for data with times, with "auto" decided."""
        if self.split != "auto":
            return self.split
        if period.first == period.last and self.cut is None:
            log.warning("every row has the same time, so the split is random")
            return "random"
        if request.whole:  # nothing is held out, but a refit of a run on sessions must serve as that run does
            return "sessions" if request.schema.sessions else "time"
        if request.task == "ranking" and sessions.looks_like_sessions(partitions, self._time_cut(partitions, schema)):
            log.info(
                "Nearly all of the latest users are new, so each is taken for one session, and is scored click by "
                "click; dataset.split=time changes that"
            )
            return "sessions"
        log.info("The log has times, so it is split by time; dataset.split=last or random changes that")
        return "time"

    def _time_cut(self, partitions: EventPartitions, schema: TimeSchema) -> float | None:
        """Return about when the test rows of a split by time would begin, or None if a test file gives them."""
        if partitions.has_test_file:
            return None
        if self.cut is not None:
            return self._parse_cut(schema)
        return sessions.approximate_cut(partitions, 1 - self.train)

    def _note_unused(self, stream: Stream, method: str, has_test_file: bool, request: Request) -> None:
        """Tell the request which settings of the split have no effect on this data."""
        if not stream.rated:
            request.note_unused(["min_rating"], "on data without ratings")
        if self.split in TIME_SPLITS and not stream.timed:
            request.note_unused(["split"], "on data without times; the split is random")
        if request.whole:
            return
        if has_test_file:
            request.note_unused(["train", "cut"], "beside a test file")
            if not self.valid and self.split in ("time", "last"):
                request.note_unused(["split"], "beside a test file, with dataset.valid=0")
        elif method == "last":
            request.note_unused(["train"], "with dataset.split=last")
        elif self.cut is not None:
            request.note_unused(["train"], "beside dataset.cut")

    def _choose_relations(
        self, all_relations: Relations, interaction_ids: dict[str, list[str]], request: Request
    ) -> tuple[Relations, list[list[str]]]:
        """Clean and check the relations. Return those that the model will use, and the meta-paths that it follows."""
        relations = tidy_relations(all_relations, interaction_ids)  # without the empty ones
        require_matching_ids(relations, interaction_ids)
        if not request.takes_relations:
            request.warn_of_unusable_relations(relations)
            return {}, []
        warn_of_distinct_values(relations)

        if request.task == "rating" or request.follows_metapaths:
            metapaths = walkable_metapaths(parse_metapaths(self.metapaths, all_relations), relations)
            if not metapaths:
                metapaths = self._default_metapaths(relations)
            steps = {frozenset(step) for path in metapaths for step in itertools.pairwise(path)}
            used = [name for name in relations if frozenset(relation_types(name)) in steps]
            reason = "no meta-path uses the relation {}"
        else:
            metapaths = []
            used = reachable_relations(relations)
            reason = "nothing joins the relation {} to users or items"
        for name in relations:
            if name not in used:
                log.warning(f"{reason.format(name)}; note that the rated types are called user and item")
        return {name: relations[name] for name in used}, metapaths

    def _default_metapaths(self, relations: Relations) -> list[list[str]]:
        """Return the meta-paths to follow if `metapaths` gives none. A subclass may have other defaults."""
        return default_metapaths(relations)

    def _parse_cut(self, schema: TimeSchema) -> float:
        """Return `cut` in the unit of the table's times. Only a subclass that reads a user's table can do that."""
        raise InputError("dataset.cut is for your own files")

    def _cut_by_time(self, partitions: EventPartitions, method: str, schema: TimeSchema) -> None:
        """Set the test rows apart, unless a file gives them, and mark the validation rows.

        This comes before repeats are merged, so that a later row changes nothing that is earlier.
        """
        if not partitions.has_test_file:
            if self.cut is None:
                is_test = self._latest_rows(partitions, method, "test", 1 - self.train)
            else:
                is_test = self._rows_from_cut(partitions, method, schema)
            partitions.cut_off_test(is_test)
        partitions.mark_validation(self._latest_rows(partitions, method, "validation", self.valid))

    def _rows_from_cut(self, partitions: EventPartitions, method: str, schema: TimeSchema) -> Iterator[np.ndarray]:
        """Return, for each partition, a mask of the rows from `cut` on. Both sides of the cut must have rows."""
        cut = self._parse_cut(schema)
        read_times = _times_to_cut_by(partitions, method)
        first, last = holdout.time_span(read_times)
        if not first < cut <= last:
            empty_side = "after" if cut > last else "before"
            raise InputError(
                f"dataset.cut={self.cut} leaves no row {empty_side} it: "
                f"the times run from {format_time(first, schema.is_order)} to {format_time(last, schema.is_order)}"
            )
        return (times >= cut for times in read_times("time"))

    def _latest_rows(self, partitions: EventPartitions, method: str, split: str, share: float) -> Iterator[np.ndarray]:
        """Return, for each partition, a mask of the latest rows, which go to `split`: "test" or "validation".

        Raises InputError if rows with equal times force a share that is far from `share`.
        """
        if method == "last" and share:
            return (self._last_baskets(partitions, partition) for partition in range(partitions.num_partitions))
        num_rows = partitions.size("main")
        read_times = _times_to_cut_by(partitions, method)
        masks, num_held_out = holdout.latest_share_of_all(read_times, partitions.partition_sizes(), share)
        too_many = num_held_out > (share + MOST_EXTRA_SHARE[split]) * num_rows + FEW_ROWS
        too_few = split == "test" and num_held_out < share / 2 * num_rows - FEW_ROWS
        if too_many or too_few:
            other_setting = "dataset.cut" if split == "test" else "dataset.valid"
            raise InputError(
                f"so many rows share one time that a split by time would give {num_held_out / num_rows:.0%} of the "
                f"rows to the {split} set, and not {share:.0%}. Set dataset.split=random or last, or {other_setting}"
            )
        return masks

    def _last_baskets(self, partitions: EventPartitions, partition: int) -> np.ndarray:
        rows = partitions.store.read(("main", partition))
        return holdout.last_baskets(first_of(rows["key"]), rows["time"], reaches_min_rating(rows, self.min_rating))

    def _filter_and_number(
        self, partitions: EventPartitions, listed_ids: dict[str, set[str]], time_method: str | None
    ) -> tuple[Numbering, Numbering]:
        """Apply `core`, and return the final indices of the users and of the items.

        Args:
            listed_ids: the "user" and "item" ids that relations or the item table name.
            time_method: the method by which the rows were cut in time, or None if they were not.
        """
        # This comes before `core`, so that a relation does not bring back an id that `core` drops.
        relation_users, relation_items = _ids_without_pairs(partitions, listed_ids)
        partitions.keep_core(self.core)
        by_time = time_method is not None

        # After a time cut, the model must not learn even of the ids that only later rows have.
        visible_subsets = ("main",) if by_time else partitions.subsets
        user_is_paired, item_is_paired = (counts > 0 for counts in partitions.degrees(*visible_subsets))
        if by_time:
            if self.core > 1:
                user_is_kept = user_is_paired | (time_method == "sessions")  # every test session is new
                partitions.keep_among("test", user_is_kept, item_is_paired)
            user_is_tested, item_is_tested = (counts > 0 for counts in partitions.degrees("test"))
        else:
            user_is_tested = user_is_paired
            item_is_tested = item_is_paired
        users = number_ids(partitions.ids["user"], user_is_paired, relation_users, user_is_tested)
        items = number_ids(partitions.ids["item"], item_is_paired, relation_items, item_is_tested)
        return users, items

    def _report_counts(self, partitions: EventPartitions, request: Request) -> None:
        """Log how many rows each step has removed. Raises InputError if no main pair, or no test pair, is left."""
        was_cut = "test" in partitions.subsets and not partitions.has_test_file
        read = partitions.counts["main"]["read"]
        distinct = partitions.counts["main"]["distinct"]
        liked = partitions.counts["main"]["kept"]
        kept = partitions.size("main")
        log.info(
            f"{read:,} rows {'before the cut' if was_cut else 'read'}, {read - distinct:,} merged as repeats, "
            f"{distinct - liked:,} filtered by rating, {liked - kept:,} filtered by core, {kept:,} kept"
        )
        if not kept:
            setting = f"dataset.core={self.core}" if liked else f"dataset.min_rating={self.min_rating}"
            raise InputError(f"{setting} leaves none of the {distinct:,} pairs; lower it")
        if "test" in partitions.subsets:
            _report_test_counts(partitions, request)

    def _hold_out(self, partitions: EventPartitions, user_indices: np.ndarray, method: str, request: Request) -> None:
        """Hold out the test pairs, unless a cut or a file gave them, and then validation pairs from what is left."""
        random = request.random()

        def read_column(name: str) -> Iterator[np.ndarray]:
            if name == "user":
                return (user_indices.take(first_of(keys)) for keys in partitions.column("key"))
            return partitions.column(name)

        shares = {"test": 1 - self.train, "valid": self.valid}
        if "test" in partitions.subsets:
            del shares["test"]
        for split, share in shares.items():
            sizes = partitions.partition_sizes()
            masks: Iterator[np.ndarray]
            if not share or not sum(sizes) or request.whole:
                masks = (np.zeros(size, bool) for size in sizes)
            elif method in TIME_SPLITS:
                masks = partitions.column("is_late")
            elif method == "tail":
                masks = holdout.tail_of_each_user(read_column, share, random)
            elif request.task == "rating":  # papers on rating prediction split all ratings, and not user by user
                masks = holdout.random_share_of_all(sizes, share, random)
            else:
                masks = holdout.random_share_of_each_user(read_column, sizes, share, random)
            partitions.hold_out(split, masks)


def _as_stream(table: InteractionTable | Stream) -> Stream:
    return table.stream() if isinstance(table, InteractionTable) else table


def _usual_period(partitions: EventPartitions, schema: TimeSchema) -> Period:
    """Return the period of the interactions without outlying times, and warn of the rows outside it."""
    period = usual_period(partial(partitions.column, "time"))
    if period.strays:
        first = format_time(period.first, schema.is_order)
        last = format_time(period.last, schema.is_order)
        log.warning(
            f"{period.strays:,} rows have a time far outside the others', which run from {first} to {last}. "
            "They are kept, as the oldest or the newest rows, but do not count toward the log's span or a trend"
        )
    return period


def _times_to_cut_by(partitions: EventPartitions, method: str) -> holdout.ColumnReader:
    """Return a reader of the time that decides each row's side of a cut: its own, or for "sessions" its session's last.

    So a session is held out whole, and no training row is later than the cut.
    """
    if method == "sessions":
        return lambda _: sessions.session_end_times(partitions)
    return partitions.column


def _ids_without_pairs(partitions: EventPartitions, listed_ids: dict[str, set[str]]) -> tuple[set[str], set[str]]:
    """Return those of the listed "user" ids, and of the listed "item" ids, that have no "main" pair."""
    users = set(listed_ids["user"])
    items = set(listed_ids["item"])
    if users or items:
        user_degrees, item_degrees = partitions.degrees("main")
        users -= {partitions.ids["user"][index] for index in np.flatnonzero(user_degrees).tolist()}
        items -= {partitions.ids["item"][index] for index in np.flatnonzero(item_degrees).tolist()}
    return users, items


def _report_test_counts(partitions: EventPartitions, request: Request) -> None:
    """Log what became of the rows of the test file, or after the cut. Raises InputError if none of them is left."""
    read = partitions.counts["test"]["read"]
    distinct = partitions.counts["test"]["distinct"]
    kept = partitions.size("test")
    if partitions.has_test_file:
        where = "of the test file"
        advice = ""
    else:
        where = "after the cut"
        advice = "; change dataset.split, dataset.train or dataset.cut"
    if read and not kept and not request.whole:
        raise InputError(f"every pair {where} is filtered out, or is in the training data too{advice}")
    log.info(
        f"{read:,} rows {where}, {read - distinct:,} merged as repeats, "
        f"{distinct - kept:,} filtered or known from training, {kept:,} kept"
    )


def _assemble(
    partitions: EventPartitions, users: Numbering, items: Numbering
) -> tuple[Interactions, dict[str, np.ndarray]]:
    """Join the partitions into `Interactions`. Also return each split's ratings, if the task kept those."""
    new_indices = [users.new_indices, items.new_indices]
    tier_ends = [users.num_paired, len(users.known)]
    assignment = SplitAssignment(partitions, new_indices, tier_ends)
    splits = assignment.take_pairs()

    # Pairs that were set aside may also be those of filtered users, who are one more tier.
    all_tier_ends = [*tier_ends, len(users.known) + len(users.later)]
    items_with_later = len(items.known) + len(items.later)
    data = Interactions(
        user_ids=users.known,
        item_ids=items.known,
        train=splits["train"]["pairs"],
        valid=splits["valid"]["pairs"],
        test=splits["test"]["pairs"],
        test_given=partitions.has_test_file,
        filtered=partitions.take_set_aside_pairs("dropped", new_indices, all_tier_ends, len(items.known)),
        disliked=partitions.take_set_aside_pairs("disliked", new_indices, all_tier_ends, items_with_later),
        filtered_user_ids=users.filtered,
        later_user_ids=users.later,
        later_item_ids=items.later,
        rows=assignment.take_rows(),
    )
    if assignment.test_counts:
        read = partitions.counts["test"]["read"]
        repeats = partitions.counts["test"]["repeats"]
        data.test_rows = {
            "rows": read,
            "repeats": repeats,
            "filtered": read - repeats - assignment.test_counts["kept"],
            "unseen_users": assignment.test_counts["unseen_users"],
            "unseen_items": assignment.test_counts["unseen_items"],
        }
    ratings = {split: columns["values"] for split, columns in splits.items() if "values" in columns}
    return data, ratings


def _require_pairs(data: Interactions, splits: Sequence[str]) -> None:
    for split in splits:
        if not len(getattr(data, split)):
            raise InputError(
                f"the split leaves no {split} pair; use more data, or change dataset.split or dataset.train"
            )


def _with_relations(data: Interactions, relations: Relations, metapaths: list[list[str]]) -> Network:
    """Return the interactions as a `Network` with these relations, from which held-out pairs are removed."""
    interaction_ids = {"user": data.user_ids, "item": data.item_ids}
    kept, removed, all_ids = number_relations(relations, interaction_ids, distinct_pairs(data.valid, data.test))
    return Network(
        **vars(data),
        relations=kept,
        sizes={node_type: len(ids) for node_type, ids in all_ids.items()},
        metapaths=metapaths,
        other_ids={node_type: ids[len(interaction_ids.get(node_type, ())) :] for node_type, ids in all_ids.items()},
        held_relations=removed,
    )
