"""Give users and items their final indices, and assemble the three splits from the partitions of interactions."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.building.logs.event_partitions import EventPartitions, contains_keys, renumbered_pairs
from gnn_ascend.data.labels import Labels, sort_names
from gnn_ascend.data.log_rows import Rows, sort_rows
from gnn_ascend.data.pairs import first_of, pair_keys, second_of
from gnn_ascend.data.splits import SPLITS

# The columns of a table of interactions, with the name and the dtype that each has in `log_rows.Rows`.
_ROW_COLUMNS = {"time": ("times", np.float64), "weight": ("weights", np.float32), "rating": ("ratings", np.float32)}

# Ids are numbered tier after tier, in this order. A model has weights for the first two tiers.
_PAIRED, _ONLY_IN_RELATIONS, _ONLY_IN_TEST, _FILTERED = range(4)

# Positions in `SPLITS`.
_TEST = 2
_NO_SPLIT = -1


class Numbering(NamedTuple):
    """The final indices of the users, or of the items. The ids are numbered in the order `known`, `later`, `filtered`.

    Attributes:
        known: the ids that a model has weights for. Those with a pair come before those that only relations name.
        later: the cold-start ids, which only the test pairs after a time cut have.
        filtered: the ids that have no pair left in any split.
        num_paired: how many of the `known` ids have a pair.
        new_indices: (ids,) the final index of each id, by its index in `EventPartitions.ids`.
    """

    known: list[str]
    later: list[str]
    filtered: list[str]
    num_paired: int
    new_indices: np.ndarray


def number_ids(ids: list[str], is_paired: np.ndarray, relation_ids: set[str], is_tested: np.ndarray) -> Numbering:
    """Give the users, or the items, their final indices, so that those that a model knows come first.

    Args:
        ids: all ids in the table of interactions, sorted.
        is_paired: (len(ids),) a mask of the ids that have an interaction that makes them known to the model.
        relation_ids: further ids that the model knows because a relation, such as item-genre, names them. They need not
            be in `ids`.
        is_tested: (len(ids),) which ids have a test pair.

    Returns:
        The ids in their final order, in three lists: `known` to the model, `later` (only in the test), and `filtered`
        (in no split). Also `num_paired`, the count of `is_paired`, and `new_indices`, the final index of each of `ids`.
    """
    if relation_ids:
        all_ids = sort_names(relation_ids.union(ids))
        positions = Labels(ids, np.arange(len(ids))).codes_among(all_ids)
        relation_positions = [position for position, name in enumerate(all_ids) if name in relation_ids]
    else:
        all_ids = ids
        positions = np.arange(len(ids))
        relation_positions = []

    # An id that qualifies for several tiers gets the one that is assigned last.
    tiers = np.full(len(all_ids), _FILTERED)
    tiers[positions[is_tested]] = _ONLY_IN_TEST
    tiers[relation_positions] = _ONLY_IN_RELATIONS
    tiers[positions[is_paired]] = _PAIRED

    order = np.argsort(tiers, kind="stable")
    paired_end, known_end, later_end, _ = np.bincount(tiers, minlength=4).cumsum()
    ordered_ids = [all_ids[position] for position in order.tolist()]
    return Numbering(
        known=ordered_ids[:known_end],
        later=ordered_ids[known_end:later_end],
        filtered=ordered_ids[later_end:],
        num_paired=paired_end,
        new_indices=np.argsort(order).astype(np.int32)[positions],
    )


class SplitAssignment:
    """Assembles the training, validation and test splits from partitions of interactions, under their final indices.

    A partition holds the interactions of one range of users. The constructor does the work, one partition at a time,
    and empties `events`. `take_pairs` and `take_rows` then return the results.

    Users are numbered in tiers: those with interactions, those that only relations name, and those that only the test
    has. Renumbering keeps the order within a tier, but interleaves the partitions. So each partition's pairs are cut at
    the ends of the tiers, and joining those pieces tier after tier gives a sorted split without a sort of it all.

    Args:
        events: the interactions, once their validation and test pairs have been held out.
        new_indices: the final index of each user, and of each item.
        tier_ends: the final user indices at which the first two tiers end.

    Attributes:
        test_counts: of the test's rows that repeat no earlier pair, how many were "kept", and how many of those have
            "unseen_users" or "unseen_items". Empty unless a time cut or a test file gave individual test rows.
    """

    def __init__(self, events: EventPartitions, new_indices: Sequence[np.ndarray], tier_ends: Sequence[int]) -> None:
        self._events = events
        self._new_indices = new_indices
        self._tier_ends = tier_ends
        self._column_names: dict[str, list[str]] = {}  # of the "distinct" pairs, and of the individual "rows"
        self._user_is_seen, self._item_is_seen = (counts > 0 for counts in events.degrees("main", "valid"))
        self.test_counts = Counter[str]()
        for partition in range(events.num_partitions):
            keys_by_split = self._assign_pairs(partition)
            if events.keeps_rows:
                self._assign_rows(partition, keys_by_split)

    def _assign_pairs(self, partition: int) -> list[np.ndarray]:
        """Store a partition's distinct pairs under their final indices. Return each split's keys under the old ones."""
        keys_by_split = []
        for split, subset in zip(SPLITS, ("main", "valid", "test"), strict=True):
            merged = self._events.store.take((subset, partition))
            columns = {"pairs": renumbered_pairs(merged["key"], self._new_indices)}
            if "rating" in merged:
                columns["values"] = merged["rating"].astype(np.float32)
            new_keys = pair_keys(columns["pairs"])
            if (new_keys[1:] < new_keys[:-1]).any():
                order = new_keys.argsort()
                columns = {name: values[order] for name, values in columns.items()}
            self._store_by_tier("distinct", split, partition, columns)
            keys_by_split.append(merged["key"])
        return keys_by_split

    def _assign_rows(self, partition: int, keys_by_split: list[np.ndarray]) -> None:
        """Store a partition's individual interactions, each in its split and under its final indices."""
        pieces_by_split: list[list[disk.Columns]] = [[] for _ in SPLITS]
        for subset in self._events.subsets:
            rows = self._events.store.take(("rows", subset, partition))
            split_of_row = self._splits_of_rows(rows, subset, keys_by_split)
            for split_number, pieces in enumerate(pieces_by_split):
                is_in_split = split_of_row == split_number
                pieces.append({name: values.compress(is_in_split) for name, values in rows.items()})
        for split, pieces in zip(SPLITS, pieces_by_split, strict=True):
            self._store_by_tier("rows", split, partition, self._join_rows(pieces))

    def _splits_of_rows(self, rows: disk.Columns, subset: str, keys_by_split: list[np.ndarray]) -> np.ndarray:
        """Return each row's position in `SPLITS`, or `_NO_SPLIT` if its pair was filtered out.

        A row goes to the first split that has its pair, or to a later split if the row repeats the pair then.
        """
        if "is_late" in rows and not self._events.has_filtered:  # a cut in time has then placed every row already
            return rows["is_late"].astype(np.int8)
        order = rows["key"].argsort()
        sorted_keys = rows["key"][order]  # sorted keys are looked up several times as fast
        split_of_pair = np.empty(len(order), np.int8)
        is_in_split = [contains_keys(keys, sorted_keys) for keys in keys_by_split]
        split_of_pair[order] = np.select(is_in_split, range(len(SPLITS)), _NO_SPLIT)

        split_of_time: int | np.ndarray
        if subset == "test":
            self._count_test_rows(rows["key"][split_of_pair == _TEST])
            split_of_time = _TEST
        else:
            split_of_time = rows.get("is_late", 0)  # True counts as 1, the validation split
        return np.where(split_of_pair == _NO_SPLIT, _NO_SPLIT, np.maximum(split_of_pair, split_of_time))

    def _count_test_rows(self, keys: np.ndarray) -> None:
        self.test_counts.update(
            kept=len(keys),
            unseen_users=int((~self._user_is_seen[first_of(keys)]).sum()),
            unseen_items=int((~self._item_is_seen[second_of(keys)]).sum()),
        )

    def _join_rows(self, pieces: list[disk.Columns]) -> Rows:
        """Join one split's rows from the main table and from the test, and sort them by user and time."""
        rows = {"pairs": renumbered_pairs(np.concatenate([piece["key"] for piece in pieces]), self._new_indices)}
        dtypes = {"pairs": rows["pairs"].dtype}
        for column, (name, dtype) in _ROW_COLUMNS.items():
            if column not in pieces[0]:
                continue
            # A test file may lack a column. Its rows are then the latest, and weigh 1.
            default = self._events.latest_time if column == "time" else 1.0
            rows[name] = np.concatenate([piece.get(column, np.full(len(piece["key"]), default)) for piece in pieces])
            dtypes[name] = np.dtype(dtype)
        return {name: values.astype(dtypes[name], copy=False) for name, values in sort_rows(rows).items()}

    def _store_by_tier(self, content: str, split: str, partition: int, columns: disk.Columns) -> None:
        """Store sorted columns of "distinct" pairs or of "rows", cut at the ends of the users' tiers."""
        self._column_names[content] = list(columns)
        cuts = columns["pairs"][:, 0].searchsorted(self._tier_ends)
        for name, values in columns.items():
            for tier, piece in enumerate(np.split(values, cuts)):
                self._events.store.add((content, split, name, tier, partition), values=piece)

    def take_pairs(self) -> dict[str, disk.Columns]:
        """Return the distinct user-item pairs of each split. They are removed from storage, so call this only once.

        Returns:
            For "train", "valid" and "test", a dict with the sorted (n, 2) user and item indices under "pairs", and for
            a rating task their (n,) ratings under "values".
        """
        return self._take("distinct")

    def take_rows(self) -> dict[str, Rows]:
        """Return each split's individual interactions, repeats included. They are removed, so call this only once.

        Returns:
            For "train", "valid" and "test", columns of equal length, by name: (n, 2) user-item "pairs", and perhaps
            (n,) "times", "weights" and "ratings". The result is {} if the data has no times or weights and
            `dataset.repeats` is off.
        """
        return self._take("rows") if self._events.keeps_rows else {}

    def _take(self, content: str) -> dict[str, disk.Columns]:
        tiers = range(len(self._tier_ends) + 1)
        pieces = list(itertools.product(tiers, range(self._events.num_partitions)))
        splits: dict[str, disk.Columns] = {}
        for split in SPLITS:
            splits[split] = {}
            for name in self._column_names[content]:
                labels = [(content, split, name, tier, partition) for tier, partition in pieces]
                splits[split][name] = self._events.store.take_concatenated(labels, "values")
        return splits
