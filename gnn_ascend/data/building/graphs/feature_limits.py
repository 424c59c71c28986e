"""Keep features near their range in training.

Batch norm and messages would carry one far value, such as 999999, from its node to all others.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from gnn_ascend.data import disk
from gnn_ascend.data.extremes import FEWEST_VALUES, usual_range
from gnn_ascend.log import log

Limits = list[list[float]]  # the lowest values and the highest: one of each for each column, or one for all columns
MARGIN = 1.0  # on each side, in widths of the usual range, so that a new value that is only large stays as it is
SAMPLED_VALUES = 2**24  # of an array, from which its limits are found
UNBOUNDED = float(np.finfo(np.float32).max)  # JSON has no infinity


def fit_limits(values: np.ndarray) -> Limits:
    """Return the limits of each column of (training nodes, width) values. NaN is left out."""
    if len(values) < FEWEST_VALUES:
        return [[-UNBOUNDED], [UNBOUNDED]]
    lowest, highest = np.array([usual_range(column) for column in values.T]).T
    margin = MARGIN * (highest - lowest)
    return np.array([lowest - margin, highest + margin]).clip(-UNBOUNDED, UNBOUNDED).tolist()


def fit_array_limits(features: Any, train: np.ndarray, by_column: bool) -> Limits:
    """Return the limits of an array of features, from an even sample of the `train` rows.

    Without `by_column`, all columns share one pair of limits. That suits wide, sparse features such as counts of
    words, in which a column has too few values to show what is usual.
    """
    values_per_row = max(1, features.size // features.shape[0])
    sample = features[np.sort(train)[:: max(1, len(train) * values_per_row // SAMPLED_VALUES)]]
    if by_column:
        return fit_limits(sample)
    filled = sample.data if scipy.sparse.issparse(sample) else sample[sample != 0]
    return fit_limits(np.append(filled, [0.0] * FEWEST_VALUES)[:, None])


def count_outside(values: np.ndarray, limits: Limits) -> int:
    lowest, highest = np.array(limits)
    return int(np.count_nonzero((values < lowest) | (values > highest)))


def warn_of_clipping(count: int, source: object) -> None:
    if count:
        log.warning(f"{source}: {count:,} values lie far outside the training nodes' range, and are clipped")


def clip_features(features: Any, limits: Limits | None, source: object) -> Any:
    """Return dense or sparse features within the limits. They are copied only if a value changes."""
    if limits is None:
        return features
    is_sparse = scipy.sparse.issparse(features)
    values = features.data if is_sparse else features
    count = sum(count_outside(block, limits) for block in disk.blocks(values))
    warn_of_clipping(count, source)
    if not count:
        return features
    clipped = values.clip(*np.array(limits, values.dtype))
    if is_sparse:
        return scipy.sparse.csr_array((clipped, features.indices, features.indptr), features.shape)
    return clipped
