"""A column of dates and times in their usual spellings, as seconds since 1970. Other numbers stay as they are."""

from __future__ import annotations

import math
import re
import warnings
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from gnn_ascend.data.tables.cells import distinct, encoded, is_number, number, rarely_repeats, refuse_any
from gnn_ascend.data.tables.columns import TextFormat
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.errors import InputError

_EPOCH = datetime(1970, 1, 1)
_LOCAL = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)(?!\d)")  # the day or the month may be first
_CLOCK = re.compile(r"(.+?)[ T,]+(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_BARE = r"^[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_SHORT_YEARS = re.compile(r"^(\d\d)([./-])(\d\d?)\2(\d\d?)(?!\d)")
COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\.0|([01]\d|2[0-3])[0-5]\d[0-5]\d)?$"  # as 20240115
SPAN_RATIO = 4
_CHINESE = str.maketrans("年月日", "-- ")


def _seconds(moment: datetime) -> float:
    """A time with no zone is taken as UTC."""
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


@lru_cache(2**16)
def _spelled(text: str, day_first: bool) -> float:
    local = _LOCAL.search(text) if not text[:4].isdigit() else None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # an unknown time zone
            moment = parser.parse(text, default=datetime(1, 1, 1), dayfirst=day_first and bool(local))
    except (ValueError, OverflowError, Warning):
        return math.nan
    # dateutil swaps day and month where the order asked for is impossible, and fills in a missing year.
    swapped = local and moment.day != int(local[1 if day_first else 3])
    return math.nan if swapped or moment.year == 1 else _seconds(moment)


def _read(cell: str, day_first: bool) -> float:
    if cell[4:5] == "-":
        try:
            return _seconds(datetime.fromisoformat(cell))
        except ValueError:
            pass
    if cell.isdecimal():
        return float(cell)
    for mark in ".,":
        if math.isfinite(value := number(cell, mark)) and ":" not in cell:
            return value
    cell = cell.translate(_CHINESE).strip()
    if (clock := _CLOCK.fullmatch(cell)) and int(clock[2]) < 24:  # a date recurs, so it is parsed once
        return _spelled(clock[1], day_first) + 3600 * int(clock[2]) + 60 * int(clock[3]) + float(clock[4] or 0)
    return _spelled(cell, day_first)


def _in_one_unit(values: np.ndarray) -> np.ndarray:
    """Stamps since 1970 become seconds. From 1973 to 2100, a stamp's size tells its unit."""
    units = 1000.0 ** np.floor((np.log10(np.maximum(values, 1).astype(np.float64)) - 8) / 3)
    stamps = (values / units < 4.2e9) & (units >= 1)
    if (stamps | (values == 0)).all() and units.max() > 1:
        return values.astype(np.longdouble if units.max() > 1e6 else np.float64) / np.maximum(units, 1)
    return values


def _numbered(cells: pa.Array, codes: np.ndarray) -> np.ndarray:
    """Bare numbers. Stamps a nanosecond apart need more digits than float64 has."""
    scientific = cells.filter(pc.match_substring(cells, "e", ignore_case=True)).to_pylist()
    rounded = [x for x in scientific if len(re.sub(r"\D|[eE].*", "", x)) <= int(x.lower().partition("e")[2])]
    if 2 * len(rounded) > len(cells) or any("E" in x for x in rounded):
        problem = "{} was rounded by a spreadsheet, so its order is lost; export that column with all its digits"
        refuse_any(pc.is_in(cells, pa.array(rounded)), cells, codes, problem)
    plain = pc.replace_substring(cells, ",", ".")
    if pc.max(pc.utf8_length(plain)).as_py() <= 15:
        return _in_one_unit(plain.cast(pa.float64()).to_numpy())
    with suppress(pa.ArrowInvalid):
        return _in_one_unit(plain.cast(pa.int64()).to_numpy())
    return _in_one_unit(np.array(plain.to_pylist(), np.longdouble))


def _stamped(moments: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Seconds, from Arrow's timestamps; in long floats if they are finer than microseconds."""
    ticks, unit = moments.cast(pa.int64()).to_numpy(), 1000 ** ["s", "ms", "us", "ns"].index(moments.type.unit)
    return (ticks.astype(np.longdouble) if unit == 10**9 and (ticks % 1000).any() else ticks) / unit


def _all_match(cells: pa.Array, pattern: str) -> bool:
    """A few cells usually tell."""
    return all(pc.all(pc.match_substring_regex(x, pattern)).as_py() for x in (cells[:100], cells))


def _runs_together(cells: pa.Array) -> bool:
    """Whether all are like 15032024 or 3152024: a day and a month, in either order, before the year."""
    day, month = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])"
    return any(
        _all_match(cells, rf"^{first}{second.replace('?', '')}(19|20)\d\d$")
        for first, second in ((day, month), (month, day))
    )


