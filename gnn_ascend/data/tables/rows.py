"""The interface through which the reader gets rows, whatever the table's format."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gnn_ascend.data import disk
from gnn_ascend.errors import InputError

# Consecutive rows of a table: the cells of each requested column, and (rows,) each row's line number for messages.
Batch = tuple[list[pa.ChunkedArray], np.ndarray]


@dataclass
class RowSource:
    """An open table of any format, from which chosen columns are read in batches of rows.

    Attributes:
        header: the columns' headings, or None if the table has no header.
        width: the number of columns.
        batches: takes the positions of the wanted columns, and yields their cells. It yields at least one batch,
            which may be empty, so that the columns' types are always known.
        unit: what messages call a row's number, such as "line" or "row".
        default_roles: the roles of the first columns, if a table with no header has a well-known layout.
        num_skipped: the number of rows that are not data, such as comments. It is final after the last batch.
        two_sided: whether the file declares a bipartite graph, whose two id columns number different things.
    """

    header: list[str] | None
    width: int
    batches: Callable[[Sequence[int]], Iterator[Batch]]
    unit: str = "line"
    default_roles: Sequence[str] = ()
    num_skipped: int = 0
    two_sided: bool = False


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Join batches of a table's rows end to end into one batch, without copying their cells.

    A batch is a tuple of a list with an Arrow array for each column, and the (rows,) line number of each row.
    """
    columns = []
    for pieces in zip(*(cells for cells, _ in batches), strict=True):
        chunks = [chunk for piece in pieces for chunk in piece.chunks]
        columns.append(pa.chunked_array(chunks, pieces[0].type))
    return columns, np.concatenate([lines for _, lines in batches])


def slice_into_batches(table: pa.Table, positions: Sequence[int], first_line: int) -> Iterator[Batch]:
    """Yield chosen columns of an Arrow table in batches of `disk.BLOCK` (2^21) rows. An empty table gives one batch.

    Args:
        positions: the positions, from 0, of the columns to yield.
        first_line: the number that messages give to the table's first row.

    Yields:
        A list with the batch's cells of each chosen column, and the (rows,) number of each row.
    """
    for start in range(0, max(len(table), 1), disk.BLOCK):
        part = table.slice(start, disk.BLOCK)
        yield [part.column(position) for position in positions], first_line + start + np.arange(len(part))


class BadCell(Exception):
    """Raised as `BadCell(row, problem)` for a cell that cannot be read, by code that knows a column but not its file.

    `row` is the cell's index in the column, and `problem` ends a sentence, such as "is empty".
    `Table.locating_bad_cells` turns this error into an InputError with the file and the line.
    """


class EmptyFile(InputError):
    """Raised for a text file that has no rows, and not even a header."""
