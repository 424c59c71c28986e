"""Times that are bare numbers: Unix timestamps, a spreadsheet's serial dates, dates such as 20240115, or an order.

Most of a column's rows decide which of these it holds, so a few odd cells change nothing for the others.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.schema import ORDER, TimeSchema
from gnn_ascend.data.tables.cells import refuse_any

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
STAMP_SECONDS = (1e8, 4.2e9)  # from 1973 to 2103, a timestamp's size tells its unit
SERIAL_DAYS = (25569, 73051)  # 1970 and 2100, as a spreadsheet counts days
NEARLY_ALL = 0.9  # of the rows. Many order numbers may look like dates by chance, but not so many
PROBED_CELLS = 1000  # that are tried first, to spare a pass over a column that is plainly something else

_BARE = r"^[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_YEAR = r"((?:19|20)\d\d)"
_MONTH = "(0[1-9]|1[0-2])"
_DAY = r"(0[1-9]|[12]\d|3[01])"
COMPACT_DATE = rf"^{_YEAR}{_MONTH}{_DAY}(?:\.0|((?:[01]\d|2[0-3])[0-5]\d(?:[0-5]\d)?))?$"
# Each way to run a date's digits together, and how to spell it out. A number loses its leading zero.
_DIGIT_DATES = {
    COMPACT_DATE: r"\1-\2-\3T\4",
    rf"^(0?[1-9]|[12]\d|3[01]){_MONTH}{_YEAR}$": r"\1/\2/\3",
    rf"^(0?[1-9]|1[0-2]){_DAY}{_YEAR}$": r"\1/\2/\3",
}


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def is_bare_number(cells: pa.Array) -> np.ndarray:
    """Return a mask of the cells that hold a number and nothing else."""
    only_digits = pc.ascii_is_decimal(cells)
    if pc.all(only_digits).as_py():  # many times as fast as the pattern
        return np.asarray(only_digits.fill_null(False))
    return _matches(cells, _BARE)


def _unit_in_force(setting: str | None, schema: TimeSchema) -> tuple[str | None, bool]:
    """Return what a bare number counts, and whether one that looks like a timestamp or a date is that instead."""
    if setting is None or setting == schema.unit:
        return schema.unit, schema.has_stamps
    return setting, False


def spell_out_dates(cells: pa.Array, counts: np.ndarray, unit_setting: str | None, schema: TimeSchema) -> pa.Array:
    """Put separators into dates such as 20240115 or 15012024, if nearly all rows are written so.

    `counts` has the number of rows of each cell.
    """
    unit, may_be_dates = _unit_in_force(unit_setting, schema)
    if unit == ORDER or not may_be_dates:
        return cells
    filled_rows = counts[np.asarray(cells.is_valid())].sum()
    probed = cells.take(np.arange(0, len(cells), max(1, len(cells) // PROBED_CELLS)))
    rows = {
        pattern: counts[_matches(cells, pattern)].sum() for pattern in _DIGIT_DATES if _matches(probed, pattern).any()
    }
    if max(rows.values(), default=0) < NEARLY_ALL * filled_rows:
        return cells
    for pattern in rows:
        cells = pc.replace_substring_regex(cells, pattern, _DIGIT_DATES[pattern])
    # A date that is far off, such as 99991231, does not match the patterns.
    return pc.replace_substring_regex(cells, r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3")


def stamp_units(values: np.ndarray) -> np.ndarray:
    """Return the ticks per second of each number that is as large as a Unix timestamp, and NaN for the others."""
    lowest = STAMP_SECONDS[0] * np.array(list(TICKS_PER_SECOND.values()), np.float64)
    highest = STAMP_SECONDS[1] * np.array(list(TICKS_PER_SECOND.values()), np.float64)
    # The edges enclose the four units' ranges in turn, with a gap before, between and after them.
    edges = np.stack([lowest, highest], 1).ravel()
    units = np.full(len(edges) + 1, np.nan)
    units[1::2] = list(TICKS_PER_SECOND.values())
    return units[edges.searchsorted(values.astype(np.float64, copy=False), "right")]


def _parse(cells: pa.Array, codes: np.ndarray) -> np.ndarray:
    """Return the cells' values, with NaN for nulls. Timestamps a nanosecond apart need more digits than float64 has."""
    if pc.all(pc.ascii_is_decimal(cells)).as_py():
        plain = cells
    else:
        _refuse_rounded(cells, codes)
        # A comma is a decimal comma, unless three digits follow it after at most three.
        is_grouped = pc.match_substring_regex(cells, r"^\d{1,3},\d{3}$")
        plain = pc.if_else(is_grouped, pc.replace_substring(cells, ",", ""), pc.replace_substring(cells, ",", "."))
    if pc.max(pc.utf8_length(plain)).as_py() <= 15:
        return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
    with suppress(pa.ArrowInvalid):  # then some are not whole numbers
        whole = plain.cast(pa.int64()).fill_null(0).to_numpy().astype(np.longdouble)
        return np.where(np.asarray(plain.is_valid()), whole, np.nan)
    return np.array(plain.fill_null("nan").to_pylist(), np.longdouble)


