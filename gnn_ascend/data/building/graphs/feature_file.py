"""Features that come as one array, in the order of the node table."""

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
    warn_of_clipping,
)
from gnn_ascend.data.nodes import is_wide_and_sparse, require_finite_rows
from gnn_ascend.data.tables import InMemory
from gnn_ascend.errors import InputError, require_file

SMALL = 2**26  # values; a sparse file with fewer is made dense


def _stored(source: Path | InMemory) -> Any:
    if isinstance(source, Path):
        stored = np.load(source, mmap_mode="c")
        if isinstance(stored, np.ndarray):
            return disk.mapped(source)
        with stored:
            return stored[stored.files[0]] if len(stored.files) == 1 else scipy.sparse.load_npz(source)
    if scipy.sparse.issparse(source.content):
        return source.content.tocsr()
    if hasattr(source.content, "columns"):
        return np.column_stack([column.to_numpy() for column in source.arrow().columns])
    return np.asarray(source.content)


def read_features(given: str | Path | InMemory, ids: list[str]) -> tuple[Any, bool]:
    """The features, and whether they came dense. A float32 .npy file stays mapped, and a large sparse one sparse."""
    source = given if isinstance(given, InMemory) else require_file(given)
    try:
        stored = _stored(source)
        if hasattr(stored, "check_format"):  # SciPy trusts the indices of a compressed matrix
            stored.check_format()
    except (ValueError, KeyError, EOFError, AttributeError, zipfile.BadZipFile):
        stored = None
    if not hasattr(stored, "shape"):
        raise InputError(
            f"{source} must be an array from numpy.save (.npy) or scipy.sparse.save_npz (.npz). "
            "Save a torch tensor with numpy.save(path, x.numpy())"
        )
    if len(stored.shape) != 2 or stored.shape[0] != len(ids) or not stored.shape[1] or stored.dtype.kind not in "biuf":
        raise InputError(
            f"{source} must hold numbers in {len(ids):,} rows, one per row of the node table; "
            f"it has the shape {stored.shape} and the type {stored.dtype}"
        )
    values, sparse = stored.shape[0] * stored.shape[1], scipy.sparse.issparse(stored)
    stays = sparse and values > SMALL and is_wide_and_sparse(stored.shape, stored.nnz)
    if not stays and (sparse or stored.dtype != np.float32) and 4 * values > psutil.virtual_memory().available:
        raise InputError(
            f"{source} needs {4 * values / 1e9:.1f} GB as dense float32; save it as such a .npy file, which is mapped"
        )
    with np.errstate(over="ignore"):
        features = stored.astype(np.float32, copy=False)
    features = scipy.sparse.csr_array(features) if stays else features.toarray() if sparse else features
    require_finite_rows(str(source), features, ids)
    return features, not sparse


def require_width(file: object, features: Any, width: int) -> None:
    if features.shape[1] != width:
        raise InputError(f"{file} has {features.shape[1]:,} features, but the run was trained on {width:,}")


def fit_array(features: Any, train: np.ndarray, may_standardise: bool) -> dict[str, Any]:
    """Return the "limits" and the "scaling" of an array's training rows, for `Nodes.recipe`.

    Wide rows that are mostly zeros, such as counts of words, are best left unscaled, so their scaling is None.
    """
    from sklearn.preprocessing import StandardScaler

    is_sparse = scipy.sparse.issparse(features)
    parts = np.array_split(np.sort(train), min(len(train), -(-len(train) * features.shape[1] // disk.BLOCK)))
    if not is_sparse:
        filled = sum(int(np.count_nonzero(rows)) for rows in _rows_in_turn(features, parts))
        is_sparse = is_wide_and_sparse((len(train), features.shape[1]), filled)
    limits = fit_array_limits(features, train, by_column=not is_sparse)
    if is_sparse or not may_standardise:
        return {"limits": limits, "scaling": None}
    scaler = StandardScaler()
    for rows in _rows_in_turn(features, parts):
        scaler.partial_fit(rows.astype(np.float64).clip(limits[0], limits[1]))
    return {"limits": limits, "scaling": {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}}


def _rows_in_turn(features: np.ndarray, parts: list[np.ndarray]) -> Iterator[np.ndarray]:
    for rows in parts:
        yield features[rows]
        disk.release(features)


def apply_recipe(features: Any, recipe: Mapping[str, Any], source: object, scratch: Path | None = None) -> Any:
    """Return an array of features clipped and standardised as `fit_array` decided.

    Standardised rows are written a block at a time to a temporary file under `scratch`, which is then mapped.
    So memory never holds a second copy.
    """
    limits = recipe.get("limits")
    if (limits is not None and len(limits[0]) > 1) or recipe.get("scaling"):  # both are for dense columns
        features = features.toarray() if scipy.sparse.issparse(features) else features
    if not recipe.get("scaling"):
        return clip_features(features, limits, source)
    mean = np.array(recipe["scaling"]["mean"])
    scale = np.array(recipe["scaling"]["scale"])
    clipped = 0
    with tempfile.TemporaryFile(dir=scratch) as file:
        for block in disk.blocks(features):
            if limits is not None:
                clipped += count_outside(block, limits)
                block = block.clip(*limits)
            file.write(((block - mean) / scale).astype(np.float32, order="C").data)
        file.flush()
        warn_of_clipping(clipped, source)
        return disk.mapped(file, dtype=np.float32, shape=features.shape)
