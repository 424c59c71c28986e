"""What a scorer knows of a batch of users."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.models.layers.inputs import with_edge_data
from ops_ascend.backends.top_k import ItemLists
from ops_ascend.runtime.transfer import upload

T = TypeVar("T")


class Events(NamedTuple):
    """Rows of a log, with their repeats."""

    places: np.ndarray  # of each one's user in the batch, rising
    items: np.ndarray
    times: np.ndarray  # 0 where the log has none
    weights: np.ndarray  # 1 likewise

    def in_order(self) -> Events:
        """By user and time. A basket's rows have a scrambled order that follows from its items alone."""
        order = np.lexsort((self.items * 2654435761 % 2**32, self.times, self.places))
        return Events(*(x[order] for x in self))

    def part(self, users: slice) -> Events:
        """Of those places, numbered from their start."""
        first, stop = self.places.searchsorted([users.start, users.stop])
        return Events(self.places[first:stop] - users.start, *(x[first:stop] for x in self[1:]))

    def ends(self) -> np.ndarray:
        """For rows in order: where each one's user's rows end."""
        return self.places.searchsorted(self.places, "right")

    def baskets(self) -> np.ndarray:
        """Likewise the number of each one's basket: of the rows that share a user and a time."""
        starts = np.ones(len(self.items), bool)
        starts[1:] = (self.places[1:] != self.places[:-1]) | (self.times[1:] != self.times[:-1])
        return starts.cumsum()


@dataclass
class Histories:
    """A batch of users. A history is the user's training rows, with any that the caller added."""

    users: np.ndarray  # each one's index, or -1 for a user of whom training taught nothing
    extended: np.ndarray  # whether the caller added items
    num_items: int
    batch_size: int  # the batch may be shorter
    device: torch.device
    is_weighted: bool
    _read_lists: Callable[[], ItemLists]
    _read_events: Callable[[], Events]
    _derived: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def lists(self) -> ItemLists:
        """Each user's distinct items, as compressed rows."""
        return self._read_lists()

    @cached_property
    def events(self) -> Events:
        """Their rows, in order."""
        return self._read_events()

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Built once, for validation ranks the same batch under many settings."""
        if key not in self._derived:
            self._derived[key] = build()
        value: T = self._derived[key]
        return value

    def summed(self, values: np.ndarray) -> np.ndarray:
        """For each entry of `lists`, the sum of the values of its `events`."""

        def entries() -> np.ndarray:
            cells = self.lists.rows() * self.num_items + self.lists.items
            return cells.searchsorted(self.events.places * self.num_items + self.events.items)

        return np.bincount(self.derived("entries", entries), values, len(self.lists.items))

    @cached_property
    def weights(self) -> np.ndarray | None:
        """Of the entries of `lists`, with a mean of 1 for each user. None where the rows have none."""
        if not self.is_weighted:
            return None
        weights, rows = self.summed(self.events.weights), self.lists.rows()
        return (weights * np.diff(self.lists.offsets)[rows] / np.bincount(rows, weights)[rows]).astype(np.float32)

    def graph(self) -> ops.Graph:
        """An edge from each item to each user who has it, `Weighted` if the rows are.

        It always has `batch_size` users, so that rounding is the same in every batch.
        """
        g = ops.Graph(self.lists.items, self.lists.rows(), self.num_items, self.batch_size).to(self.device)
        return with_edge_data(g, None if self.weights is None else upload(torch.from_numpy(self.weights), self.device))
