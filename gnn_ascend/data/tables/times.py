"""Read a column of times as seconds since 1970, or as plain numbers if the times are only an order."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.schema import TimeSchema
from gnn_ascend.data.tables.cells import MISSING, PERHAPS_MISSING, distinct_cells, rarely_repeats, refuse_marked_cells
from gnn_ascend.data.tables.columns import TextFormat
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.data.tables.time_numbers import is_bare_number, read_bare_numbers, spell_out_dates, timestamp_ticks
from gnn_ascend.data.tables.time_text import parse_dates, parse_with_format, to_seconds
from gnn_ascend.errors import InputError

# The cells that always stand for no time. MySQL writes the last two.
NO_TIME = ("", *MISSING, *PERHAPS_MISSING, "0000-00-00", "0000-00-00 00:00:00")
# The numbers that stand for no time in a column of dates. Among other numbers they are times.
NO_DATE = ("0", "-1", "0.0", "-1.0")
MAX_DATE_SECONDS = 6e10  # about 1,900 years. Python's dates start in the year 1, not much further from 1970


def read_times(column: pa.ChunkedArray, form: TextFormat, schema: TimeSchema) -> tuple[np.ndarray, TimeSchema]:
    """Convert a column of dates, timestamps or order numbers to floats, and find out how its times are written.

    Where a cell is ambiguous, the settings in `form` decide first, then `schema`, and last the column's other cells.

    Args:
        form: the user's settings, such as `day_first` and `time_unit`.
        schema: what earlier tables have decided about this column.

    Returns:
        The (rows,) times, with NaN for an empty cell, and `schema` updated with this column's decisions. Times are in
        seconds since 1970, unless the new schema's `is_order` is true: then they are the column's own numbers.

    Raises:
        BadCell: for a cell that is no time, or that could be read in two ways.
    """
    if pa.types.is_timestamp(column.type):
        return to_seconds(column), replace(schema, is_order=False)

    cells, codes = distinct_cells(column, keep_repeats=rarely_repeats(column))
    rows_per_cell = np.bincount(codes, minlength=len(cells))
    empty_words = pa.array([*NO_TIME, *(form.missing or ())])
    is_empty = pc.is_in(cells, empty_words)
    if is_empty.true_count:
        cells = pc.if_else(is_empty, None, cells)
    if cells.null_count == len(cells):
        return np.full(len(codes), np.nan), schema

    if form.time_format is not None:
        seconds = parse_with_format(cells, codes, form.time_format, NO_DATE)
        if seconds is not None:
            return seconds[codes], replace(schema, is_order=False)

    cells = spell_out_dates(cells, rows_per_cell, form.time_unit, schema)
    is_number = is_bare_number(cells)
    has_only_numbers = np.count_nonzero(is_number) + cells.null_count == len(cells)
    if has_only_numbers:
        values, schema = read_bare_numbers(cells, codes, rows_per_cell, form.time_unit, schema)
        return values[codes], schema

    seconds, date_order = parse_dates(pc.if_else(is_number, None, cells), codes, form, schema.date_order)
    if is_number.any():
        seconds = np.where(is_number, _read_timestamps_among_dates(cells, codes, rows_per_cell, is_number), seconds)
    return seconds[codes], replace(schema, date_order=date_order, is_order=False)


def _read_timestamps_among_dates(
    cells: pa.Array, codes: np.ndarray, rows_per_cell: np.ndarray, is_number: np.ndarray
) -> np.ndarray:
    """Return the seconds of the cells that are Unix timestamps, and NaN for the others.

    Any other number has no known unit, so it cannot be ordered among dates, and is refused.
    """
    is_time = is_number & ~np.asarray(pc.is_in(cells, pa.array(NO_DATE)))
    digits = pc.replace_substring(pc.if_else(is_time, cells, None), ",", ".")
    values = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
    seconds = values / timestamp_ticks(values)
    is_plain_number = is_time & np.isnan(seconds)
    if is_plain_number.any():
        # The error names a cell of the rarer sort, which is more likely the mistake.
        is_date = ~is_number & np.asarray(cells.is_valid())
        numbers_are_rarer = rows_per_cell[is_plain_number].sum() < rows_per_cell[is_date].sum()
        is_rarer = is_plain_number if numbers_are_rarer else is_date
        refuse_marked_cells(is_rarer, cells, codes, "{} mixes plain numbers with dates; write all in one way")
    return seconds


def read_time_setting(key: str, text: str, form: TextFormat, schema: TimeSchema) -> float:
    """Convert a setting's text to a time that can be compared with those in a table's column of times.

    Args:
        key: the setting's name for messages, such as "dataset.cut".
        text: the setting's value, such as "2024-06-01".
        form: the user's settings for reading times, such as `day_first` and `time_unit`.
        schema: how that column's times are written.

    Returns:
        Seconds since 1970, or a plain number if the column's times only give an order, as basket numbers do.

    Raises:
        InputError: if the text is no time, or is ambiguous.
    """
    try:
        times, _ = read_times(pa.chunked_array([[text]]), form, schema)
    except BadCell as error:
        _, problem = error.args
        raise InputError(f"{key}: {problem}") from None
    if np.isnan(times[0]):
        raise InputError(f"{key}: {text!r} is not a time")
    return times[0]


def format_time(time: float, is_order: bool) -> str:
    """Format seconds since 1970 for a message, as a date and time in UTC. With `is_order`, give a plain number."""
    if is_order or abs(time) > MAX_DATE_SECONDS:
        return f"{float(time):g}"
    return str(datetime(1970, 1, 1) + timedelta(seconds=int(time)))
