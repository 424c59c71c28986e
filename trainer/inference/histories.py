"""Which items go with each asked user, as rising `pair_keys` of (the user's place in the question, item)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gnn_ascend.data.interactions import degrees, distinct_pairs
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Folding

NO_KEYS = np.empty(0, np.int64)
CHECKED_USERS = 64
MERGED_PAIRS = 2**22


def firsts(rising: np.ndarray) -> np.ndarray:
    """Whether each differs from the one before."""
    first = np.ones(len(rising), bool)
    np.not_equal(rising[1:], rising[:-1], out=first[1:])
    return first


def distinct(keys: np.ndarray) -> np.ndarray:
    """As `np.unique`, at a fraction of its cost for a few. It sorts `keys`."""
    keys.sort()
    return keys[firsts(keys)]


def united(*parts: np.ndarray) -> np.ndarray:
    """Of keys that each are rising and distinct."""
    filled = [part for part in parts if len(part)]
    if len(filled) < 2:
        return filled[0] if filled else NO_KEYS
    return distinct(np.concatenate(filled))


def within(keys: np.ndarray, part: slice) -> np.ndarray:
    """Those of a part of the question, numbered from its start."""
    if not len(keys):
        return keys
    first, stop = keys.searchsorted([part.start << 32, part.stop << 32])
    return keys[first:stop] - (part.start << 32)


class _Split:
    def __init__(self, pairs: np.ndarray, users: int) -> None:
        self.items, counts = pairs[:, 1], degrees(pairs, 0, users + 1)
        self.counts, self.starts = counts, counts.cumsum() - counts

    def keys(self, users: np.ndarray) -> np.ndarray:
        if len(users) == 1:
            start = self.starts[users[0]]
            return self.items[start : start + self.counts[users[0]]].astype(np.int64)
        counts = self.counts[users]
        places = np.repeat(np.arange(len(users)), counts)
        return (
            places << 32 | self.items[np.arange(len(places)) + (self.starts[users] - counts.cumsum() + counts)[places]]
        )


class ItemsByUser:
    def __init__(self, splits: Sequence[np.ndarray], users: int) -> None:
        """Each split has sorted pairs. Large ones are left where they are. The user -1 has no items."""
        if len(splits) > 1 and sum(map(len, splits)) <= MERGED_PAIRS:
            splits = [distinct_pairs(*splits)]
        self.splits = [_Split(pairs, users) for pairs in splits]
        self.counts = np.sum([split.counts for split in self.splits], 0)

    def keys(self, users: np.ndarray) -> np.ndarray:
        return united(*[split.keys(users) for split in self.splits])


def _on_host(x: Tensor) -> np.ndarray:
    return x.detach().float().cpu().numpy()


class Folder:
    """Gives users their vectors from their histories, as a model's `Folding` says."""

    def __init__(self, folding: Folding, trained: ItemsByUser) -> None:
        self.power, self.normalised, self.trained = folding.power, folding.normalised, trained
        self.items = _on_host(folding.items)
        self.own = None if folding.own is None else _on_host(folding.own)
        nothing = self.items[:1] * 0  # a last row, for the user -1
        self.others = folding.others and (
            np.concatenate([_on_host(folding.others[0]), nothing]),
            np.append(_on_host(folding.others[1]), 0),
        )

    def vectors(self, users: np.ndarray, added: np.ndarray) -> np.ndarray:
        """For users that each have an item, in training or among the keys `added`. The user -1 is a new one."""
        keys = united(self.trained.keys(users), added)
        bounds = keys.searchsorted(np.arange(len(users) + 1) << 32)
        sums = np.add.reduceat(self.items[keys & 0xFFFFFFFF], bounds[:-1], dtype=np.float64)
        counts = bounds[1:] - bounds[:-1]
        if self.others:
            sums, counts = sums + self.others[0][users], counts + self.others[1][users]
        sums /= counts[:, None] ** self.power
        if self.own is not None:
            sums += self.own[users] * (users >= 0)[:, None]
        if self.normalised:
            sums /= np.maximum(np.sqrt(np.square(sums).sum(1, keepdims=True)), 1e-12)
        return sums.astype(np.float32)

    def require_true(self, vectors: np.ndarray, model: str) -> None:
        """A subclass may change how its users' vectors are made, and inherit a folding that no longer holds."""
        users = np.flatnonzero(self.trained.counts)[:CHECKED_USERS]
        folded, wanted = self.vectors(users, NO_KEYS), vectors[users]
        if folded.shape != wanted.shape or np.linalg.norm(folded - wanted) > 0.02 * np.linalg.norm(wanted):
            raise InputError(
                f"{model} cannot fold in a history: its folding() does not give its own users' vectors. Override it"
            )
