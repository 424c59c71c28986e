"""Make a run's test split from a table of newer interactions, without the rows that the run has trained on."""

from __future__ import annotations

import copy
from typing import TypeVar

import numpy as np

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.log_rows import sort_rows
from gnn_ascend.data.pairs import contains, latest_of_each
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from gnn_ascend.models.core.histories import UserEvents
from trainer.problems.shared.logs.training_log import TrainingLog
from trainer.serving.history import History
from trainer.serving.ids import Ids

P = TypeVar("P", bound=Interactions)


def _indices_with_new_ids(known: Ids, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return each row's index, with the ids that the run lacks numbered after its own, and those new ids."""
    indices = known.find(names)
    is_new = indices < 0
    new_names, codes = np.unique(np.array(names, object)[is_new], return_inverse=True)
    indices[is_new] = len(known.names) + codes
    return indices, new_names.tolist()


def _is_trained_on(data: Interactions, pairs: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Return a mask of the rows that training had: the same user and item, and the same time if both have times."""
    is_trained = contains(data.train, pairs)
    if times is not None:
        rows = np.flatnonzero(is_trained)
        users, positions = np.unique(pairs[rows, 0], return_inverse=True)
        events = UserEvents(positions, pairs[rows, 1], times[rows], np.ones(len(rows)))
        is_trained[rows] = TrainingLog(data).is_trained_on(users, events, has_weights=False)
    elif data.repeats and data.has_column("times") and is_trained.any():
        raise InputError("test needs a column of times, to tell a repeat from a row that the run has trained on")
    return is_trained


def with_later_rows(data: P, ids: dict[str, Ids], table: History, min_rating: float | None) -> tuple[P, dict[str, int]]:
    """Return a copy of a run's data whose test split is a table of newer rows, and counts of what became of those.

    Args:
        data: the data that the run's model trained on.
        ids: the look-ups of its "user" and "item" ids.
        table: the newer rows.
        min_rating: the run's `dataset.min_rating`, which drops the pairs whose latest rating is lower.

    Returns:
        The data, and the numbers of all "rows", of those that the run was "trained_on", of other "repeats" of earlier
        pairs, of the rows "filtered" by their weight or rating, and of those that are "tested". Repeats are tested
        only if the run counts them.

    Raises:
        InputError: if no row is left to test on.
    """
    later = copy.copy(data)
    users, later.later_user_ids = _indices_with_new_ids(ids["user"], table.ids["user"])
    items, later.later_item_ids = _indices_with_new_ids(ids["item"], table.ids["item"])
    pairs = np.stack([users, items], 1).astype(np.int32)
    if len(pairs) and (items >= data.num_items).all():
        ids["item"].find_at_least_one(table.ids["item"], "test")  # called for its error

    is_trained = _is_trained_on(data, pairs, table.times)
    is_repeat = (contains(data.train, pairs) | contains(data.valid, pairs)) & ~is_trained
    is_filtered = np.zeros(len(pairs), bool) if table.weights is None else table.weights == 0
    if min_rating is not None and table.ratings is not None:
        latest = latest_of_each(pairs, table.times)
        is_filtered |= contains(pairs[latest][table.ratings[latest] < min_rating], pairs)
    is_filtered &= ~is_trained
    is_tested = ~is_trained & ~is_filtered & (data.repeats | ~is_repeat)
    masks = {
        "trained_on": is_trained,
        "repeats": is_repeat & ~is_filtered,
        "filtered": is_filtered,
        "tested": is_tested,
    }
    counts = {"rows": len(pairs)} | {name: int(mask.sum()) for name, mask in masks.items()}
    summary = (
        f"of its {counts['rows']:,} rows, the run has trained on {counts['trained_on']:,}, {counts['repeats']:,} "
        f"repeat an earlier pair, and {counts['filtered']:,} are filtered by their weight or rating"
    )
    if not counts["tested"]:
        raise InputError(f"test leaves nothing to test on: {summary}")
    log.info(f"test: {summary}. {counts['tested']:,} are tested")

    pairs = pairs[is_tested]
    times = np.arange(len(pairs), dtype=np.float64) if table.times is None else table.times[is_tested]
    latest = latest_of_each(pairs, times)
    later.test = pairs[latest]
    if isinstance(later, Ratings) and table.ratings is not None:
        later.values = later.values | {"test": table.ratings[is_tested][latest].astype(np.float32)}
    if data.sessions:
        rows = sort_rows(
            {"pairs": pairs, "times": times} | ({} if table.weights is None else {"weights": table.weights[is_tested]})
        )
        if table.times is None:  # as in a history, the rows then follow the end of training at the usual pace
            training_log = TrainingLog(data)
            rows["times"] = training_log.span[1] + (1 + np.arange(len(pairs))) * training_log.usual_gap
        if len(np.unique(pairs[:, 0])) == len(pairs):
            raise InputError("no session of test has two new clicks, so there is none to predict")
        later.rows = data.rows | {"test": rows}
    return later, counts
