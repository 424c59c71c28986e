"""Which file or table each key of a run's dataset stood for. run.json has them under "inputs"."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gnn_ascend.data.source import Data, sha256

# A key under `dataset` -> its "path", which is absolute with its links kept, and the "sha256" of what that led to.
# The path is None for a table in memory.
Inputs = dict[str, dict[str, str | None]]
FILE_KEYS = ("path", "test_path", "edges", "nodes", "features")
BY_KIND = ("node_tables", "node_features")


def typed_paths(dataset: Mapping[str, Any]) -> dict[str, str]:
    relations = dataset["relations"] if isinstance(dataset.get("relations"), Mapping) else {}
    given = {key: dataset.get(key) for key in FILE_KEYS}
    given |= {f"relations.{name}": x.get("path") if isinstance(x, Mapping) else x for name, x in relations.items()}
    for group in BY_KIND:
        given |= (
            {f"{group}.{kind}": x for kind, x in dataset[group].items()}
            if isinstance(dataset.get(group), Mapping)
            else {}
        )
    return {key: path for key, path in given.items() if path and isinstance(path, str)}


def named_in(dataset: Mapping[str, Any], tables: Collection[str]) -> dict[str, str | None]:
    """The path of each input, as it is meant from the current folder."""
    paths = {key: os.path.join(Path.cwd(), Path(path).expanduser()) for key, path in typed_paths(dataset).items()}
    return {key: path for key, path in paths.items() if os.path.exists(path)} | dict.fromkeys(tables)


def described(paths: Mapping[str, str | None], data: Data) -> Inputs:
    def digest(path: str) -> str:
        return data.sources.get(str(Path(path).resolve())) or sha256(Path(path))

    return {key: {"path": path, "sha256": path and digest(path)} for key, path in paths.items()}


def recorded(record: Mapping[str, Any], dataset: Mapping[str, Any]) -> Inputs:
    """A record from before "inputs" has the files that were read, in the order of their keys and with links followed.

    Where it does not show what a path led to, that input counts as a table: a refit must be given it again.
    """
    if record.get("inputs") is not None:
        return dict(record["inputs"])
    tables, sources = record.get("tables", ()), list(record["sources"].items())
    typed = {key: Path(path).expanduser() for key, path in typed_paths(dataset).items() if key not in tables}
    inputs: Inputs = {key: {"path": None, "sha256": None} for key in tables}
    for (key, path), (read, digest) in zip(typed.items(), sources, strict=False):
        parts = tuple(part for part in path.parts if part != "..")
        found = str(path) if path.is_absolute() else read if Path(read).parts[-len(parts) :] == parts else None
        inputs[key] = {"path": found, "sha256": found and digest}
    return inputs


def with_paths(dataset: dict[str, Any], inputs: Inputs) -> dict[str, Any]:
    """The settings, with those paths in the place of the ones that were typed. A table's key names no file."""
    dataset = dataset | {key: x["path"] for key, x in inputs.items() if key in dataset}
    for key, given in inputs.items():
        group, _, name = key.partition(".")
        if group in BY_KIND and name in dataset.get(group, ()):
            dataset[group] = dataset[group] | {name: given["path"] or ""}
        elif group == "relations" and name in (relations := dataset.get("relations", {})):
            spec = relations[name] if isinstance(relations[name], Mapping) else {}
            dataset["relations"] = relations | {name: {**spec, "path": given["path"] or ""}}
    return dataset
