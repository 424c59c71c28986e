"""What a scorer is given about a batch of users: their items, and their interactions in order of time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.models.layers.inputs import with_edge_data
from ops_ascend.backends.top_k import ItemLists
from ops_ascend.runtime.transfer import upload

T = TypeVar("T")
HASH_MULTIPLIER = 2654435761  # Knuth's multiplicative hash: a prime near 2³² / the golden ratio


class UserEvents(NamedTuple):
    """The interactions (events) of a batch of users, as four (events,) columns. A user may repeat an item.

    Attributes:
        places: the position of each event's user in the batch, in ascending order.
        items: each event's item index.
        times: each event's time, or 0 if the data has no times.
        weights: each event's weight, or 1 if the data has no weights.
    """

    places: np.ndarray
    items: np.ndarray
    times: np.ndarray
    weights: np.ndarray

    def sorted_by_time(self) -> UserEvents:
        """Return the events sorted by user, and then by time.

        Events with the same user and time (a basket) are sorted by a hash of their item. So their order is the same
        however the rows arrived, and it does not favour low item indices.
        """
        item_hashes = self.items * HASH_MULTIPLIER % 2**32
        order = np.lexsort((item_hashes, self.times, self.places))
        del item_hashes  # as large as a column
        return self.select(order)

    def in_click_order(self) -> UserEvents:
        """Return the events sorted by user and time, as the clicks of sessions, which form no baskets.

        Events with the same user and time keep their order, and each gets a time that is just after the one before.
        """
        events = self.select(np.lexsort((self.times, self.places)))
        baskets = events.basket_numbers()
        earlier_ties = np.arange(len(baskets)) - baskets.searchsorted(baskets)
        return events._replace(times=events.times + earlier_ties * np.spacing(np.abs(events.times) + 1) * 2)

    def select(self, selection: np.ndarray) -> UserEvents:
        """Return the events that an array of indices, or a boolean mask, selects."""
        return UserEvents(*(column[selection] for column in self))

    def part(self, users: slice) -> UserEvents:
        """Return the events of the users at the batch positions `users`, with those positions renumbered from 0."""
        start, stop = self.places.searchsorted([users.start, users.stop])
        rows = slice(start, stop)
        return UserEvents(self.places[rows] - users.start, self.items[rows], self.times[rows], self.weights[rows])

    def ends(self) -> np.ndarray:
        """Return, for each event, the index just past its user's last event. The events must be sorted by user."""
        return self.places.searchsorted(self.places, "right")

    def basket_numbers(self) -> np.ndarray:
        """Return the number of each event's basket, counted from 1. The events must be sorted by user and time.

        A basket is the set of events that have the same user and the same time.
        """
        starts_basket = np.ones(len(self.items), bool)
        starts_basket[1:] = (self.places[1:] != self.places[:-1]) | (self.times[1:] != self.times[:-1])
        return starts_basket.cumsum()


@dataclass
class Histories:
    """A batch of users to score items for, with their histories.

    A user's history is their training interactions, plus any that the caller added in the request.

    Attributes:
        users: (users,) each user's index, or -1 for a user about whom the model learned nothing (cold start).
        extended: (users,) whether the caller added interactions to the user's history.
        num_items: the number of items that the model knows.
        batch_size: the size of a full batch. This batch may have fewer users.
        device: where the model is, and where scores are to be computed.
        is_weighted: whether the interactions have weights.
    """

    users: np.ndarray
    extended: np.ndarray
    num_items: int
    batch_size: int
    device: torch.device
    is_weighted: bool
    # Many scorers need only `users`, so the histories themselves are read on first use.
    _read_lists: Callable[[], ItemLists]
    _read_events: Callable[[], UserEvents]
    _cache: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def lists(self) -> ItemLists:
        """Each user's distinct items in ascending order, as compressed sparse rows."""
        return self._read_lists()

    @cached_property
    def events(self) -> UserEvents:
        """The users' interactions, with repeats, sorted by user and time."""
        return self._read_events()

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return `build()`, and keep the result on this batch of users so that later calls with `key` reuse it.

        The signals of a score share most of their intermediate results.

        Args:
            key: any hashable name for the result. It must include every setting that the result depends on.
            build: computes the result, without arguments.
        """
        if key not in self._cache:
            self._cache[key] = build()
        value: T = self._cache[key]
        return value

    def sum_by_pair(self, values: np.ndarray) -> np.ndarray:
        """Add up a value for each interaction into one sum for each distinct user-item pair of the batch.

        Args:
            values: (events,) in the order of `self.events`, the users' interactions with repeats.

        Returns:
            (pairs,) sums, sorted by user and item, as `self.lists` is.
        """

        def find_pair_of_each_event() -> np.ndarray:
            pair_keys = self.lists.rows() * self.num_items + self.lists.items
            return pair_keys.searchsorted(self.events.places * self.num_items + self.events.items)

        pair_of_event = self.cached("pair of each event", find_pair_of_each_event)
        return np.bincount(pair_of_event, values, len(self.lists.items))

    @cached_property
    def weights(self) -> np.ndarray | None:
        """The total weight of each distinct user-item pair, (pairs,) by user and item, or None without weights.

        Each user's weights are scaled to a mean of 1.
        """
        if not self.is_weighted:
            return None
        weights = self.sum_by_pair(self.events.weights)
        places = self.lists.rows()
        items_per_user = np.diff(self.lists.offsets)
        weight_per_user = np.bincount(places, weights)
        return (weights * items_per_user[places] / weight_per_user[places]).astype(np.float32)

    def among_first_items(self, num_items: int) -> Histories:
        """Return the same batch of users, with only their interactions with the first `num_items` items."""

        def read_lists() -> ItemLists:
            is_kept = self.lists.items < num_items
            return ItemLists(np.append(0, is_kept.cumsum())[self.lists.offsets], self.lists.items[is_kept])

        def read_events() -> UserEvents:
            return self.events.select(self.events.items < num_items)

        return replace(self, num_items=num_items, _read_lists=read_lists, _read_events=read_events, _cache={})

    def each_item_alone(self, batch_size: int) -> Iterator[Histories]:
        """Yield batches of new users, one user for each entry of `lists.items`, whose only interaction is that item."""
        for start in range(0, len(self.lists.items), batch_size):
            items = self.lists.items[start : start + batch_size]
            count = len(items)
            lists = ItemLists(np.arange(count + 1), items)
            events = UserEvents(np.arange(count), items, np.zeros(count), np.ones(count))
            yield Histories(
                users=np.full(count, -1),
                extended=np.ones(count, bool),
                num_items=self.num_items,
                batch_size=batch_size,
                device=self.device,
                is_weighted=False,
                _read_lists=partial(ItemLists, *lists),
                _read_events=partial(UserEvents, *events),
            )

    def graph(self) -> ops.Graph:
        """Return a graph on `device` with an edge from each item to each user in the batch who has that item.

        The graph is `Weighted` if the interactions have weights. It always has `batch_size` destinations, so that a
        user's scores are rounded the same way in a short batch as in a full one.
        """
        graph = ops.Graph(self.lists.items, self.lists.rows(), self.num_items, self.batch_size).to(self.device)
        if self.weights is None:
            return graph
        return with_edge_data(graph, upload(torch.from_numpy(self.weights), self.device))
