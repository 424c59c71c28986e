"""Find a log's column of times when it has a heading such as `order_date`, and not just `time` or `date`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gnn_ascend.data.schema import TimeSchema
from gnn_ascend.data.tables.cells import distinct
from gnn_ascend.data.tables.columns import Column, TextFormat, locate, plain, words_of
from gnn_ascend.data.tables.memory import InMemory
from gnn_ascend.data.tables.reader import existing, open_rows
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.data.tables.time_text import are_dates
from gnn_ascend.data.tables.times import NO_TIME, read_times
from gnn_ascend.errors import InputError

TIME_WORDS = ("time", "timestamp", "date", "datetime", "ts", "dt", "at", "时间", "日期")
# A heading with a word that starts so dates the user or the item, and not the row.
OTHER_EVENTS = ("birth", "born", "signup", "sign", "regist", "join", "releas", "publi", "launch", "expir", "first")
SAMPLED_ROWS = 1000


def _names_a_time(heading: str) -> bool:
    words = words_of(heading)
    if any(word.startswith(OTHER_EVENTS) for word in words):
        return False
    return not set(words).isdisjoint(TIME_WORDS) or plain(heading).endswith(
        ("time", "timestamp", "date", "时间", "日期")
    )


def _holds_times(column: pa.ChunkedArray, form: TextFormat) -> bool:
    """Return whether a column's first rows are dates or timestamps. Those of `watch_time` are only numbers."""
    cells = [cell for cell in distinct(column)[0].to_pylist() if cell not in NO_TIME]
    if not cells:
        return False
    try:
        values, schema = read_times(column, form, TimeSchema())
    except BadCell:  # they may still be dates, of which reading the whole column will say more
        return bool(are_dates(cells).mean() > 0.5)
    return not np.isnan(values).all() and (not schema.is_order or form.time_unit is not None)


def find_time_column(path: str | InMemory, others: Sequence[Column], form: TextFormat) -> str | None:
    """Return the heading of the column that names a time and holds times, or None if there is none.

    `others` are the table's other roles, whose columns are not considered.
    """
    with open_rows(existing(path), others, form, ()) as source:
        header = source.header or []
        taken = locate(path, others, source.header, source.width, False, source.usual).values()
        positions = [k for k, heading in enumerate(header) if k not in taken and _names_a_time(heading)]
        if not positions:
            return None
        first_rows = next((cells for cells, lines in source.batches(positions) if len(lines)), [])
    headings = [
        header[position]
        for position, cells in zip(positions, first_rows, strict=False)
        if _holds_times(cells[:SAMPLED_ROWS], form)
    ]
    if len(headings) > 1:
        raise InputError(
            f"{path}: several columns could be the time: {', '.join(map(repr, headings))}. "
            "Choose with dataset.time, or set dataset.time=none"
        )
    return headings[0] if headings else None
