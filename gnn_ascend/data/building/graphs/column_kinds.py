"""Guess what a column of a node table holds, such as numbers, categories or text, from its heading and its cells."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa

from gnn_ascend.data.building.graphs.vectors import VECTOR_SAMPLE, are_vectors, is_float_list_column
from gnn_ascend.data.extremes import usual_range
from gnn_ascend.data.tables import TextFormat
from gnn_ascend.data.tables.cells import MISSING, PERHAPS_MISSING, distinct_cells, is_number, to_numbers
from gnn_ascend.data.tables.time_numbers import COMPACT_DATE
from gnn_ascend.data.tables.time_text import are_dates

KINDS = ("number", "count", "boolean", "category", "list", "text", "date", "vector", "ignore")

NO_VALUE = ("", *MISSING)  # cells that are missing values in any column
NO_NUMBER = (*NO_VALUE, *PERHAPS_MISSING, "?", "-")  # missing among numbers; among text these could be categories
BOOLEAN_VALUES = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), 0.0),
}

SAMPLED_ROWS = 2000  # that a kind is guessed from
DATE_SAMPLE = 100  # cells that are tried as dates
FEW_VALUES = 20  # up to this many distinct values are categories in a table of any size
ID_SHARE = 0.9  # a column with more distinct values than this share of its rows identifies them
LONG_TAIL_SKEWNESS = 3.0  # whole numbers that are more skewed than this are counts, whose logarithm is taken

_ID_HEADING = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|guid|key))$|[a-z]I[Dd]$")  # `shop_id` or `shopId`, but not `paid`
_DATE_HEADING = re.compile(r"date|day|time|created|joined|_at$|_on$", re.IGNORECASE)
_BRACKETED = re.compile(r"\[.*\]", re.DOTALL)
_LIST_SEPARATOR = re.compile(r",|(?<=')\s+(?=')")  # a comma, or the space in NumPy's ['a' 'b']
_CHINESE_OR_JAPANESE = re.compile("[\u3040-\u9fff]")  # these scripts put no spaces between words


def split_list_cell(cell: str) -> list[str]:
    """Return the non-empty elements of a cell such as `a|b`, or `['a', 'b']` as pandas writes a list."""
    if _BRACKETED.fullmatch(cell):
        elements = [element.strip("'\" ") for element in _LIST_SEPARATOR.split(cell[1:-1])]
    else:
        elements = [element.strip() for element in cell.split("|")]
    return [element for element in elements if element]


def are_lists(cells: list[str]) -> bool:
    """Return whether cells of text look like lists: one of them has a `|`, or all of them are in square brackets."""
    return any("|" in cell for cell in cells) or all(map(_BRACKETED.fullmatch, cells))


def are_mostly_numbers(cells: list[str]) -> bool:
    """Return whether more than half of the cells of text are numbers."""
    return 2 * sum(map(is_number, cells)) > len(cells)


def guess_column_kind(name: str, column: pa.ChunkedArray, text_format: TextFormat) -> str:
    """Guess what a column of a node table holds, from its heading `name` and a sample of its cells.

    Args:
        text_format: the settings for reading cells, of which the decimal mark is used.

    Returns:
        "number", "count" (whole numbers with a long tail), "boolean", "category", "list", "text", "date" or "vector".
        For a column that cannot be a feature, "id" or "empty".
    """
    filled = column.drop_null()
    if len(filled) and is_float_list_column(column):
        return "vector"
    cells = _sample_cells(filled)
    if not cells:
        return "empty"

    values = [cell for cell in cells if cell not in NO_NUMBER]
    if not values:
        return _kind_of_text(cells, filled)
    # With bars for its spaces, `1 234` is not read as one number with a thousands separator.
    if not is_number(values[0].replace(" ", "|")) and are_vectors(values[:VECTOR_SAMPLE]):
        return "vector"
    if are_mostly_numbers(values) and not are_lists(cells):
        if _DATE_HEADING.search(name) and all(re.fullmatch(COMPACT_DATE, cell) for cell in values):
            return "date"
        return _kind_of_numbers(name, to_numbers(column, text_format.decimal, NO_NUMBER))
    if all(cell.lower() in BOOLEAN_VALUES for cell in values):
        return "boolean"
    if are_dates(values[:DATE_SAMPLE]).mean() > 0.5:
        return "date"
    return _kind_of_text(cells, filled)


def _sample_cells(column: pa.ChunkedArray) -> list[str]:
    """Return evenly spaced cells as text, without missing values. If all those miss, return the distinct cells."""
    step = max(1, len(column) // SAMPLED_ROWS)
    names, codes = distinct_cells(column.take(np.arange(0, len(column), step)))
    sample = [cell for cell in np.array(names.to_pylist(), object)[codes] if cell not in NO_VALUE]
    if sample:
        return sample
    names, _ = distinct_cells(column)
    return [cell for cell in names.to_pylist() if cell not in NO_VALUE]


def _kind_of_text(cells: list[str], column: pa.ChunkedArray) -> str:
    """Return "list", "category", "text" or "id" for a column that is not numeric. `cells` are a sample of it."""
    mostly_have_spaces = sum(" " in cell for cell in cells) > len(cells) / 2
    if are_lists(cells):
        num_list_cells = sum("|" in cell or cell[0] == "[" for cell in cells)
        is_prose_with_stray_bars = mostly_have_spaces and num_list_cells < len(cells) / 10
        if not is_prose_with_stray_bars:
            return "list"

    num_distinct = len(set(cells))
    if num_distinct <= FEW_VALUES:
        return "category"
    if num_distinct <= len(cells) / 2:  # the values recur, so only sentences, of four words or more, are text
        mean_spaces = np.mean([cell.count(" ") for cell in cells])
        return "text" if mean_spaces >= 3 else "category"

    if mostly_have_spaces or sum(bool(_CHINESE_OR_JAPANESE.search(cell)) for cell in cells) > len(cells) / 2:
        return "text"
    # Single words that seldom recur in the sample may still recur in the whole column.
    all_distinct, _ = distinct_cells(column)
    return "id" if len(all_distinct) > ID_SHARE * len(column) else "category"


def _kind_of_numbers(name: str, values: np.ndarray) -> str:
    """Return "number", "count", "category" or "id" for a numeric column. NaN and extreme values play no part."""
    lowest, highest = usual_range(values)
    values = values[(values >= lowest) & (values <= highest)]
    if (values != np.round(values)).any():
        return "number"

    num_distinct = len(np.unique(values))
    smallest = values.min()
    largest = values.max()
    if _ID_HEADING.search(name):
        return "id" if num_distinct > ID_SHARE * len(values) else "category"
    if num_distinct <= FEW_VALUES:
        return "number"

    # A row counter starts at 0 or 1, and has hardly a repeat and few gaps.
    if num_distinct >= 0.99 * len(values) and smallest in (0, 1) and largest - smallest < 1.1 * num_distinct:
        return "id"
    centred = values - values.mean()
    if smallest >= 0 and (centred**3).mean() > LONG_TAIL_SKEWNESS * centred.std() ** 3:
        return "count"
    return "number"
