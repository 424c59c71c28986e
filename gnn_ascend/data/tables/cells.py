"""Convert a table's columns to ids and to numbers.

A long column usually has few distinct cells, so most code here works on a dictionary encoding of it: `cells` holds the
distinct cells, and `codes` holds each row's index in `cells`. A rule then looks at each distinct cell only once.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables.memory import id_text, number_type_name
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.errors import InputError

SAMPLE = 2**16  # the number of first rows that show whether a column's cells repeat
MAX_IDS = 2**28  # distinct ids in one column
MAX_ID_LENGTH = 4096  # characters
LARGEST_NUMBER = 1e38  # float32 holds little more
MISSING = ("NULL", "null", "\\N", "nan", "NaN", "<NA>", "NaT", "#N/A")  # what tools write for no value
PERHAPS_MISSING = ("NA", "N/A", "n/a", "None", "Null")  # these may also be real values: NA is Namibia
SPREADSHEET_DIGITS = 12  # a spreadsheet shows, and saves, a number of at least this many digits rounded

# Above these, a float cannot hold every whole number. The keys are Arrow's names for float32 and float64.
_LARGEST_EXACT_INTEGER = {"float": 2**24, "double": 2**53}
_WHOLE_NUMBER = r"^-?\d+(\.0+)?$"
_SCIENTIFIC_NUMBER = r"^-?\d([.,]\d+)?[eE]\+\d\d$"
# Replaces the typographic minus, and deletes the spaces and apostrophes that group thousands.
_NUMBER_CLEANUP = str.maketrans("−", "-", " '\u00a0\u202f\u2019")
# How a number is written with each decimal mark. The other mark may group thousands.
_NUMBER_PATTERNS = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?"),
}


def _is_text(arrow_type: pa.DataType) -> bool:
    return pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type)


def _cell_text(value: Any) -> str:
    """Return a Python value as the text of a cell. A list's parts are joined by |."""
    if isinstance(value, list):
        return "|".join(map(id_text, value))
    return id_text(value)


