"""Checks of what a source returns. Metrics and kernels rely on these, and a source may be anyone's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from gnn_ascend.data import disk
from gnn_ascend.errors import InputError


def distinct_names(field: str, ids: Iterable[object]) -> list[str]:
    names = list(map(str, ids))
    if len(set(names)) < len(names):
        raise InputError(f"the dataset's {field} holds {Counter(names).most_common(1)[0][0]!r} twice")
    return names


def indices_below(field: str, values: ArrayLike, limit: int, lowest: int = 0) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(
            f"the dataset's {field} must list whole numbers; it holds {array.dtype} in shape {array.shape}"
        )
    if array.size and not lowest <= array.min() <= array.max() < limit:
        wrong = array.min() if array.min() < lowest else array.max()
        raise InputError(f"the dataset's {field} holds the index {wrong}, which is outside {lowest} to {limit - 1}")
    return array


def pairs_below(field: str, values: ArrayLike, limits: Sequence[int]) -> np.ndarray:
    """(n, 2) int32, with each column below its limit."""
    array = np.asarray(values)
    if not array.size:
        return np.empty((0, 2), np.int32)
    if array.shape[1:] != (2,):
        raise InputError(f"the dataset's {field} must have a row for each pair and two columns; it is {array.shape}")
    for block in disk.blocks(array):
        for column, limit in zip(block.T, limits, strict=True):
            indices_below(field, column, limit)
    return array.astype(np.int32, copy=False)


def require_rows(**splits: np.ndarray) -> None:
    for name, rows in splits.items():
        if not len(rows):
            raise InputError(f"the dataset's {name} split is empty")
