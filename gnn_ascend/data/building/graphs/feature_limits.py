"""Clip node features to about the range that they had in training.

Batch norm and message passing would carry one far value, such as 999999, from its node to all others.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from gnn_ascend.data import disk
from gnn_ascend.data.extremes import FEWEST_VALUES, usual_range
from gnn_ascend.log import log

# [lowest values, highest values]. Each list has one value for each column, or a single value for all columns.
Limits = list[list[float]]

MARGIN = 1.0  # on each side, in widths of the usual range, so that a new value that is only large stays as it is
SAMPLED_VALUES = 2**24  # of an array, from which its limits are found
UNBOUNDED = float(np.finfo(np.float32).max)  # JSON has no infinity


def fit_limits(values: np.ndarray) -> Limits:
    """Return the clipping limits of each column of (training nodes, width) features: its usual range, with a margin.

    NaN is left out. Too few nodes show nothing usual, and get limits that clip nothing.
    """
    if len(values) < FEWEST_VALUES:
        return [[-UNBOUNDED], [UNBOUNDED]]
    lowest, highest = np.array([usual_range(column) for column in values.T]).T
    margin = MARGIN * (highest - lowest)
    return np.array([lowest - margin, highest + margin]).clip(-UNBOUNDED, UNBOUNDED).tolist()


def fit_array_limits(features: Any, train: np.ndarray, by_column: bool) -> Limits:
    """Return the clipping limits of a (nodes, width) feature matrix, from an even sample of the `train` rows.

    Without `by_column`, all columns share one pair of limits. That suits wide, sparse features such as counts of
    words, in which a column has too few values to show what is usual.
    """
    values_per_row = max(1, features.size // features.shape[0])  # a sparse matrix's size counts only stored values
    step = max(1, len(train) * values_per_row // SAMPLED_VALUES)
    sample = features[np.sort(train)[::step]]
    if by_column:
        return fit_limits(sample)
    nonzero = sample.data if scipy.sparse.issparse(sample) else sample[sample != 0]
    # Some zeros are put back, since 0 is the most usual value of all.
    return fit_limits(np.append(nonzero, [0.0] * FEWEST_VALUES)[:, None])


def is_per_column(limits: Limits | None) -> bool:
    """Return whether there are limits, and each of several columns has its own."""
    return limits is not None and len(limits[0]) > 1


def count_outside(values: np.ndarray, limits: Limits) -> int:
    """Count the feature values that clipping to `limits` would change."""
    lowest, highest = np.array(limits)
    return int(np.count_nonzero((values < lowest) | (values > highest)))


def warn_of_clipping(count: int, source: object) -> None:
    """Warn that `count` feature values from the file or column `source` are clipped, unless `count` is 0."""
    if count:
        log.warning(f"{source}: {count:,} values lie far outside the training nodes' range, and are clipped")


def clip_features(features: Any, limits: Limits | None, source: object) -> Any:
    """Clip dense or sparse features to `limits`, with a warning that names `source`. None clips nothing.

    The features are copied only if a value changes.
    """
    if limits is None:
        return features
    is_sparse = scipy.sparse.issparse(features)
    values = features.data if is_sparse else features
    count = sum(count_outside(block, limits) for block in disk.blocks(values))
    warn_of_clipping(count, source)
    if not count:
        return features
    lowest, highest = np.array(limits, values.dtype)
    clipped = values.clip(lowest, highest)
    if is_sparse:
        return scipy.sparse.csr_array((clipped, features.indices, features.indptr), features.shape)
    return clipped
