"""Folders of results that are costly to make, named for all that they depend on. Ranks and trials map their arrays."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend.runtime.cache import cache_folder
from trainer.storage.data import digests_of, require_intact, save_array

T = TypeVar("T")
LIMIT, LIMIT_GB = "GNN_ASCEND_CACHE_GB", 50
WORTH_KEEPING = 2**20  # pairs or edges, for what is derived from them
_NAME, _MARK = re.compile(r"[0-9a-f]{32}"), ".made-by-gnn-ascend"
_MANIFEST = "manifest.json"  # each file's SHA-256. It is written last, and touched on each use


def _limit() -> float:
    try:
        return 1e9 * float(os.environ.get(LIMIT, LIMIT_GB))
    except ValueError:
        raise InputError(f"{LIMIT} must be a number of gigabytes, got {os.environ[LIMIT]!r}") from None


def _folder(key: Any) -> Path:
    return cache_folder("prepared") / hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()[:32]


@contextmanager
def _lock(folder: Path, timeout: float = -1) -> Iterator[None]:
    """The system frees it however a process ends. Its holder removes its file, so one that waited may start again."""
    while True:
        with filelock.FileLock(path := folder.with_suffix(".lock"), timeout):
            if path.exists():
                try:
                    yield
                finally:
                    with suppress(OSError):
                        path.unlink()
                return


def _is_ours(folder: Path) -> bool:
    """The user may keep anything beside it. An entry from before the mark is known by its manifest."""
    if not _NAME.fullmatch(folder.name) or folder.is_symlink():
        return False
    with suppress(OSError, ValueError, AttributeError, TypeError):
        if (folder / _MARK).exists():
            return True
        digests = json.loads((folder / _MANIFEST).read_bytes())
        return digests.keys() == set(os.listdir(folder)) - {_MANIFEST} and {len(x) for x in digests.values()} == {64}
    return False


def _is_whole(folder: Path) -> bool:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if not isinstance(manifest, dict) or set(manifest) != {x.name for x in folder.iterdir()} - {_MANIFEST}:
            return False
        require_intact(folder, manifest)
    except (OSError, ValueError, InputError):
        return False
    with suppress(OSError):
        (folder / _MANIFEST).touch()
    return bool(manifest)


def _trim(keep: Path) -> None:
    """Remove what killed jobs left, and past the limit what was used longest ago. Open maps outlive their files."""
    entries = []
    for folder in (x for x in keep.parent.iterdir() if _is_ours(x)):
        with suppress(OSError):
            used = (folder / _MANIFEST).stat().st_mtime if (folder / _MANIFEST).exists() else 0
            entries.append((used, sum(x.stat().st_size for x in folder.iterdir()), folder))
    for lock in (x for x in keep.parent.glob("*.lock") if _NAME.fullmatch(x.stem) and x.stem != keep.name):
        with suppress(filelock.Timeout), _lock(lock, 0):
            pass  # which removes it
    excess = sum(size for _, size, _ in entries) - _limit()
    for used, size, folder in sorted(entries):
        if folder != keep and (excess > 0 or not used):
            with suppress(filelock.Timeout), _lock(folder, 0):
                if used or not (folder / _MANIFEST).exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    excess -= size


def _filled(folder: Path, fill: Callable[[Path], None]) -> None:
    if (folder / _MANIFEST).exists():
        log.warning(f"{folder} was damaged, so it is made again")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / _MARK).touch()
    try:
        fill(folder)
        (folder / _MANIFEST).write_text(json.dumps(digests_of(folder, os.listdir(folder))))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    _trim(folder)


def cached(key: Any, fill: Callable[[Path], None], read: Callable[[Path], T], without: Callable[[], T]) -> T:
    """`read` the folder that `fill` writes files into. Of processes that ask at once, one fills it and the others wait.

    `without` gives the result where there is no cache.
    """
    if not _limit():
        return without()
    folder = _folder(key)
    try:
        if _is_whole(folder):
            return read(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _lock(folder):
            if not _is_whole(folder):
                _filled(folder, fill)
            return read(folder)
    except OSError as error:
        if error.filename and folder.parent not in Path(error.filename).parents and os.access(folder.parent, os.W_OK):
            raise  # it is about one of the user's files
        log.warning(
            f"{folder.parent} cannot be written ({error.strerror}), so this is done in memory; set GNN_ASCEND_CACHE"
        )
    return without()


def content_key(*arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for array in (x for x in arrays if x is not None):
        digest.update(f"{array.dtype} {array.shape}".encode())
        for block in disk.blocks(array):
            digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()


def _arrays(folder: Path) -> disk.Columns:
    names = json.loads((folder / _MANIFEST).read_bytes())
    return {name.removesuffix(".npy"): disk.mapped(folder / name) for name in names if name != _MARK}


def found_arrays(key: Any) -> disk.Columns | None:
    """What `cached_arrays` would give without building it."""
    with suppress(OSError):
        return _arrays(_folder(key)) if _limit() and _is_whole(_folder(key)) else None
    return None


def cached_arrays(key: Any, build: Callable[[], disk.Columns]) -> disk.Columns:
    def fill(folder: Path) -> None:
        for name, array in build().items():
            save_array(folder / f"{name}.npy", array)

    return cached(key, fill, _arrays, build)
