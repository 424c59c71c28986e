"""Recognise a log of anonymous sessions, and find when each session ends. A session is one user id's rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gnn_ascend.data.building.logs.event_partitions import EventPartitions
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.pairs import first_of
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

NEW_SHARE = 0.9  # of the held-out users must have no earlier row for the log to count as sessions
MIN_CLICKS_TO_PREDICT = 20  # fewer held-out clicks with an earlier click in their session measure nothing
TIME_SAMPLE_STRIDE = 64  # one time in this many places the cut well enough to recognise sessions in a large log
SMALL_LOG = 2**16  # rows; all times of a smaller log are looked at


def session_end_times(partitions: EventPartitions) -> Iterator[np.ndarray]:
    """Yield, for each partition of the non-test rows, the (rows,) time of the last row of each row's session."""
    for keys, times in zip(partitions.column("key"), partitions.column("time"), strict=True):
        if not len(keys):
            yield times
            continue
        sessions = first_of(keys)
        sessions = sessions - sessions.min()
        end_times = np.full(sessions.max() + 1, times.min())
        np.maximum.at(end_times, sessions, times)
        yield end_times[sessions]


def approximate_cut(partitions: EventPartitions, test_share: float) -> float:
    """Return about the time from which on the latest fraction `test_share` of the non-test rows lies."""
    stride = 1 if partitions.size("main") < SMALL_LOG else TIME_SAMPLE_STRIDE
    sample = np.concatenate([times[::stride].copy() for times in partitions.column("time")])
    return float(np.quantile(sample, 1 - test_share, method="higher"))


def looks_like_sessions(partitions: EventPartitions, cut: float | None) -> bool:
    """Return whether nine in ten held-out users have no earlier row, and those have 20 clicks after their first ones.

    Args:
        partitions: the interactions, before any is held out.
        cut: the time from which on rows would be held out, or None if a test file has the held-out rows.
    """
    num_held_out = 0
    num_new = 0
    num_clicks_to_predict = 0
    for partition in range(partitions.num_partitions):
        earlier = first_of(partitions.store.column(("main", partition), "key"))
        if cut is None:
            later = first_of(partitions.store.column(("test", partition), "key"))
        else:
            is_later = partitions.store.column(("main", partition), "time") >= cut
            later = earlier[is_later]
            earlier = earlier[~is_later]
        if not len(later):
            continue
        first_user = min(later.min(), earlier.min(initial=later[0]))
        later_rows = np.bincount(later - first_user)
        earlier_rows = np.bincount(earlier - first_user, minlength=len(later_rows))[: len(later_rows)]
        is_new = (later_rows > 0) & (earlier_rows == 0)
        num_held_out += int(np.count_nonzero(later_rows))
        num_new += int(is_new.sum())
        num_clicks_to_predict += int((later_rows[is_new] - 1).sum())
    return bool(num_new >= NEW_SHARE * num_held_out and num_clicks_to_predict >= MIN_CLICKS_TO_PREDICT)


def check_held_out(data: Interactions) -> None:
    """Raise InputError if a held-out split has sessions, but no click that follows another one in its session.

    It also warns if sessions of a test file have the ids of earlier ones.
    """
    for split, setting in (("valid", "dataset.valid"), ("test", "dataset.train or dataset.cut")):
        sessions = data.rows[split]["pairs"][:, 0]
        if len(sessions) and not (sessions[1:] == sessions[:-1]).any():
            raise InputError(
                f"no {split} session has two clicks, so there is none to predict; change dataset.split or {setting}"
            )
    test_sessions = np.unique(data.test[:, 0])
    num_continued = np.count_nonzero(test_sessions < data.num_users) if data.test_given else 0
    if num_continued:
        log.warning(f"{num_continued:,} sessions of the test file have the id of an earlier one, and so continue it")
