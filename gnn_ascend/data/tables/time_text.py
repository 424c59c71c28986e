"""Times that are text. Arrow parses ISO 8601.

Any other cell is cut into its date, its clock and its offset from UTC. pandas then parses all dates at once, by the
format that fits the column.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.cells import refuse_any
from gnn_ascend.data.tables.columns import TextFormat
from gnn_ascend.errors import InputError

# The formats of a date once `_DATE_SPELLINGS` has tidied it: those with one meaning, and those of each order.
PLAIN_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%Y %m", "%b %Y")
FORMATS_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
SPAN_RATIO = 4  # how many times as long a log must be under one reading of its years, for that reading to be wrong

_UTC = "(?:z|utc|gmt|ut)"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]\.?m\.?)?"
# East of Greenwich is plus, also after GMT. Only POSIX's names of zones have it the other way round.
_OFFSET = rf"{_UTC}? ?(?:(?P<sign>[-+]) ?(?P<offset_hours>[01]?\d)(?::?(?P<offset_minutes>[0-5]\d))?\b)?"
# The date stands before the clock, after it, or as in Unix's "Jan 15 09:30:00 UTC 2024" on both sides.
_PARTS = rf"^(?P<before>|.*?\D){_CLOCK} ?(?P<zone>{_OFFSET})(?P<after>.*)$"
# Rewrites that give every clock colons, in lower-case text.
_CLOCK_SPELLINGS = (
    (r"[\s\x{a0}\x{202f}]+", " "),
    ("−", "-"),
    (r"^(\d{4})(\d\d)(\d\d)([^\d])", r"\1-\2-\3\4"),  # 20240115T093000
    (r"(\dt)(\d\d)(\d\d)(\d\d)", r"\1\2:\3:\4"),
    (r"(\dt)(\d\d)(\d\d)", r"\1\2:\3"),
    (r"(\dt\d\d)($|[-+z])", r"\1:00\2"),
    (r"(\d\d )(\d\d?)\.(\d\d)\.(\d\d)\b", r"\1\2:\3:\4"),  # Oracle's 09.30.00
    (r"( \d\d?)( ?[ap]\.?m\b)", r"\1:00\2"),  # 9 pm
    (r"(:\d\d) (\d{4}) ([-+]\d{4})$", r"\1 \3 \2"),  # git puts the year between the clock and the offset
)
_MONTH_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Rewrites that leave a date as three words, such as "15 jan 2024".
_DATE_SPELLINGS = (
    (r"(\d)(st|nd|rd|th|t)\b", r"\1"),
    (r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|\b(at|of)\b", " "),
    (rf"({_MONTH_NAMES})[a-z]*", r" \1 "),
    (r"[-/.,:_\[\] 年月日]+", " "),
)


def to_seconds(moments: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return Arrow's timestamps as seconds since 1970, with NaN for nulls. A time with no zone is taken as UTC.

    The result is in long floats if any time is finer than a microsecond.
    """
    ticks = moments.cast(pa.int64()).fill_null(0).to_numpy()
    per_second = 1000 ** ["s", "ms", "us", "ns"].index(moments.type.unit)
    if per_second == 10**9 and (ticks % 1000).any():
        ticks = ticks.astype(np.longdouble)
    seconds = ticks / per_second
    if moments.null_count:
        seconds[np.asarray(moments.is_null())] = np.nan
    return seconds


def _strptime(cells: pa.Array, format: str) -> np.ndarray:
    """Return the seconds of the cells that match the format, and NaN for the others."""
    import pandas as pd  # a log with timestamps or ISO dates does without it

    moments = pd.to_datetime(cells.to_numpy(zero_copy_only=False), format=format, utc=True, errors="coerce")
    return to_seconds(pa.array(moments))


