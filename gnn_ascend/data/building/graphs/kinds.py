"""What a column of a node table holds, as far as its name and its cells tell."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from gnn_ascend.data.building.graphs.vectors import are_vectors, holds_floats
from gnn_ascend.data.extremes import usual_range
from gnn_ascend.data.tables import TextFormat
from gnn_ascend.data.tables.cells import MISSING, PERHAPS_MISSING, distinct, is_number, numbers
from gnn_ascend.data.tables.time_numbers import COMPACT_DATE
from gnn_ascend.data.tables.time_text import are_dates

KINDS = ("number", "count", "boolean", "category", "list", "text", "date", "vector", "ignore")
NO_VALUE = ("", *MISSING)
NO_NUMBER = (*NO_VALUE, *PERHAPS_MISSING, "?", "-")
TRUTH = {
    word: value for words, value in (("true t yes y 1 1.0", 1.0), ("false f no n 0 0.0", 0.0)) for word in words.split()
}
SAMPLE = 2000  # rows that a kind is guessed from
FEW = 20  # distinct values that are categories in any table
LONG_TAIL = 3.0  # skewness
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|guid|key))$|[a-z]I[Dd]$")
_DATE_NAME = re.compile(r"date|day|time|created|joined|_at$|_on$", re.IGNORECASE)
_BRACKETED = re.compile(r"\[.*\]", re.DOTALL)


def parts_of(cell: str) -> list[str]:
    """Of `a|b`, or of `['a', 'b']` as pandas writes a list."""
    parts = re.split(r",|(?<=')\s+(?=')", cell[1:-1]) if _BRACKETED.fullmatch(cell) else cell.split("|")
    strip = "'\" " if _BRACKETED.fullmatch(cell) else None
    return [part for part in (part.strip(strip) for part in parts) if part]


def are_lists(cells: list[str]) -> bool:
    return any("|" in cell for cell in cells) or all(map(_BRACKETED.fullmatch, cells))


def kind_of(name: str, column: pa.ChunkedArray, form: TextFormat) -> str:
    """One of `KINDS`, or "id" or "empty" for a column that cannot be a feature."""
    filled = column.drop_null()
    if len(filled) and holds_floats(column):
        return "vector"
    names, codes = distinct(filled.take(np.arange(0, len(filled), max(1, len(filled) // SAMPLE))))
    cells = [x for x in np.array(names.to_pylist(), object)[codes] if x not in NO_VALUE]
    cells = cells or [x for x in distinct(filled)[0].to_pylist() if x not in NO_VALUE]
    if not cells:
        return "empty"
    known = [x for x in cells if x not in NO_NUMBER]
    if known and not is_number(known[0].replace(" ", "|")) and are_vectors(known[:200]):
        return "vector"
    if 2 * sum(map(is_number, known)) > len(known) and not are_lists(cells):
        dated = _DATE_NAME.search(name) and all(re.fullmatch(COMPACT_DATE, cell) for cell in known)
        return "date" if dated else _kind_of_numbers(name, numbers(column, form.decimal, NO_NUMBER))
    if known and all(x.lower() in TRUTH for x in known):
        return "boolean"
    if known and are_dates(known[:100]).mean() > 0.5:
        return "date"
    varied, spaced = len(set(cells)), sum(" " in x for x in cells) > len(cells) / 2
    if are_lists(cells) and not (spaced and sum("|" in x or x[0] == "[" for x in cells) < len(cells) / 10):
        return "list"
    if varied <= FEW or varied <= len(cells) / 2:
        return "text" if varied > FEW and np.mean([x.count(" ") for x in cells]) >= 3 else "category"
    if spaced or sum(bool(re.search("[\u3040-\u9fff]", x)) for x in cells) > len(cells) / 2:
        return "text"
    return "id" if len(distinct(filled)[0]) > 0.9 * len(filled) else "category"


def _kind_of_numbers(name: str, values: np.ndarray) -> str:
    lowest, highest = usual_range(values)
    values = values[(values >= lowest) & (values <= highest)]
    if (values != np.round(values)).any():
        return "number"
    varied, low, high = len(np.unique(values)), values.min(), values.max()
    unique = varied > FEW and varied >= 0.99 * len(values)
    if _ID_NAME.search(name):
        return "id" if varied > 0.9 * len(values) else "category"
    if unique and low in (0, 1) and high - low < 1.1 * varied:  # it counts the rows
        return "id"
    centred = values - values.mean()
    return "count" if low >= 0 and varied > FEW and (centred**3).mean() > LONG_TAIL * centred.std() ** 3 else "number"
