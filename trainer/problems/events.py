"""The training rows of any users, joined with those that a caller adds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.interactions.log_rows import of_users, user_ranges
from gnn_ascend.data.pairs import NO_KEYS, row_offsets
from gnn_ascend.models.histories import Events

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
    def span(self) -> tuple[float, float]:
        """The earliest time and the latest."""
        ends = [(x.min(), x.max()) for x in disk.blocks(self.rows.get("times", np.zeros(1)))]
        return float(np.min(ends)), float(np.max(ends))

    @cached_property
    def usual_gap(self) -> float:
        """The median time from a user's row to their next. It is never 0, so that it keeps rows in order."""
        events = next(self.blocks())
        gaps = np.diff(events.times)[np.diff(events.places) == 0]
        return max(float(np.median(gaps)) if len(gaps) else 0, 1e-12 * max(abs(self.span[1]), 1))

    def of(self, users: np.ndarray, added: Events) -> Events:
        """In order. The user -1 has none. An added row that repeats a training row, at its time, counts once."""
        users = np.where(users < 0, self.data.num_users, np.minimum(users, self.data.num_users))
        starts, counts = self._offsets[users], self._offsets[users + 1] - self._offsets[users]
        places = np.arange(len(users)).repeat(counts)
        events = _events(self.rows, places, np.arange(len(places)) + (starts + counts - counts.cumsum())[places])
        if len(added.items) and len(places):
            known = set(zip(*(x.tolist() for x in events[:3]), strict=True))
            new = np.array([row not in known for row in zip(*(x.tolist() for x in added[:3]), strict=True)])
            events = Events(*(np.concatenate([own, more[new]]) for own, more in zip(events, added, strict=True)))
        return (events if len(places) else added).in_order()

    def blocks(self) -> Iterator[Events]:
        """All of them, in order, by ranges of users."""
        for users in user_ranges(self.rows, size=BLOCK):
            rows = of_users(self.rows, users)
            yield _events(rows, rows["pairs"][:, 0].astype(np.int64), slice(None)).in_order()

    def counts(self, half_life: float = np.inf) -> np.ndarray:
        """Of each item's rows, by weights with a mean of 1 that halve every `half_life` before the latest time."""
        if half_life not in self._counts:
            counts, total = np.zeros(self.data.num_items), 0.0
            for users in user_ranges(self.rows):
                rows = of_users(self.rows, users)
                weights = rows.get("weights", np.ones(len(rows["pairs"])))
                decay = np.exp2((rows.get("times", 0) - self.span[1]) / half_life)
                counts += np.bincount(rows["pairs"][:, 1], weights * decay, len(counts))
                total += weights.sum(dtype=np.float64)
            self._counts[half_life] = counts * (len(self.rows["pairs"]) / total)
        return self._counts[half_life]
