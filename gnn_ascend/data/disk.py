"""Arrays that stay on disk: mapped into memory, passed over in blocks, or partitioned between passes."""

from __future__ import annotations

import mmap
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

BLOCK = 2**21  # rows held at a time
Columns = dict[str, np.ndarray]
_ours: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()  # those that `mapped` made


def mapped(path: Any, **layout: Any) -> np.ndarray:
    """A .npy file, or with `np.memmap`'s `layout` any other. Processes on one host share its pages."""
    array = np.memmap(path, mode="c", **layout) if layout else np.load(path, mmap_mode="c")
    if isinstance(array.base, mmap.mmap):
        _ours.add(array.base)
    return np.asarray(array)


def _mapping(array: Any) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) and array in _ours else None


def is_mapped(array: np.ndarray) -> bool:
    return _mapping(array) is not None


def release(*arrays: np.ndarray) -> None:
    """Free the memory of those `mapped` arrays, or of all mapped files. Their pages come back on the next use.

    A page that was written to exists only in memory, so it is kept.
    """
    if not arrays:
        for mapping in list(_ours):
            _drop_unwritten_pages(mapping, 0, len(mapping))
    for array in arrays:
        owner = _mapping(array)
        if owner is not None and array.size:
            first_element = array.ctypes.data - _address(owner)
            extents = (np.array(array.shape) - 1) * array.strides  # in bytes; negative along a reversed axis
            start = first_element + int(extents.clip(max=0).sum())
            stop = first_element + int(extents.clip(min=0).sum()) + array.itemsize
            _drop_unwritten_pages(owner, start, stop)


def _address(mapping: mmap.mmap) -> int:
    return np.frombuffer(mapping, np.uint8).ctypes.data


def _drop_unwritten_pages(mapping: mmap.mmap, start: int, stop: int) -> None:
    """Drop the pages that hold those bytes of the mapping, except written ones.

    Only Linux tells which those are. Elsewhere nothing is dropped, and the system frees pages when it needs them.
    """
    first_page = start // mmap.PAGESIZE
    pages = -(-stop // mmap.PAGESIZE) - first_page
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            pagemap.seek(8 * (_address(mapping) // mmap.PAGESIZE + first_page))
            entries = np.frombuffer(pagemap.read(8 * pages), np.uint64)
    except OSError:
        return
    # The top three bits of a page's entry say that it is in memory, that it is in swap, and that it is the file's.
    flags = entries >> np.uint64(61)
    is_written = (flags != 0) & (flags % 2 == 0)
    edges = np.flatnonzero(np.diff(is_written, prepend=True, append=True)) + first_page
    for first, end in edges.reshape(-1, 2).tolist():
        mapping.madvise(mmap.MADV_DONTNEED, first * mmap.PAGESIZE, (end - first) * mmap.PAGESIZE)


def blocks(array: np.ndarray, overlap: int = 0) -> Iterator[np.ndarray]:
    """Yield the array's rows a block at a time, and release each block after its use. Blocks share `overlap` rows."""
    step = max(1, 2 * BLOCK // max(2, array[:1].size))
    for start in range(0, len(array), step):
        yield array[start : start + step + overlap]
        release(array[start : start + step + overlap])


def save_blocks(path: Path, parts: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> None:
    """One .npy file of that shape."""
    with path.open("wb") as file:
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts:
            file.write(np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8).data)


class Partitions:
    """Named partitions of rows. They lie in files under `folder`, or in memory without one."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder and Path(tempfile.mkdtemp(dir=folder))
        self.sizes: dict[object, int] = defaultdict(int)
        self._parts: dict[object, dict[str, list[np.ndarray]]] = defaultdict(dict)  # on disk, only an empty one

    def _file(self, partition: object, column: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{partition} {column}"

    def add(self, partition: object, **columns: np.ndarray) -> None:
        self.sizes[partition] += len(next(iter(columns.values())))
        for name, values in columns.items():
            if self.folder is None:
                self._parts[partition].setdefault(name, []).append(values)
                continue
            self._parts[partition][name] = [values[:0].copy()]
            with self._file(partition, name).open("ab") as file:
                file.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)

    def column(self, partition: object, name: str) -> np.ndarray:
        first, *others = parts = self._parts[partition][name]
        if self.folder is not None:
            return np.fromfile(self._file(partition, name), first.dtype).reshape(-1, *first.shape[1:])
        parts[:] = [np.concatenate(parts) if others else first]
        return parts[0]

    def read(self, partition: object) -> Columns:
        return {name: self.column(partition, name) for name in self._parts[partition]}

    def take(self, partition: object) -> Columns:
        """Read it, and remove it."""
        columns = self.read(partition)
        for name in self._parts.pop(partition):
            if self.folder is not None:
                self._file(partition, name).unlink()
        self.sizes[partition] = 0
        return columns

    def joined(self, partitions: Iterable[object], name: str) -> np.ndarray:
        """One column of those partitions, end to end. It takes them."""
        partitions = list(partitions)
        first, parts = self._parts[partitions[0]][name][0][:0], (self.take(partition)[name] for partition in partitions)
        if self.folder is None:
            return np.concatenate(list(parts))
        path = self._file(partitions[0], f"{name}.npy")
        save_blocks(
            path, parts, (sum(self.sizes[partition] for partition in partitions), *first.shape[1:]), first.dtype
        )
        return mapped(path)
