"""Which pairs an epoch takes, and for BPR their negatives. A rank can draw its own stretch of an epoch alone."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.building.logs.holdout import shuffled
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.pairs import degrees, pack, pair_keys
from gnn_ascend.errors import InputError

WHOLE_EPOCH = 2**24  # samples, up to which an epoch is drawn at once
STRETCH = 2**16  # samples with a generator of their own
# From a stretch of an epoch to (1 or 2, samples): each one's row in the training pairs, and `Picks`' lacking item.
Epoch = Callable[[int, int], np.ndarray]


def every_pair_once(count: int, random: np.random.Generator) -> Epoch:
    """A long epoch is a Feistel network on the places in a square. A place past the end goes through it again."""
    if count <= WHOLE_EPOCH:
        order = shuffled(count, random)
        return lambda start, stop: order[None, start:stop].astype(np.int64)
    side = math.isqrt(count - 1) + 1
    rounds = random.integers(side, size=(4, side), dtype=np.int32)

    def moved(places: np.ndarray) -> np.ndarray:
        left, right = (x.astype(np.int32) for x in np.divmod(places, side))
        for shifts in rounds:
            left, right = right, (left + shifts.take(right)) % side
        places = left.astype(np.int64) * side + right
        if (past := places >= count).any():
            places[past] = moved(places[past])
        return places

    return lambda start, stop: moved(np.arange(start, stop))[None]


class Picks:
    """Draws a user uniformly, one of their pairs, and r, which stands for the r-th item that they lack."""

    def __init__(self, counts: np.ndarray, num_items: int) -> None:
        self.counts, self.starts, self.num_items = counts, np.cumsum(counts) - counts, num_items
        self.users = np.flatnonzero((counts > 0) & (counts < num_items))
        if not len(self.users):
            raise InputError("every user has every item, so there is no negative to learn from")

    def _of(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        counts = self.counts[users]
        return np.stack([self.starts[users] + random.integers(counts), random.integers(self.num_items - counts)])

    def by_user(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """In order of user, where searches stay in the cache, and the shuffle that makes them independent again."""
        times = np.bincount(random.integers(len(self.users), size=count), minlength=len(self.users))
        return self._of(np.repeat(self.users, times), random), shuffled(count, random)

    def epoch(self, count: int, random: np.random.Generator) -> Epoch:
        if count <= WHOLE_EPOCH:
            picks, order = self.by_user(count, random)
            return lambda start, stop: picks[:, order[start:stop]]
        key = int(random.integers(2**62))

        def stretch(number: int) -> np.ndarray:
            own = np.random.default_rng([key, number])
            return self._of(self.users[own.integers(len(self.users), size=STRETCH)], own)

        def part(start: int, stop: int) -> np.ndarray:
            drawn = np.concatenate([stretch(n) for n in range(start // STRETCH, stop // STRETCH + 1)], 1)
            return drawn[:, start % STRETCH :][:, : stop - start]

        return part


class ByWeight:
    """Draws pairs in proportion to their weights, by evenly spaced marks along the running sum of them."""

    def __init__(self, data: Interactions, negatives: bool) -> None:
        weights, self.train = data.pair_weights(), data.train
        self.lacks = data.num_items - data.degrees(0) if negatives else None
        if self.lacks is not None and not self.lacks.all():
            weights *= self.lacks[data.train[:, 0]] > 0
        self.sums = np.cumsum(weights, out=weights)
        if not self.sums[-1]:
            raise InputError("every user has every item, so there is no negative to learn from")

    def epoch(self, random: np.random.Generator) -> Epoch:
        count, offsets = len(self.sums), random.random(2)
        marks, others = every_pair_once(count, random), every_pair_once(count, random)

        def part(start: int, stop: int) -> np.ndarray:
            rows = self.sums.searchsorted((marks(start, stop)[0] + offsets[0]) * (self.sums[-1] / count), "right")
            rows = np.minimum(rows, self.sums.searchsorted(self.sums[-1]))
            if self.lacks is None:
                return rows[None]
            lacks = self.lacks[self.train[rows, 0]]
            return np.stack([rows, ((others(start, stop)[0] + offsets[1]) / count * lacks).astype(np.int64) % lacks])

        return part


class Lacking:
    """Finds a user's r-th lacking item, with no rejection.

    Below a user's k-th item (from 0) lie item - k items that they lack. So a binary search in those counts finds
    how many of their own items to step over.
    """

    def __init__(self, pairs: np.ndarray, num_users: int) -> None:
        counts, done = degrees(pairs, 0, num_users), 0
        self.starts, self.gaps = np.cumsum(counts) - counts, np.empty(len(pairs), np.int64)
        for block in disk.blocks(pairs):
            places = np.arange(done, done := done + len(block))
            self.gaps[places] = pair_keys(block) - (places - self.starts[block[:, 0]])

    def items(self, users: np.ndarray, r: np.ndarray) -> np.ndarray:
        return r + np.searchsorted(self.gaps, pack(users, r), side="right") - self.starts[users]


class TripleSampler:
    def __init__(self, train: np.ndarray, num_users: int, num_items: int) -> None:
        self.train, self.picks = train, Picks(degrees(train, 0, num_users), num_items)
        self.lacking = Lacking(train, num_users)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """(3, count): users, their items and their negatives."""
        whole = count <= WHOLE_EPOCH
        (rows, r), order = (
            self.picks.by_user(count, random) if whole else (self.picks.epoch(count, random)(0, count), ...)
        )
        users, items = self.train.take(rows, 0).T
        return np.stack([users, items, self.lacking.items(users, r)], 1, dtype=np.int32)[order].T