def _as_text(values: pa.Array) -> pa.Array:
    """Return the values as the strings that a text file would hold, with no spaces around them and "" for nulls."""
    arrow_type = values.type
    arrow_can_cast = (
        _is_text(arrow_type)
        or pa.types.is_integer(arrow_type)
        or pa.types.is_temporal(arrow_type)
        or pa.types.is_boolean(arrow_type)
    )
    if pa.types.is_floating(arrow_type):
        # Through NumPy, a float32 keeps its short spelling. As a Python float, 4.1 would become 4.099999904632568.
        values = pa.array([id_text(value) for value in values.to_numpy(zero_copy_only=False)], pa.string())
    elif not arrow_can_cast:
        values = pa.array([_cell_text(value) for value in values.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(pc.cast(values, pa.string()).fill_null(""))


def to_encodable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the column in a type that Arrow can dictionary-encode. Lists and other complex values become text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_simple = _is_text(column.type) or pa.types.is_primitive(column.type)
    if is_simple and not pa.types.is_null(column.type):
        return column
    return pa.chunked_array(map(_as_text, column.chunks), pa.string())


def dictionary_encode(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return a column's distinct cells in order of first appearance, and (rows,) each row's index among them."""
    chunks = pc.dictionary_encode(to_encodable(column), null_encoding="encode").chunks
    # The last chunk's dictionary has the cells of all chunks.
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


def rarely_repeats(column: pa.ChunkedArray) -> bool:
    """Return whether over 99% of a column's first `SAMPLE` (65,536) cells are distinct. A shorter column gives False.

    Dictionary-encoding such a column would save little.
    """
    if len(column) < SAMPLE:
        return False
    distinct_cells, _ = dictionary_encode(column[:SAMPLE])
    return len(distinct_cells) > 0.99 * SAMPLE


def distinct_cells(column: pa.ChunkedArray, keep_repeats: bool = False) -> tuple[pa.Array, np.ndarray]:
    """Return a column's distinct cells as trimmed text, and (rows,) each row's index among them (its code).

    A null gives "". Cells are compared before they are trimmed, so the same text may be listed twice.

    Args:
        keep_repeats: whether to skip the search for repeats, and return one cell for each row.
    """
    if not len(column):
        return pa.array([], pa.string()), np.empty(0, np.int32)
    if keep_repeats:
        return _as_text(to_encodable(column).combine_chunks()), np.arange(len(column))
    cells, codes = dictionary_encode(column)
    return _as_text(cells), codes


def refuse_marked_cells(wrong: Any, cells: pa.Array, codes: np.ndarray, problem: str) -> None:
    """Raise BadCell for the first row whose cell is marked as wrong, if there is one.

    Args:
        wrong: a boolean mask over `cells`, from NumPy or Arrow.
        cells: the column's distinct cells as text.
        codes: (rows,) each row's index in `cells`.
        problem: the error's text, in which {} stands for the cell.
    """
    is_wrong = np.asarray(wrong)
    if is_wrong.any():
        row = int(is_wrong[codes].argmax())
        cell = cells[codes[row]].as_py()
        raise BadCell(row, problem.replace("{}", repr(cell[:40])))


def _parse_scientific(cell: str) -> Decimal:
    return Decimal(cell.replace(",", "."))


def _is_rounded(cell: str) -> bool:
    """Return whether an id in scientific notation, such as 1.23457E+18, has lost digits."""
    value = _parse_scientific(cell)
    num_digits = value.adjusted() + 1
    if num_digits < SPREADSHEET_DIGITS:
        return False
    num_written_digits = len(value.as_tuple().digits)
    return num_written_digits < num_digits or value > _LARGEST_EXACT_INTEGER["double"]


def _restore_integer_ids(cells: pa.Array, codes: np.ndarray) -> pa.Array:
    """Turn ids that a tool wrote as 1001.0 or 1e+05 back into 1001 and 100000, if all ids are whole numbers.

    Raises:
        BadCell: if an id in scientific notation has lost digits.
    """
    may_be_float = pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, "+"))
    if not pc.any(may_be_float).as_py():
        return cells

    is_scientific = pc.match_substring_regex(cells, _SCIENTIFIC_NUMBER)
    scientific_cells = cells.filter(is_scientific).to_pylist()
    rounded_cells = pa.array(list(filter(_is_rounded, scientific_cells)), pa.string())
    problem = "{} was rounded by a spreadsheet or a float, which merges ids; export that column as text"
    refuse_marked_cells(pc.is_in(cells, rounded_cells), cells, codes, problem)

    full_digits = pa.array([f"{_parse_scientific(cell):f}" for cell in scientific_cells], pa.string())
    expanded = pc.replace_with_mask(cells, is_scientific, full_digits)
    is_whole = pc.match_substring_regex(expanded, _WHOLE_NUMBER)
    is_missing = pc.is_in(expanded, pa.array(["", *MISSING, *PERHAPS_MISSING]))
    if not pc.all(pc.or_(is_whole, is_missing)).as_py():
        return cells  # beside an id such as 1.10, the ids 1.0 and 1 may well differ
    return pc.replace_substring_regex(expanded, r"\.0+$", "")


def _refuse_bad_ids(cells: pa.Array, codes: np.ndarray, number_type: str | None, may_be_empty: bool) -> None:
    """Raise BadCell for an id that is empty, too long, or too large for the float type of its column."""
    if not may_be_empty:
        refuse_marked_cells(pc.equal(cells, ""), cells, codes, "is empty")
    is_too_long = pc.greater(pc.utf8_length(cells), MAX_ID_LENGTH)
    refuse_marked_cells(is_too_long, cells, codes, f"is longer than the limit of {MAX_ID_LENGTH:,} characters")
    if number_type in _LARGEST_EXACT_INTEGER:
        values = pc.cast(pc.utf8_lpad(cells, 1, "0"), pa.float64()).to_numpy()  # the padding makes an empty cell 0
        is_too_large = np.abs(values) > _LARGEST_EXACT_INTEGER[number_type]
        refuse_marked_cells(
            is_too_large, cells, codes, "{} is too large for a float, which merges ids; give integers or text"
        )


def to_labels(column: pa.ChunkedArray, exact: bool, may_be_empty: bool = False) -> Labels:
    """Convert a column of ids or categories to `Labels`: its sorted distinct names, and a code for each row.

    In a column of whole numbers, 1001, 1001.0 and "1001" are the same name.

    Args:
        exact: whether the cells are ids, which must not be empty, overlong, or rounded by a float or a spreadsheet.
        may_be_empty: whether to accept an empty cell even with `exact`.

    Raises:
        BadCell: for the first cell that breaks those rules, or if there are over `MAX_IDS` distinct cells.
    """
    cells, codes = distinct_cells(column)
    number_type = number_type_name(column.type)
    if len(cells) > MAX_IDS:
        raise BadCell(len(codes) - 1, f"passes the limit of {MAX_IDS:,} distinct ids")
    if exact:
        _refuse_bad_ids(cells, codes, number_type, may_be_empty)
    if number_type is None:
        try:
            cells = _restore_integer_ids(cells, codes)
        except BadCell:
            if exact:
                raise

    # Trimming and restoring can make two cells equal, so they are encoded once more.
    merged = pc.dictionary_encode(cells)
    names = merged.dictionary
    # `Labels` keeps shorter names first, which puts whole numbers in numeric order.
    sort_keys = pa.table({"length": pc.utf8_length(names), "name": names})
    order = pc.sort_indices(sort_keys, [("length", "ascending"), ("name", "ascending")]).to_numpy()
    rank_of_name = np.empty(len(order), np.int32)
    rank_of_name[order] = np.arange(len(order))
    return Labels(names.take(order).to_pylist(), rank_of_name[merged.indices.to_numpy()][codes], number_type)


def _parse_number(cell: str, decimal_mark: str) -> float:
    """Return the cell's value when read with that decimal mark, "." or ",", or NaN if it is then no number."""
    text = cell.translate(_NUMBER_CLEANUP)
    # The first pattern also accepts text with no digits, such as "" or "-".
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text) or not re.match(r"[-+]?[.,]?\d", text):
        return math.nan
    thousands_mark = "," if decimal_mark == "." else "."
    return float(text.replace(thousands_mark, "").replace(",", "."))


def is_number(cell: str) -> bool:
    """Return whether a cell is a number that float32 can hold, with either a decimal point or a decimal comma."""
    return any(abs(_parse_number(cell, mark)) < LARGEST_NUMBER for mark in ".,")


def to_numbers(column: pa.ChunkedArray, decimal: str | None, missing: Collection[str] = ()) -> np.ndarray:
    """Convert a column to (rows,) float64 values, with NaN for the cells in `missing`.

    Args:
        decimal: the decimal mark that the user set: "point", "comma", "." or ",". With None, the cells decide.
        missing: the texts that stand for no value, such as "NA".

    Raises:
        BadCell: for a cell that is no number, or whose decimal mark is ambiguous.
    """
    values, _ = read_numbers(column, decimal, missing)
    return values


def _candidate_marks(decimal_setting: str | None, earlier_mark: str | None) -> list[str]:
    """Return the decimal marks that a column may have, the more likely first."""
    if decimal_setting is None:
        return [",", "."] if earlier_mark == "," else [".", ","]
    if decimal_setting in (".", "point"):
        return ["."]
    if decimal_setting in (",", "comma"):
        return [","]
    raise InputError(f"dataset.decimal must be point or comma, got {decimal_setting!r}")


def _cast_to_floats(column: pa.ChunkedArray, missing: Collection[str]) -> np.ndarray | None:
    """Return the column's values if Arrow can convert every cell as it stands, and otherwise None."""
    if column.type == pa.float32():
        column = column.cast(pa.string())  # so that 4.1 stays 4.1 in float64
    if missing and _is_text(column.type):
        column = pc.if_else(pc.is_in(column, pa.array(missing, column.type)), None, column)
    try:
        values = column.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid:
        return None
    is_allowed = np.abs(values) < LARGEST_NUMBER
    if missing:
        is_allowed |= np.isnan(values)
    return values if is_allowed.all() else None


def read_numbers(
    column: pa.ChunkedArray, decimal: str | None, missing: Collection[str] = (), decided: str | None = None
) -> tuple[np.ndarray, str | None]:
    """Convert a column to numbers, and find out which decimal mark it uses.

    Args:
        decimal: the decimal mark that the user set: "point", "comma", "." or ",". With None, the cells decide.
        missing: the cells that stand for no value.
        decided: the decimal mark, "." or ",", that an earlier table had in this column, or None. It settles ambiguous
            cells such as 1,234.

    Returns:
        The (rows,) float64 values, with NaN for the cells in `missing`, and the decimal mark, "." or ",". If no cell
        has a mark, `decided` is returned in its place.

    Raises:
        BadCell: for a cell that is no number, or whose decimal mark is ambiguous or differs from the others'.
    """
    marks = _candidate_marks(decimal, decided)
    is_text = _is_text(column.type)
    if number_type_name(column.type) or (is_text and marks[0] == "."):
        values = _cast_to_floats(column, missing)  # much faster than parsing in Python
        if values is not None:
            has_point = is_text and pc.any(pc.match_substring(column, ".")).as_py()
            return values, "." if has_point else decided
    return _parse_numbers(column, marks, missing, decided)


def _parse_numbers(
    column: pa.ChunkedArray, marks: list[str], missing: Collection[str], earlier_mark: str | None
) -> tuple[np.ndarray, str | None]:
    """Parse a column with each of the decimal marks. Return the values and the first mark that fits every cell."""
    cells, codes = distinct_cells(column)
    texts = cells.to_pylist()
    is_filled = np.array([text not in missing for text in texts], bool)
    values_by_mark = {}
    misfits_by_mark = {}
    for mark in marks:
        values_by_mark[mark] = np.where(is_filled, [_parse_number(text, mark) for text in texts], np.nan)
        misfits_by_mark[mark] = is_filled & ~(np.abs(values_by_mark[mark]) < LARGEST_NUMBER)  # true for NaN too

    fits_no_mark = [
        is_misfit and not is_number(text) for is_misfit, text in zip(misfits_by_mark[marks[0]], texts, strict=True)
    ]
    refuse_marked_cells(fits_no_mark, cells, codes, "{} is not a number")

    fitting_marks = [mark for mark in marks if not misfits_by_mark[mark].any()]
    if not fitting_marks:
        # The mark that holds for the most rows from the top is taken for the column's, and its first misfit is named.
        misfits = max(misfits_by_mark.values(), key=lambda is_misfit: is_misfit[codes].argmax())
        refuse_marked_cells(misfits, cells, codes, "{} has another decimal mark than the rest")
    if len(fitting_marks) == 2 and earlier_mark is None:
        problem = "{} could have a decimal comma or group thousands; set dataset.decimal=comma or point"
        refuse_marked_cells(pc.match_substring(cells, ","), cells, codes, problem)

    mark = fitting_marks[0]
    has_mark = pc.any(pc.match_substring_regex(cells, "[.,]")).as_py()
    return values_by_mark[mark][codes], mark if has_mark else earlier_mark
