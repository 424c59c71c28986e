"""Record a run's inputs: the file, or table in memory, that each key under `dataset` stood for.

run.json holds the record under "inputs", so that a refit can find the files again and see whether they have changed.

Several functions take `file_keys`, which is `Problem.file_keys`: the keys under `dataset` that name files, such as
"path". A key such as "relations.*" stands for a mapping from names to files.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from gnn_ascend.data.base import Data
from gnn_ascend.data.source import sha256
from gnn_ascend.errors import InputError

# For each key under `dataset`: its "path", which is absolute but keeps symbolic links, and the "sha256" of the file
# that the path led to. Both are None for a table in memory.
Inputs = dict[str, dict[str, str | None]]


def _mapping_keys(file_keys: Sequence[str]) -> list[str]:
    """Return the keys that hold a mapping of files, such as "relations" for "relations.*"."""
    return [key.removesuffix(".*") for key in file_keys if key.endswith(".*")]


def flatten_tables(tables: Mapping[str, Any] | None, file_keys: Sequence[str]) -> dict[str, Any]:
    """Return a caller's in-memory tables in a flat dict, by their dotted keys under `dataset`.

    For example, {"dataset.path": a, "relations": {"user-tag": b}} becomes {"path": a, "relations.user-tag": b}.

    Args:
        tables: The argument `tables` of `trainer.train` or `trainer.refit`.
        file_keys: The keys under `dataset` that may name files, such as "path" and "relations.*".
    """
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
    """Return each file path in the settings under `dataset`, as the user typed it, by its dotted key.

    `file_keys` are the keys that may name files, such as "path" and "relations.*".
    """
    paths = {key: dataset.get(key) for key in file_keys}
    for group in _mapping_keys(file_keys):
        if isinstance(dataset.get(group), Mapping):
            for name, entry in dataset[group].items():
                paths[f"{group}.{name}"] = entry.get("path") if isinstance(entry, Mapping) else entry
    return {key: path for key, path in paths.items() if path and isinstance(path, str)}


def input_paths(dataset: Mapping[str, Any], file_keys: Sequence[str], tables: Collection[str]) -> dict[str, str | None]:
    """Return the absolute path of each existing file that the settings under `dataset` name, by its dotted key.

    Args:
        dataset: The settings under `dataset`.
        file_keys: The keys that may name files, such as "path" and "relations.*".
        tables: The keys for which the caller passed a table in memory. The result has None for them.
    """
    paths: dict[str, str | None] = {}
    for key, typed_path in typed_paths(dataset, file_keys).items():
        path = os.path.join(Path.cwd(), Path(typed_path).expanduser())
        if os.path.exists(path):
            paths[key] = path
    return paths | dict.fromkeys(tables)


def describe_inputs(paths: Mapping[str, str | None], data: Data) -> Inputs:
    """Return the record of a run's inputs for run.json: the "path" and the "sha256" of the file under each key.

    Args:
        paths: The absolute path under each key of `dataset`, or None for a table in memory.
        data: The data that was loaded from those files. Digests that it already has are not computed again.
    """
    inputs: Inputs = {}
    for key, path in paths.items():
        digest = None
        if path is not None:
            digest = data.sources.get(str(Path(path).resolve())) or sha256(Path(path))
        inputs[key] = {"path": path, "sha256": digest}
    return inputs


def recorded_inputs(record: Mapping[str, Any], dataset: Mapping[str, Any], file_keys: Sequence[str]) -> Inputs:
    """Return the "path" and the "sha256" of each input file of a stored run, by its key under `dataset`.

    Both are None for an input that was a table in memory, or whose file an early release did not record well enough.
    A refit on new data must be given such an input again.

    Args:
        record: The content of the run's run.json.
        dataset: The run's settings under `dataset`.
        file_keys: The keys that may name files, such as "path" and "relations.*".
    """
    if record.get("inputs") is not None:
        return dict(record["inputs"])

    # Early releases recorded only "sources": the files that were read, in the order of their keys, with links followed.
    table_names = record.get("tables", ())
    inputs: Inputs = {key: {"path": None, "sha256": None} for key in table_names}
    paths = {key: path for key, path in typed_paths(dataset, file_keys).items() if key not in table_names}
    for key, (read_path, digest) in zip(paths, record["sources"].items(), strict=False):
        typed_path = Path(paths[key]).expanduser()
        typed_parts = tuple(part for part in typed_path.parts if part != "..")
        if typed_path.is_absolute():
            inputs[key] = {"path": str(typed_path), "sha256": digest}
        elif Path(read_path).parts[-len(typed_parts) :] == typed_parts:
            inputs[key] = {"path": read_path, "sha256": digest}
        else:  # the relative path went through a link, and the record does not say where that link is
            inputs[key] = {"path": None, "sha256": None}
    return inputs


def with_recorded_paths(dataset: dict[str, Any], inputs: Inputs) -> dict[str, Any]:
    """Return a copy of the settings under `dataset` in which the recorded absolute paths replace the typed ones.

    A key whose input was a table in memory is left with no path.
    """
    dataset = dict(dataset)
    for key, entry in inputs.items():
        group, _, name = key.partition(".")
        if key in dataset:
            dataset[key] = entry["path"]
        elif name in dataset.get(group, ()):
            path = entry["path"] or ""
            setting = dataset[group][name]  # a path, or a mapping with "path" and other keys
            if isinstance(setting, Mapping):
                setting = {**setting, "path": path}
            else:
                setting = path
            dataset[group] = dataset[group] | {name: setting}
    return dataset
