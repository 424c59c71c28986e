"""Read times that are written as text, such as "2024-01-15T09:30Z" or "15 Jan 2024, 9:30 pm".

Arrow parses a column that is all in ISO 8601. In any other column, each cell is cut into its date, its clock time and
its offset from UTC. The dates are then parsed in every order of day, month and year, and the order that fits all of
them wins.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.cells import refuse_marked_cells
from gnn_ascend.data.tables.columns import TextFormat
from gnn_ascend.data.tables.time_numbers import TICKS_PER_SECOND
from gnn_ascend.errors import InputError

# The formats of a date once `_DATE_REWRITES` has tidied it: those with one meaning, and those of each order.
UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%Y %m", "%b %Y")
FORMATS_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
# Of two readings of a two-digit year, the one that spreads the dates over this many times as long is wrong.
SPAN_RATIO = 4

_UTC = "(?:z|utc|gmt|ut)"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<am_pm>[ap]\.?m\.?)?"
# East of Greenwich is plus, also after GMT. Only POSIX's names of zones have it the other way round.
_OFFSET = rf"{_UTC}? ?(?:(?P<sign>[-+]) ?(?P<offset_hours>[01]?\d)(?::?(?P<offset_minutes>[0-5]\d))?\b)?"
# The date stands before the clock, after it, or as in Unix's "Jan 15 09:30:00 UTC 2024" on both sides.
_TIME_PARTS = rf"^(?P<before>|.*?\D){_CLOCK} ?(?P<zone>{_OFFSET})(?P<after>.*)$"
# Rewrites that give every clock colons, in lower-case text.
_CLOCK_REWRITES = (
    (r"[\s\x{a0}\x{202f}]+", " "),
    ("−", "-"),
    (r"^(\d{4})(\d\d)(\d\d)([^\d])", r"\1-\2-\3\4"),  # 20240115T093000
    (r"(\dt)(\d\d)(\d\d)(\d\d)", r"\1\2:\3:\4"),  # T093000
    (r"(\dt)(\d\d)(\d\d)", r"\1\2:\3"),  # T0930
    (r"(\dt\d\d)($|[-+z])", r"\1:00\2"),  # T09
    (r"(\d\d )(\d\d?)\.(\d\d)\.(\d\d)\b", r"\1\2:\3:\4"),  # Oracle's 09.30.00
    (r"( \d\d?)( ?[ap]\.?m\b)", r"\1:00\2"),  # 9 pm
    (r"(:\d\d) (\d{4}) ([-+]\d{4})$", r"\1 \3 \2"),  # git puts the year between the clock and the offset
)
_MONTH_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Rewrites that leave a date as three words, such as "15 jan 2024".
_DATE_REWRITES = (
    (r"(\d)(st|nd|rd|th|t)\b", r"\1"),  # 15th, and the T before a clock time
    (r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|\b(at|of)\b", " "),
    (rf"({_MONTH_NAMES})[a-z]*", r" \1 "),  # january -> jan
    (r"[-/.,:_\[\] 年月日]+", " "),
)


def to_seconds(timestamps: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert Arrow timestamps to seconds since 1970, with NaN for nulls. A time with no zone is taken as UTC.

    The result is float64, or long double if any time is finer than a microsecond.
    """
    ticks = timestamps.cast(pa.int64()).fill_null(0).to_numpy()
    ticks_per_second = TICKS_PER_SECOND[timestamps.type.unit]
    if timestamps.type.unit == "ns" and (ticks % 1000).any():
        ticks = ticks.astype(np.longdouble)
    seconds = ticks / ticks_per_second
    if timestamps.null_count:
        seconds[np.asarray(timestamps.is_null())] = np.nan
    return seconds


def _strptime(cells: pa.Array, time_format: str) -> np.ndarray:
    """Return the seconds since 1970 of the cells that match the format, and NaN for the others."""
    import pandas as pd  # slow to import, and not needed for Unix timestamps or ISO dates

    timestamps = pd.to_datetime(cells.to_numpy(zero_copy_only=False), format=time_format, utc=True, errors="coerce")
    return to_seconds(pa.array(timestamps))


def parse_with_format(
    cells: pa.Array, codes: np.ndarray, time_format: str, empty_words: Collection[str]
) -> np.ndarray | None:
    """Parse times with the user's strptime format, and return each cell's seconds since 1970.

    Args:
        cells: a column's distinct cells as text. A null gives NaN.
        codes: (rows,) each row's index in `cells`, to name the row of a bad cell.
        time_format: the format, such as "%d.%m.%Y %H:%M".
        empty_words: cells that stand for no time, and give NaN.

    Returns:
        The (cells,) seconds, or None if no cell matches, as in a later table that is in ISO 8601.

    Raises:
        BadCell: if some cells match and another does not.
        InputError: if the format is not valid.
    """
    try:
        if "%" not in time_format:
            raise ValueError("it has no field such as %Y")
        seconds = _strptime(cells, time_format)
    except (ValueError, re.error) as error:
        raise InputError(f"dataset.time_format={time_format!r} is not a strptime format: {error}") from None
    if np.isnan(seconds).all():
        return None
    is_filled = pc.and_(cells.is_valid(), pc.invert(pc.is_in(cells, pa.array(empty_words))))
    refuse_marked_cells(
        np.isnan(seconds) & np.asarray(is_filled), cells, codes, "{} does not match dataset.time_format"
    )
    return seconds


