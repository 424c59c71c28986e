"""Find a table's column of times when it has a heading such as `order_date`, and not just `time` or `date`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gnn_ascend.data.schema import TimeSchema
from gnn_ascend.data.tables.cells import distinct_cells
from gnn_ascend.data.tables.columns import Column, TextFormat, locate_columns, normalize_heading, split_into_words
from gnn_ascend.data.tables.memory import InMemory
from gnn_ascend.data.tables.reader import open_rows, require_table
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.data.tables.time_text import are_dates
from gnn_ascend.data.tables.times import NO_TIME, read_times
from gnn_ascend.errors import InputError

TIME_WORDS = ("time", "timestamp", "date", "datetime", "ts", "dt", "at", "时间", "日期")
TIME_ENDINGS = ("time", "timestamp", "date", "时间", "日期")  # for headings whose words run together, as in orderdate
# A heading with a word that starts with one of these dates the user or the item, and not the interaction.
OTHER_EVENTS = ("birth", "born", "signup", "sign", "regist", "join", "releas", "publi", "launch", "expir", "first")
SAMPLED_ROWS = 1000  # the first rows of a column, which show whether it holds times


def _names_a_time(heading: str) -> bool:
    """Return whether a heading could name the time of an interaction."""
    words = split_into_words(heading)
    if any(word.startswith(OTHER_EVENTS) for word in words):
        return False
    return any(word in TIME_WORDS for word in words) or normalize_heading(heading).endswith(TIME_ENDINGS)


def _holds_times(column: pa.ChunkedArray, form: TextFormat) -> bool:
    """Return whether a column holds dates or timestamps, and not plain numbers, as `watch_time` does."""
    cells, _ = distinct_cells(column)
    filled_cells = [cell for cell in cells.to_pylist() if cell not in NO_TIME]
    if not filled_cells:
        return False
    try:
        times, schema = read_times(column, form, TimeSchema())
    except BadCell:  # they may be ambiguous dates, which reading the whole column will settle or report
        return bool(are_dates(filled_cells).mean() > 0.5)
    if np.isnan(times).all():
        return False
    # Plain numbers count as times only if the user has said what they count.
    return not schema.is_order or form.time_unit is not None


def find_time_column(path: str | InMemory, others: Sequence[Column], form: TextFormat) -> str | None:
    """Return the heading of the table's column that both names a time, as `order_date` does, and holds times.

    Args:
        path: a file, a folder of Parquet files, or a table in memory.
        others: the other wanted columns, such as the user and the item. Their columns are not considered.
        form: the settings for reading text, such as the separator and the format of dates.

    Returns:
        The heading, or None if no column qualifies.

    Raises:
        InputError: if several columns qualify.
    """
    with open_rows(require_table(path), others, form, ids=()) as source:
        header = source.header or []
        taken = locate_columns(
            path, others, source.header, source.width, by_order=False, default_roles=source.default_roles
        )
        candidates = [
            position
            for position, heading in enumerate(header)
            if position not in taken.values() and _names_a_time(heading)
        ]
        if not candidates:
            return None
        first_batch = next((columns for columns, lines in source.batches(candidates) if len(lines)), [])

    headings = []
    for position, cells in zip(candidates, first_batch, strict=False):  # the batch is [] if the table has no rows
        if _holds_times(cells[:SAMPLED_ROWS], form):
            headings.append(header[position])
    if len(headings) > 1:
        raise InputError(
            f"{path}: several columns could be the time: {', '.join(map(repr, headings))}. "
            "Choose with dataset.time, or set dataset.time=none"
        )
    return headings[0] if headings else None
