"""Operations on (n, 2) arrays of index pairs, such as (user, item).

A pair packs into one int64 key, with its first index in the high 32 bits. Keys sort as the pairs do, so NumPy's fast
one-dimensional sorts and searches work on pairs.
"""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from gnn_ascend.data import disk

NO_KEYS = np.empty(0, np.int64)


def pack(first: Any, second: Any = 0) -> np.ndarray:
    """Pack index pairs into int64 keys, `first << 32 | second`, which sort as the pairs do.

    Args:
        first, second: arrays that broadcast together, or single numbers, from 0 to 2^31 - 1.
    """
    keys: np.ndarray = np.asarray(first, np.int64) << 32 | second
    return keys


def first_of(keys: np.ndarray) -> np.ndarray:
    """Return the first index, such as the user, of each pair that `pack` has made into an int64 key."""
    return keys >> 32


def second_of(keys: np.ndarray) -> np.ndarray:
    """Return the second index, such as the item, of each pair that `pack` has made into an int64 key."""
    return keys & 0xFFFFFFFF


def pair_keys(pairs: np.ndarray) -> np.ndarray:
    """Pack (n, 2) index pairs into (n,) int64 keys, which sort as the pairs do."""
    return pack(pairs[:, 0], pairs[:, 1])


def from_keys(keys: np.ndarray) -> np.ndarray:
    """Unpack (n,) int64 keys into (n, 2) int32 index pairs. This is the inverse of `pair_keys`."""
    return np.stack([first_of(keys), second_of(keys)], axis=1).astype(np.int32)


def _differs_from_previous(sorted_keys: np.ndarray) -> np.ndarray:
    """Return a mask of the first of each run of equal keys. No key is -1, so the very first is always marked."""
    return np.diff(sorted_keys, prepend=-1) != 0


def distinct_pairs(*parts: np.ndarray) -> np.ndarray:
    """Return the union of several (n, 2) arrays of index pairs, as sorted int32 pairs with no repeats."""
    keys = np.sort(np.concatenate([pair_keys(part) for part in parts]))
    return from_keys(keys[_differs_from_previous(keys)])


def contains(sorted_pairs: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return an (n,) mask that says whether each of the (n, 2) `pairs` is among the (m, 2) `sorted_pairs`."""
    # A key above all others is searched to one past the end, so the appended -1 gives it something to differ from.
    sorted_keys = np.append(pair_keys(sorted_pairs), -1)
    keys = pair_keys(pairs)
    return sorted_keys[np.searchsorted(sorted_keys[:-1], keys)] == keys


def is_sorted(pairs: np.ndarray) -> bool:
    """Return whether (n, 2) index pairs are in ascending order, by first and then second index, with no repeats."""
    # With the overlap, the last pair of a block is also compared with the first of the next.
    return all((np.diff(pair_keys(block)) > 0).all() for block in disk.blocks(pairs, overlap=1))


def pairs_of_users(sorted_pairs: np.ndarray, users: range) -> np.ndarray:
    """Return the slice of sorted (n, 2) (user, item) pairs whose user is in the range `users`. It is not a copy."""
    # np.searchsorted would first copy this strided column, and so read all of a memory-mapped file.
    user_column = sorted_pairs[:, 0]
    start = bisect.bisect_left(user_column, users.start)
    stop = bisect.bisect_left(user_column, users.stop)
    return sorted_pairs[start:stop]


def degrees(pairs: np.ndarray, side: int, size: int) -> np.ndarray:
    """Count how often each index occurs in one column of (n, 2) pairs, and return the (size,) int64 counts.

    Args:
        side: the column: 0 for the first index (users), 1 for the second (items).
        size: the number of possible indices in that column.
    """
    counts = np.zeros(size, np.int64)
    for block in disk.blocks(pairs):
        counts = counts + np.bincount(block[:, side], minlength=size)
    return counts


def row_offsets(sorted_pairs: np.ndarray, users: range, dtype: Any = np.int64) -> np.ndarray:
    """Return the CSR row pointers of sorted (user, item) pairs, with shape (len(users) + 1,).

    The pairs of `users[k]` are `sorted_pairs[offsets[k] : offsets[k + 1]]`. Every pair's user must be in `users`.

    Args:
        sorted_pairs: (n, 2) user and item indices, sorted by user.
        users: consecutive user indices, one for each row of the CSR matrix.
        dtype: the integer type of the result.
    """
    counts = np.zeros(len(users) + 1, dtype)  # the first stays 0, so that the cumulative sum starts at 0
    for block in disk.blocks(sorted_pairs):
        # Counting from the block's first user keeps the work in proportion to the block, and not to all users.
        first_user = block[0, 0]
        block_counts = np.bincount(block[:, 0] - first_user)
        counts_from_first_user = counts[1 + first_user - users.start :]
        counts_from_first_user[: len(block_counts)] += block_counts.astype(dtype)
    return counts.cumsum(dtype=dtype)


def latest_of_each(pairs: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Return the row index of each distinct pair's latest occurrence in (n, 2) `pairs`, ordered by pair.

    Args:
        times: (n,) each row's time. With None, or among equal times, the last row is the latest.
    """
    return latest_of_keys(pair_keys(pairs), times)


def latest_of_keys(keys: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Return the index in `keys` of each distinct key's latest occurrence, in ascending order of the keys.

    Args:
        keys: (n,) non-negative int64 values, such as user-item pairs packed as `user << 32 | item`.
        times: (n,) each row's time. With None, or among equal times, the last row is the latest.
    """
    if times is not None:
        time_order = np.argsort(times, kind="stable")
        return time_order[latest_of_keys(keys[time_order], None)]
    # A stable sort would put each key's last row last, but takes several times as long as finding the largest index.
    order = np.argsort(keys)
    run_starts = np.flatnonzero(_differs_from_previous(keys[order]))
    return np.maximum.reduceat(order, run_starts)
