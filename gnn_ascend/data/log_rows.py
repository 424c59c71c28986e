"""A log's own rows, with their repeats, beside the distinct pairs of each split."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.checks import pairs_below
from gnn_ascend.data.pairs import pack, second_of
from gnn_ascend.errors import InputError

# "pairs", in order of user and then of time; and a value for each of them under "times" (in seconds, where the log has
# dates), "weights" and "ratings", if the log has those.
Rows = dict[str, np.ndarray]


def checked_rows(split: str, rows: dict[str, Rows], limits: Sequence[int]) -> Rows:
    if set(given := rows.get(split, {})) != set(rows.get("train", ())) | {"pairs"}:
        raise InputError(f"the dataset's rows must have the same columns, with pairs, for each split; {split} differs")
    pairs = pairs_below(f"rows[{split!r}]", given["pairs"], limits)
    if any(len(x) != len(pairs) for x in given.values()) or any(
        (np.diff(block[:, 0]) < 0).any() for block in disk.blocks(pairs, overlap=1)
    ):
        raise InputError(f"the dataset's rows[{split!r}] must have columns of one length, in order of user")
    return given | {"pairs": pairs}


def of_users(rows: Rows, users: range) -> Rows:
    start, stop = (bisect.bisect_left(rows["pairs"][:, 0], user) for user in (users.start, users.stop))
    return {name: x[start:stop] for name, x in rows.items()}


def user_ranges(*parts: Rows, size: int | None = None) -> Iterator[range]:
    """That cover all users, with about a block of each part's rows in each."""
    cuts = {int(user) for rows in parts for user in rows["pairs"][size or disk.BLOCK :: size or disk.BLOCK, 0]}
    for start, stop in itertools.pairwise([0, *sorted(cuts), 2**31]):
        yield range(start, stop)
        disk.release(*(x for rows in parts for x in rows.values()))


def in_order(rows: Rows) -> Rows:
    """By user and then by time. Rows that tie keep their order."""
    order = np.argsort(rows["times"], kind="stable") if "times" in rows else np.arange(len(rows["pairs"]))
    order = order[second_of(np.sort(pack(rows["pairs"][order, 0], np.arange(len(order)))))]
    return {name: x.take(order, 0) for name, x in rows.items()}


def merged_rows(rows: dict[str, Rows], splits: Sequence[str], scratch: Path | None) -> dict[str, Rows]:
    """With the rows of those splits all under "train"."""
    parts, partitions, count = [rows[split] for split in splits], disk.Partitions(scratch), 0
    for count, users in enumerate(user_ranges(*parts), 1):
        theirs = [of_users(part, users) for part in parts]
        for name, values in in_order({name: np.concatenate([x[name] for x in theirs]) for name in theirs[0]}).items():
            partitions.add((name, count), values=values)
    train = {name: partitions.joined([(name, n + 1) for n in range(count)], "values") for name in parts[0]}
    return rows | {split: {name: x[:0] for name, x in train.items()} for split in splits} | {"train": train}
