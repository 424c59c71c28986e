"""Read a table that may be too long for memory, by the same rules as `read_table`.

One pass over the file dictionary-encodes each column but the times, which `time_batches.py` reads.
The distinct cells stay in memory, and each row's codes (indices
among the distinct cells) go to disk. The distinct cells are then converted once, and rows are decoded on demand.
"""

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
from gnn_ascend.data.tables.cells import dictionary_encode, to_encodable
from gnn_ascend.data.tables.columns import Column, TextFormat, locate_columns
from gnn_ascend.data.tables.memory import InMemory
from gnn_ascend.data.tables.reader import (
    Table,
    find_missing_rows,
    headings_without_role,
    log_summary,
    new_table,
    open_rows,
    require_table,
)
from gnn_ascend.data.tables.rows import Batch, concatenate_batches
from gnn_ascend.data.tables.time_batches import TimeBatches
from gnn_ascend.errors import InputError


class _ColumnEncoder:
    """Dictionary-encodes one column batch by batch, so that a cell keeps its code from one batch to the next.

    Attributes:
        chunks: the cell of each code so far.
        first_lines: (codes,) the first line on which each code occurs.
        rows_per_code: (codes,) the number of rows that have each code.
    """

    def __init__(self) -> None:
        self.chunks: list[pa.Array] = []
        self.first_lines = np.empty(0, np.int64)
        self.rows_per_code = np.empty(0, np.int64)

    def encode(self, cells: pa.ChunkedArray, lines: np.ndarray) -> np.ndarray:
        """Return the (rows,) codes of the next batch's cells. A cell that no earlier batch had gets a new code."""
        num_known = len(self.first_lines)
        # Codes follow the order of first appearance, so the known cells keep theirs if they are encoded first.
        distinct_cells, codes = dictionary_encode(pa.chunked_array([*self.chunks, *to_encodable(cells).chunks]))
        self.chunks = [distinct_cells]
        codes = codes[num_known:]
        # For the same reason, a new code first occurs where the running maximum of the codes reaches it.
        num_codes = len(distinct_cells)
        first_rows = np.maximum.accumulate(codes).searchsorted(np.arange(num_known, num_codes, dtype=codes.dtype))
        self.first_lines = np.concatenate([self.first_lines, lines[first_rows]])
        earlier_counts = np.pad(self.rows_per_code, (0, len(first_rows)))
        self.rows_per_code = earlier_counts + np.bincount(codes, minlength=num_codes)
        return codes


@dataclass
class Scan:
    """A table that was read out of core: its converted distinct cells in memory, and its rows' codes on disk.

    Columns are known by their roles, such as "user" or "time". A row's code in a column is the index of its cell among
    that column's distinct cells. `batches()` decodes the rows.

    Attributes:
        table: has, in each column but the times, one value for each distinct cell, and not for each row. In a
            column of ids, the code -1 marks a cell that stands for no id.
        partitions: for each batch of rows, numbered from 0, each role's (rows,) indices into that column of `table`.
        count: the number of partitions.
        times: each partition's times, or None if no times were read.
    """

    table: Table
    partitions: disk.Partitions
    count: int
    times: TimeBatches | None

    def batches(self) -> Iterator[disk.Columns]:
        """Yield the table's rows in file order, in batches such as {"user": ..., "item": ..., "time": ...}.

        Each value is a (rows,) array. An id is an index into `table.columns[key].names`, the column's distinct ids.
        Numbers and times are floats, and an empty time is NaN. Rows that lack an id are left out.
        """
        for partition in range(self.count):
            rows = {}
            has_id = []
            for role, cell_indices in self.partitions.read(partition).items():
                values = self.table.columns[role]
                if isinstance(values, Labels):
                    rows[role] = values.codes.take(cell_indices)
                    has_id.append(rows[role] >= 0)
                else:
                    rows[role] = values.take(cell_indices)
            if self.times is not None:
                rows["time"] = self.times.times(partition)
            is_kept = np.logical_and.reduce(has_id)
            del has_id  # or the masks would stay in memory while the caller works
            if not is_kept.all():
                rows = {role: values[is_kept] for role, values in rows.items()}
            yield rows


def _merge_small_batches(batches: Iterator[Batch], encoders: Sequence[_ColumnEncoder]) -> Iterator[Batch]:
    """Join consecutive batches until they have `disk.BLOCK` rows, and twice as many as any encoder has known cells.

    Encoding a batch hashes all known cells again. With batches that long, the total time stays linear in the rows.
    """
    waiting = []
    num_rows = 0
    for cells, lines in batches:
        waiting.append((cells, lines))
        num_rows += len(lines)
        most_known = max((len(encoder.first_lines) for encoder in encoders), default=0)
        if num_rows >= max(disk.BLOCK, 2 * most_known):
            yield concatenate_batches(waiting)
            waiting = []
            num_rows = 0
    if num_rows:
        yield concatenate_batches(waiting)