def _refuse_rounded(cells: pa.Array, codes: np.ndarray) -> None:
    """Refuse timestamps such as 1.70E+12, which have lost their last digits."""
    scientific = cells.filter(pc.match_substring(cells, "e", ignore_case=True)).to_pylist()
    rounded = []
    for cell in scientific:
        mantissa, _, exponent = cell.lower().partition("e")
        if len(re.sub(r"\D", "", mantissa)) <= int(exponent):
            rounded.append(cell)
    # R and pandas write a round number exactly, as 1e+09, so a few of those are no fault. A spreadsheet writes E.
    if 2 * len(rounded) > len(cells) or any("E" in cell for cell in rounded):
        problem = "{} was rounded by a spreadsheet, so its order is lost; export that column with all its digits"
        refuse_any(pc.is_in(cells, pa.array(rounded)), cells, codes, problem)


def read_bare_numbers(
    cells: pa.Array, codes: np.ndarray, counts: np.ndarray, unit_setting: str | None, schema: TimeSchema
) -> tuple[np.ndarray, TimeSchema]:
    """Return each cell's seconds since 1970, or its place in an order, and the schema with the unit decided.

    Args:
        cells: distinct numbers as text, or nulls, which give NaN.
        codes: each row's index in `cells`, to name the row of a bad cell.
        counts: the number of rows of each cell.
        unit_setting: `dataset.time_unit`.
    """
    values = _parse(cells, codes)
    filled_rows = counts[~np.isnan(values)].sum()
    own_ticks = stamp_units(values)
    rows_by_unit = {name: counts[own_ticks == ticks].sum() for name, ticks in TICKS_PER_SECOND.items()}
    stamp_unit = None
    if 2 * sum(rows_by_unit.values()) > filled_rows:
        stamp_unit = max(rows_by_unit, key=rows_by_unit.__getitem__)

    unit, has_stamps = _unit_in_force(unit_setting, schema)
    if stamp_unit is not None and has_stamps:
        ticks = np.where(np.isnan(own_ticks), TICKS_PER_SECOND[stamp_unit], own_ticks)
        return values / ticks, replace(schema, is_order=False)

    if unit is None:
        is_serial = (values >= SERIAL_DAYS[0]) & (values < SERIAL_DAYS[1])
        unit = "days" if counts[is_serial].sum() >= NEARLY_ALL * filled_rows else ORDER
    elif unit != schema.unit:
        # The user has set it. Later tables may still have timestamps, unless those could be numbers of this column.
        has_stamps = unit in ("days", stamp_unit)
    schema = replace(schema, unit=unit, has_stamps=has_stamps, is_order=unit == ORDER)
    if unit == ORDER:
        return values, schema
    if unit == "days":
        return ((values - SERIAL_DAYS[0]) * 86400).round(3), schema
    return values / TICKS_PER_SECOND[unit], schema
