"""Columns that only count a table's rows, such as the index that pandas writes."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.cells import distinct
from gnn_ascend.data.tables.columns import plain

# In the form of `plain`: headings that only a program writes, and those that a real column may have too.
_ALWAYS = re.compile(r"|unnamed\d+|indexlevel\d+")
_PERHAPS = re.compile(r"index|level\d+|row(id|no|num|number)")
MOST_ROWS_PER_VALUE = 4  # on average. An index repeats where tables were concatenated


def is_row_counter(heading: str, column: pa.ChunkedArray) -> bool:
    """Return whether a column numbers the rows: its heading says so, and it has whole numbers that seldom repeat."""
    if _ALWAYS.fullmatch(plain(heading)):
        return True
    # pandas writes level_0. Without the underscore, it is the user's own column.
    if not _PERHAPS.fullmatch(plain(heading)) or re.fullmatch(r"(?i)level\d+", heading):
        return False
    cells, codes = distinct(column)
    return bool(pc.all(pc.ascii_is_decimal(cells)).as_py()) and MOST_ROWS_PER_VALUE * len(cells) >= len(codes)