def _rewrite(cells: pa.Array, rewrites: Sequence[tuple[str, str]]) -> pa.Array:
    """Apply each (pattern, replacement) in turn to every cell."""
    for pattern, replacement in rewrites:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _split_date_and_clock(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return each cell's date as lower-case text, and the seconds from that date's midnight in UTC to its time.

    The seconds are 0 for a cell with no clock time, and NaN for an impossible one.
    """
    cells = _rewrite(pc.utf8_lower(cells), _CLOCK_REWRITES)
    parts = pc.extract_regex(cells, _TIME_PARTS)  # null for a cell with no clock time

    def text_of(part: str) -> pa.Array:
        return pc.struct_field(parts, part).fill_null("")

    def number_of(part: str) -> np.ndarray:
        digits = pc.replace_substring(pc.utf8_lpad(text_of(part), 1, "0"), ",", ".")  # an absent part is 0
        return digits.cast(pa.float64()).to_numpy()

    hours = number_of("hour")
    is_possible = hours < 24
    has_am_pm = np.asarray(pc.not_equal(text_of("am_pm"), ""))
    is_pm = np.asarray(pc.starts_with(text_of("am_pm"), "p"))
    hours = np.where(has_am_pm, hours % 12 + 12 * is_pm, hours)
    sign = np.where(np.asarray(pc.equal(text_of("sign"), "-")), -1, 1)
    utc_offset = sign * (3600 * number_of("offset_hours") + 60 * number_of("offset_minutes"))
    seconds = 3600 * hours + 60 * number_of("minute") + number_of("second") - utc_offset

    # After an offset, a zone's name adds nothing. Without an offset it stays, and makes the date unreadable.
    without_zone_name = pc.replace_substring_regex(text_of("after"), r"\(.*\)|\[.*\]|^ [a-z]{2,5}\b|^ [-+]\d+$", "")
    after_clock = pc.if_else(pc.equal(text_of("zone"), ""), text_of("after"), without_zone_name)
    dates = pc.if_else(parts.is_valid(), pc.binary_join_element_wise(text_of("before"), after_clock, " "), cells)
    return dates, np.where(is_possible, seconds, np.nan)


def _parse_with_first_match(dates: pa.Array, formats: Sequence[str]) -> np.ndarray:
    """Return each date's seconds since 1970 under the first of the formats that it matches, or NaN."""
    seconds = np.full(len(dates), np.nan)
    for date_format in formats:
        unread = np.flatnonzero(np.isnan(seconds))
        if len(unread):
            seconds[unread] = _strptime(dates.take(unread), date_format)
    return seconds


def _parse_in_each_order(cells: pa.Array) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Parse the cells in every order of day, month and year. A cell that cannot be read gives NaN.

    Returns:
        The seconds of the cells that have only one meaning, and the seconds of all cells under "dmy", "mdy" and "ymd".
    """
    dates, clock_seconds = _split_date_and_clock(cells)
    encoded_dates = pc.dictionary_encode(dates.fill_null(""))  # dates recur, so each is parsed once
    tidy_dates = pc.utf8_trim_whitespace(_rewrite(encoded_dates.dictionary, _DATE_REWRITES))
    date_codes = encoded_dates.indices.to_numpy()
    unambiguous = _parse_with_first_match(tidy_dates, UNAMBIGUOUS_FORMATS)
    seconds_by_order = {}
    for order, formats in FORMATS_BY_ORDER.items():
        midnights = np.where(np.isnan(unambiguous), _parse_with_first_match(tidy_dates, formats), unambiguous)
        seconds_by_order[order] = midnights[date_codes] + clock_seconds
    return unambiguous[date_codes] + clock_seconds, seconds_by_order


def _fits_no_order(seconds_by_order: dict[str, np.ndarray]) -> np.ndarray:
    """Return a mask of the cells that no order of day, month and year can read."""
    return np.asarray(np.isnan(list(seconds_by_order.values())).all(axis=0))


def are_dates(cells: Sequence[str]) -> np.ndarray:
    """Return a mask of the cells that are a date with a day, a month and a year, in any order of the three."""
    texts = pa.array(cells, pa.string())
    # Two numbers alone, as in a range or a version, are not taken for a year and a month.
    has_three_parts = np.asarray(pc.match_substring_regex(texts, r"\d[-/.年 ]\w+[-/.月, ]+\d|\w \d+, \d{4}"))
    if not has_three_parts.any():
        return has_three_parts
    _, seconds_by_order = _parse_in_each_order(texts)
    return has_three_parts & ~_fits_no_order(seconds_by_order)


def _allowed_orders(form: TextFormat, earlier_order: str | None) -> list[str]:
    """Return the orders of day, month and year that the settings, or else an earlier table, leave open."""
    if form.year_first:
        return ["ymd"]
    if form.day_first is not None:
        return ["dmy" if form.day_first else "mdy"]
    if form.time_format is not None:  # it matches no cell, so only dates with one meaning can be trusted
        return []
    orders = ["dmy", "mdy"] if form.year_first is False else list(FORMATS_BY_ORDER)
    return [earlier_order] if earlier_order in orders else orders


def _span(seconds: np.ndarray) -> float:
    """Return the seconds from the 5th to the 95th percentile of the times, so that a few stray dates do not count."""
    first = np.nanquantile(seconds, 0.05, method="lower")
    last = np.nanquantile(seconds, 0.95, method="higher")
    return float(last - first)


def _settle_year_position(
    seconds_by_order: dict[str, np.ndarray], cells: pa.Array, codes: np.ndarray
) -> dict[str, np.ndarray]:
    """Keep either the reading with the year first or the readings with the year last, for dates such as 21/03/24.

    A table's dates span few years, so a reading that takes its days for years spans many times as long.

    Raises:
        BadCell: if the spans are too close to tell, and the readings differ.
    """
    year_last = {order: seconds for order, seconds in seconds_by_order.items() if order != "ymd"}
    if "ymd" not in seconds_by_order or not year_last:
        return seconds_by_order
    year_first_seconds = seconds_by_order["ymd"]
    year_first_span = _span(year_first_seconds)
    year_last_span = min(map(_span, year_last.values()))
    if SPAN_RATIO * year_last_span <= year_first_span:
        return year_last
    if SPAN_RATIO * year_first_span >= year_last_span:
        differs = _differ(year_first_seconds, next(iter(year_last.values())))
        refuse_marked_cells(differs, cells, codes, "{} could have the year first; set dataset.year_first=true or false")
    return {"ymd": year_first_seconds}


def _differ(seconds: np.ndarray, other_seconds: np.ndarray) -> np.ndarray:
    """Return a mask of the cells that two readings disagree on. Unlike with `!=`, the NaN of a null does not count."""
    return np.abs(seconds - other_seconds) > 0


def parse_dates(
    cells: pa.Array, codes: np.ndarray, form: TextFormat, date_order: str | None
) -> tuple[np.ndarray, str | None]:
    """Convert dates in any common spelling to seconds since 1970, and decide the order of their day, month and year.

    Args:
        cells: a column's distinct dates as text, perhaps with a clock time and an offset from UTC. A null gives NaN.
        codes: (rows,) each row's index in `cells`, to name the row of a bad cell.
        form: the user's settings, of which `day_first` and `year_first` fix the order.
        date_order: the order that an earlier table decided, or None.

    Returns:
        The (cells,) seconds, and the order: "dmy", "mdy" or "ymd". If no cell depends on it, `date_order` is returned.

    Raises:
        BadCell: if a cell is no date, if no order fits all cells, or if several fit and give different times.
    """
    for zone in (None, "UTC"):  # Arrow needs a type with a zone for cells with offsets, and one without for the rest
        with suppress(pa.ArrowInvalid):  # then they are not all in ISO 8601
            return to_seconds(cells.cast(pa.timestamp("ns", zone))), date_order

    is_filled = np.asarray(cells.is_valid())
    unambiguous_seconds, seconds_by_order = _parse_in_each_order(cells)
    needs_order = is_filled & np.isnan(unambiguous_seconds)
    if not needs_order.any():
        return unambiguous_seconds, date_order

    orders = _allowed_orders(form, date_order)
    if not orders:
        refuse_marked_cells(needs_order, cells, codes, "{} does not match dataset.time_format")
    problem = "{} is not a time that can be read. Give a zone as an offset, such as +0100, or set dataset.time_format"
    refuse_marked_cells(is_filled & _fits_no_order(seconds_by_order), cells, codes, problem)

    misfits_by_order = {order: is_filled & np.isnan(seconds_by_order[order]) for order in orders}
    seconds_by_order = {order: seconds_by_order[order] for order in orders if not misfits_by_order[order].any()}
    if not seconds_by_order:
        # The order that fits the most rows is taken for the column's, and its first misfit is named.
        misfits = min(misfits_by_order.values(), key=lambda is_misfit: is_misfit[codes].sum())
        problem = "{} has day and month in another order than the other dates, dataset.day_first or the run's own log"
        refuse_marked_cells(misfits, cells, codes, problem)

    seconds_by_order = _settle_year_position(seconds_by_order, cells, codes)
    if len(seconds_by_order) == 1:
        (only_order,) = seconds_by_order
        return seconds_by_order[only_order], only_order
    # Both orders with the year last fit. That is harmless only if they agree on every cell, as on 01/01/2024.
    problem = "{} could have the day or the month first; set dataset.day_first=true or false"
    refuse_marked_cells(_differ(seconds_by_order["dmy"], seconds_by_order["mdy"]), cells, codes, problem)
    return seconds_by_order["dmy"], date_order
