"""Load a run's data. Files are read, indexed and split once for each content and settings, and then cached."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import gnn_ascend.data
from gnn_ascend.data.source import CACHEABLE, Data, Request, hashes
from gnn_ascend.errors import InputError
from gnn_ascend.log import copied_to, log
from ops_ascend.runtime.cache import cache_folder
from ops_ascend.runtime.host_memory import trim
from trainer.config.settings import Config
from trainer.problems.registry import problem_of
from trainer.run_folder import RunFolder
from trainer.storage.cache import cached
from trainer.storage.data import build_and_store, read_unchecked
from trainer.training.settings import warn_of_unused

MESSAGES_FILE = "said.json"  # in a cache entry: what was logged while its data loaded
Load = Callable[[Path | None], Data]  # takes a scratch folder for large arrays, or None to keep them in memory


def _loader_version() -> str:
    """Return a hash of the data package's source and NumPy's version. Another release may read a file differently."""
    digest = hashlib.sha256()
    for path in sorted(Path(gnn_ascend.data.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    digest.update(np.__version__.encode())
    return digest.hexdigest()


def _replay_messages(entry: Path, file_names: list[str]) -> None:
    """Log again what was logged while a cache entry was made. A message that opens with a file gets its name of now."""
    record = json.loads((entry / MESSAGES_FILE).read_bytes())
    for level, text in record["messages"]:
        for old_name, name in zip(record["names"], file_names, strict=True):
            if text.startswith(old_name):
                text = name + text.removeprefix(old_name)
                break
        log.log(level, text)


def _load_through_cache(key: Any, load: Load, file_names: list[str]) -> Data:
    """Return the data that the cache has under `key`, after filling that entry with `load` if it is missing."""
    just_loaded = False

    def fill(entry: Path) -> None:
        nonlocal just_loaded
        messages: list[tuple[int, str]] = []
        with copied_to(lambda level, text: messages.append((level, text))):
            build_and_store(load, entry)
        (entry / MESSAGES_FILE).write_text(json.dumps({"names": file_names, "messages": messages}))
        just_loaded = True
        # The data is mapped from the entry's files from here on, so the loader's memory goes back to the system.
        pa.default_memory_pool().release_unused()
        trim()

    def read(entry: Path) -> Data:
        if not just_loaded:
            log.info(f"Taking the prepared data from {entry}")
            _replay_messages(entry, file_names)
        return read_unchecked(entry)

    return cached([_loader_version(), key], fill, read, lambda: load(None))


def _replace_paths_by_digests(setting: Any, digests: dict[str, str]) -> Any:
    """Return nested settings with each file's digest and suffixes in place of its path, so that a file may move."""
    if isinstance(setting, dict):
        return {key: _replace_paths_by_digests(value, digests) for key, value in setting.items()}
    if isinstance(setting, str) and setting in digests:
        return [digests[setting], Path(setting).suffixes]
    return setting


def _cacheable_files(source: Any, request: Request) -> dict[str, Path] | None:
    """Return the source's files by their names in the settings, or None if its data must not come from the cache."""
    if type(source) not in CACHEABLE or request.tables:
        return None
    names = source.files(request)
    if names is None:
        return None
    paths = {str(name): Path(name).expanduser() for name in names if name}
    if all(path.is_file() or path.is_dir() for path in paths.values()):
        return paths
    return None  # a pipe, a file still to be downloaded, or a missing one that the source will report


def load_data(config: Config, tables: dict[str, Any], whole: bool = False, **request_fields: Any) -> Data:
    """Load, split and check a config's dataset. Data that follows from files and settings alone is cached.

    Args:
        tables: tables in memory that replace files, by their keys under `dataset`: "path", "relations.item-genre".
        whole: whether all rows are training rows, as in a refit.
        request_fields: further fields of the `Request`, the object that tells the dataset's source what to load.
    """
    problem = problem_of(config)
    root = Path(config.data_root).expanduser() if config.data_root else cache_folder("datasets")
    model = config.model_class()
    source = config.source()
    request_fields |= problem.request_fields()
    request = Request(model.task, config.seed, root, config.data_url, tables, whole, uses=model.uses, **request_fields)

    def load(scratch: Path | None) -> Data:
        data = problem.load(source, replace(request, scratch=scratch))
        warn_of_unused(problem, request.unused)
        return data

    paths = _cacheable_files(source, request)
    if paths is None:
        return load(None)
    digests_by_path = hashes(*paths.values())
    digests_by_name = {name: digests_by_path[str(path.resolve())] for name, path in paths.items()}

    def load_unchanged_files(scratch: Path | None) -> Data:
        data = load(scratch)
        for path, digest in data.sources.items():
            if digest != digests_by_path[path]:  # the data would be cached under the key of another content
                raise InputError(f"{path} changed while it was read; start again when it is whole")
        return data

    key = [
        _replace_paths_by_digests(config.dataset, digests_by_name),
        list(digests_by_name.values()),
        (type(problem).__qualname__, model.task, config.seed, whole, model.uses, request_fields),
    ]
    data = _load_through_cache(key, load_unchanged_files, [str(path) for path in paths.values()])
    data.sources = digests_by_path
    return data


def load_unsplit_data(run: RunFolder) -> Data:
    """Return the data that a run has stored, with its validation and test rows moved into training, for a refit."""
    return _load_through_cache(["whole", run.record()["stored"]], lambda scratch: run.data().whole(scratch), [])
