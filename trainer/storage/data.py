"""Store a run's own copy of its data, so that the run's folder needs no other file.

The fields of the data's dataclass go to data.json. Each array goes to a NumPy file of its own, and {"array": file name}
stands for it in the JSON.
"""

from __future__ import annotations

import dataclasses
import json
import re
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from gnn_ascend.data import disk
from gnn_ascend.data.base import Data
from gnn_ascend.data.source import sha256
from gnn_ascend.errors import InputError
from trainer.storage.data_migrations import SCHEMA

_HASHING_THREADS = 4  # hashlib releases the GIL, so files are hashed in parallel
_SAMPLED_ROWS = 1000  # the leading rows by which an array is judged to be mostly zeros
_MAX_COMPRESSED_BYTES = 2**28  # a compressed array cannot be memory-mapped, so a large one stays plain

_data_types: dict[str, Any] = {}  # each dataclass whose fields can be stored, by its stored name


def register_data_type(name: str, data_type: type[Data]) -> None:
    """Let runs store and restore instances of the dataclass `data_type`, which data.json then calls `name`.

    An instance of an unregistered subclass is stored as a `data_type`, without the subclass's own fields.

    Raises:
        InputError: If `name` already stands for another class.
    """
    registered = _data_types.get(name, data_type)
    # Classes are compared by name, so that a module may be imported again.
    if (registered.__module__, registered.__qualname__) != (data_type.__module__, data_type.__qualname__):
        raise InputError(f"the name {name!r} already stands for {registered.__name__} in stored runs; choose another")
    _data_types[name] = data_type


def _stored_fields(data: Data) -> dict[str, Any]:
    """Return the fields of the data's nearest registered class, and under "kind" that class's stored name."""
    names = {data_type: name for name, data_type in _data_types.items()}
    data_type = next(ancestor for ancestor in type(data).__mro__ if ancestor in names)
    fields = {field.name: getattr(data, field.name) for field in dataclasses.fields(data_type)}
    return {"kind": names[data_type], **fields}


def save_array(path: Path, array: np.ndarray) -> None:
    """Write an array to a .npy file a block at a time, so that a memory-mapped array is never in memory as a whole."""
    disk.save_blocks(path, disk.blocks(array), array.shape, array.dtype)


def file_digests(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256 of each named file in `folder`, by its name. A missing file has the digest ""."""

    def name_and_digest(name: str) -> tuple[str, str]:
        path = folder / name
        return name, sha256(path) if path.is_file() else ""

    with ThreadPoolExecutor(_HASHING_THREADS) as pool:
        return dict(pool.map(name_and_digest, names))


def require_intact(folder: Path, digests: dict[str, str]) -> None:
    """Raise InputError unless each file named in `digests` is in `folder` and has the SHA-256 given there."""
    for name, digest in file_digests(folder, digests).items():
        if digest != digests[name]:
            raise InputError(f"{folder / name} is missing or damaged")


def _is_worth_compressing(array: np.ndarray) -> bool:
    """Return whether an array is small and over three quarters zeros, as bag-of-words features are."""
    sample = array[:_SAMPLED_ROWS]
    return bool(np.count_nonzero(sample) < sample.size / 4 and array.nbytes < _MAX_COMPRESSED_BYTES)


def store(data: Data, folder: Path, compact: bool = True) -> dict[str, str]:
    """Write a dataset to `folder`, as data.json and a NumPy file for each array.

    Args:
        data: An instance of a class that `register_data_type` knows.
        folder: Where the files go. It is created if it is missing.
        compact: Whether sparse matrices, and small arrays that are mostly zeros, go to .npz files. If False, every
            array can be memory-mapped, those inside a sparse matrix too.

    Returns:
        The SHA-256 of each file, by its name.
    """
    folder.mkdir(exist_ok=True)
    file_names: list[str] = []

    def save(array: Any) -> dict[str, Any]:
        """Write an array to the next file, and return what stands for it in the JSON."""
        if scipy.sparse.issparse(array) and not compact:
            # The JSON encoder calls this function again for each of the three arrays.
            return {"csr": [array.data, array.indices, array.indptr], "shape": array.shape}
        number = len(file_names)
        if scipy.sparse.issparse(array):
            name = f"{number}.sparse.npz"
            scipy.sparse.save_npz(folder / name, array, compressed=False)
        elif compact and _is_worth_compressing(array):
            name = f"{number}.npz"
            np.savez_compressed(folder / name, array)
        else:
            name = f"{number}.npy"
            save_array(folder / name, array)
        file_names.append(name)
        return {"array": name}

    fields = SCHEMA.add_version(_stored_fields(data))
    (folder / "data.json").write_text(json.dumps(fields, default=save), encoding="utf-8")
    return file_digests(folder, [*file_names, "data.json"])


def build_and_store(make: Callable[[Path], Data], folder: Path) -> None:
    """Build a dataset with `make`, and store it in a cache entry's `folder` so that every array can be memory-mapped.

    `make` gets a scratch folder for arrays that are too large for memory. It is removed once the data is stored.
    """
    scratch = folder / "scratch"
    scratch.mkdir()
    store(make(scratch), folder, compact=False)
    shutil.rmtree(scratch, ignore_errors=True)


def restore(folder: Path, digests: dict[str, str]) -> Data:
    """Check the files in `folder` against the `digests` that `store` returned, and return their dataset."""
    require_intact(folder, digests)
    return read_unchecked(folder)


def read_unchecked(folder: Path) -> Data:
    """Return the dataset that `store` wrote to `folder`, without checking the files' digests.

    Arrays in .npy files are memory-mapped. Data from an earlier release is brought up to the present version.
    """

    def load(entry: dict[str, Any]) -> Any:
        """Return the array that a JSON object stands for, or the object itself if it stands for none."""
        if list(entry) == ["csr", "shape"] and isinstance(entry["csr"], list):
            return scipy.sparse.csr_array(tuple(entry["csr"]), tuple(entry["shape"]))
        # Only the names that `store` gives are followed, so that data.json cannot point outside its folder.
        if list(entry) != ["array"] or not re.fullmatch(r"\d+\.(npy|npz|sparse\.npz)", str(entry["array"])):
            return entry
        name = entry["array"]
        if name.endswith(".npy"):
            return disk.map_file(folder / name)
        if name.endswith(".sparse.npz"):
            return scipy.sparse.csr_array(scipy.sparse.load_npz(folder / name))
        with np.load(folder / name) as archive:
            return archive["arr_0"]

    path = folder / "data.json"
    fields = SCHEMA.migrate(json.loads(path.read_text(encoding="utf-8"), object_hook=load), path)
    kind = fields.pop("kind")
    if kind not in _data_types:
        raise InputError(f"{path} holds data of the kind {kind!r}, which no registered problem has")
    return _data_types[kind](**fields)
