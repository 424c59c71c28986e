"""Compare two recommenders on the same test users, by the paired differences of their metrics."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.pairs import distinct_pairs
from gnn_ascend.errors import InputError
from trainer.config.settings import Eval
from trainer.problems.shared.logs.evaluator import ListEvaluator
from trainer.problems.shared.logs.user_means import UserMeans


class Difference(NamedTuple):
    """One test metric of the runs `a` and `b`, their `difference` a - b, and its 95% interval, `low` to `high`."""

    metric: str
    a: float
    b: float
    difference: float
    low: float
    high: float


def _indices_in_first(first: Interactions, second: Interactions) -> dict[str, np.ndarray]:
    """Return the index in `first` of each "user" and each "item" of `second`, or -1 if `first` lacks it."""
    first_ids = first.all_ids()
    return {
        kind: Labels(ids, np.arange(len(ids))).codes_among(first_ids[kind]) for kind, ids in second.all_ids().items()
    }


def _why_splits_differ(first: Interactions, second: Interactions) -> str | None:
    """Return how two datasets differ in what is tested or in what comes before it, or None if they do not."""
    if (first.repeats, first.sessions) != (second.repeats, second.sessions):
        return "only one of them counts repeats, or scores sessions click by click"
    indices = _indices_in_first(first, second)
    for title, splits in (("test pairs", ["test"]), ("training and validation pairs", ["train", "valid"])):
        first_pairs, second_pairs = (
            distinct_pairs(*(getattr(data, split) for split in splits)) for data in (first, second)
        )
        renumbered = np.stack([indices["user"][second_pairs[:, 0]], indices["item"][second_pairs[:, 1]]], 1)
        if renumbered.min() < 0 or not np.array_equal(first_pairs, distinct_pairs(renumbered)):
            return f"their {len(first_pairs):,} and {len(second_pairs):,} {title} are not the same"
    if first.sessions and len(first.rows["test"]["pairs"]) != len(second.rows["test"]["pairs"]):
        return "their test sessions have different clicks"
    return None


def paired_differences(first: ListEvaluator, second: ListEvaluator, settings: Eval) -> list[Difference]:
    """Measure two models on their test split, and return the difference in each metric that both have for each user.

    Args:
        first, second: the evaluators of the two runs.
        settings: the cutoffs `ks` at which both are measured.

    Raises:
        InputError: if the runs' splits differ.
    """
    reason = _why_splits_differ(first.data, second.data)
    if reason:
        raise InputError(
            f"the runs have different splits, so their metrics cannot be compared: {reason}. "
            "Train both with the same data, settings under dataset, and seed"
        )
    user_in_first = _indices_in_first(first.data, second.data)["user"]
    others = {tuple(measurement.names): measurement.by_user for measurement in second.test_by_user(settings)}
    differences = []
    for measurement in first.test_by_user(settings):
        other = others.get(tuple(measurement.names))
        if other is None:  # only one of the runs predicts ratings
            continue
        _, counts, sums = measurement.by_user
        other_sums = other.sums[np.argsort(user_in_first[other.users])]
        gains = UserMeans(len(measurement.names)).add(counts, sums - other_sums)
        means = [values.sum(0) / counts.sum() for values in (sums, other_sums)]
        table = np.column_stack([*means, gains.means(), gains.intervals()])
        differences += [Difference(name, *row) for name, row in zip(measurement.names, table.tolist(), strict=True)]
    return differences
