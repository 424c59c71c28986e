"""Individual interactions with their repeats, times and weights, kept beside the distinct pairs of each split."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.checks import checked_pairs
from gnn_ascend.data.pairs import pack, second_of
from gnn_ascend.errors import InputError

# The interactions of one split, as columns of equal length, sorted by user and then by time:
#   "pairs": (n, 2) user and item indices. A pair may occur several times.
#   "times" (in seconds, if the table had dates), "weights", "ratings": (n,) each, if the table had that column.
Rows = dict[str, np.ndarray]

_PAST_LAST_USER = 2**31  # user indices are int32


def checked_rows(split: str, rows: dict[str, Rows], limits: Sequence[int]) -> Rows:
    """Validate the interactions of one split, and return them with their pairs as int32.

    Args:
        split: "train", "valid" or "test".
        rows: for each split, its columns of equal length, by name: (n, 2) user-item "pairs", and perhaps (n,) "times",
            "weights" and "ratings".
        limits: the numbers of users and of items, which all indices must be below.

    Raises:
        InputError: if the split's columns differ from the training split's, differ in length or are not sorted
            by user, or if an index is out of range.
    """
    columns = rows.get(split, {})
    expected_names = set(rows.get("train", ())) | {"pairs"}
    if set(columns) != expected_names:
        raise InputError(f"the dataset's rows must have the same columns, with pairs, for each split; {split} differs")
    pairs = checked_pairs(f"rows[{split!r}]", columns["pairs"], limits)
    lengths_differ = any(len(values) != len(pairs) for values in columns.values())
    if lengths_differ or not _is_sorted_by_user(pairs):
        raise InputError(f"the dataset's rows[{split!r}] must have columns of one length, in order of user")
    return columns | {"pairs": pairs}


def _is_sorted_by_user(pairs: np.ndarray) -> bool:
    return all((np.diff(block[:, 0]) >= 0).all() for block in disk.blocks(pairs, overlap=1))


def rows_of_users(rows: Rows, users: range) -> Rows:
    """Return the interactions of the users whose indices are in the range `users`, as views of the same columns.

    Args:
        rows: the interactions, sorted by user, as columns of equal length, by name: (n, 2) user-item "pairs", and
            perhaps (n,) "times", "weights" and "ratings".
    """
    user_of_row = rows["pairs"][:, 0]
    start = bisect.bisect_left(user_of_row, users.start)
    stop = bisect.bisect_left(user_of_row, users.stop)
    return {name: values[start:stop] for name, values in rows.items()}


def user_ranges(*parts: Rows, size: int | None = None) -> Iterator[range]:
    """Yield consecutive ranges of user indices, from 0 to 2^31, to pass over interactions a block at a time.

    After each range, the memory that memory-mapped `parts` occupy is freed.

    Args:
        parts: sets of interactions, such as splits. Each is a dict of columns, with (n, 2) user-item "pairs" sorted by
            user.
        size: about the most interactions that a range has in each part. None means `disk.BLOCK` (2^21).
    """
    step = size or disk.BLOCK
    boundaries = set()
    for rows in parts:
        boundaries.update(rows["pairs"][step::step, 0].tolist())
    columns = [values for rows in parts for values in rows.values()]
    for start, stop in itertools.pairwise([0, *sorted(boundaries), _PAST_LAST_USER]):
        yield range(start, stop)
        disk.release(*columns)


def _stable_order(values: np.ndarray) -> np.ndarray:
    """Return `np.argsort(values, kind="stable")`. On shuffled values, two of NumPy's SIMD sorts beat that."""
    if (values[1:] >= values[:-1]).all():
        return np.arange(len(values))
    order = np.argsort(values)
    sorted_values = values[order]
    ranks = np.append(0, np.cumsum(sorted_values[1:] != sorted_values[:-1]))
    return second_of(np.sort(pack(ranks, order)))


def sort_rows(rows: Rows) -> Rows:
    """Return the interactions sorted by user and then by time. Interactions that tie keep their order.

    Args:
        rows: columns of equal length, by name: (n, 2) user-item "pairs", and perhaps (n,) "times", "weights" and
            "ratings". Without "times", only the user decides the order.
    """
    if "times" in rows:
        order = _stable_order(rows["times"])
    else:
        order = np.arange(len(rows["pairs"]))
    # Sorting (user, position) keys is a stable sort by user, and is faster than a stable argsort.
    order = order[second_of(np.sort(pack(rows["pairs"][order, 0], np.arange(len(order)))))]
    return {name: values.take(order, 0) for name, values in rows.items()}


def move_rows_to_train(rows: dict[str, Rows], splits: Sequence[str], scratch: Path | None) -> dict[str, Rows]:
    """Merge the interactions of several splits into the training split.

    Args:
        rows: for each split, its columns of equal length, by name: (n, 2) user-item "pairs", and perhaps (n,) "times",
            "weights" and "ratings".
        splits: the names of the splits to merge, including "train", such as ("train", "valid").
        scratch: a folder in which to keep the new columns as memory-mapped files. None keeps them in memory.

    Returns:
        A new dict like `rows`, in which "train" is sorted by user and time, and the other merged splits are empty.
    """
    parts = [rows[split] for split in splits]
    column_names = list(parts[0])
    partitions = disk.Partitions(scratch)
    num_blocks = 0
    for users in user_ranges(*parts):
        blocks = [rows_of_users(part, users) for part in parts]
        merged = sort_rows({name: np.concatenate([block[name] for block in blocks]) for name in column_names})
        for name in column_names:
            partitions.add((name, num_blocks), values=merged.pop(name))
        num_blocks += 1

    train = {}
    for name in column_names:
        train[name] = partitions.take_concatenated([(name, number) for number in range(num_blocks)], "values")
    moved = dict(rows)
    for split in splits:
        moved[split] = {name: values[:0] for name, values in train.items()}
    moved["train"] = train
    return moved
