"""Read a table of any length by `read_table`'s rules. Only distinct cells and times stay in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_ascend.data import disk
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables.cells import encodable, encoded, rarely_repeats
from gnn_ascend.data.tables.columns import Column, TextFormat, locate
from gnn_ascend.data.tables.memory import InMemory
from gnn_ascend.data.tables.reader import (
    Table,
    distinct_names,
    existing,
    located_table,
    log_reading,
    missing_marks,
    open_rows,
    warn_of_empty_cells,
)
from gnn_ascend.data.tables.rows import Batch, united
from gnn_ascend.errors import InputError


class _Cells:
    """A column's distinct cells so far, with the first line and the number of rows of each.

    Times that rarely repeat are kept as they come.
    """

    def __init__(self, kind: str) -> None:
        self.kind, self.merges = kind, True
        self.known: list[pa.Array] = []
        self.lines, self.counts = np.empty(0, np.int64), np.empty(0, np.int64)

    @property
    def rows_each(self) -> np.ndarray | None:
        """The number of rows of each known cell, or None if each has one."""
        return self.counts if self.merges else None

    def encode(self, cells: pa.ChunkedArray, lines: np.ndarray) -> np.ndarray:
        before = len(self.lines)
        self.merges &= bool(before) or self.kind != "time" or not rarely_repeats(cells)
        if not self.merges:
            self.known += encodable(cells).chunks
            self.lines = np.concatenate([self.lines, lines])
            return np.arange(before, len(self.lines), dtype=np.int64)
        known, codes = encoded(pa.chunked_array([*self.known, *encodable(cells).chunks]))
        self.known, codes = [known], codes[before:]
        firsts = np.maximum.accumulate(codes).searchsorted(np.arange(before, len(known), dtype=codes.dtype))
        self.lines = np.concatenate([self.lines, lines[firsts]])
        self.counts = np.bincount(codes, minlength=len(known)) + np.pad(self.counts, (0, len(firsts)))
        return codes


@dataclass
class Scan:
    table: Table  # its columns have a value for each distinct cell. A row is dropped where an id's is -1
    partitions: disk.Partitions
    count: int  # of the partitions

    def batches(self) -> Iterator[disk.Columns]:
        """The rows in the file's order, by role: codes among the ids' names, numbers, and times or NaN."""
        columns = self.table.columns
        for partition in range(self.count):
            cells = self.partitions.read(partition).items()
            rows = {role: getattr(columns[role], "codes", columns[role]).take(codes) for role, codes in cells}
            kept = np.logical_and.reduce([x >= 0 for role, x in rows.items() if isinstance(columns[role], Labels)])
            yield rows if kept.all() else {role: x[kept] for role, x in rows.items()}


def _gathered(batches: Iterator[Batch], columns: Sequence[_Cells]) -> Iterator[Batch]:
    """Each batch looks all known cells up again, so it must be several times as long as they are many."""
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        if (rows := rows + len(batch[1])) >= max(disk.BLOCK, *(2 * len(x.lines) for x in columns if x.merges)):
            yield united(held)
            held, rows = [], 0
    if rows:
        yield united(held)


def scan_table(path: str | InMemory, columns: Sequence[Column], form: TextFormat, folder: Path | None) -> Scan:
    """Of ids, numbers and times. The rows' codes go into files under `folder`."""
    kinds, partitions, count, place = {x.role: x.kind for x in columns}, disk.Partitions(folder), 0, existing(path)
    with open_rows(place, columns, form, ()) as source, ThreadPoolExecutor(len(columns)) as pool:
        places, header = (
            locate(place, columns, source.header, source.width, False, source.usual),
            distinct_names(source),
        )
        found, pending = {role: _Cells(kind) for role, kind in kinds.items() if role in places}, dict[str, Future]()

        def store_pending() -> None:
            if pending:
                partitions.add(count - 1, **{role: codes.result() for role, codes in pending.items()})

        for cells, lines in _gathered(source.batches([places[role] for role in found]), list(found.values())):
            store_pending()  # the last batch was encoded while this one was parsed
            pending = {role: pool.submit(found[role].encode, x, lines) for role, x in zip(found, cells, strict=True)}
            count += 1
            del cells, lines
        store_pending()
        if not count:
            raise InputError(f"{place} has a header but no rows")
        table = located_table(place, source, places, np.empty(0))
        table.advice["time"] = ". To leave times unread, set dataset.time=none"
        # In a view, a row is one of a column's distinct cells, and its line is the first that has that cell.
        views = {role: replace(table, lines=cells.lines) for role, cells in found.items()}
        present = [column for column in columns if column.role in found]

        def convert(column: Column) -> Any:
            cells = found[column.role]
            return views[column.role].convert(column, pa.chunked_array(cells.known), form, cells.rows_each)

        table.columns.update(zip(found, pool.map(convert, present), strict=True))
    pa.default_memory_pool().release_unused()

    scan = Scan(table, partitions, count)
    rows = sum(partitions.sizes.values())
    marked = []
    for column in present:
        view = views[column.role]
        counts = found[column.role].rows_each
        if column.kind == "id":
            marked += [(column.role, mask) for _, mask in missing_marks(view, column, form, (), True, counts)]
        elif column.kind == "time":
            is_empty = np.isnan(table.columns[column.role])
            if is_empty.all():
                raise InputError(f"{place}: the column {table.names['time']!r} is empty{table.advice['time']}")
            warn_of_empty_cells(view, column.role, is_empty, 1 if counts is None else counts)
    for role, mask in marked:
        table.columns[role].codes[mask] = -1
    if marked:
        rows = _drop_unused(scan)
        if not rows:
            raise InputError(f"{place} has no row with all of its ids")
    log_reading(table, rows, [x for k, x in enumerate(header) if x and k not in places.values()], source.skipped)
    return scan


def _drop_unused(scan: Scan) -> int:
    """The ids that only dropped rows had. Return the number of the other rows."""
    ids = {role: x for role, x in scan.table.columns.items() if isinstance(x, Labels)}
    used, rows = {role: np.zeros(len(x.names) + 1, bool) for role, x in ids.items()}, 0
    for batch in scan.batches():
        rows += len(next(iter(batch.values())))
        for role in ids:
            used[role][batch[role]] = True
    for role, x in ids.items():
        x.names = [x.names[code] for code in np.flatnonzero(used[role]).tolist()]
        x.codes = np.where(used[role], used[role].cumsum() - 1, -1).astype(np.int32)[x.codes]
    return rows
