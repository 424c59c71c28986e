"""Read times that are bare numbers: Unix timestamps, a spreadsheet's serial dates, dates like 20240115, or an order.

The majority of a column's rows decides which of these it holds, so a few odd cells change nothing for the others.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.schema import ORDER, TimeSchema
from gnn_ascend.data.tables.cells import refuse_marked_cells

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# The years 1973 to 2103 in seconds. They span less than a factor of 1,000, so a timestamp's size tells its unit.
TIMESTAMP_RANGE = (1e8, 4.2e9)
SERIAL_DAY_1970 = 25569  # a spreadsheet's serial date counts days from the end of 1899
SERIAL_DAY_2100 = 73051
SECONDS_PER_DAY = 86400
NEARLY_ALL = 0.9  # as a fraction of the rows. Many order numbers may look like dates by chance, but not so many
PROBED_CELLS = 1000  # are tried first, to spare a pass over a column that is plainly something else
FLOAT64_DIGITS = 15  # float64 holds any decimal number of this many digits

_BARE_NUMBER = r"^[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_YEAR = r"((?:19|20)\d\d)"
_MONTH = "(0[1-9]|1[0-2])"
_DAY = r"(0[1-9]|[12]\d|3[01])"
# 20240115, or that as a float (20240115.0), or with a clock time (202401150930, 20240115093000).
COMPACT_DATE = rf"^{_YEAR}{_MONTH}{_DAY}(?:\.0|((?:[01]\d|2[0-3])[0-5]\d(?:[0-5]\d)?))?$"
# Each way to run a date's digits together, and the replacement that separates them. A number loses its leading zero.
_DIGIT_DATES = {
    COMPACT_DATE: r"\1-\2-\3T\4",
    rf"^(0?[1-9]|[12]\d|3[01]){_MONTH}{_YEAR}$": r"\1/\2/\3",  # 15012024
    rf"^(0?[1-9]|1[0-2]){_DAY}{_YEAR}$": r"\1/\2/\3",  # 01152024
}


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that match the pattern. A null does not."""
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def is_bare_number(cells: pa.Array) -> np.ndarray:
    """Return a mask of the text cells that hold a number and nothing else. A null gives False."""
    has_only_digits = pc.ascii_is_decimal(cells)
    if pc.all(has_only_digits).as_py():  # many times as fast as the pattern
        return np.asarray(has_only_digits.fill_null(False))
    return _matches(cells, _BARE_NUMBER)


def _unit_in_force(unit_setting: str | None, schema: TimeSchema) -> tuple[str | None, bool]:
    """Return what a bare number counts, and whether a number that looks like a timestamp or a date is that instead.

    A unit that the user has newly set applies to every number.
    """
    if unit_setting is None or unit_setting == schema.unit:
        return schema.unit, schema.has_stamps
    return unit_setting, False


