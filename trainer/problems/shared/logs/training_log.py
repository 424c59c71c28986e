"""The training rows of any users, joined with those that a caller adds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.extremes import Period, usual_period
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.log_rows import of_users, user_ranges
from gnn_ascend.data.pairs import NO_KEYS, row_offsets
from gnn_ascend.models.core.histories import Events

NO_EVENTS = Events(NO_KEYS, NO_KEYS, np.empty(0), np.empty(0))
BLOCK = 2**18  # rows whose transitions are counted at a time


def _events(rows: dict[str, np.ndarray], places: np.ndarray, chosen: np.ndarray | slice) -> Events:
    times, weights = (
        rows[name][chosen].astype(np.float64) if name in rows else np.full(len(places), usual)
        for name, usual in (("times", 0.0), ("weights", 1.0))
    )
    return Events(places, rows["pairs"][chosen, 1].astype(np.int64), times, weights)


class TrainingLog:
    """Data that has no rows has one for each pair."""

    def __init__(self, data: Interactions) -> None:
        self.data, self.rows = data, data.rows.get("train", {"pairs": data.train})
        self._counts: dict[float, np.ndarray] = {}

    @cached_property
    def _offsets(self) -> np.ndarray:
        return row_offsets(self.rows["pairs"], range(self.data.num_users + 1))

    @cached_property
    def _period(self) -> Period:
        return usual_period(partial(disk.blocks, self.rows.get("times", np.zeros(1))), self.data.extreme_share)

    @property
    def span(self) -> tuple[float, float]:
        """The earliest time and the latest, without strays such as 1970 or 2099. The latest is the log's "now"."""
        return self._period.first, self._period.last

    def _within_span(self, events: Events) -> Events:
        """Return the rows with each stray time moved to the nearer end of the span."""
        if not self._period.strays:
            return events
        return events._replace(times=events.times.clip(*self.span))

    @cached_property
    def usual_gap(self) -> float:
        """The median time from a user's row to their next. It is never 0, so that it keeps rows in order."""
        events = next(self.blocks())
        gaps = np.diff(events.times)[np.diff(events.places) == 0]
        return max(float(np.median(gaps)) if len(gaps) else 0, 1e-12 * max(abs(self.span[1]), 1))

    def _stored(self, users: np.ndarray) -> Events:
        """Return the training rows of those users, by their places in `users`. The user -1 has none."""
        users = np.where(users < 0, self.data.num_users, np.minimum(users, self.data.num_users))
        starts = self._offsets[users]
        counts = self._offsets[users + 1] - starts
        places = np.arange(len(users)).repeat(counts)
        return _events(self.rows, places, np.arange(len(places)) + (starts + counts - counts.cumsum())[places])

    def of(self, users: np.ndarray, added: Events) -> Events:
        """Return those users' training rows and the `added` ones together, in order."""
        events = self._within_span(self._stored(users))
        if not len(events.items):
            return added.in_order()
        if len(added.items):
            events = Events(*(np.concatenate(parts) for parts in zip(events, added, strict=True)))
        return events.in_order()

    def is_trained_on(self, users: np.ndarray, added: Events, has_weights: bool) -> np.ndarray:
        """Return a mask of the `added` rows that training had already: the same user and item, at the same time.

        In a log without times, the weight tells two rows of a pair apart instead, if the added rows have weights.
        """
        places = np.unique(added.places[users[added.places] >= 0])
        if not len(places):
            return np.zeros(len(added.items), bool)
        stored = self._stored(users[places])
        stored = stored._replace(places=places[stored.places])

        def identities(events: Events) -> Iterator[tuple]:
            columns = [events.places, events.items]
            if "times" in self.rows:
                columns.append(events.times)
            elif has_weights:
                columns.append(events.weights.astype(np.float32))
            return zip(*(column.tolist() for column in columns), strict=True)

        known = set(identities(stored))
        return np.array([row in known for row in identities(added)])

    def blocks(self) -> Iterator[Events]:
        """All of them, in order, by ranges of users."""
        for users in user_ranges(self.rows, size=BLOCK):
            rows = of_users(self.rows, users)
            events = _events(rows, rows["pairs"][:, 0].astype(np.int64), slice(None))
            yield self._within_span(events).in_order()

    def _decay(self, times: np.ndarray, half_life: float) -> np.ndarray:
        """Return each row's share of its weight at the log's "now". A row with a stray time has none."""
        first, last = self.span
        decay = np.exp2((np.minimum(times, last) - last) / half_life)
        return np.where((times < first) | (times > last), 0.0, decay)

    def counts(self, half_life: float = np.inf) -> np.ndarray:
        """Of each item's rows, by weights with a mean of 1 that halve every `half_life` before the latest time."""
        if half_life not in self._counts:
            counts, total = np.zeros(self.data.num_items), 0.0
            for users in user_ranges(self.rows):
                rows = of_users(self.rows, users)
                weights = rows.get("weights", np.ones(len(rows["pairs"])))
                decay = self._decay(rows["times"], half_life) if "times" in rows and half_life < np.inf else 1.0
                counts += np.bincount(rows["pairs"][:, 1], weights * decay, len(counts))
                total += weights.sum(dtype=np.float64)
            self._counts[half_life] = counts * (len(self.rows["pairs"]) / total)
        return self._counts[half_life]
