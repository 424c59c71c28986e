"""From rows of (user, item, rating, time) to the splits of a ranking or rating task."""

from __future__ import annotations

import itertools
import logging
from dataclasses import dataclass, field

import numpy as np

from gnn_ascend.data import splits
from gnn_ascend.data.interactions import Interactions, contains, distinct_pairs, latest_of_each
from gnn_ascend.data.labels import Labels, in_order, shared_types, unite
from gnn_ascend.data.metapaths import default_metapaths, parse_metapaths, relation_types
from gnn_ascend.data.network import Network
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.relations import Relations, described, link, one_to_a_cell, reachable, require_matching
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError, no_effect, require_at_least, require_choice, require_share

log = logging.getLogger(__name__)


@dataclass
class Events:
    users: Labels
    items: Labels
    ratings: np.ndarray | None = None
    times: np.ndarray | None = None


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

    def build(self, request: Request, events: Events, test: Events | None, relations: Relations) -> Interactions:
        """Merge repeated pairs, filter, number what is left, and split it."""
        parts = [events] if test is None else [events, test]
        user_ids, user_codes = unite([part.users for part in parts])
        item_ids, item_codes = unite([part.items for part in parts])
        self._note_idle(request, events, test is not None)
        rated = {"user": user_ids, "item": item_ids}
        relations = {name: one_to_a_cell(name, sides, rated) for name, sides in relations.items()}
        require_matching(relations, rated)
        relations, paths = self._used(request, relations)
        all_pairs = [np.stack(codes, 1) for codes in zip(user_codes, item_codes, strict=True)]
        merged = [latest_of_each(pairs, part.times) for pairs, part in zip(all_pairs, parts, strict=True)]
        had = all_pairs[0][merged[0]]
        rows = [self._liked(part, kept) for part, kept in zip(parts, merged, strict=True)]
        liked, before_core = len(rows[0]), rows[0]
        rows[0] = rows[0][_core(all_pairs[0][rows[0]], self.core)]
        log.info(
            f"{len(all_pairs[0]):,} rows read, {len(all_pairs[0]) - len(had):,} merged as repeats, "
            f"{len(had) - liked:,} filtered by rating, {liked - len(rows[0]):,} filtered by core, {len(rows[0]):,} kept"
        )
        if not len(rows[0]):
            setting = f"dataset.core={self.core}" if liked else f"dataset.min_rating={self.min_rating}"
            raise InputError(f"{setting} leaves none of the {len(had):,} pairs; lower it")
        if test is not None:
            rows[1] = rows[1][~contains(had, all_pairs[1][rows[1]])]
            if not len(rows[1]) and not request.whole:
                raise InputError("every pair of the test file is filtered out, or is in the training file too")
            log.info(
                f"test file: {len(all_pairs[1]):,} rows read, "
                f"{len(all_pairs[1]) - len(merged[1]):,} merged as repeats, "
                f"{len(merged[1]) - len(rows[1]):,} filtered by rating or as training pairs, {len(rows[1]):,} kept"
            )

        kept = [pairs[chosen] for pairs, chosen in zip(all_pairs, rows, strict=True)]
        numbered = []
        for side, (kind, names) in enumerate(rated.items()):
            # An id that only relations name joins the others. One that `core` dropped stays out.
            if joining := set() if request.uses == () else described(relations, kind):
                joining -= {names[index] for index in np.unique(all_pairs[0][before_core, side]).tolist()}
            numbered.append(_used_first(names, np.concatenate([pairs[:, side] for pairs in kept]), joining))
        (users, other_users, user_number), (items, _, item_number) = numbered
        filtered = had[~contains(kept[0], had)] if len(had) > len(kept[0]) else had[:0]
        filtered, *kept = (np.stack([user_number[x[:, 0]], item_number[x[:, 1]]], 1) for x in (filtered, *kept))

        times = None if events.times is None else events.times[rows[0]]
        if times is not None and self.split == "last":  # among equal times, the file's order decides
            times = np.argsort(np.lexsort((rows[0], times)))
        elif self.split == "tail":
            times = rows[0]
        places = self._places(request, kept[0][:, 0], times, test is not None)
        chosen = {name: (0, places == place) for place, name in enumerate(("train", "valid", "test"))}
        if test is not None:
            chosen["test"] = 1, np.ones(len(kept[1]), bool)
        train, valid, tested = (kept[part][mask] for part, mask in chosen.values())
        data = Interactions(users, items, train, valid, tested, test_given=test is not None)
        data.filtered, data.filtered_user_ids = distinct_pairs(filtered[filtered[:, 1] < len(items)]), other_users
        data.id_types = shared_types(user=[part.users for part in parts], item=[part.items for part in parts])
        for name in ("train",) if request.whole else ("train", "test"):
            if not len(getattr(data, name)):
                raise InputError(
                    f"the split leaves no {name} pair; use more data, or change dataset.split or dataset.train"
                )
        if request.task == "ranking" and not (relations or request.walks):
            return data
        linked, ids = link(relations, {"user": users, "item": items}, distinct_pairs(valid, tested))
        network = Network(**vars(data), relations=linked, sizes={kind: len(x) for kind, x in ids.items()})
        network.other_ids = ids | {"user": ids["user"][len(users) :], "item": ids["item"][len(items) :]}
        network.metapaths = paths
        if request.task == "ranking":
            return network
        ratings = [np.asarray(part.ratings, np.float32)[taken] for part, taken in zip(parts, rows, strict=True)]
        return Ratings(**vars(network), values={name: ratings[part][mask] for name, (part, mask) in chosen.items()})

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

    def _note_idle(self, request: Request, events: Events, test_given: bool) -> None:
        if self.min_rating is not None and events.ratings is None:
            no_effect(["dataset.min_rating"], "on data without ratings")
        if self.split in ("last", "time") and events.times is None:
            no_effect([f"dataset.split={self.split}"], "on data without times; the split is random")
        if self.train != Splitting.train and (test_given or (self.split == "last" and events.times is not None)):
            no_effect(["dataset.train"], "beside a test file" if test_given else "with dataset.split=last")
        if test_given and not self.valid and self.split not in ("random", "tail"):
            no_effect(["dataset.split"], "beside a test file, with dataset.valid=0")

    def _liked(self, events: Events, rows: np.ndarray) -> np.ndarray:
        if self.min_rating is None or events.ratings is None:
            return rows
        return rows[events.ratings[rows] >= self.min_rating]

    def _places(self, request: Request, users: np.ndarray, times: np.ndarray | None, test_given: bool) -> np.ndarray:
        """0, 1 or 2 for each pair: training, validation or test. Validation is carved from what test leaves."""
        places, random = np.zeros(len(users), np.int8), request.random()
        for place, share in ((2, 0 if test_given else 1 - self.train), (1, self.valid)):
            free = np.flatnonzero(places == 0)
            if not share or not len(free) or request.whole:
                continue
            if times is not None and self.split == "last":
                held = splits.last_per_group(users[free], times[free])
            elif times is not None and self.split == "time":
                held = splits.latest_share(times[free], share)
            elif times is not None and self.split == "tail":
                held = splits.share_per_group(users[free], share, random, np.argsort(-times[free]))
            elif request.task == "rating":  # over all ratings, as the literature on them does
                held = splits.random_share(len(free), share, random)
            else:
                held = splits.share_per_group(users[free], share, random)
            places[free[held]] = place
        return places


def _core(pairs: np.ndarray, k: int) -> np.ndarray:
    """The rows of the k-core: the most pairs in which every user and item has at least k."""
    rows = np.arange(len(pairs))
    while k > 1 and len(rows):
        users, items = pairs[rows].T
        enough = (np.bincount(users)[users] >= k) & (np.bincount(items)[items] >= k)
        if enough.all():
            break
        rows = rows[enough]
    return rows


def _used_first(ids: list[str], used: np.ndarray, joining: set[str]) -> tuple[list[str], list[str], np.ndarray]:
    """The ids in use, then those `joining`; the others; and each old index's place in the two lists together."""
    everyone = ids + in_order(joining.difference(ids))
    tiers = np.where([name in joining for name in everyone] if joining else np.zeros(len(ids), bool), 1, 2)
    tiers[used] = 0
    order, count = np.argsort(tiers, kind="stable"), int((tiers < 2).sum())
    names = [everyone[index] for index in order.tolist()]
    return names[:count], names[count:], np.argsort(order).astype(np.int32)
