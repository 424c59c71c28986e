"""Handle arrays that may not fit in memory: map them from files, walk them in blocks, or store them in partitions."""

from __future__ import annotations

import mmap
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

BLOCK = 2**21  # the number of rows that are held in memory at a time
Columns = dict[str, np.ndarray]  # a batch of rows: arrays of equal length, by column name

# The live memory maps that `map_file` has made. Any other map is the user's, and its pages are left alone.
_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_PAGEMAP_ENTRY_BYTES = 8


def map_file(path: Any, **layout: Any) -> np.ndarray:
    """Memory-map a file as an array, copy-on-write: writes never reach the file, and processes share unwritten pages.

    Args:
        path: the path of a .npy file. With `layout`, the path or the open file of raw values with no header.
        layout: `np.memmap`'s arguments for a raw file, such as `dtype` and `shape`.
    """
    if layout:
        array = np.memmap(path, mode="c", **layout)
    else:
        array = np.load(path, mmap_mode="c")
    if isinstance(array.base, mmap.mmap):
        _mappings.add(array.base)
    return np.asarray(array)


def _mapping_of(array: np.ndarray) -> mmap.mmap | None:
    """Return the memory map from `map_file` that the array is a view of, or None."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and owner in _mappings:
        return owner
    return None


def is_mapped(array: np.ndarray) -> bool:
    """Return whether the array is a view of a file that `disk.map_file` has memory-mapped."""
    return _mapping_of(array) is not None


def release(*arrays: np.ndarray) -> None:
    """Free the memory that these memory-mapped arrays occupy, or with no arguments that of all files from `map_file`.

    The arrays stay valid: their pages are read again on the next use. A page that was written to exists only in memory,
    so it is kept. An array that is not from `map_file` is ignored.
    """
    if not arrays:
        for whole_mapping in list(_mappings):
            _drop_unwritten_pages(whole_mapping, 0, len(whole_mapping))
    for array in arrays:
        mapping = _mapping_of(array)
        if mapping is not None and array.size:
            first_element = array.ctypes.data - _address(mapping)
            extents = (np.array(array.shape) - 1) * array.strides  # in bytes; negative along a reversed axis
            start = first_element + int(extents.clip(max=0).sum())
            stop = first_element + int(extents.clip(min=0).sum()) + array.itemsize
            _drop_unwritten_pages(mapping, start, stop)


def _address(mapping: mmap.mmap) -> int:
    return np.frombuffer(mapping, np.uint8).ctypes.data


def _drop_unwritten_pages(mapping: mmap.mmap, start: int, stop: int) -> None:
    """Drop the pages that hold the mapping's bytes from `start` to `stop`, except written ones.

    Only Linux tells which those are. Elsewhere nothing is dropped, and the system frees pages when it needs them.
    """
    first_page = start // mmap.PAGESIZE
    end_page = (stop + mmap.PAGESIZE - 1) // mmap.PAGESIZE
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            pagemap.seek(_PAGEMAP_ENTRY_BYTES * (_address(mapping) // mmap.PAGESIZE + first_page))
            entries = np.frombuffer(pagemap.read(_PAGEMAP_ENTRY_BYTES * (end_page - first_page)), np.uint64)
    except OSError:
        return
    # The top three bits of a page's entry say that it is in memory, that it is in swap, and that it is the file's.
    flags = entries >> np.uint64(61)
    is_written = (flags != 0) & (flags % 2 == 0)
    # With a written page imagined at each end, the changes alternate between the start and the end of an unwritten run.
    run_edges = np.flatnonzero(np.diff(is_written, prepend=True, append=True)) + first_page
    for run_start, run_end in run_edges.reshape(-1, 2).tolist():
        mapping.madvise(mmap.MADV_DONTNEED, run_start * mmap.PAGESIZE, (run_end - run_start) * mmap.PAGESIZE)


def blocks(array: np.ndarray, overlap: int = 0) -> Iterator[np.ndarray]:
    """Yield an array in consecutive blocks of rows, as views. A memory-mapped block's memory is freed after its use.

    A block has `BLOCK` (2^21) rows. If a row has over two values, a block has about 2 * `BLOCK` values instead.

    Args:
        overlap: how many rows each block extends into the next block. 1 lets a caller compare all adjacent rows.
    """
    # A block has `BLOCK` rows of one or two values. Of wider rows it has fewer, so that its size stays the same.
    values_per_row = array[:1].size
    rows_per_block = max(1, 2 * BLOCK // max(2, values_per_row))
    for start in range(0, len(array), rows_per_block):
        block = array[start : start + rows_per_block + overlap]
        yield block
        release(block)


def _write_raw(file: BinaryIO, array: np.ndarray, dtype: np.dtype | None = None) -> None:
    """Write the array's values in row-major order, with no header."""
    file.write(np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data)


