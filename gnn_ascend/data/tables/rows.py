"""What every kind of file gives the reader."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gnn_ascend.data import disk
from gnn_ascend.errors import InputError

Batch = tuple[list[pa.ChunkedArray], np.ndarray]  # some columns' cells, and each row's line


@dataclass
class Rows:
    header: list[str] | None
    width: int
    batches: Callable[[Sequence[int]], Iterator[Batch]]  # of those columns; there is at least one
    unit: str = "line"
    usual: Sequence[str] = ()  # with no header: the roles of the first columns, where their values tell
    skipped: int = 0  # rows that are no data; whole once it is read
    two_sided: bool = False  # whether the file says that its first two columns number different things


def united(batches: Sequence[Batch]) -> Batch:
    columns = zip(*(cells for cells, _ in batches), strict=True)
    cells = [pa.chunked_array([chunk for x in parts for chunk in x.chunks], parts[0].type) for parts in columns]
    return cells, np.concatenate([lines for _, lines in batches])


def sliced(table: pa.Table, places: Sequence[int], first_line: int) -> Iterator[Batch]:
    for start in range(0, max(len(table), 1), disk.BLOCK):
        part = table.slice(start, disk.BLOCK)
        yield [part.column(place) for place in places], first_line + start + np.arange(len(part))


class BadCell(Exception):
    """The row's index in its column, and what is wrong there."""


class EmptyFile(InputError):
    """The file has no row, and not even a header."""
