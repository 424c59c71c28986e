"""Which items go with each user of a request, as rising keys of (the user's place in the request, item)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gnn_ascend.data.pairs import NO_KEYS, distinct_pairs, pack, pairs_of, row_offsets, second_of
from ops_ascend.backends.top_k import ItemLists

MERGED_PAIRS = 2**22  # up to which splits are copied into one


def distinct(keys: np.ndarray) -> np.ndarray:
    """As `np.unique`, at a fraction of its cost for a few. It sorts `keys`."""
    keys.sort()
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return keys[first]


def union(*parts: np.ndarray) -> np.ndarray:
    """Of keys that each are rising and distinct."""
    filled = [part for part in parts if len(part)]
    if len(filled) < 2:
        return filled[0] if filled else NO_KEYS
    return distinct(np.concatenate(filled))


def within(keys: np.ndarray, part: slice) -> np.ndarray:
    """The keys of a part of the request, numbered from its start."""
    if not len(keys):
        return keys
    first, stop = keys.searchsorted(bounds := pack([part.start, part.stop]))
    return keys[first:stop] - bounds[0]


def as_lists(keys: np.ndarray, users: int) -> ItemLists:
    return ItemLists(keys.searchsorted(pack(np.arange(users + 1))), second_of(keys))


class ItemsByUser:
    def __init__(self, splits: Sequence[np.ndarray], users: range) -> None:
        """Each split has sorted pairs. Large ones are left where they are. The user -1 has no items."""
        splits = [pairs_of(pairs, users) for pairs in splits]
        if len(splits) > 1 and sum(map(len, splits)) <= MERGED_PAIRS:
            splits = [distinct_pairs(*splits)]
        self.first = users.start
        offsets = [row_offsets(pairs, range(users.start, users.stop + 1)) for pairs in splits]
        self.splits = [(pairs[:, 1], x[:-1], x[1:]) for pairs, x in zip(splits, offsets, strict=True)]

    def counts(self) -> np.ndarray:
        return np.sum([stops - starts for _, starts, stops in self.splits], 0)[:-1]

    def keys(self, users: np.ndarray) -> np.ndarray:
        if len(users) == 1:
            row = max(users[0] - self.first, -1)
            return union(*[items[starts[row] : stops[row]].astype(np.int64) for items, starts, stops in self.splits])
        rows, parts = np.maximum(users - self.first, -1), []
        for items, starts, stops in self.splits:
            counts = stops[rows] - starts[rows]
            places = np.repeat(np.arange(len(users)), counts)
            parts.append(pack(places, items[np.arange(len(places)) + (stops[rows] - counts.cumsum())[places]]))
        return union(*parts)