def save_blocks(path: Path, parts: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Write arrays end to end as one .npy file, holding only one of them in memory at a time.

    Args:
        path: the file to write.
        parts: the arrays, in order, which are joined along their first axis.
        shape, dtype: those of the whole array in the file. The parts' rows must add up to `shape[0]`.
    """
    with path.open("wb") as file:
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts:
            _write_raw(file, part, dtype)


class Partitions:
    """Temporary storage for rows in groups (partitions), each of which is appended to bit by bit and read back whole.

    A partition is known by any hashable key, and holds named columns of equal length.

    Args:
        folder: where to make a subfolder with a file for each column of each partition. With None, rows stay in memory.

    Attributes:
        sizes: each partition's number of rows; 0 for a key that has none.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = None if folder is None else Path(tempfile.mkdtemp(dir=folder))
        self.sizes: dict[object, int] = defaultdict(int)
        # partition -> column -> the appended arrays. For a column in a file, one empty array keeps its dtype and shape.
        self._chunks: dict[object, dict[str, list[np.ndarray]]] = defaultdict(dict)

    def _file(self, partition: object, column: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{partition} {column}"

    def add(self, partition: object, **columns: np.ndarray) -> None:
        """Append rows to a partition (a group of rows that is read back whole), creating the partition if it is new.

        Args:
            partition: the group's key, any hashable value, such as 3 or ("test", 3).
            columns: the new rows, as arrays of equal length by column name.
        """
        self.sizes[partition] += len(next(iter(columns.values())))
        for name, values in columns.items():
            if self.folder is None:
                self._chunks[partition].setdefault(name, []).append(values)
            else:
                self._chunks[partition][name] = [values[:0].copy()]  # a view would keep all of `values` alive
                with self._file(partition, name).open("ab") as file:
                    _write_raw(file, values)

    def column(self, partition: object, name: str) -> np.ndarray:
        """Return one column of a partition (a stored group of rows) in memory, with its rows in the order of adding.

        Args:
            partition: the key under which the rows were added.
            name: the column's name.
        """
        chunks = self._chunks[partition][name]
        if self.folder is not None:
            template = chunks[0]
            return np.fromfile(self._file(partition, name), template.dtype).reshape(-1, *template.shape[1:])
        if len(chunks) > 1:
            chunks[:] = [np.concatenate(chunks)]  # in place, so that the next read need not join them again
        return chunks[0]

    def read(self, partition: object) -> Columns:
        """Return all columns of a partition, by name, as arrays in memory. The partition keeps its rows."""
        return {name: self.column(partition, name) for name in self._chunks[partition]}

    def take(self, partition: object) -> Columns:
        """Remove a partition (a stored group of rows) with its files, and return its rows.

        Args:
            partition: the key under which the rows were added.

        Returns:
            An array in memory for each column, by the column's name.
        """
        columns = self.read(partition)
        del self._chunks[partition]
        if self.folder is not None:
            for name in columns:
                self._file(partition, name).unlink()
        self.sizes[partition] = 0
        return columns

    def take_concatenated(self, partitions: Iterable[object], name: str) -> np.ndarray:
        """Concatenate the column `name` of several partitions into one array, and delete those partitions.

        If the partitions are in files, the result is a memory-mapped file, and only one partition is read at a time.

        Args:
            partitions: the keys of the partitions (stored groups of rows), in the order in which to join them.
        """
        partitions = list(partitions)
        template = self._chunks[partitions[0]][name][0][:0]
        shape = (sum(self.sizes[partition] for partition in partitions), *template.shape[1:])
        parts = (self.take(partition)[name] for partition in partitions)
        if self.folder is None:
            return np.concatenate(list(parts))
        path = self._file(partitions[0], f"{name}.npy")
        save_blocks(path, parts, shape, template.dtype)
        return map_file(path)