def spell_out_dates(
    cells: pa.Array, rows_per_cell: np.ndarray, unit_setting: str | None, schema: TimeSchema
) -> pa.Array:
    """Put separators into dates that are only digits: 20240115 becomes 2024-01-15T, and 15012024 becomes 15/01/2024.

    The cells are returned unchanged unless at least 90% of the filled rows are such dates. They are also unchanged if
    `unit_setting` or `schema` says that the numbers count something else.

    Args:
        cells: a column's distinct cells as text, with nulls for empty ones.
        rows_per_cell: (cells,) the number of rows that have each cell.
        unit_setting: what the user says that a bare number counts, such as "ms", "days" or "order". None if unset.
        schema: how earlier tables wrote this column's times, such as the unit of their numbers.

    Returns:
        The cells as text, in the same order.
    """
    unit, may_be_dates = _unit_in_force(unit_setting, schema)
    if unit == ORDER or not may_be_dates:
        return cells

    num_filled_rows = rows_per_cell[np.asarray(cells.is_valid())].sum()
    probed_cells = cells.take(np.arange(0, len(cells), max(1, len(cells) // PROBED_CELLS)))
    rows_by_pattern = {}
    for pattern in _DIGIT_DATES:
        if _matches(probed_cells, pattern).any():
            rows_by_pattern[pattern] = rows_per_cell[_matches(cells, pattern)].sum()
    if max(rows_by_pattern.values(), default=0) < NEARLY_ALL * num_filled_rows:
        return cells

    for pattern in rows_by_pattern:
        cells = pc.replace_substring_regex(cells, pattern, _DIGIT_DATES[pattern])
    # A date that is far off, such as 99991231, does not match the patterns.
    return pc.replace_substring_regex(cells, r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3")


def timestamp_ticks(values: np.ndarray) -> np.ndarray:
    """Guess each Unix timestamp's unit from its size, and return that unit's ticks per second: 1, 1e3, 1e6 or 1e9.

    A number that is no time from 1973 to 2103 in any of those units gives NaN.
    """
    unit_ticks = np.array(list(TICKS_PER_SECOND.values()), np.float64)
    lowest = TIMESTAMP_RANGE[0] * unit_ticks
    highest = TIMESTAMP_RANGE[1] * unit_ticks
    # The edges enclose the four units' ranges in turn, with a gap before, between and after them.
    edges = np.stack([lowest, highest], 1).ravel()
    ticks_by_interval = np.full(len(edges) + 1, np.nan)
    ticks_by_interval[1::2] = unit_ticks
    return ticks_by_interval[edges.searchsorted(values.astype(np.float64, copy=False), "right")]


def _parse_numbers(cells: pa.Array, codes: np.ndarray) -> np.ndarray:
    """Return the cells' values, with NaN for nulls.

    Long numbers give long doubles, since timestamps a nanosecond apart need more digits than float64 has.
    """
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        _refuse_rounded(cells, codes)
        # A comma is a decimal comma, except in the form 12,345.
        is_grouped = pc.match_substring_regex(cells, r"^\d{1,3},\d{3}$")
        cells = pc.if_else(is_grouped, pc.replace_substring(cells, ",", ""), pc.replace_substring(cells, ",", "."))
    if pc.max(pc.utf8_length(cells)).as_py() <= FLOAT64_DIGITS:
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    try:
        values = cells.cast(pa.int64()).fill_null(0).to_numpy().astype(np.longdouble)
    except pa.ArrowInvalid:  # some are not whole numbers, so NumPy must parse them, which is slower
        return np.array(cells.fill_null("nan").to_pylist(), np.longdouble)
    return np.where(np.asarray(cells.is_valid()), values, np.nan)


def _refuse_rounded(cells: pa.Array, codes: np.ndarray) -> None:
    """Raise BadCell for timestamps such as 1.70E+12, which have lost their last digits."""
    scientific_cells = cells.filter(pc.match_substring(cells, "e", ignore_case=True)).to_pylist()
    rounded_cells = []
    for cell in scientific_cells:
        mantissa, _, exponent = cell.lower().partition("e")
        num_written_digits = len(re.sub(r"\D", "", mantissa))
        if num_written_digits <= int(exponent):
            rounded_cells.append(cell)
    # R and pandas write a round number exactly, as 1e+09, so a few of those are no fault. A spreadsheet writes E.
    if 2 * len(rounded_cells) > len(cells) or any("E" in cell for cell in rounded_cells):
        problem = "{} was rounded by a spreadsheet, so its order is lost; export that column with all its digits"
        refuse_marked_cells(pc.is_in(cells, pa.array(rounded_cells)), cells, codes, problem)


def read_bare_numbers(
    cells: pa.Array, codes: np.ndarray, rows_per_cell: np.ndarray, unit_setting: str | None, schema: TimeSchema
) -> tuple[np.ndarray, TimeSchema]:
    """Convert times that are bare numbers, deciding whether they are Unix timestamps, serial dates or only an order.

    A serial date is a spreadsheet's count of days. An order only says what came first, as basket numbers do.

    Args:
        cells: a column's distinct numbers as text, with nulls for empty cells.
        codes: (rows,) each row's index in `cells`, to name the row of a bad cell.
        rows_per_cell: (cells,) the number of rows that have each cell.
        unit_setting: what the user says that a number counts: "s", "ms", "us", "ns", "days" or "order". None if unset.
        schema: how earlier tables wrote this column's times, such as the unit of their numbers.

    Returns:
        The (cells,) times, and `schema` updated with the decision. A time is in seconds since 1970, or is the cell's
        own number if the times are only an order. A null gives NaN.
    """
    values = _parse_numbers(cells, codes)
    num_filled_rows = rows_per_cell[~np.isnan(values)].sum()
    cell_ticks = timestamp_ticks(values)
    rows_by_unit = {unit: rows_per_cell[cell_ticks == ticks].sum() for unit, ticks in TICKS_PER_SECOND.items()}
    timestamp_unit = None  # the most common one, if most rows are timestamps
    if 2 * sum(rows_by_unit.values()) > num_filled_rows:
        timestamp_unit = max(rows_by_unit, key=lambda unit: rows_by_unit[unit])

    unit, detects_timestamps = _unit_in_force(unit_setting, schema)
    if timestamp_unit is not None and detects_timestamps:
        # Units may be mixed, so each cell keeps its own. A cell whose size shows none gets the most common.
        ticks = np.where(np.isnan(cell_ticks), TICKS_PER_SECOND[timestamp_unit], cell_ticks)
        return values / ticks, replace(schema, is_order=False)

    if unit is None:
        is_serial_date = (values >= SERIAL_DAY_1970) & (values < SERIAL_DAY_2100)
        are_serial_dates = rows_per_cell[is_serial_date].sum() >= NEARLY_ALL * num_filled_rows
        unit = "days" if are_serial_dates else ORDER
    elif unit != schema.unit:
        # The user has set it. Later tables may still have timestamps, unless those could be numbers of this column.
        detects_timestamps = unit in ("days", timestamp_unit)
    schema = replace(schema, unit=unit, has_stamps=detects_timestamps, is_order=unit == ORDER)
    if unit == ORDER:
        return values, schema
    if unit == "days":
        # A clock time is an inexact fraction of a day, so it is rounded to the millisecond.
        return ((values - SERIAL_DAY_1970) * SECONDS_PER_DAY).round(3), schema
    return values / TICKS_PER_SECOND[unit], schema
