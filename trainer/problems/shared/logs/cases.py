"""Turn a held-out split into cases. A case is one request for recommendations, with the items that are right for it.

A user is one case. A held-out session is a case for each click after its first.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gnn_ascend.data.log_rows import Rows
from gnn_ascend.data.pairs import NO_KEYS, pairs_of_users
from gnn_ascend.models.core.histories import UserEvents
from trainer.problems.histories import ItemsByUser
from trainer.problems.shared.logs.training_log import NO_EVENTS, select_events

MAX_EARLIER_CLICKS = 1000  # that a click is predicted from, which bounds the cost of a robot's session
MAX_CHUNK_EVENTS = 2**20  # about the most earlier clicks, over all cases of a chunk, that are held at a time


class Cases(NamedTuple):
    """A chunk of cases, with all cases of each of its users. A "position" is a case's index in the chunk.

    Attributes:
        users: (cases,) the index of each case's user, ascending.
        added: the interactions that extend the users' training histories, with positions as their `places`.
        excluded: the pairs that must not be recommended, as sorted int64 keys, `position << 32 | item`.
        relevant: (pairs, 2) the sorted pairs of a position and an item that is right for it. Every case has one.
    """

    users: np.ndarray
    added: UserEvents
    excluded: np.ndarray
    relevant: np.ndarray


def user_cases(pairs: np.ndarray, users: np.ndarray, seen: ItemsByUser | None, chunk_size: int) -> Iterator[Cases]:
    """Yield one case for each user, in chunks.

    Args:
        pairs: (pairs, 2) the sorted held-out user-item pairs. They may stay on disk.
        users: (users,) the ascending indices of the users to take, each of whom has a held-out pair.
        seen: the items that each user must not be recommended, or None if repeats count.
        chunk_size: the number of cases in a chunk.
    """
    for start in range(0, len(users), chunk_size):
        chunk = users[start : start + chunk_size]
        relevant = np.array(pairs_of_users(pairs, range(chunk[0], chunk[-1] + 1)))
        positions = chunk.searchsorted(relevant[:, 0])
        is_taken = chunk[positions] == relevant[:, 0]
        relevant[:, 0] = positions
        yield Cases(chunk, NO_EVENTS, NO_KEYS if seen is None else seen.keys(chunk), relevant[is_taken])


def _concatenated_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of all ranges from `starts` to `stops` in one array, and the index of each number's range."""
    counts = stops - starts
    ranges = np.arange(len(counts)).repeat(counts)
    return np.arange(len(ranges)) + (stops - counts.cumsum())[ranges], ranges


def session_cases(rows: Rows, sessions: np.ndarray, num_items: int, chunk_size: int) -> Iterator[Cases]:
    """Yield a case for each click after a session's first, whose history is the earlier clicks, in chunks.

    Nothing is excluded, so a session's earlier item can be the right one.

    Args:
        rows: the held-out clicks, sorted by session and time: (n, 2) "pairs", (n,) "times", and perhaps "weights".
        sessions: (sessions,) the ascending user indices of the sessions to take.
        num_items: the number of items that the model knows. Other items are skipped in a history, as in serving.
        chunk_size: about the number of cases in a chunk.
    """
    session_of_row = np.ascontiguousarray(rows["pairs"][:, 0])
    starts = session_of_row.searchsorted(sessions)
    stops = session_of_row.searchsorted(sessions, "right")
    lengths = stops - starts
    events_per_session = lengths * np.minimum(lengths, MAX_EARLIER_CLICKS) // 2
    chunk_numbers = (lengths - 1).cumsum() // chunk_size + events_per_session.cumsum() // MAX_CHUNK_EVENTS
    for chunk in np.split(np.arange(len(sessions)), np.flatnonzero(np.diff(chunk_numbers)) + 1):
        clicks, owners = _concatenated_ranges(starts[chunk] + 1, stops[chunk])
        if not len(clicks):
            continue
        first_clicks = np.maximum(starts[chunk][owners], clicks - MAX_EARLIER_CLICKS)
        earlier_clicks, positions = _concatenated_ranges(first_clicks, clicks)
        added = select_events(rows, positions, earlier_clicks)
        relevant = np.stack([np.arange(len(clicks), dtype=np.int32), rows["pairs"][clicks, 1]], 1)
        yield Cases(sessions[chunk][owners], added.select(added.items < num_items), NO_KEYS, relevant)
