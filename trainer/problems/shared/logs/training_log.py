"""Read the training interactions with their times and weights: by user, in blocks, or as counts for each item."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.extremes import Period, usual_period
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.log_rows import rows_of_users, user_ranges
from gnn_ascend.data.pairs import NO_KEYS, pair_keys, row_offsets
from gnn_ascend.models.core.histories import UserEvents

NO_EVENTS = UserEvents(NO_KEYS, NO_KEYS, np.empty(0), np.empty(0))
BLOCK = 2**18  # about how many rows `TrainingLog.blocks` holds in memory at a time
SMALLEST_RELATIVE_GAP = 1e-12  # adding this fraction of a float64 time to it still gives a later time


def select_events(rows: dict[str, np.ndarray], positions: np.ndarray, selected: np.ndarray | slice) -> UserEvents:
    """Return some rows of a split as events. Absent times are 0, and absent weights 1.

    Args:
        rows: the split's columns: (n, 2) user-item "pairs", and perhaps (n,) "times" and "weights".
        positions: (events,) the `places` of the result: the position of each selected row's user in a batch.
        selected: the indices of the rows.
    """

    def column(name: str, default: float) -> np.ndarray:
        if name in rows:
            return rows[name][selected].astype(np.float64)
        return np.full(len(positions), default)

    items = rows["pairs"][selected, 1].astype(np.int64)
    return UserEvents(positions, items, column("times", 0.0), column("weights", 1.0))


class TrainingLog:
    """Gives access to the training interactions as rows, with their repeats, times and weights.

    Data that stores only distinct (user, item) pairs is read as one row for each pair.

    Attributes:
        rows: the columns "pairs", and perhaps "times" and "weights", sorted by user.
    """

    def __init__(self, data: Interactions) -> None:
        self.data = data
        self.rows = data.rows.get("train", {"pairs": data.train})
        self._counts: dict[tuple[float, bool], np.ndarray] = {}  # by the arguments of `counts`

    @cached_property
    def _offsets(self) -> np.ndarray:
        """Where each user's rows start. One more user, who has no rows, stands for all unknown users."""
        return row_offsets(self.rows["pairs"], range(self.data.num_users + 1))

    @cached_property
    def _period(self) -> Period:
        times = self.rows.get("times", np.zeros(1))
        return usual_period(partial(disk.blocks, times), self.data.extreme_share)

    @property
    def span(self) -> tuple[float, float]:
        """The earliest and the latest training time, without outliers such as 1970 or 2099. The latest is "now"."""
        return self._period.first, self._period.last

    def _clip_times(self, events: UserEvents) -> UserEvents:
        """Return the events with each outlying time moved to the nearer end of the span."""
        if not self._period.strays:
            return events
        return events._replace(times=events.times.clip(*self.span))

    def _in_order(self, events: UserEvents) -> UserEvents:
        """Sort events by user and time. Equal times make a basket, but a session's clicks keep their order."""
        return events.in_click_order() if self.data.sessions else events.sorted_by_time()

    @cached_property
    def _gaps(self) -> np.ndarray:
        """The times between each user's consecutive interactions, in the first block of users."""
        rows = rows_of_users(self.rows, next(user_ranges(self.rows, size=BLOCK)))
        if "times" not in rows:
            return np.zeros(0)
        return np.diff(rows["times"].clip(*self.span))[np.diff(rows["pairs"][:, 0]) == 0]

    @cached_property
    def gap_between_baskets(self) -> float | None:
        """The median time between a user's consecutive baskets, in the first block of users. None if none has two."""
        gaps = self._gaps[self._gaps > 0]
        return float(np.median(gaps)) if len(gaps) else None

    @cached_property
    def usual_gap(self) -> float:
        """The median time between a user's consecutive interactions, in the first block of users. It is never 0."""
        median = float(np.median(self._gaps)) if len(self._gaps) else 0
        latest = self.span[1]
        return max(median, SMALLEST_RELATIVE_GAP * max(abs(latest), 1))

    def _stored_events(self, users: np.ndarray) -> UserEvents:
        """Return the training rows of `users`, whose positions are the `places`. An unknown user has no rows."""
        unknown_user = self.data.num_users
        users = np.where(users < 0, unknown_user, np.minimum(users, unknown_user))
        starts = self._offsets[users]
        counts = self._offsets[users + 1] - starts
        positions = np.arange(len(users)).repeat(counts)
        # A user's rows end at `starts + counts` in the log, and at the running count in the result.
        shifts = starts + counts - counts.cumsum()
        return select_events(self.rows, positions, np.arange(len(positions)) + shifts[positions])

    def events_of(self, users: np.ndarray, added: UserEvents) -> UserEvents:
        """Return the training interactions of `users` together with the `added` ones, sorted by user and time.

        Args:
            users: (users,) indices, with -1 for an unknown user, who has no training interactions.
            added: new interactions, in the same form as the result.

        Returns:
            Four (events,) columns: `places`, the position of each event's user in `users`; `items`; `times`; and
            `weights`.
        """
        events = self._clip_times(self._stored_events(users))
        if not len(events.items):
            return self._in_order(added)
        if len(added.items):
            events = UserEvents(*(np.concatenate(columns) for columns in zip(events, added, strict=True)))
        return self._in_order(events)

    def is_trained_on(self, users: np.ndarray, added: UserEvents, has_weights: bool) -> np.ndarray:
        """Return a mask of the `added` interactions that training had already: the same user, item and time.

        Args:
            users: the user index, or -1, for each position that `added.places` refers to.
            added: the interactions that a request supplied, as columns of `places`, `items`, `times` and `weights`.
            has_weights: whether the caller gave weights. If so, and training had no times, weights are compared.
        """
        positions = np.unique(added.places[users[added.places] >= 0])
        if not len(positions):
            return np.zeros(len(added.items), bool)
        stored = self._stored_events(users[positions])
        stored = stored._replace(places=positions[stored.places])

        def identities(events: UserEvents) -> Iterator[tuple]:
            columns = [events.places, events.items]
            if "times" in self.rows:
                columns.append(events.times)
            elif has_weights:
                columns.append(events.weights.astype(np.float32))  # the precision at which they are stored
            return zip(*(column.tolist() for column in columns), strict=True)

        trained = set(identities(stored))
        return np.array([identity in trained for identity in identities(added)])

    def blocks(self) -> Iterator[UserEvents]:
        """Yield all training interactions sorted by user and time, in blocks of whole users and about 2¹⁸ rows.

        A block has four (events,) columns: `places`, which here are user indices; `items`; `times`; and `weights`.
        """
        for users in user_ranges(self.rows, size=BLOCK):
            rows = rows_of_users(self.rows, users)
            events = select_events(rows, rows["pairs"][:, 0].astype(np.int64), slice(None))
            yield self._in_order(self._clip_times(events))

    def _decay(self, times: np.ndarray, half_life: float) -> np.ndarray:
        """Return the fraction of each row's weight that is left at the latest time. An outlying time leaves none."""
        first, last = self.span
        decay = np.exp2((np.minimum(times, last) - last) / half_life)
        return np.where((times < first) | (times > last), 0.0, decay)

    @cached_property
    def _is_first_of_pair(self) -> list[np.ndarray]:
        """For each block of `user_ranges`, a mask of the rows that are their user's first with their item."""
        masks = []
        for users in user_ranges(self.rows):
            pairs = rows_of_users(self.rows, users)["pairs"]  # a user's rows are in order of time
            is_first = np.zeros(len(pairs), bool)
            is_first[np.unique(pair_keys(pairs), return_index=True)[1]] = True
            masks.append(is_first)
        return masks

    @property
    def has_repeats(self) -> bool:
        """Whether any user has several interactions with one item."""
        return len(self.rows["pairs"]) > len(self.data.train)

    def age_of_latest_users(self, count: int) -> float:
        """Return how far back from the latest time one must go to meet `count` users, or all if there are fewer."""
        last_rows = self._offsets[1:][np.diff(self._offsets) > 0] - 1
        last_times = np.sort(self.rows["times"][last_rows].clip(*self.span))
        return float(self.span[1] - last_times[-count:][0])

    def counts(self, half_life: float = np.inf, only_first: bool = False) -> np.ndarray:
        """Return each item's weighted number of training interactions, (num_items,). Weights are scaled to mean 1.

        Args:
            half_life: the age at which an interaction counts half, in the unit of the data's times.
            only_first: whether only each user's first interaction with an item counts.
        """
        only_first = only_first and self.has_repeats
        if (half_life, only_first) not in self._counts:
            counts = np.zeros(self.data.num_items)
            total_weight = 0.0
            for block, users in enumerate(user_ranges(self.rows)):
                rows = rows_of_users(self.rows, users)
                weights = rows.get("weights", np.ones(len(rows["pairs"])))
                total_weight += weights.sum(dtype=np.float64)
                if "times" in rows and half_life < np.inf:
                    weights = weights * self._decay(rows["times"], half_life)
                if only_first:
                    weights = weights * self._is_first_of_pair[block]
                counts += np.bincount(rows["pairs"][:, 1], weights, len(counts))
            self._counts[half_life, only_first] = counts * (len(self.rows["pairs"]) / total_weight)
        return self._counts[half_life, only_first]
