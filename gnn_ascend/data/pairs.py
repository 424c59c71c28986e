"""Arrays of index pairs, such as (user, item). A pair packs into one int64 key, which sorts as the pairs do."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from gnn_ascend.data import disk

NO_KEYS = np.empty(0, np.int64)


def pack(first: Any, second: Any = 0) -> np.ndarray:
    """The keys of (first, second), for arrays or numbers from 0 to 2^31."""
    keys: np.ndarray = np.asarray(first, np.int64) << 32 | second
    return keys


def first_of(keys: np.ndarray) -> np.ndarray:
    return keys >> 32


def second_of(keys: np.ndarray) -> np.ndarray:
    return keys & 0xFFFFFFFF


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    return pack(pairs[:, 0], pairs[:, 1])


def from_keys(keys: np.ndarray) -> np.ndarray:
    return np.stack([first_of(keys), second_of(keys)], axis=1).astype(np.int32)


def distinct_pairs(*parts: np.ndarray) -> np.ndarray:
    """The pairs of all parts, sorted, each once."""
    keys = np.sort(np.concatenate([pair_keys(part) for part in parts]))
    return from_keys(keys[np.diff(keys, prepend=-1) != 0])


def contains(sorted_pairs: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Whether each of `pairs` is among `sorted_pairs`."""
    known, keys = np.append(pair_keys(sorted_pairs), -1), pair_keys(pairs)
    return known[np.searchsorted(known[:-1], keys)] == keys


def is_sorted(pairs: np.ndarray) -> bool:
    """Whether the pairs are in rising order, with no repeats."""
    return all((np.diff(pair_keys(block)) > 0).all() for block in disk.blocks(pairs, overlap=1))


def pairs_of(sorted_pairs: np.ndarray, users: range) -> np.ndarray:
    start, stop = (bisect.bisect_left(sorted_pairs[:, 0], user) for user in (users.start, users.stop))
    return sorted_pairs[start:stop]


def degrees(pairs: np.ndarray, side: int, size: int) -> np.ndarray:
    return sum((np.bincount(x[:, side], minlength=size) for x in disk.blocks(pairs)), np.zeros(size, np.int64))


def row_offsets(sorted_pairs: np.ndarray, users: range, dtype: Any = np.int64) -> np.ndarray:
    """Where each user's pairs begin, and where the last one's end. All pairs are of those users."""
    counts = np.zeros(len(users) + 1, dtype)
    for block in disk.blocks(sorted_pairs):
        found = np.bincount(block[:, 0] - block[0, 0])
        counts[1 + block[0, 0] - users.start :][: len(found)] += found.astype(dtype)
    return counts.cumsum(dtype=dtype)


def latest_of_each(pairs: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """One row for each distinct pair, in the pairs' order: its latest, or else its last in the file."""
    return latest_of_keys(pair_keys(pairs), times)


def latest_of_keys(keys: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    if times is not None:
        by_time = np.argsort(times, kind="stable")
        return by_time[latest_of_keys(keys[by_time], None)]
    order = np.argsort(keys)  # a stable sort would take several times as long
    return np.maximum.reduceat(order, np.flatnonzero(np.diff(keys[order], prepend=-1)))
