"""Divide a ranking score among its signals, and each signal's share among the user's items that it came from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gnn_ascend.models.core.histories import Histories
from gnn_ascend.models.signals.content import Content
from gnn_ascend.models.signals.weighted_sum import SignalWeights
from trainer.problems.ranking.signal_set import SignalSet

NO_SOURCE = -1
ROUNDING = 1e-6  # a share that the sources leave is shown only if it is above this fraction of the signal's share


class Contribution(NamedTuple):
    """One part of a score.

    Attributes:
        signal: such as "model", "popularity" or "transitions".
        source: the index of the user's item that this part came from, or -1 if it came from none of them.
        value: what it adds to the score.
    """

    signal: str
    source: int
    value: float


def _divided(signal: str, total: float, parts: np.ndarray | None, items: np.ndarray) -> list[Contribution]:
    """Return a signal's `total` as its non-zero (items,) `parts`, largest first, and what those leave of it."""
    contributions = []
    remainder = total
    if parts is not None:
        order = np.argsort(-parts, kind="stable")
        contributions = [
            Contribution(signal, int(items[index]), float(parts[index])) for index in order if parts[index]
        ]
        remainder -= float(parts.sum())
    if abs(remainder) > ROUNDING * abs(total):
        contributions.append(Contribution(signal, NO_SOURCE, remainder))
    return contributions


def explain_score(signals: SignalSet, weights: SignalWeights, histories: Histories, item: int) -> list[Contribution]:
    """Return the parts of one user's score for one item, which add up to it. The signal that adds most comes first.

    Args:
        signals: has the model's own scorer.
        weights: the signals that are on, each with the weights of its terms.
        histories: a batch of the one user.
        item: the item's index.
    """
    inputs = signals.inputs
    pair = (np.zeros(1, np.int64), np.array([item]))
    user_items = histories.lists.items
    model_score = float(inputs.base.pair_scores(inputs.base_queries(histories), *pair)[0])
    bias = float(inputs.vectors.on_host.bias[item]) if inputs.has_vectors else 0.0
    groups = [
        _divided("model", model_score - bias, inputs.base.sources(histories, item), user_items),
        _divided("popularity", signals.bias_share(weights) * bias, None, user_items),
    ]
    for signal, terms in weights.items():
        name = Content.name if isinstance(signal, Content) else signal.name  # for a cold item too
        total = float(signal.pair_values(histories, terms, *pair)[0])
        groups.append(_divided(name, total, signal.sources(histories, terms, item), user_items))
    groups.sort(key=lambda group: -sum(part.value for part in group))
    return [part for group in groups for part in group] or [Contribution("model", NO_SOURCE, 0.0)]