def _encode_rows(
    batches: Iterator[Batch],
    encoders: dict[str, _ColumnEncoder],
    times: TimeBatches | None,
    partitions: disk.Partitions,
    pool: ThreadPoolExecutor,
) -> int:
    """Encode every batch, store its codes as the next partition, and return the number of partitions.

    The pool encodes one batch, a thread to a column, while this thread parses the next. With `times`, a batch's last
    column goes there.
    """
    num_batches = 0
    pending_codes: dict[str, Future] = {}

    def store_pending_codes() -> None:
        if pending_codes:
            partitions.add(num_batches - 1, **{role: codes.result() for role, codes in pending_codes.items()})

    for columns, lines in _merge_small_batches(batches, list(encoders.values())):
        if times is not None:
            times.add(columns.pop(), lines)
        store_pending_codes()
        pending_codes = {
            role: pool.submit(encoders[role].encode, cells, lines)
            for role, cells in zip(encoders, columns, strict=True)
        }
        num_batches += 1
        del columns, lines  # so that they are not held while the next batch is parsed
    store_pending_codes()
    return num_batches


def _view_by_distinct_cell(table: Table, encoder: _ColumnEncoder) -> Table:
    """Return a view of the table in which a row is one of a column's distinct cells, on the first line that has it.

    Messages then name the right line. The view shares the table's `columns` and `schema`.
    """
    return replace(table, lines=encoder.first_lines)


def scan_table(path: str | InMemory, columns: Sequence[Column], form: TextFormat, folder: Path | None) -> Scan:
    """Read the wanted columns of a table of any length in one pass, keeping only their distinct cells in memory.

    Args:
        path: a text file such as CSV, a Parquet file or folder, JSON Lines, Matrix Market, or a table in memory.
        columns: the wanted columns, each with its role (what it holds, such as "user" or "time").
        form: the settings for reading text, such as the separator, the header and the encoding.
        folder: where the rows are stored in encoded form. With None they stay in memory.

    Returns:
        A `Scan`, whose `batches()` yields the converted rows as dicts of arrays by role, any number of times.

    Raises:
        InputError: if a required column is absent, a cell cannot be read, or no row is left.
    """
    partitions = disk.Partitions(folder)
    table_path = require_table(path)
    with open_rows(table_path, columns, form, ids=()) as source, ThreadPoolExecutor(len(columns)) as pool:
        positions = locate_columns(
            table_path, columns, source.header, source.width, by_order=False, default_roles=source.default_roles
        )
        encoded_columns = [column for column in columns if column.role in positions and column.kind != "time"]
        time_columns = [column for column in columns if column.role in positions and column.kind == "time"]
        encoders = {column.role: _ColumnEncoder() for column in encoded_columns}
        times = TimeBatches(folder) if time_columns else None
        batches = source.batches([positions[column.role] for column in encoded_columns + time_columns])
        num_partitions = _encode_rows(batches, encoders, times, partitions, pool)
        if not num_partitions:
            raise InputError(f"{table_path} has a header but no rows")

        table = new_table(table_path, source, positions, lines=np.empty(0))
        table.advice["time"] = ". To leave times unread, set dataset.time=none"

        def convert(column: Column) -> Any:
            encoder = encoders[column.role]
            view = _view_by_distinct_cell(table, encoder)
            return view.convert(column, pa.chunked_array(encoder.chunks), form)

        converted = pool.map(convert, encoded_columns)
        if times is not None:
            times.convert(table, time_columns[0], form)
        table.columns.update(zip(encoders, converted, strict=True))
    pa.default_memory_pool().release_unused()

    scan = Scan(table, partitions, num_partitions, times)
    num_rows = sum(partitions.sizes.values())
    has_missing_ids = _mark_missing_ids(table, encoded_columns, encoders, form)
    if has_missing_ids:
        num_rows = _drop_unused_ids(scan)
        if not num_rows:
            raise InputError(f"{table_path} has no row with all of its ids")
    unused_headings = list(headings_without_role(source, positions).values())
    log_summary(table, num_rows, unused_headings, source.num_skipped)
    return scan


def _mark_missing_ids(
    table: Table, columns: Sequence[Column], encoders: dict[str, _ColumnEncoder], form: TextFormat
) -> bool:
    """Warn of missing ids, and give each the code -1. Return whether any id is missing."""
    missing_ids = []
    for column in columns:
        encoder = encoders[column.role]
        view = _view_by_distinct_cell(table, encoder)
        counts = encoder.rows_per_code
        if column.kind == "id":
            for _, is_missing in find_missing_rows(view, column, form, ids=(), may_skip=True, counts=counts):
                missing_ids.append((column.role, is_missing))
    for role, is_missing in missing_ids:
        table.columns[role].codes[is_missing] = -1
    return bool(missing_ids)


def _drop_unused_ids(scan: Scan) -> int:
    """Remove the ids that occur only in skipped rows, and renumber the rest. Return the number of kept rows."""
    id_columns = {role: values for role, values in scan.table.columns.items() if isinstance(values, Labels)}
    # The extra last entry is never used, so the code -1 looks it up and stays -1.
    is_used = {role: np.zeros(len(ids.names) + 1, bool) for role, ids in id_columns.items()}
    num_rows = 0
    for batch in scan.batches():
        num_rows += len(next(iter(batch.values())))
        for role in id_columns:
            is_used[role][batch[role]] = True
    for role, ids in id_columns.items():
        ids.names = [ids.names[code] for code in np.flatnonzero(is_used[role]).tolist()]
        new_codes = np.where(is_used[role], is_used[role].cumsum() - 1, -1).astype(np.int32)
        ids.codes = new_codes[ids.codes]
    return num_rows
