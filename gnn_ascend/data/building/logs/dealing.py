"""Deal merged pairs, and the rows behind them, to the three splits under their final numbers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gnn_ascend.data import disk, log_rows
from gnn_ascend.data.building.logs.event_partitions import EventPartitions, among, renumbered, sides
from gnn_ascend.data.labels import Labels, in_order
from gnn_ascend.data.pairs import pair_keys
from gnn_ascend.data.splits import SPLITS

# The columns of a log, with their names and types in `log_rows.Rows`.
_KEPT = {"time": ("times", np.float64), "weight": ("weights", np.float32), "rating": ("ratings", np.float32)}


class Numbering(NamedTuple):
    """The ids of one kind, in their final order."""

    known: list[str]  # to a model
    later: list[str]  # only in test pairs, after a cut
    others: list[str]  # only in filtered pairs
    paired: int  # how many of the first have a pair; the other known ones only have relations
    numbers: np.ndarray  # each old index's place among them all


def number_ids(ids: list[str], paired: np.ndarray, joining: set[str], tested: np.ndarray) -> Numbering:
    """`paired` and `tested` mark some of the `ids`. Those `joining` come from relations, and may be new."""
    everyone = in_order(joining.union(ids)) if joining else ids
    places = Labels(ids, np.arange(len(ids))).codes_among(everyone) if joining else np.arange(len(ids))
    tiers = np.full(len(everyone), 3)
    tiers[places[tested]] = 2
    tiers[[place for place, name in enumerate(everyone if joining else ()) if name in joining]] = 1
    tiers[places[paired]] = 0
    order, (first, known, later) = np.argsort(tiers, kind="stable"), np.bincount(tiers, minlength=4).cumsum()[:3]
    names = [everyone[index] for index in order.tolist()]
    return Numbering(
        names[:known], names[known:later], names[later:], first, np.argsort(order).astype(np.int32)[places]
    )


def hold_out(events: EventPartitions, split: str, masks: Iterable[np.ndarray]) -> None:
    """Move those pairs of each partition from "main" to that split. Where repeats count, it gets those too."""
    for partition, held in enumerate(masks):
        rows = events.partitions.take(("main", partition))
        for part, kept in ((split, rows.get("again", held)), ("main", ~held)):
            events.partitions.add((part, partition), **{name: x.compress(kept) for name, x in rows.items()})


class Dealt:
    """`numbers` are the users' and the items' final ones. Users keep their order within each tier, which ends there."""

    def __init__(self, events: EventPartitions, numbers: Sequence[np.ndarray], tiers: Sequence[int]) -> None:
        self._events, self._numbers, self._tiers = events, numbers, tiers
        self._columns: dict[str, list[str]] = {}
        self.test_rows = Counter[str]()  # of new pairs: those "kept", and those of "unseen_users" or "unseen_items"
        self._seen = [counts > 0 for counts in events.degrees("main", "valid")]
        for partition in range(events.count):
            merged = [events.partitions.take((part, partition)) for part in ("main", *SPLITS[1:])]
            for split, rows in zip(SPLITS, merged, strict=True):
                pairs = {"pairs": renumbered(rows["key"], numbers)}
                pairs |= {"values": rows["rating"].astype(np.float32)} if "rating" in rows else {}
                if ((keys := pair_keys(pairs["pairs"]))[1:] < keys[:-1]).any():
                    pairs = {name: x[keys.argsort()] for name, x in pairs.items()}
                self._put("distinct", split, partition, pairs)
            if events.keeps_rows:
                self._deal_rows(partition, [rows["key"] for rows in merged])

    def _put(self, kind: str, split: str, partition: int, columns: disk.Columns) -> None:
        self._columns[kind], ends = list(columns), columns["pairs"][:, 0].searchsorted(self._tiers)
        for name, values in columns.items():
            for tier, part in enumerate(np.split(values, ends)):
                self._events.partitions.add((kind, split, name, tier, partition), values=part)

    def _deal_rows(self, partition: int, keys: list[np.ndarray]) -> None:
        """A row goes to its pair's split, or to a later one if it repeats the pair then. Filtered pairs have none."""
        dealt: list[list[disk.Columns]] = [[], [], []]
        for part in self._events.parts:
            rows = self._events.partitions.take(("rows", part, partition))
            order, place = rows["key"].argsort(), np.empty(len(rows["key"]), np.int8)
            rising = rows["key"][order]  # which are found several times as fast
            place[order] = np.select([among(x, rising) for x in keys], range(3), -1)
            if part == "test":
                self._count(rows["key"][place == 2])
            period = 2 if part == "test" else rows.get("late", False)
            place = np.where(place < 0, -1, np.maximum(place, period))
            for number, found in enumerate(dealt):
                found.append({name: x.compress(place == number) for name, x in rows.items()})
        names = [name for name in _KEPT if name in dealt[0][0]]
        for split, found in zip(SPLITS, dealt, strict=True):
            rows = {"pairs": renumbered(np.concatenate([x["key"] for x in found]), self._numbers)}
            for name in names:  # a test file may lack a column. Its rows are then the latest, and weigh 1
                usual = self._events.latest if name == "time" else 1.0
                rows[_KEPT[name][0]] = np.concatenate([x.get(name, np.full(len(x["key"]), usual)) for x in found])
            types = dict(_KEPT.values())
            ordered = {name: x.astype(types.get(name, x.dtype)) for name, x in log_rows.in_order(rows).items()}
            self._put("rows", split, partition, ordered)

    def _count(self, keys: np.ndarray) -> None:
        users, items = (seen[side] for seen, side in zip(self._seen, sides(keys), strict=True))
        self.test_rows.update(kept=len(keys), unseen_users=int((~users).sum()), unseen_items=int((~items).sum()))

    def take(self, kind: str) -> dict[str, disk.Columns]:
        """The columns of each split: of its "distinct" pairs, or of its "rows" if those are kept."""
        places = list(itertools.product(range(len(self._tiers) + 1), range(self._events.count)))
        join = self._events.partitions.joined
        return {
            split: {name: join([(kind, split, name, *x) for x in places], "values") for name in self._columns[kind]}
            for split in SPLITS
            if kind in self._columns
        }
