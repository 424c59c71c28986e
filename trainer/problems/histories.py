"""Sets of items for the users of a request, held as sorted keys.

A key is an int64 that packs a user's position in the request with an item's index; see `gnn_ascend.data.pairs.pack`.
Sorted keys are therefore ordered by position, and then by item. One array holds a set for every user.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnn_ascend.data.pairs import NO_KEYS, distinct_pairs, pack, pairs_of_users, row_offsets, second_of
from ops_ascend.backends.top_k import ItemLists

# Splits with at most this many pairs in all are merged, which speeds up look-ups. Larger ones may stay on disk.
MERGED_PAIRS = 2**22


def sorted_unique(keys: np.ndarray) -> np.ndarray:
    """Sort `keys` in place and return the distinct values. For small arrays this is far faster than `np.unique`."""
    keys.sort()
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return keys[is_first]


def union(*key_arrays: np.ndarray) -> np.ndarray:
    """Return the sorted union of 1-D int64 arrays, each of which must be sorted and have no value twice.

    The values are usually keys that pack a user's position in a request with an item's index.
    """
    non_empty = [keys for keys in key_arrays if len(keys)]
    if not non_empty:
        return NO_KEYS
    if len(non_empty) == 1:
        return non_empty[0]
    return sorted_unique(np.concatenate(non_empty))


def slice_keys(keys: np.ndarray, positions: slice) -> np.ndarray:
    """Select the user-item pairs of a consecutive range of a request's users, and renumber those users from 0.

    Args:
        keys: sorted int64 keys, `position << 32 | item`, where the position is the user's index in the request.
        positions: the range of positions to keep.

    Returns:
        Sorted keys of the same form, whose positions count from `positions.start`.
    """
    if not len(keys):
        return keys
    bounds = pack([positions.start, positions.stop])
    start, stop = keys.searchsorted(bounds)
    return keys[start:stop] - bounds[0]


def as_item_lists(keys: np.ndarray, num_users: int) -> ItemLists:
    """Convert user-item pairs to compressed sparse rows (`offsets` and `items`), one row for each user.

    Args:
        keys: sorted int64 keys, `position << 32 | item`, where the position is the user's index in the request.
        num_users: the number of users in the request.
    """
    offsets = keys.searchsorted(pack(np.arange(num_users + 1)))
    return ItemLists(offsets, second_of(keys))


class _IndexedSplit(NamedTuple):
    """A split's column of items, in which the user of row r has `items[starts[r] : stops[r]]`."""

    items: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class ItemsByUser:
    """An index from a user to the items that the user has in any of several splits.

    Args:
        splits: arrays of sorted (user, item) pairs, each (pairs, 2). Large ones are not copied.
        users: the range of users to index.
    """

    def __init__(self, splits: Sequence[np.ndarray], users: range) -> None:
        splits = [pairs_of_users(pairs, users) for pairs in splits]
        if len(splits) > 1 and sum(map(len, splits)) <= MERGED_PAIRS:
            splits = [distinct_pairs(*splits)]
        self.first_user = users.start
        self._splits = []
        for pairs in splits:
            # One more row stays empty. The index -1, which stands for an unknown user, lands on it.
            offsets = row_offsets(pairs, range(users.start, users.stop + 1))
            self._splits.append(_IndexedSplit(pairs[:, 1], offsets[:-1], offsets[1:]))

    def counts(self) -> np.ndarray:
        """Return the number of pairs of each indexed user, (users,)."""
        return np.sum([split.stops - split.starts for split in self._splits], 0)[:-1]

    def keys(self, users: np.ndarray) -> np.ndarray:
        """Look up the items of some users, and return one key for each distinct user-item pair.

        Args:
            users: (users,) user indices. The index -1 stands for an unknown user, who has no items.

        Returns:
            Sorted int64 keys, `position << 32 | item`, where the position is the user's index in `users`.
        """
        if len(users) == 1:  # the usual online request. At position 0, a key equals its item
            row = max(users[0] - self.first_user, -1)
            return union(*[items[starts[row] : stops[row]].astype(np.int64) for items, starts, stops in self._splits])
        rows = np.maximum(users - self.first_user, -1)
        keys_by_split = []
        for items, starts, stops in self._splits:
            counts = stops[rows] - starts[rows]
            positions = np.repeat(np.arange(len(users)), counts)
            # A user's items end at `stops` in the split, and at the running count in the result.
            shifts = stops[rows] - counts.cumsum()
            keys_by_split.append(pack(positions, items[np.arange(len(positions)) + shifts[positions]]))
        return union(*keys_by_split)
