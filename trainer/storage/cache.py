"""A cache on disk for results that are costly to make, such as a dataset that has been read and split.

Each entry is a folder, named by the hash of a key that holds all that the result depends on. Ranks and the trials of
a sweep memory-map the same entry's arrays, so a host holds them once.
"""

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
from trainer.storage.data import file_digests, require_intact, save_array

T = TypeVar("T")
LIMIT_VARIABLE = "GNN_ASCEND_CACHE_GB"  # the environment variable with the cache's size limit; 0 turns the cache off
DEFAULT_LIMIT_GB = 50
MIN_CACHED_EDGES = (
    2**20
)  # what is derived from fewer pairs or edges than this is quick to make again, and is not cached
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}")
_MARKER = ".made-by-gnn-ascend"  # an empty file that shows that the cache may remove the folder
# Lists each file's SHA-256. It is written last, so it shows that an entry is complete. Its modification time is
# that of the entry's last use.
_MANIFEST = "manifest.json"


def _limit_bytes() -> float:
    try:
        return 1e9 * float(os.environ.get(LIMIT_VARIABLE, DEFAULT_LIMIT_GB))
    except ValueError:
        raise InputError(
            f"{LIMIT_VARIABLE} must be a number of gigabytes, got {os.environ[LIMIT_VARIABLE]!r}"
        ) from None


def _entry_folder(key: Any) -> Path:
    digest = hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()
    return cache_folder("prepared") / digest[:32]


@contextmanager
def _locked(folder: Path, timeout: float = -1) -> Iterator[None]:
    """Hold an entry's lock for the block. The system frees the lock however a process ends.

    `timeout` is the longest wait in seconds, after which filelock.Timeout is raised. By default there is no limit.
    """
    lock_file = folder.with_suffix(".lock")
    while True:
        with filelock.FileLock(lock_file, timeout):
            # Each holder removes the file when it is done. A process that waited may so have locked a removed file,
            # which excludes nobody, and must start again.
            if lock_file.exists():
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock_file.unlink()
                return


def _is_entry(folder: Path) -> bool:
    """Return whether the cache made this folder. The user may keep anything else beside the entries."""
    if not _ENTRY_NAME.fullmatch(folder.name) or folder.is_symlink():
        return False
    with suppress(OSError, ValueError, AttributeError, TypeError):
        if (folder / _MARKER).exists():
            return True
        # Earlier releases wrote no marker. Their entries have a manifest with a SHA-256 (64 digits) for every file.
        digests = json.loads((folder / _MANIFEST).read_bytes())
        lists_every_file = digests.keys() == set(os.listdir(folder)) - {_MANIFEST}
        return lists_every_file and {len(digest) for digest in digests.values()} == {64}
    return False


def _is_intact(folder: Path) -> bool:
    """Return whether an entry is complete and matches its digests. If so, record that it was used now."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if not isinstance(manifest, dict) or set(manifest) != {file.name for file in folder.iterdir()} - {_MANIFEST}:
            return False
        require_intact(folder, manifest)
    except (OSError, ValueError, InputError):
        return False
    with suppress(OSError):  # the cache may be read-only
        (folder / _MANIFEST).touch()
    return bool(manifest)


def _list_entries(root: Path) -> list[tuple[float, int, Path]]:
    """Return each entry's time of last use, its size in bytes and its folder. The time is 0 if it is incomplete."""
    entries = []
    for folder in filter(_is_entry, root.iterdir()):
        with suppress(OSError):
            manifest = folder / _MANIFEST
            last_used = manifest.stat().st_mtime if manifest.exists() else 0
            size = sum(file.stat().st_size for file in folder.iterdir())
            entries.append((last_used, size, folder))
    return entries


