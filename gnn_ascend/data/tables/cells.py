"""Columns of ids and of numbers, built from chunks of cells."""

from __future__ import annotations

import itertools
import math
import re
from array import array
from collections import defaultdict

import numpy as np

from gnn_ascend.data.labels import Labels, in_order
from gnn_ascend.errors import InputError

MAX_IDS = 2**28  # distinct, in one column
MAX_ID_LENGTH = 4096


class BadCell(Exception):
    """The row's index in its column, and what is wrong there."""


class IdCells:
    def __init__(self, may_be_empty: bool) -> None:
        self.may_be_empty, self.codes = may_be_empty, array("i")
        self.numbers: dict[str, int] = defaultdict(itertools.count().__next__)

    def add(self, cells: list[str]) -> None:
        if not self.may_be_empty and "" in cells:
            raise BadCell(len(self.codes) + cells.index(""), "is empty")
        if max(map(len, cells)) > MAX_ID_LENGTH:
            row = len(self.codes) + cells.index(max(cells, key=len))
            raise BadCell(row, f"is longer than the limit of {MAX_ID_LENGTH:,} characters")
        self.codes.extend(map(self.numbers.__getitem__, cells))
        if len(self.numbers) > MAX_IDS:
            raise BadCell(len(self.codes) - 1, f"passes the limit of {MAX_IDS:,} distinct ids")

    def finish(self) -> Labels:
        names = in_order(self.numbers)
        renumbered = np.argsort([self.numbers[name] for name in names]).astype(np.int32)
        return Labels(names, renumbered[np.frombuffer(self.codes, np.int32)])


_GROUPS = str.maketrans("−", "-", " '\u00a0\u202f\u2019")
_SPELLINGS = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?"),
}


def number(cell: str, decimal: str) -> float:
    """The value with that decimal mark, or NaN."""
    text = cell.translate(_GROUPS)
    if not _SPELLINGS[decimal].fullmatch(text) or not re.match(r"[-+]?[.,]?\d", text):
        return math.nan
    return float(text.replace("," if decimal == "." else ".", "").replace(",", "."))


class NumberCells:
    """Cells are read with a decimal point and with a decimal comma, and the whole column decides."""

    def __init__(self, decimal: str | None) -> None:
        if decimal not in (None, ".", ",", "point", "comma"):
            raise InputError(f"dataset.decimal must be point or comma, got {decimal!r}")
        marks = {None: ".,", "point": ".", "comma": ","}.get(decimal, decimal or "")
        self.readings = {mark: array("d") for mark in marks}
        self.count = 0
        self.failures: list[tuple[int, str]] = []
        self.first_comma: tuple[int, str] | None = None

    def add(self, cells: list[str]) -> None:
        distinct = dict.fromkeys(cells)
        if self.first_comma is None and (cell := next((cell for cell in distinct if "," in cell), None)):
            self.first_comma = self.count + cells.index(cell), cell
        for mark in list(self.readings):
            values = {cell: float(cell) if cell.isdecimal() else number(cell, mark) for cell in distinct}
            if (wrong := next((cell for cell, x in values.items() if not abs(x) < 1e38), None)) is not None:
                self.failures.append((self.count + cells.index(wrong), wrong))
                del self.readings[mark]
            else:
                self.readings[mark].extend(map(values.__getitem__, cells))
        if not self.readings:
            row, cell = max(self.failures)
            mixed = any(abs(number(cell, mark)) < 1e38 for mark in ".,")
            raise BadCell(
                row, f"{cell[:40]!r} {'has another decimal mark than the rest' if mixed else 'is not a number'}"
            )
        self.count += len(cells)

    def finish(self) -> np.ndarray:
        if len(self.readings) == 2 and self.first_comma:
            row, cell = self.first_comma
            raise BadCell(
                row, f"{cell!r} could have a decimal comma or group thousands; set dataset.decimal=comma or point"
            )
        return np.frombuffer(next(iter(self.readings.values())))
