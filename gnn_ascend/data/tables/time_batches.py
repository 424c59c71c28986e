"""Read a long column of times a batch at a time, in the one way that a sample of the whole column decides.

Times seldom repeat, so their distinct cells would not fit in memory as ids do.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnn_ascend.data import disk
from gnn_ascend.data.tables.cells import to_encodable
from gnn_ascend.data.tables.columns import Column, TextFormat
from gnn_ascend.data.tables.reader import Table, warn_of_empty_cells
from gnn_ascend.errors import InputError

SAMPLED_PER_BLOCK = 2**14  # of every `disk.BLOCK` rows
MAX_SAMPLE = 2**16


class TimeBatches:
    """Collects the batches of a column of times, and converts them once the column's end has been seen.

    Args:
        folder: where to keep the cells and the times as files. None keeps them in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = None if folder is None else Path(tempfile.mkdtemp(dir=folder))
        self._unconverted: list[pa.Table | Path] = []  # each has the columns "cell" and "line"
        self._samples: list[pa.Table] = []
        self._times = disk.Partitions(folder)
        self._dtype = np.dtype(np.float64)  # a long double, if any batch needs that

    def add(self, cells: pa.ChunkedArray, lines: np.ndarray) -> None:
        """Keep the next batch's cells, with their (rows,) line numbers for messages."""
        batch = pa.table({"cell": to_encodable(cells), "line": lines})
        self._samples.append(_every_nth(batch, disk.BLOCK // SAMPLED_PER_BLOCK))
        if self._folder is None:
            self._unconverted.append(batch)
            return
        path = self._folder / f"{len(self._unconverted)}.arrow"
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_table(batch)
        self._unconverted.append(path)

    def _take_unconverted(self) -> Iterator[pa.Table]:
        """Yield the batches in order, and free each one's memory or file."""
        while self._unconverted:
            batch = self._unconverted.pop(0)
            if isinstance(batch, Path):
                path = batch
                with pa.OSFile(str(path)) as file:
                    batch = pa.ipc.open_stream(file).read_all()
                path.unlink()
            yield batch

    def convert(self, table: Table, column: Column, form: TextFormat) -> None:
        """Convert all batches, record in the table's schema how the times are written, and warn of empty cells.

        Args:
            table: the table that the column belongs to, which messages name.
            column: describes the column.
            form: the user's settings, such as `day_first` and `time_unit`.

        Raises:
            InputError: for a cell that is no time or is ambiguous, with its line, or if all cells are empty.
        """

        def read(rows: pa.Table, like: Column) -> np.ndarray:
            times: np.ndarray = replace(table, lines=rows["line"].to_numpy()).convert(like, rows["cell"], form)
            return times

        sample = pa.concat_tables(self._samples)
        self._samples = []
        if len(self._unconverted) == 1:
            sample = sample[:0]
        else:
            sample = _every_nth(sample, len(sample) // MAX_SAMPLE)
            read(sample, column)
            column = replace(column, schema=table.schema)

        empty_lines = []
        for number, batch in enumerate(self._take_unconverted()):
            # Beside the sample, even a short batch of odd cells is read as the column's other cells are.
            times = read(pa.concat_tables([batch, sample]), column)[: len(batch)]
            self._times.add(number, times=times)
            self._dtype = np.promote_types(self._dtype, times.dtype)
            empty_lines.append(batch["line"].to_numpy()[np.isnan(times)])
        lines = np.concatenate(empty_lines)
        if len(lines) == sum(self._times.sizes.values()):
            raise InputError(f"{table.path}: the column {table.names['time']!r} is empty{table.advice['time']}")
        warn_of_empty_cells(replace(table, lines=lines), column.role, np.ones(len(lines), bool))

    def times(self, number: int) -> np.ndarray:
        """Return the (rows,) times of the batch with that number from 0, with NaN for an empty cell."""
        return self._times.column(number, "times").astype(self._dtype, copy=False)


def _every_nth(rows: pa.Table, stride: int) -> pa.Table:
    return rows.take(np.arange(0, len(rows), max(stride, 1)))
