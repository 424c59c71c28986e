"""Which file or table each key of a run's dataset stood for. run.json has them under "inputs".

`file_keys` are a problem's: keys under `dataset` such as "path", or "relations.*" for a mapping of names to files.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from gnn_ascend.data.base import Data
from gnn_ascend.data.source import sha256
from gnn_ascend.errors import InputError

# A key under `dataset` -> its "path", which is absolute with its links kept, and the "sha256" of what that led to.
# The path is None for a table in memory.
Inputs = dict[str, dict[str, str | None]]


def _mapping_keys(file_keys: Sequence[str]) -> list[str]:
    return [key.removesuffix(".*") for key in file_keys if key.endswith(".*")]


def table_keys(tables: Mapping[str, Any] | None, file_keys: Sequence[str]) -> dict[str, Any]:
    """Return a caller's tables by their full keys under `dataset`. Those of a key such as "relations" may be nested."""
    if not isinstance(tables, Mapping | None):
        raise InputError(
            f'tables must map dataset keys to tables, as in tables={{"path": frame}}; got {type(tables).__name__}'
        )
    flat = {str(key).removeprefix("dataset."): table for key, table in (tables or {}).items()}
    for group in _mapping_keys(file_keys):
        if isinstance(flat.get(group), Mapping):
            flat |= {f"{group}.{name}": table for name, table in flat.pop(group).items()}
    return flat


def typed_paths(dataset: Mapping[str, Any], file_keys: Sequence[str]) -> dict[str, str]:
    """Return each path in the dataset's settings as the user typed it, by its full key."""
    paths = {key: dataset.get(key) for key in file_keys}
    for group in _mapping_keys(file_keys):
        if isinstance(dataset.get(group), Mapping):
            for name, entry in dataset[group].items():
                paths[f"{group}.{name}"] = entry.get("path") if isinstance(entry, Mapping) else entry
    return {key: path for key, path in paths.items() if path and isinstance(path, str)}


def named_in(dataset: Mapping[str, Any], file_keys: Sequence[str], tables: Collection[str]) -> dict[str, str | None]:
    """Return the absolute path of each input that exists, and None for each of the `tables` in memory."""
    paths: dict[str, str | None] = {}
    for key, typed in typed_paths(dataset, file_keys).items():
        path = os.path.join(Path.cwd(), Path(typed).expanduser())
        if os.path.exists(path):
            paths[key] = path
    return paths | dict.fromkeys(tables)


def described(paths: Mapping[str, str | None], data: Data) -> Inputs:
    """Return the inputs at those paths with their digests, which are taken from `data` where it has them."""
    inputs: Inputs = {}
    for key, path in paths.items():
        digest = None if path is None else data.sources.get(str(Path(path).resolve())) or sha256(Path(path))
        inputs[key] = {"path": path, "sha256": digest}
    return inputs


def recorded(record: Mapping[str, Any], dataset: Mapping[str, Any], file_keys: Sequence[str]) -> Inputs:
    """Return the inputs of a run, from its run.json.

    A record from before "inputs" lists the files that were read, in the order of their keys and with links followed.
    Where it does not show what a path led to, that input counts as a table: a refit must be given it again.
    """
    if record.get("inputs") is not None:
        return dict(record["inputs"])
    tables = record.get("tables", ())
    inputs: Inputs = {key: {"path": None, "sha256": None} for key in tables}
    typed = {key: Path(path).expanduser() for key, path in typed_paths(dataset, file_keys).items() if key not in tables}
    for (key, path), (read, digest) in zip(typed.items(), record["sources"].items(), strict=False):
        parts = tuple(part for part in path.parts if part != "..")
        if path.is_absolute():
            inputs[key] = {"path": str(path), "sha256": digest}
        elif Path(read).parts[-len(parts) :] == parts:
            inputs[key] = {"path": read, "sha256": digest}
        else:
            inputs[key] = {"path": None, "sha256": None}
    return inputs


def with_paths(dataset: dict[str, Any], inputs: Inputs) -> dict[str, Any]:
    """Return the dataset's settings with the recorded paths in the place of the typed ones. A table has no path."""
    dataset = dict(dataset)
    for key, entry in inputs.items():
        group, _, name = key.partition(".")
        if key in dataset:
            dataset[key] = entry["path"]
        elif name in dataset.get(group, ()):
            setting = dataset[group][name]
            path = entry["path"] or ""
            dataset[group] = dataset[group] | {
                name: {**setting, "path": path} if isinstance(setting, Mapping) else path
            }
    return dataset
