"""Samples for BPR."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.interactions import pair_keys
from gnn_ascend.errors import InputError


class TripleSampler:
    """Draws a user uniformly, one of their items, and one item that they lack, with no rejection.

    Below a user's k-th item (from 0) lie item - k items that they lack. So a binary search in those counts finds
    how many of their own items to step over to reach the r-th lacking one.
    """

    def __init__(self, train: np.ndarray, num_users: int, num_items: int) -> None:
        self.items, self.num_items = train[:, 1], num_items
        self.counts = np.bincount(train[:, 0], minlength=num_users)
        self.starts = np.cumsum(self.counts) - self.counts
        self.users = np.flatnonzero((self.counts > 0) & (self.counts < num_items))
        if not len(self.users):
            raise InputError("every user has every item, so there is no negative to learn from")
        self.gaps = pair_keys(train) - (np.arange(len(train)) - self.starts[train[:, 0]])

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """(3, count): users, their items and their negatives."""
        # In order of user, the searches stay in the cache. The shuffle at the end makes the draws independent again.
        users = np.repeat(
            self.users, np.bincount(random.integers(len(self.users), size=count), minlength=len(self.users))
        )
        starts, counts = self.starts[users], self.counts[users]
        items, lacking = self.items[starts + random.integers(counts)], random.integers(self.num_items - counts)
        negatives = lacking + np.searchsorted(self.gaps, users << 32 | lacking, side="right") - starts
        return np.stack([users, items, negatives], 1, dtype=np.int32)[random.permutation(count)].T