def parse_with_format(cells: pa.Array, codes: np.ndarray, format: str, empty: Collection[str]) -> np.ndarray | None:
    """Return each cell's seconds under `dataset.time_format`, with NaN for nulls and for the `empty` words.

    Returns None if no cell matches, as in a later table that is in ISO 8601. If only some match, the rest are refused.
    """
    try:
        if "%" not in format:
            raise ValueError("it has no field such as %Y")
        seconds = _strptime(cells, format)
    except (ValueError, re.error) as error:
        raise InputError(f"dataset.time_format={format!r} is not a strptime format: {error}") from None
    if np.isnan(seconds).all():
        return None
    is_time = pc.and_(cells.is_valid(), pc.invert(pc.is_in(cells, pa.array(empty))))
    refuse_any(np.isnan(seconds) & np.asarray(is_time), cells, codes, "{} does not match dataset.time_format")
    return seconds


def _rewrite(cells: pa.Array, rewrites: Sequence[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in rewrites:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _split_clock(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return each cell's date as lower-case text, and the seconds from that date's midnight in UTC to its time.

    The seconds are NaN for an impossible clock.
    """
    cells = _rewrite(pc.utf8_lower(cells), _CLOCK_SPELLINGS)
    parts = pc.extract_regex(cells, _PARTS)

    def text(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    def number(name: str) -> np.ndarray:
        digits = pc.replace_substring(pc.utf8_lpad(text(name), 1, "0"), ",", ".")
        return digits.cast(pa.float64()).to_numpy()

    hours = number("hour")
    is_possible = hours < 24
    has_half = np.asarray(pc.not_equal(text("half"), ""))
    is_afternoon = np.asarray(pc.starts_with(text("half"), "p"))
    hours = np.where(has_half, hours % 12 + 12 * is_afternoon, hours)
    sign = np.where(np.asarray(pc.equal(text("sign"), "-")), -1, 1)
    offset = sign * (3600 * number("offset_hours") + 60 * number("offset_minutes"))
    seconds = 3600 * hours + 60 * number("minute") + number("second") - offset

    # After an offset, a zone's name adds nothing. Without an offset it stays, and makes the date unreadable.
    unnamed = pc.replace_substring_regex(text("after"), r"\(.*\)|\[.*\]|^ [a-z]{2,5}\b|^ [-+]\d+$", "")
    after = pc.if_else(pc.equal(text("zone"), ""), text("after"), unnamed)
    dates = pc.if_else(parts.is_valid(), pc.binary_join_element_wise(text("before"), after, " "), cells)
    return dates, np.where(is_possible, seconds, np.nan)


def _first_match(dates: pa.Array, formats: Sequence[str]) -> np.ndarray:
    """Return each date's seconds under the first of the formats that it matches, or NaN."""
    seconds = np.full(len(dates), np.nan)
    for format in formats:
        unread = np.flatnonzero(np.isnan(seconds))
        if len(unread):
            seconds[unread] = _strptime(dates.take(unread), format)
    return seconds


def _read_in_each_order(cells: pa.Array) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the seconds of the cells that have one meaning, and of all cells under each order of day, month and year.

    A cell that cannot be read gives NaN.
    """
    dates, clocks = _split_clock(cells)
    encoded = pc.dictionary_encode(dates.fill_null(""))  # dates recur, so each is parsed once
    words = pc.utf8_trim_whitespace(_rewrite(encoded.dictionary, _DATE_SPELLINGS))
    codes = encoded.indices.to_numpy()
    plain = _first_match(words, PLAIN_FORMATS)
    readings = {}
    for order, formats in FORMATS_BY_ORDER.items():
        readings[order] = np.where(np.isnan(plain), _first_match(words, formats), plain)[codes] + clocks
    return plain[codes] + clocks, readings


def are_dates(cells: Sequence[str]) -> np.ndarray:
    """Return a mask of the cells that are a date under some order of day, month and year."""
    texts = pa.array(cells, pa.string())
    # Two numbers alone, as in a range or a version, are not taken for a year and a month.
    has_three_parts = np.asarray(pc.match_substring_regex(texts, r"\d[-/.年 ]\w+[-/.月, ]+\d|\w \d+, \d{4}"))
    if not has_three_parts.any():
        return has_three_parts
    _, readings = _read_in_each_order(texts)
    return has_three_parts & ~np.isnan(list(readings.values())).all(0)


def _allowed_orders(form: TextFormat, decided: str | None) -> list[str]:
    """Return the orders that the settings, or else an earlier table, leave open."""
    if form.year_first:
        return ["ymd"]
    if form.day_first is not None:
        return ["dmy" if form.day_first else "mdy"]
    if form.time_format is not None:  # it matches no cell, so only dates with one meaning can be trusted
        return []
    orders = ["dmy", "mdy"] if form.year_first is False else list(FORMATS_BY_ORDER)
    return [decided] if decided in orders else orders


def _span(seconds: np.ndarray) -> float:
    """Return the time between the earliest and the latest, without the outer twentieth at each end."""
    first = np.nanquantile(seconds, 0.05, method="lower")
    last = np.nanquantile(seconds, 0.95, method="higher")
    return float(last - first)


def _settle_year(readings: dict[str, np.ndarray], cells: pa.Array, codes: np.ndarray) -> dict[str, np.ndarray]:
    """Drop the readings with the year first, or those with the year last, for dates such as 21/03/24.

    A log spans few years, so a reading that takes its days for years spans many times as long.
    """
    year_last = {order: seconds for order, seconds in readings.items() if order != "ymd"}
    if "ymd" not in readings or not year_last:
        return readings
    first_span = _span(readings["ymd"])
    last_span = min(map(_span, year_last.values()))
    if SPAN_RATIO * last_span <= first_span:
        return year_last
    if SPAN_RATIO * first_span >= last_span:
        differs = np.abs(readings["ymd"] - next(iter(year_last.values()))) > 0
        refuse_any(differs, cells, codes, "{} could have the year first; set dataset.year_first=true or false")
    return {"ymd": readings["ymd"]}


def parse_dates(
    cells: pa.Array, codes: np.ndarray, form: TextFormat, date_order: str | None
) -> tuple[np.ndarray, str | None]:
    """Return each cell's seconds since 1970, with NaN for nulls, and the order of day, month and year.

    Args:
        cells: distinct dates, perhaps with a clock and an offset.
        codes: each row's index in `cells`, to name the row of a bad cell.
        date_order: the order that an earlier table decided. It is returned as it is if no cell depends on it.
    """
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # then they are not all in ISO 8601
            return to_seconds(cells.cast(pa.timestamp("ns", zone))), date_order

    is_filled = np.asarray(cells.is_valid())
    plain, readings = _read_in_each_order(cells)
    needs_order = is_filled & np.isnan(plain)
    if not needs_order.any():
        return plain, date_order

    orders = _allowed_orders(form, date_order)
    if not orders:
        refuse_any(needs_order, cells, codes, "{} does not match dataset.time_format")
    unreadable = is_filled & np.isnan(list(readings.values())).all(0)
    problem = "{} is not a time that can be read. Give a zone as an offset, such as +0100, or set dataset.time_format"
    refuse_any(unreadable, cells, codes, problem)

    misfits = {order: is_filled & np.isnan(readings[order]) for order in orders}
    readings = {order: readings[order] for order in orders if not misfits[order].any()}
    if not readings:
        fewest = min(misfits.values(), key=lambda wrong: wrong[codes].sum())
        problem = "{} has day and month in another order than the other dates, dataset.day_first or the run's own log"
        refuse_any(fewest, cells, codes, problem)

    readings = _settle_year(readings, cells, codes)
    if len(readings) == 1:
        ((date_order, seconds),) = readings.items()
        return seconds, date_order
    problem = "{} could have the day or the month first; set dataset.day_first=true or false"
    refuse_any(np.abs(readings["dmy"] - readings["mdy"]) > 0, cells, codes, problem)
    return readings["dmy"], date_order
