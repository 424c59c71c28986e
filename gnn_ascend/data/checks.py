"""Check the ids and indices that a data source returns. Metrics and kernels rely on them, and users write sources."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gnn_ascend.data import disk
from gnn_ascend.errors import InputError


def checked_ids(field: str, ids: Iterable[object]) -> list[str]:
    """Return the ids as a list of strings in the same order, or raise InputError if an id occurs twice.

    Args:
        field: the dataset's field that holds the ids, such as "user_ids", for the message.
    """
    names = list(map(str, ids))
    if len(set(names)) < len(names):
        repeated_name, _ = Counter(names).most_common(1)[0]
        raise InputError(f"the dataset's {field} holds {repeated_name!r} twice")
    return names


def checked_indices(field: str, values: ArrayLike, limit: int, lowest: int = 0) -> np.ndarray:
    """Return the values as an (n,) array, or raise InputError unless all are integers from `lowest` to `limit - 1`.

    Args:
        field: the dataset's field that holds the values, for the message.
    """
    array = np.asarray(values)
    holds_integers = array.size == 0 or array.dtype.kind in "iu"  # NumPy makes an empty list float64
    if array.ndim != 1 or not holds_integers:
        raise InputError(
            f"the dataset's {field} must list whole numbers; it holds {array.dtype} in shape {array.shape}"
        )
    if array.size and not lowest <= array.min() <= array.max() < limit:
        bad_index = array.min() if array.min() < lowest else array.max()
        raise InputError(f"the dataset's {field} holds the index {bad_index}, which is outside {lowest} to {limit - 1}")
    return array


def checked_pairs(field: str, values: ArrayLike, limits: Sequence[int]) -> np.ndarray:
    """Return index pairs as an (n, 2) int32 array, or raise InputError if their shape or an index is wrong.

    Args:
        field: the dataset's field that holds the pairs, for the message.
        values: the pairs, as an (n, 2) array or nested lists of integers.
        limits: for each of the two columns, the number that its indices must be below, such as (num_users, num_items).
    """
    pairs = np.asarray(values)
    if not pairs.size:
        return np.empty((0, 2), np.int32)
    if pairs.shape[1:] != (2,):
        raise InputError(f"the dataset's {field} must have a row for each pair and two columns; it is {pairs.shape}")
    for block in disk.blocks(pairs):
        for column, limit in zip(block.T, limits, strict=True):
            checked_indices(field, column, limit)
    return pairs.astype(np.int32, copy=False)


def require_rows(**splits: np.ndarray) -> None:
    """Raise InputError if any array has no rows. Its keyword names the split, as in `require_rows(train=pairs)`."""
    for name, rows in splits.items():
        if not len(rows):
            raise InputError(f"the dataset's {name} split is empty")
