"""A run's own copy of its data, as NumPy arrays and JSON, so that the folder needs nothing else."""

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

_data_types: dict[str, Any] = {}  # each dataclass whose fields can be stored, by its stored name


def register_data_type(name: str, data_type: type[Data]) -> None:
    """Let runs store data of that dataclass under that name. Of a subclass, only these fields are stored."""
    known = _data_types.get(name, data_type)
    if (known.__module__, known.__qualname__) != (data_type.__module__, data_type.__qualname__):
        raise InputError(f"the name {name!r} already stands for {known.__name__} in stored runs; choose another")
    _data_types[name] = data_type


def _stored_fields(data: Data) -> dict[str, Any]:
    """Return the fields of the nearest registered class, and under "kind" its name."""
    names = {data_type: name for name, data_type in _data_types.items()}
    data_type = next(ancestor for ancestor in type(data).__mro__ if ancestor in names)
    fields = {field.name: getattr(data, field.name) for field in dataclasses.fields(data_type)}
    return {"kind": names[data_type], **fields}


def save_array(path: Path, array: np.ndarray) -> None:
    disk.save_blocks(path, disk.blocks(array), array.shape, array.dtype)


def digests_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    with ThreadPoolExecutor(4) as pool:
        return dict(pool.map(lambda name: (name, sha256(folder / name) if (folder / name).is_file() else ""), names))


def require_intact(folder: Path, digests: dict[str, str]) -> None:
    for name, digest in digests_of(folder, digests).items():
        if digest != digests[name]:
            raise InputError(f"{folder / name} is missing or damaged")


def store(data: Data, folder: Path, compact: bool = True) -> dict[str, str]:
    """Return each file's SHA-256. In data.json, {"array": file} stands for an array.

    Unless it is `compact`, every array can be mapped, those of a sparse matrix too.
    """
    folder.mkdir(exist_ok=True)
    names: list[str] = []

    def save(array: Any) -> dict[str, Any]:
        if scipy.sparse.issparse(array) and not compact:
            return {"csr": [array.data, array.indices, array.indptr], "shape": array.shape}
        if scipy.sparse.issparse(array):
            names.append(f"{len(names)}.sparse.npz")
            scipy.sparse.save_npz(folder / names[-1], array, compressed=False)
        elif compact and np.count_nonzero(array[:1000]) < array[:1000].size / 4 and array.nbytes < 2**28:
            names.append(f"{len(names)}.npz")
            np.savez_compressed(folder / names[-1], array)
        else:
            names.append(f"{len(names)}.npy")
            save_array(folder / names[-1], array)
        return {"array": names[-1]}

    fields = SCHEMA.stamped(_stored_fields(data))
    (folder / "data.json").write_text(json.dumps(fields, default=save), encoding="utf-8")
    return digests_of(folder, [*names, "data.json"])


def store_made(make: Callable[[Path], Data], folder: Path) -> None:
    """For the cache. `make` gets a folder for its rows, which lasts until they are stored."""
    (scratch := folder / "scratch").mkdir()
    store(make(scratch), folder, compact=False)
    shutil.rmtree(scratch, ignore_errors=True)


def restore(folder: Path, digests: dict[str, str]) -> Data:
    require_intact(folder, digests)
    return opened(folder)


def opened(folder: Path) -> Data:
    """Of files that are known to be intact."""

    def load(entry: dict[str, Any]) -> Any:
        if list(entry) == ["csr", "shape"] and isinstance(entry["csr"], list):
            return scipy.sparse.csr_array(tuple(entry["csr"]), tuple(entry["shape"]))
        if list(entry) != ["array"] or not re.fullmatch(r"\d+\.(npy|npz|sparse\.npz)", str(entry["array"])):
            return entry
        if entry["array"].endswith(".npy"):
            return disk.mapped(folder / entry["array"])
        if entry["array"].endswith(".sparse.npz"):
            return scipy.sparse.csr_array(scipy.sparse.load_npz(folder / entry["array"]))
        with np.load(folder / entry["array"]) as archive:
            return archive["arr_0"]

    path = folder / "data.json"
    fields = SCHEMA.current(json.loads(path.read_text(encoding="utf-8"), object_hook=load), path)
    kind = fields.pop("kind")
    if kind not in _data_types:
        raise InputError(f"{path} holds data of the kind {kind!r}, which no registered problem has")
    return _data_types[kind](**fields)
