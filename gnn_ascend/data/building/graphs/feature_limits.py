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
    """Return the limits to clip each column of (training nodes, width) features to.

    A column's limits are its range without NaN and outliers, widened on each side by that range's own length.

    Returns:
        [lowest values, highest values], each a list with a number for each column. With fewer than 20 nodes, each list
        has one number for all columns, which clips nothing.
    """
    if len(values) < FEWEST_VALUES:
        return [[-UNBOUNDED], [UNBOUNDED]]
    lowest, highest = np.array([usual_range(column) for column in values.T]).T
    margin = MARGIN * (highest - lowest)
    return np.array([lowest - margin, highest + margin]).clip(-UNBOUNDED, UNBOUNDED).tolist()


def fit_array_limits(features: Any, train: np.ndarray, by_column: bool) -> Limits:
    """Return the limits to clip features to: their range on the training nodes without outliers, three times as wide.

    Args:
        features: (nodes, width), dense or sparse. About 2^24 values are sampled, from evenly spaced training rows.
        train: the indices of the training rows.
        by_column: whether each column gets its own limits, which needs dense features. Shared limits suit wide, sparse
            features such as counts of words, in which a column has too few values to show what is usual.

    Returns:
        [lowest values, highest values], each a list with one number for each column, or one for all columns.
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
    """Count the feature values that clipping to `limits` would change.

    Args:
        values: (rows, width) features, or values of any shape if all columns share their limits.
        limits: [lowest values, highest values], each a list with one number for each column, or one for all columns.
    """
    lowest, highest = np.array(limits)
    return int(np.count_nonzero((values < lowest) | (values > highest)))


def warn_of_clipping(count: int, source: object) -> None:
    """Warn that `count` feature values from the file or column `source` are clipped, unless `count` is 0."""
    if count:
        log.warning(f"{source}: {count:,} values lie far outside the training nodes' range, and are clipped")


def clip_features(features: Any, limits: Limits | None, source: object) -> Any:
    """Return dense or sparse (nodes, width) features clipped to `limits`. They are copied only if a value changes.

    Args:
        limits: [lowest values, highest values], each a list with one number for each column, or one for all columns.
            None clips nothing.
        source: the file or column that the features came from, for the warning that counts the clipped values.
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
