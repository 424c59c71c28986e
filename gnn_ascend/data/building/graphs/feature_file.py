"""Read and standardise node features that come as one array, whose rows are in the order of the node table."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.sparse

from gnn_ascend.data import disk
from gnn_ascend.data.building.graphs.feature_limits import (
    clip_features,
    count_outside,
    fit_array_limits,
    is_per_column,
    warn_of_clipping,
)
from gnn_ascend.data.nodes import is_wide_and_sparse, require_finite_rows
from gnn_ascend.data.tables import InMemory
from gnn_ascend.errors import InputError, require_file

MAX_DENSIFIED_VALUES = 2**26  # a sparse matrix with no more cells than this (256 MiB as float32) is made dense
FLOAT32_BYTES = 4


def read_features(file: str | Path | InMemory, ids: list[str]) -> tuple[Any, bool]:
    """Read a matrix of node features from a `.npy` file, a SciPy `.npz` file, or an array or a table in memory.

    A float32 `.npy` file stays memory-mapped. A sparse matrix stays sparse only if it has over 2^26 cells and over 256
    columns, and under 10% of its cells are filled.

    Args:
        ids: the ids of the node table. The matrix must have a finite row for each.

    Returns:
        The (nodes, width) float32 features, and whether they were stored as a dense array.
    """
    source = file if isinstance(file, InMemory) else require_file(file)
    stored = _load_checked_matrix(source, len(ids))
    num_values = stored.shape[0] * stored.shape[1]
    is_sparse = scipy.sparse.issparse(stored)
    stays_sparse = is_sparse and num_values > MAX_DENSIFIED_VALUES and is_wide_and_sparse(stored.shape, stored.nnz)
    needs_dense_copy = not stays_sparse and (is_sparse or stored.dtype != np.float32)
    dense_bytes = FLOAT32_BYTES * num_values
    if needs_dense_copy and dense_bytes > psutil.virtual_memory().available:
        raise InputError(
            f"{source} needs {dense_bytes / 1e9:.1f} GB as dense float32; save it as such a .npy file, which is mapped"
        )

    with np.errstate(over="ignore"):  # a value that overflows float32 is reported below, with its node
        features = stored.astype(np.float32, copy=False)
    if stays_sparse:
        features = scipy.sparse.csr_array(features)
    elif is_sparse:
        features = features.toarray()
    require_finite_rows(str(source), features, ids)
    return features, not is_sparse


def _load_checked_matrix(source: Path | InMemory, num_nodes: int) -> Any:
    """Return the source's dense or sparse matrix, which must hold numbers and have a row for each node."""
    try:
        stored = _load_matrix(source)
        if hasattr(stored, "check_format"):  # otherwise SciPy trusts the indices of a compressed matrix
            stored.check_format()
    except (ValueError, KeyError, EOFError, AttributeError, zipfile.BadZipFile):
        stored = None
    if not hasattr(stored, "shape"):
        raise InputError(
            f"{source} must be an array from numpy.save (.npy) or scipy.sparse.save_npz (.npz). "
            "Save a torch tensor with numpy.save(path, x.numpy())"
        )
    has_right_shape = len(stored.shape) == 2 and stored.shape[0] == num_nodes and stored.shape[1] > 0
    if not has_right_shape or stored.dtype.kind not in "biuf":  # booleans, signed and unsigned integers, floats
        raise InputError(
            f"{source} must hold numbers in {num_nodes:,} rows, one per row of the node table; "
            f"it has the shape {stored.shape} and the type {stored.dtype}"
        )
    return stored


def _load_matrix(source: Path | InMemory) -> Any:
    if isinstance(source, Path):
        stored = np.load(source, mmap_mode="c")
        if isinstance(stored, np.ndarray):
            return disk.map_file(source)
        with stored as archive:
            if len(archive.files) == 1:  # from numpy.savez; SciPy writes several arrays
                return archive[archive.files[0]]
            return scipy.sparse.load_npz(source)
    if scipy.sparse.issparse(source.content):
        return source.content.tocsr()
    if hasattr(source.content, "columns"):  # a data frame
        return np.column_stack([column.to_numpy() for column in source.to_arrow().columns])
    return np.asarray(source.content)


def require_width(file: object, features: Any, width: int) -> None:
    """Raise InputError, naming `file`, unless the features have the `width` columns that the run was trained on."""
    if features.shape[1] != width:
        raise InputError(f"{file} has {features.shape[1]:,} features, but the run was trained on {width:,}")


def fit_array_transform(features: Any, train: np.ndarray, may_standardise: bool) -> dict[str, Any]:
    """Fit the clipping and the standardisation of a (nodes, width) feature matrix on the training nodes.

    Args:
        features: a NumPy array or a SciPy sparse array.
        train: the indices of the rows to fit on.
        may_standardise: with False, only the clipping is fitted.

    Returns:
        A JSON-ready dict. Its "limits" are the [lowest values, highest values] to clip to. Its "scaling" has each
        column's "mean" and "scale". The scaling is None without `may_standardise`, and for features such as counts of
        words: those that are sparse, or have over 256 columns and under 10% nonzero values.
    """
    from sklearn.preprocessing import StandardScaler

    width = features.shape[1]
    num_batches = min(len(train), -(-len(train) * width // disk.BLOCK))  # of about `disk.BLOCK` values each
    batches = np.array_split(np.sort(train), num_batches)
    is_sparse = scipy.sparse.issparse(features)
    if not is_sparse:
        filled = sum(int(np.count_nonzero(rows)) for rows in _rows_by_batch(features, batches))
        is_sparse = is_wide_and_sparse((len(train), width), filled)
    limits = fit_array_limits(features, train, by_column=not is_sparse)
    if is_sparse or not may_standardise:
        return {"limits": limits, "scaling": None}
    lowest, highest = limits
    scaler = StandardScaler()
    for rows in _rows_by_batch(features, batches):
        scaler.partial_fit(rows.astype(np.float64).clip(lowest, highest))
    return {"limits": limits, "scaling": {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}}


def _rows_by_batch(features: np.ndarray, batches: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the rows at each batch of indices, and release the memory-mapped pages after each batch."""
    for indices in batches:
        yield features[indices]
        disk.release(features)


def apply_array_transform(features: Any, recipe: Mapping[str, Any], source: object, scratch: Path | None = None) -> Any:
    """Return a (nodes, width) feature matrix, dense or sparse, clipped and standardised as fitted in training.

    Standardised rows are written a block at a time to a temporary file, which is then memory-mapped. So memory never
    holds a second copy.

    Args:
        recipe: the fitted transform: "limits", the [lowest values, highest values] to clip to, and "scaling", with each
            column's "mean" and "scale". A step whose entry is absent or None is skipped.
        source: where the features came from, for the warning about clipped values.
        scratch: the folder for the temporary file. None means the system's.
    """
    limits = recipe.get("limits")
    scaling = recipe.get("scaling")
    if scipy.sparse.issparse(features) and (is_per_column(limits) or scaling):  # both are for dense columns
        features = features.toarray()
    if not scaling:
        return clip_features(features, limits, source)

    mean = np.array(scaling["mean"])
    scale = np.array(scaling["scale"])
    num_clipped = 0
    with tempfile.TemporaryFile(dir=scratch) as file:
        for block in disk.blocks(features):
            if limits is not None:
                num_clipped += count_outside(block, limits)
                block = block.clip(*limits)
            file.write(((block - mean) / scale).astype(np.float32, order="C").data)
        file.flush()
        warn_of_clipping(num_clipped, source)
        return disk.map_file(file, dtype=np.float32, shape=features.shape)
