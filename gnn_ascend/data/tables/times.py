"""A column of dates and times in their usual spellings, as seconds. Only their order matters."""

from __future__ import annotations

import math
import re
import warnings
from array import array
from datetime import datetime
from functools import lru_cache

import numpy as np
from dateutil import parser

from gnn_ascend.data.tables.cells import BadCell, number

_EPOCH = datetime(1970, 1, 1)
_LOCAL = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)(?!\d)")  # the day or the month may be first
_CLOCK = re.compile(r"(.+?)[ T,]+(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_BARE = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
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


class TimeCells:
    """Cells are read with the day first and with the month first, and the whole column decides."""

    def __init__(self, day_first: bool | None) -> None:
        self.readings = {order: array("d") for order in (True, False) if day_first in (None, order)}
        self.count = 0
        self.bare: bool | None = None
        self.failures: list[tuple[int, str]] = []
        self.ambiguous: tuple[int, str] | None = None

    def _require_one_kind(self, cells: list[str]) -> None:
        """A bare number has no known unit, so it cannot be ordered among dates."""
        bare = [bool(_BARE.fullmatch(cell)) for cell in cells]
        self.bare = bare[0] if self.bare is None else self.bare
        if (not self.bare) in bare and not math.isnan(_read(cells[row := bare.index(not self.bare)], True)):
            raise BadCell(self.count + row, f"{cells[row]!r} mixes plain numbers with dates; write all in one way")

    def add(self, cells: list[str]) -> None:
        self._require_one_kind(cells)
        chunks = []
        for order in list(self.readings):
            values = [_read(cell, order) for cell in cells]
            if math.isnan(sum(values)):
                row = [math.isnan(value) for value in values].index(True)
                self.failures.append((self.count + row, cells[row]))
                del self.readings[order]
            else:
                self.readings[order].extend(values)
                chunks.append(values)
        if not chunks:
            row, cell = max(self.failures)
            mixed = not all(math.isnan(_read(cell, order)) for order in (True, False))
            raise BadCell(row, f"{cell[:40]!r} {'has day and month in another order' if mixed else 'is not a time'}")
        if self.ambiguous is None and chunks[0] != chunks[-1]:
            row = [a == b for a, b in zip(*chunks, strict=True)].index(False)
            self.ambiguous = self.count + row, cells[row]
        self.count += len(cells)

    def finish(self) -> np.ndarray:
        if len(self.readings) == 2 and self.ambiguous:
            row, cell = self.ambiguous
            raise BadCell(row, f"{cell!r} could have the day or the month first; set dataset.day_first=true or false")
        return np.frombuffer(next(iter(self.readings.values())))
