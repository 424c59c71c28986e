"""Read a column of times as seconds since 1970, or as plain numbers if the times are only an order."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.schema import TimeSchema
from gnn_ascend.data.tables.cells import MISSING, PERHAPS_MISSING, distinct, rarely_repeats, refuse_any
from gnn_ascend.data.tables.columns import TextFormat
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.data.tables.time_numbers import is_bare_number, read_bare_numbers, spell_out_dates, stamp_units
from gnn_ascend.data.tables.time_text import parse_dates, parse_with_format, to_seconds
from gnn_ascend.errors import InputError

NO_TIME = ("", *MISSING, *PERHAPS_MISSING, "0000-00-00", "0000-00-00 00:00:00")  # MySQL writes the last two
NO_DATE = ("0", "-1", "0.0", "-1.0")  # what programs put among dates for an unknown one


def read_times(
    column: pa.ChunkedArray, form: TextFormat, schema: TimeSchema, counts: np.ndarray | None = None
) -> tuple[np.ndarray, TimeSchema]:
    """Return each row's time, with NaN for an empty cell, and the schema with what this column has decided.

    Settings in `form` come first, then what `schema` has decided, and only then what the column itself shows.

    Args:
        counts: (rows,) how many rows of the table each row of `column` stands for. By default one.

    Raises:
        BadCell: for a cell that is no time, or that could be read in two ways.
    """
    if pa.types.is_timestamp(column.type):
        return to_seconds(column), replace(schema, is_order=False)

    cells, codes = distinct(column, rarely_repeats(column))
    counts = np.bincount(codes, counts, len(cells))
    empty_words = pa.array([*NO_TIME, *(form.missing or ())])
    cells = pc.if_else(pc.is_in(cells, empty_words), None, cells)
    if cells.null_count == len(cells):
        return np.full(len(codes), np.nan), schema

    if form.time_format is not None:
        seconds = parse_with_format(cells, codes, form.time_format, NO_DATE)
        if seconds is not None:
            return seconds[codes], replace(schema, is_order=False)

    cells = spell_out_dates(cells, counts, form.time_unit, schema)
    is_number = is_bare_number(cells)
    if np.count_nonzero(is_number) + cells.null_count == len(cells):
        values, schema = read_bare_numbers(cells, codes, counts, form.time_unit, schema)
        return values[codes], schema

    seconds, date_order = parse_dates(pc.if_else(is_number, None, cells), codes, form, schema.date_order)
    if is_number.any():
        seconds = np.where(is_number, _stamps_among_dates(cells, codes, counts, is_number), seconds)
    return seconds[codes], replace(schema, date_order=date_order, is_order=False)


def _stamps_among_dates(cells: pa.Array, codes: np.ndarray, counts: np.ndarray, is_number: np.ndarray) -> np.ndarray:
    """Return the seconds of the cells that are Unix timestamps, and NaN for the others.

    Any other number has no known unit, so it cannot be ordered among dates, and is refused.
    """
    is_time = is_number & ~np.asarray(pc.is_in(cells, pa.array(NO_DATE)))
    digits = pc.replace_substring(pc.if_else(is_time, cells, None), ",", ".")
    values = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
    seconds = values / stamp_units(values)
    unreadable = is_time & np.isnan(seconds)
    if unreadable.any():
        is_date = ~is_number & np.asarray(cells.is_valid())
        fewer = unreadable if counts[unreadable].sum() < counts[is_date].sum() else is_date
        refuse_any(fewer, cells, codes, "{} mixes plain numbers with dates; write all in one way")
    return seconds


def read_time_setting(key: str, text: str, form: TextFormat, schema: TimeSchema) -> float:
    """Return the time that the setting `key` gives, read as a cell of the column that `schema` describes."""
    try:
        (time,), _ = read_times(pa.chunked_array([[text]]), form, schema)
    except BadCell as error:
        raise InputError(f"{key}: {error.args[1]}") from None
    if np.isnan(time):
        raise InputError(f"{key}: {text!r} is not a time")
    return time


def format_time(time: float, is_order: bool) -> str:
    """Spell a time for a message: as a date in UTC, unless it is only a place in an order."""
    if is_order or abs(time) > 6e10:  # Python's dates do not reach much further
        return f"{float(time):g}"
    return str(datetime(1970, 1, 1) + timedelta(seconds=int(time)))
