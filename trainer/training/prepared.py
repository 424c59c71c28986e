"""A run's data: read, mapped and split once for each content and settings, and then mapped from the cache."""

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
from trainer.storage.data import opened, store_made
from trainer.training.settings import warn_of_unused


def _code() -> str:
    """Another release may read a file in another way."""
    files = sorted(Path(gnn_ascend.data.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join([*(x.read_bytes() for x in files), np.__version__.encode()])).hexdigest()


def _prepared(key: Any, load: Callable[[Path | None], Data], names: list[str]) -> Data:
    """What was said while it loaded is said again on each use, with today's `names` of its files."""
    made = []

    def fill(folder: Path) -> None:
        said: list[tuple[int, str]] = []
        with copied_to(lambda *message: said.append(message)):
            store_made(load, folder)
        (folder / "said.json").write_text(json.dumps({"names": names, "messages": said}))
        made.append(folder)
        pa.default_memory_pool().release_unused()
        trim()

    def read(folder: Path) -> Data:
        if not made:
            log.info(f"Taking the prepared data from {folder}")
            said = json.loads((folder / "said.json").read_bytes())
            for level, text in said["messages"]:
                then, now = next((x for x in zip(said["names"], names, strict=True) if text.startswith(x[0])), ("", ""))
                log.log(level, now + text.removeprefix(then))
        return opened(folder)

    return cached([_code(), key], fill, read, lambda: load(None))


def _by_content(setting: Any, digests: dict[str, str]) -> Any:
    """Settings, with each file's content and kind in the place of its name."""
    if isinstance(setting, dict):
        return {key: _by_content(value, digests) for key, value in setting.items()}
    return [digests[setting], Path(setting).suffixes] if isinstance(setting, str) and setting in digests else setting


def load_data(config: Config, tables: dict[str, Any], whole: bool = False, **request_fields: Any) -> Data:
    """Return a config's data, checked. Data that follows from files and settings alone comes through the cache.

    Args:
        tables: those in memory, by their full keys under `dataset`.
        whole: whether all rows train, as in a refit.
        request_fields: more fields of the `Request`.
    """
    problem = problem_of(config)
    root = Path(config.data_root).expanduser() if config.data_root else cache_folder("datasets")
    model = config.model_class()
    source = config.source()
    request_fields |= problem.request_fields()
    request = Request(model.task, config.seed, root, config.data_url, tables, whole, uses=model.uses, **request_fields)

    def read(scratch: Path | None) -> Data:
        data = problem.load(source, replace(request, scratch=scratch))
        warn_of_unused(problem, request.unused)
        return data

    files = source.files(request) if type(source) in CACHEABLE and not tables else None  # type: ignore[attr-defined]
    paths = {str(name): Path(name).expanduser() for name in files or () if name}
    if files is None or not all(path.is_file() or path.is_dir() for path in paths.values()):
        return read(None)
    sources = hashes(*paths.values())
    digests = {name: sources[str(path.resolve())] for name, path in paths.items()}

    def load(scratch: Path | None) -> Data:
        data = read(scratch)
        if changed := [name for name, digest in data.sources.items() if digest != sources[name]]:
            raise InputError(f"{changed[0]} changed while it was read; start again when it is whole")
        return data

    asked = type(problem).__qualname__, model.task, config.seed, whole, model.uses, request_fields
    data = _prepared(
        [_by_content(config.dataset, digests), [*digests.values()], asked], load, [*map(str, paths.values())]
    )
    data.sources = sources
    return data


def whole_of(run: RunFolder) -> Data:
    """A run's own data, with every row in training."""
    return _prepared(["whole", run.record()["stored"]], lambda scratch: run.data().whole(scratch), [])
