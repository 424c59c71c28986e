"""Means of metrics with their 95% confidence intervals, where users are the independent samples."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from trainer.parallel.world import World

CONFIDENCE = 0.95
CLEAR_STANDARD_ERRORS = 2.0  # a mean difference of this many is seldom due to chance


class UserSums(NamedTuple):
    """The values of metrics, added up over the cases of each user, such as the clicks of a session.

    Attributes:
        users: (users,) distinct user indices, ascending.
        counts: (users,) each user's number of cases.
        sums: (users, metrics) each metric's sum over the user's cases.
    """

    users: np.ndarray
    counts: np.ndarray
    sums: np.ndarray

    @classmethod
    def of_cases(cls, users: np.ndarray, values: np.ndarray) -> UserSums:
        """Add up metrics by user, from their values for each case, such as each predicted click or rating.

        Args:
            users: (cases,) the index of each case's user, ascending.
            values: (cases, metrics) each case's values.
        """
        distinct, starts, counts = np.unique(users, return_index=True, return_counts=True)
        return cls(distinct, counts, np.add.reduceat(values, starts))

    @classmethod
    def concatenate(cls, parts: list[UserSums]) -> UserSums:
        """Join one or more parts that have no user in common, in their order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class UserMeans:
    """Accumulates the means of several metrics over cases, and their uncertainty, in constant memory.

    A user's cases, such as a session's clicks, are not independent. So the variance of a mean is that of a ratio of two
    sums over users: of their values, and of their numbers of cases.
    """

    def __init__(self, num_metrics: int) -> None:
        # For each metric, the sum over users of the outer product of (1, count, sum) with itself.
        self._moments = np.zeros((num_metrics, 3, 3))

    def add(self, counts: np.ndarray, sums: np.ndarray) -> UserMeans:
        """Add users, by their (users,) numbers of cases and the (users, metrics) sums over those cases. Return self."""
        columns = np.stack(np.broadcast_arrays(1.0, counts, sums.T), 1)  # (metrics, 3, users)
        self._moments += columns @ columns.transpose(0, 2, 1)
        return self

    def __add__(self, other: UserMeans) -> UserMeans:
        """Return the means over the users of both."""
        total = UserMeans(len(self._moments))
        total._moments = self._moments + other._moments
        return total

    def over_ranks(self, world: World) -> UserMeans:
        """Return the means over the users of all ranks. Every rank must call it."""
        first, *others = world.all_gather(self)
        return sum(others, first)

    @property
    def num_users(self) -> int:
        return round(self._moments[0, 0, 0])

    def means(self) -> np.ndarray:
        """Return each metric's mean over all cases, (metrics,)."""
        return self._moments[:, 0, 2] / self._moments[:, 0, 1]

    def standard_errors(self) -> np.ndarray:
        """Return the standard error of each mean, (metrics,). It is infinite with fewer than two users."""
        if self.num_users < 2:
            return np.full(len(self._moments), np.inf)
        means = self.means()
        # The sum over users of (sum - mean * count)².
        squares = self._moments[:, 2, 2] - 2 * means * self._moments[:, 1, 2] + means**2 * self._moments[:, 1, 1]
        return np.sqrt(squares.clip(min=0) * self.num_users / (self.num_users - 1)) / self._moments[:, 0, 1]

    def is_clearly_positive(self) -> np.ndarray:
        """Return, for each metric, whether its mean is above two standard errors. It tests paired differences."""
        return self.means() > CLEAR_STANDARD_ERRORS * self.standard_errors()

    def intervals(self) -> np.ndarray:
        """Return the lower and upper ends of each mean's 95% interval by Student's t, (metrics, 2)."""
        margins = stdtrit(max(self.num_users - 1, 1), (1 + CONFIDENCE) / 2) * self.standard_errors()
        return self.means()[:, None] + np.outer(margins, [-1, 1])