def _dated(cells: pa.Array, codes: np.ndarray, form: TextFormat) -> np.ndarray:
    """Cells are read in each order of day, month and year, and the whole column decides."""
    texts = cells.to_pylist()
    days = [] if form.year_first else [x for x in (True, False) if form.day_first in (None, x)]
    readings = {first: np.array([_read(cell, first) for cell in texts]) for first in days}
    turned = [_SHORT_YEARS.sub(lambda m: f"{19 + (m[1] < '69')}{m[1]}/{m[3]}/{m[4]}", cell) for cell in texts]
    by_year = np.array([_read(cell, False) for cell in turned]) if turned != texts or form.year_first else None
    right = [values for values in readings.values() if not np.isnan(values).any()]
    if form.year_first or (by_year is not None and form.year_first is None and form.day_first is None):
        assert by_year is not None
        # A log spans few years, so a reading that takes its days for years spans many times as long.
        ours, theirs = np.ptp(by_year), min(map(np.ptp, right), default=math.inf)
        if form.year_first or SPAN_RATIO * ours < theirs:
            readings, right = {False: by_year}, [by_year] * (not np.isnan(ours))
        elif ours < SPAN_RATIO * theirs and not np.array_equal(by_year.argsort(), right[0].argsort()):
            refuse_any(
                by_year != right[0], cells, codes, "{} could have the year first; set dataset.year_first=true or false"
            )
    wrong = [np.isnan(values) for values in readings.values()]
    if not right:
        never = [
            x and all(math.isnan(_read(cell, first)) for first in (True, False))
            for x, cell in zip(wrong[0], texts, strict=True)
        ]
        refuse_any(never, cells, codes, "{} is not a time")
        refuse_any(max(wrong, key=lambda x: x[codes].argmax()), cells, codes, "{} has day and month in another order")
    problem = "{} could have the day or the month first; set dataset.day_first=true or false"
    refuse_any(right[0] != right[-1], cells, codes, problem)
    return right[0]


def is_date(cell: str) -> bool:
    return (
        bool(re.search(r"\d[-/.年 ]\w+[-/.月, ]+\d|\w \d+, \d{4}", cell))
        and not is_number(cell)
        and any(math.isfinite(_read(cell, first)) for first in (True, False))
    )


def times(column: pa.ChunkedArray, form: TextFormat) -> np.ndarray:
    if pa.types.is_timestamp(column.type) and not column.null_count:
        return _stamped(column)
    cells, codes = distinct(column, rarely_repeats(column))
    if not len(cells):
        return np.empty(0)
    digits = pc.all(pc.ascii_is_decimal(cells)).as_py()
    if digits and not _runs_together(cells) and not _all_match(cells, COMPACT):
        return _numbered(cells, codes)[codes]
    cells = pc.replace_substring_regex(cells, r"^(\d{1,4}) (\d\d?) (\d{4}|\d\d?)\b", r"\1/\2/\3")
    if _runs_together(cells):
        cells = pc.replace_substring_regex(cells, r"^(\d+)(\d\d)(\d{4})$", r"\1/\2/\3")
    if _all_match(cells, COMPACT):
        cells = pc.replace_substring_regex(cells, r"^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5:\6")
        cells = pc.replace_substring_regex(cells, r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3")
    bare = np.asarray(pc.match_substring_regex(cells, _BARE))
    if bare.all() and not pc.any(pc.match_substring_regex(cells, r"^\d{1,3},\d{3}$")).as_py():
        return _numbered(cells, codes)[codes]
    for zone in (None, "UTC") if not bare.any() else ():
        with suppress(pa.ArrowInvalid):  # then they are not all in ISO 8601
            return _stamped(cells.cast(pa.timestamp("ns", zone)))[codes]
    cells, places = encoded(pa.chunked_array([cells]))
    values = _dated(cells, codes := places[codes], form)
    if bare.any():  # a bare number has no known unit, so it cannot be ordered among dates
        numeric = np.array(list(map(is_number, cells.to_pylist())))
        refuse_any(
            numeric != numeric[codes[0]], cells, codes, "{} mixes plain numbers with dates; write all in one way"
        )
    return values[codes]


def moment(key: str, text: str, form: TextFormat) -> float:
    """The time that a setting gives."""
    try:
        return times(pa.chunked_array([[text]]), form)[0]
    except BadCell as error:
        raise InputError(f"{key}: {error.args[1]}") from None


def spelled(time: Any) -> str:
    """For a message. A number too small or too large to be a date stays a number."""
    return str(_EPOCH + timedelta(seconds=int(time))) if 1e8 <= time < 4.2e9 else f"{float(time):g}"
