"""Turn the labels, the masks and the index splits of PyG, DGL and OGB into the columns of a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_ascend.data.building.graphs.node_table import NO_SPLIT, SPLIT_BY_WORD, TEST, TRAIN
from gnn_ascend.data.building.libraries.graphs import to_array
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

LABEL_NAMES = ("y", "label", "labels")  # of the attribute that holds the labels


def find_labels(attributes: Mapping[str, Any], label: int | str | None) -> Any:
    """Return the attribute that `dataset.label` names, or else the one with a usual name, or else None."""
    names = [label] if isinstance(label, str) else LABEL_NAMES
    return next((attributes[name] for name in names if name in attributes), None)


def label_column(labels: np.ndarray, label: int | str | None, where: str) -> tuple[pa.Array, str]:
    """Return (examples, width) labels as a table's column, and the `dataset.target` that their type implies.

    Args:
        label: the setting `dataset.label`. A number picks that column of `labels`.
        where: what messages call the labels' source.
    """
    if isinstance(label, int):
        if not 0 <= label < labels.shape[1]:
            raise InputError(f"dataset.label={label}, but {where} has {labels.shape[1]} columns of labels, from 0")
        labels = labels[:, [label]]
    known = labels[~np.isnan(labels)] if labels.dtype.kind == "f" else labels.ravel()
    if labels.shape[1] > 1:
        if not np.isin(known, (0, 1)).all():
            raise InputError(
                f"{where} has {labels.shape[1]} labels for each example, and not all are 0 or 1. "
                "Choose the one to predict by its position, as in dataset.label=0"
            )
        return pa.FixedSizeListArray.from_arrays(labels.ravel(), labels.shape[1]), "labels"
    column = pa.array(labels.ravel(), from_pandas=True)  # which makes NaN an empty cell
    if labels.dtype.kind != "f":
        return column, "class"
    return column, "number" if (known != known.round()).any() else "auto"


def split_column(splits: np.ndarray) -> pa.Array:
    """Return (rows,) splits, each `TRAIN`, `VALID`, `TEST` or `NO_SPLIT`, as a column of words."""
    return pa.array(["", *SPLITS]).take(splits - NO_SPLIT)


def splits_by_name(split: Any) -> dict[int, Any]:
    """Return the parts of `tables["split"]`, a mapping with keys such as "train", by `TRAIN`, `VALID` and `TEST`."""
    if not isinstance(split, Mapping) or not split or not set(split) <= set(SPLIT_BY_WORD):
        raise InputError("tables['split'] must map train, valid and test to their parts, as OGB's splits do")
    return {SPLIT_BY_WORD[name]: part for name, part in split.items()}


def split_from_indices(split: Any, count: int, node_type: str | None = None) -> dict[str, pa.Array]:
    """Return the column "split" of `count` examples, from a mapping of indices such as OGB's `get_idx_split()`.

    Args:
        node_type: whose indices to take, where each part has indices for several node types.
    """
    masks = {}
    for code, part in splits_by_name(split).items():
        indices = to_array(part.get(node_type, ()) if isinstance(part, Mapping) else part)
        if indices.dtype == bool and indices.shape == (count,):
            indices = np.flatnonzero(indices)
        if indices.size and (indices.dtype.kind not in "iu" or not 0 <= indices.min() <= indices.max() < count):
            raise InputError(f"tables['split'] must hold indices from 0 to {count - 1:,}")
        masks[code] = np.isin(np.arange(count), indices)[:, None]
    return _split_columns(masks, "tables['split']")


def warn_of_unused_split(dataset: Any) -> None:
    """Warn if a dataset that is given without `tables["split"]` has an official split, as OGB's do."""
    if hasattr(dataset, "get_idx_split"):
        log.warning('this dataset has a split of its own; to use it, add "split": dataset.get_idx_split() to tables')


def split_from_masks(attributes: Mapping[str, Any], count: int, where: str) -> dict[str, pa.Array]:
    """Return the column "split" from masks such as `train_mask`, or "split_0" and so on if they have several columns.

    The result is empty if there is no mask.
    """
    masks = {}
    for word, code in SPLIT_BY_WORD.items():
        if f"{word}_mask" in attributes:
            mask = to_array(attributes[f"{word}_mask"])
            if mask.shape[:1] != (count,):
                raise InputError(f"{where}: {word}_mask must have a row for each of the {count:,} nodes")
            masks[code] = mask.reshape(count, -1) != 0
    return _split_columns(masks, where) if masks else {}


def _split_columns(masks: dict[int, np.ndarray], where: str) -> dict[str, pa.Array]:
    """Return a split column for each column of the (rows, splits or 1) masks, which are given by their split."""
    if len({mask.shape[1] for mask in masks.values()} - {1}) > 1:
        raise InputError(f"{where}: the masks differ in their number of columns")
    marks = np.stack(np.broadcast_arrays(*masks.values()))
    times_marked = marks.sum(0)
    if times_marked.max(initial=0) > 1:
        raise InputError(f"{where} puts the index {times_marked.max(1).argmax()} in several splits")
    # As with a table's masks, training or test gets the unmarked rows if only the other of the two is given.
    absent = {TRAIN, TEST} - set(masks)
    unmarked = absent.pop() if len(absent) == 1 else NO_SPLIT
    splits = np.where(times_marked > 0, np.array(list(masks))[marks.argmax(0)], unmarked)
    if splits.shape[1] == 1:
        return {"split": split_column(splits[:, 0])}
    return {f"split_{number}": split_column(column) for number, column in enumerate(splits.T)}
