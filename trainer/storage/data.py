"""A run's own copy of its data, as NumPy arrays and JSON, so that the folder needs nothing else."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.source import Data, sha256
from gnn_ascend.errors import InputError

KINDS = {"interactions": Interactions, "ratings": Ratings, "nodes": Nodes}


def store(data: Data, folder: Path) -> dict[str, str]:
    """Return each file's SHA-256. In data.json, {"array": file} stands for an array."""
    folder.mkdir(exist_ok=True)
    names: list[str] = []

    def save(array: np.ndarray) -> dict[str, str]:
        if np.count_nonzero(array[:1000]) < array[:1000].size / 4 and array.nbytes < 2**28:
            names.append(f"{len(names)}.npz")
            np.savez_compressed(folder / names[-1], array)
        else:
            names.append(f"{len(names)}.npy")
            np.save(folder / names[-1], array, allow_pickle=False)
        return {"array": names[-1]}

    kind = next(name for name, cls in reversed(KINDS.items()) if isinstance(data, cls))
    (folder / "data.json").write_text(json.dumps({"kind": kind, **vars(data)}, default=save), encoding="utf-8")
    return {name: sha256(folder / name) for name in [*names, "data.json"]}


def restore(folder: Path, digests: dict[str, str]) -> Data:
    for name, digest in digests.items():
        if not (folder / name).is_file() or sha256(folder / name) != digest:
            raise InputError(f"{folder / name} is missing or damaged")

    def load(entry: dict[str, Any]) -> Any:
        if list(entry) != ["array"] or entry["array"] not in digests:
            return entry
        if entry["array"].endswith(".npy"):
            return np.load(folder / entry["array"], mmap_mode="c")
        with np.load(folder / entry["array"]) as archive:
            return archive["arr_0"]

    fields = json.loads((folder / "data.json").read_text(encoding="utf-8"), object_hook=load)
    data: Data = KINDS[fields.pop("kind")](**fields)
    return data
