"""Recognise columns that only number a table's rows, such as the index that pandas writes."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.cells import distinct_cells
from gnn_ascend.data.tables.columns import normalize_heading

# Both patterns apply to a heading as `normalize_heading` normalises it.
_GENERATED_HEADING = re.compile(r"|unnamed\d+|indexlevel\d+")  # only programs write these; the first is empty
_POSSIBLE_COUNTER_HEADING = re.compile(r"index|level\d+|row(id|no|num|number)")  # a real column may have these too
MAX_ROWS_PER_VALUE = 4  # on average. It is above 1 because an index repeats where tables were concatenated


def is_row_counter(heading: str, column: pa.ChunkedArray) -> bool:
    """Return whether a column only numbers the table's rows, and so is neither an id nor a feature.

    A heading that only programs write, such as "Unnamed: 0", is enough. Under a heading such as "index" or "row_id",
    the cells must also be whole numbers that occur at most `MAX_ROWS_PER_VALUE` (4) times each on average.
    """
    if _GENERATED_HEADING.fullmatch(normalize_heading(heading)):
        return True
    if not _POSSIBLE_COUNTER_HEADING.fullmatch(normalize_heading(heading)):
        return False
    if re.fullmatch(r"(?i)level\d+", heading):  # pandas writes level_0. With no underscore, it is the user's column
        return False
    cells, codes = distinct_cells(column)
    are_whole_numbers = bool(pc.all(pc.ascii_is_decimal(cells)).as_py())
    return are_whole_numbers and len(codes) <= MAX_ROWS_PER_VALUE * len(cells)
