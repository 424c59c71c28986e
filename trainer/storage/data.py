"""A run's own copy of its data, as NumPy arrays and JSON, so that the folder needs nothing else."""

from __future__ import annotations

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
from gnn_ascend.data.graphs.links import Links
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.pairs import pair_keys
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.source import Data, sha256
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError
from trainer.storage.schema import Fields, Schema

_SINCE_3 = ("by_time", "repeats", "later_user_ids", "later_item_ids", "rows", "test_rows")
_PAIRS: tuple[str, ...] = ("user_ids", "item_ids", *SPLITS, "test_given", "filtered", "filtered_user_ids", "sources")
_SINCE_4 = ("disliked", "table_schema", "extreme_share")
_PAIRS += ("id_types", *_SINCE_3, *_SINCE_4)
_NETWORK = (*_PAIRS, "relations", "sizes", "metapaths", "other_ids", "held_relations")
_NODES: tuple[str, ...] = ("node_ids", "classes", "edges", "features", "labels", *SPLITS, "sources", "id_types")
_NODES += ("target", "values", "weights", "recipe", "relations", "edge_types", "other_ids", "other_features")
# The stored name of each kind -> its class, and the fields that are stored. A subclass's own fields are not.
KINDS: dict[str, tuple[type[Data], tuple[str, ...]]] = {
    "ratings": (Ratings, (*_NETWORK, "values")),
    "network": (Network, _NETWORK),
    "interactions": (Interactions, _PAIRS),
    "links": (Links, (*_NODES, "probe")),
    "nodes": (Nodes, _NODES),
}


def _from_1(fields: Fields) -> Fields:
    """Version 1 holds pairs in their source's order, and the fields of a subclass too. Its ids were text."""
    names = set(KINDS[fields["kind"]][1]) - {*_SINCE_3, *_SINCE_4}
    kept = {name: x for name, x in fields.items() if name == "kind" or name in names}
    for split in SPLITS if kept["kind"] != "nodes" else ():
        pairs = np.asarray(kept[split], np.int32).reshape(-1, 2)
        order = np.argsort(pair_keys(pairs), kind="stable")
        kept[split] = pairs[order]
        if split in kept.get("values", ()):
            kept["values"][split] = np.asarray(kept["values"][split])[order]
    added = {"ratings": {"other_ids": {}}, "nodes": {"target": "class", "values": None, "weights": None, "recipe": {}}}
    return kept | {"id_types": {}} | added.get(kept["kind"], {})  # type: ignore[operator]


def _from_2(fields: Fields) -> Fields:
    """Version 2 kept only distinct pairs. The fields that it lacks have their defaults."""
    return fields


def _from_3(fields: Fields) -> Fields:
    """Version 3 stored no table's schema. It took bare times for seconds, and a log's span from all of its rows."""
    if fields["kind"] in ("nodes", "links"):
        return fields
    was_timed = "times" in fields.get("rows", {}).get("train", ())
    columns = {"time": {"times": {"unit": "s"}}} if was_timed else {}
    return fields | {"table_schema": {"columns": columns}, "extreme_share": 0.0}


SCHEMA = Schema("schema", {1: _from_1, 2: _from_2, 3: _from_3})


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

    kind = next(name for name, (cls, _) in KINDS.items() if isinstance(data, cls))
    fields = SCHEMA.stamped({"kind": kind, **{name: getattr(data, name) for name in KINDS[kind][1]}})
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
    return KINDS[fields.pop("kind")][0](**fields)