def _evict(keep: Path) -> None:
    """Remove what killed jobs left, and then the least recently used entries until the cache is within its limit.

    The entry `keep` stays. A process that has mapped a removed file can go on reading it.
    """
    entries = _list_entries(keep.parent)
    for lock_file in keep.parent.glob("*.lock"):
        if _ENTRY_NAME.fullmatch(lock_file.stem) and lock_file.stem != keep.name:
            with suppress(filelock.Timeout), _locked(lock_file, timeout=0):
                pass  # releasing a lock removes its file
    excess = sum(size for _, size, _ in entries) - _limit_bytes()
    for last_used, size, folder in sorted(entries):
        was_incomplete = not last_used
        if folder != keep and (excess > 0 or was_incomplete):
            with suppress(filelock.Timeout), _locked(folder, timeout=0):
                if was_incomplete and (folder / _MANIFEST).exists():
                    continue  # another process has just completed it
                shutil.rmtree(folder, ignore_errors=True)
                excess -= size


def _make_entry(folder: Path, fill: Callable[[Path], None]) -> None:
    """Make the entry anew, with the files that `fill` writes. The caller holds the entry's lock."""
    if (folder / _MANIFEST).exists():
        log.warning(f"{folder} was damaged, so it is made again")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / _MARKER).touch()
    try:
        fill(folder)
        (folder / _MANIFEST).write_text(json.dumps(file_digests(folder, os.listdir(folder))))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    _evict(keep=folder)


def cached(key: Any, fill: Callable[[Path], None], read: Callable[[Path], T], without: Callable[[], T]) -> T:
    """Return a result from the cache on disk, and first make its entry if that is missing or damaged.

    If several processes ask at once, one makes the entry and the others wait.

    Args:
        key: All that the result depends on. Its JSON form is hashed to name the entry.
        fill: Computes the result and writes it as files into the folder that it is given.
        read: Returns the result from a folder that `fill` has written.
        without: Computes the result in memory. It is used if the cache is turned off or cannot be written.
    """
    if not _limit_bytes():
        return without()
    folder = _entry_folder(key)
    root = folder.parent
    try:
        if _is_intact(folder):
            return read(folder)
        root.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            if not _is_intact(folder):  # another process may have made it while this one waited
                _make_entry(folder, fill)
            return read(folder)
    except OSError as error:
        if error.filename and root not in Path(error.filename).parents and os.access(root, os.W_OK):
            raise  # the error is about one of the user's files, and not about the cache
        log.warning(f"{root} cannot be written ({error.strerror}), so this is done in memory; set GNN_ASCEND_CACHE")
    return without()


def content_key(*arrays: np.ndarray | None) -> str:
    """Return the SHA-256 of the arrays' types, shapes and values, for use in a cache key. None is skipped."""
    digest = hashlib.sha256()
    for array in arrays:
        if array is None:
            continue
        digest.update(f"{array.dtype} {array.shape}".encode())
        for block in disk.blocks(array):
            digest.update(np.ascontiguousarray(block).data)
    return digest.hexdigest()


def _map_arrays(folder: Path) -> disk.Columns:
    file_names = json.loads((folder / _MANIFEST).read_bytes())
    return {name.removesuffix(".npy"): disk.map_file(folder / name) for name in file_names if name != _MARKER}


def lookup_arrays(key: Any) -> disk.Columns | None:
    """Return the memory-mapped arrays that `cached_arrays` has stored under `key`, or None if the cache lacks them."""
    with suppress(OSError):
        if _limit_bytes() and _is_intact(_entry_folder(key)):
            return _map_arrays(_entry_folder(key))
    return None


def cached_arrays(key: Any, build: Callable[[], disk.Columns]) -> disk.Columns:
    """Return named arrays, memory-mapped from the cache on disk. If the cache lacks them, `build` makes them first.

    `key` holds all that the arrays depend on. If the cache cannot be used, `build`'s own result is returned.
    """

    def fill(folder: Path) -> None:
        for name, array in build().items():
            save_array(folder / f"{name}.npy", array)

    return cached(key, fill, _map_arrays, build)
