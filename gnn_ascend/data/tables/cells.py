"""Columns of ids and of numbers. Arrow finds a column's distinct cells, and the rules look only at those."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables.memory import id_text, number_type
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.errors import InputError

SAMPLE = 2**16  # rows
MAX_IDS = 2**28  # distinct, in one column
MAX_ID_LENGTH = 4096
LARGEST_NUMBER = 1e38  # float32 holds little more
MISSING = ("NULL", "null", "\\N", "nan", "NaN", "<NA>", "NaT", "#N/A")  # what tools write for no value
PERHAPS_MISSING = ("NA", "N/A", "n/a", "None", "Null")
_WHOLE = r"^-?\d+(\.0+)?$"
_SCIENTIFIC = r"^-?\d([.,]\d+)?[eE]\+\d\d$"
SPREADSHEET_DIGITS = 12  # from which a spreadsheet shows, and saves, a number rounded


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _texts(values: pa.Array) -> pa.Array:
    """As a file would hold them, with no space around."""
    kind = values.type
    if not (_is_text(kind) or pa.types.is_integer(kind) or pa.types.is_temporal(kind) or pa.types.is_boolean(kind)):
        cells = values.to_numpy(zero_copy_only=False) if pa.types.is_floating(kind) else values.to_pylist()
        values = pa.array(
            ["|".join(map(id_text, x)) if isinstance(x, list) else id_text(x) for x in cells], pa.string()
        )
    return pc.utf8_trim_whitespace(pc.cast(values, pa.string()).fill_null(""))


def encodable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a type whose distinct cells Arrow can find."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if not (_is_text(column.type) or pa.types.is_primitive(column.type)) or pa.types.is_null(column.type):
        return pa.chunked_array(map(_texts, column.chunks), pa.string())
    return column


def encoded(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells in the order of their first rows, and each row's index among them."""
    chunks = pc.dictionary_encode(encodable(column), null_encoding="encode").chunks
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


def rarely_repeats(column: pa.ChunkedArray) -> bool:
    """Whether its first rows show that finding the distinct cells would cost much and save little."""
    return len(column) >= SAMPLE and len(encoded(column[:SAMPLE])[0]) > 0.99 * SAMPLE


def distinct(column: pa.ChunkedArray, as_they_are: bool = False) -> tuple[pa.Array, np.ndarray]:
    """The column's cells as text, perhaps some twice, and each row's index among them."""
    if not len(column):
        return pa.array([], pa.string()), np.empty(0, np.int32)
    if as_they_are:
        return _texts(encodable(column).combine_chunks()), np.arange(len(column))
    cells, codes = encoded(column)
    return _texts(cells), codes


def refuse_any(wrong: Any, cells: pa.Array, codes: np.ndarray, problem: str) -> None:
    """`wrong` marks distinct cells. The first row with one is named, with the cell in the place of {}."""
    if (wrong := np.asarray(wrong)).any():
        row = int(wrong[codes].argmax())
        raise BadCell(row, problem.replace("{}", repr(cells[codes[row]].as_py()[:40])))


def is_rounded(cell: str) -> bool:
    """Whether a number in scientific notation has lost digits."""
    value = Decimal(cell.replace(",", "."))
    return value.adjusted() + 1 >= SPREADSHEET_DIGITS and (
        len(value.as_tuple().digits) <= value.adjusted() or value > 2**53
    )


def _as_typed(names: pa.Array, codes: np.ndarray, others: Collection[str]) -> pa.Array:
    """Whole numbers that a tool wrote as 1001.0 or 1e+05 get their digits back, in a column of nothing else."""
    if not pc.any(pc.or_(pc.match_substring(names, "."), pc.match_substring(names, "+"))).as_py():
        return names
    scientific = pc.match_substring_regex(names, _SCIENTIFIC)
    cells = names.filter(scientific).to_pylist()
    advice = "{} was rounded by a spreadsheet or a float, which merges ids; export that column as text"
    refuse_any(pc.is_in(names, pa.array(list(filter(is_rounded, cells)), pa.string())), names, codes, advice)
    exact = pa.array([f"{Decimal(cell.replace(',', '.')):f}" for cell in cells], pa.string())
    plain = pc.replace_with_mask(names, scientific, exact)
    if pc.all(pc.or_(pc.match_substring_regex(plain, _WHOLE), pc.is_in(plain, pa.array(["", *others])))).as_py():
        return pc.replace_substring_regex(plain, r"\.0+$", "")
    return names


def labels(column: pa.ChunkedArray, exact: bool, may_be_empty: bool = False) -> Labels:
    """Return the column as `Labels`. `exact` is for ids, which must not be rounded, nor by default empty."""
    (names, codes), kind = distinct(column), number_type(column.type)
    if len(names) > MAX_IDS:
        raise BadCell(len(codes) - 1, f"passes the limit of {MAX_IDS:,} distinct ids")
    if exact and not may_be_empty:
        refuse_any(pc.equal(names, ""), names, codes, "is empty")
    if exact:
        too_long = pc.greater(pc.utf8_length(names), MAX_ID_LENGTH)
        refuse_any(too_long, names, codes, f"is longer than the limit of {MAX_ID_LENGTH:,} characters")
    if exact and kind in ("float", "double"):
        values = pc.cast(pc.utf8_lpad(names, 1, "0"), pa.float64()).to_numpy()
        large = np.abs(values) > (2**24 if kind == "float" else 2**53)
        refuse_any(large, names, codes, "{} is too large for a float, which merges ids; give integers or text")
    if kind is None:
        with suppress(*() if exact else [BadCell]):
            names = _as_typed(names, codes, (*MISSING, *PERHAPS_MISSING))
    merged = pc.dictionary_encode(names)
    keys = pa.table({"length": pc.utf8_length(merged.dictionary), "name": merged.dictionary})
    order = pc.sort_indices(keys, [("length", "ascending"), ("name", "ascending")]).to_numpy()
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order))
    return Labels(merged.dictionary.take(order).to_pylist(), places[merged.indices.to_numpy()][codes], kind)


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


def is_number(cell: str) -> bool:
    return any(abs(number(cell, mark)) < LARGEST_NUMBER for mark in ".,")


def numbers(column: pa.ChunkedArray, decimal: str | None, missing: Collection[str] = ()) -> np.ndarray:
    """Return the values of `read_numbers` alone."""
    return read_numbers(column, decimal, missing)[0]


def _plain_numbers(column: pa.ChunkedArray, missing: Collection[str]) -> np.ndarray | None:
    """Return the values if Arrow can convert every cell as it stands, and otherwise None."""
    if column.type == pa.float32():
        column = column.cast(pa.string())  # so that 4.1 stays 4.1
    if missing and _is_text(column.type):
        column = pc.if_else(pc.is_in(column, pa.array(missing, column.type)), None, column)
    try:
        values = column.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowInvalid:
        return None
    is_allowed = (np.abs(values) < LARGEST_NUMBER) | (np.isnan(values) & bool(missing))
    return values if is_allowed.all() else None


def read_numbers(
    column: pa.ChunkedArray, decimal: str | None, missing: Collection[str] = (), decided: str | None = None
) -> tuple[np.ndarray, str | None]:
    """Return each row's value as float64, with NaN for the cells in `missing`, and the column's decimal mark.

    Args:
        decimal: `dataset.decimal`. Without it, the whole column decides between a decimal point and a comma.
        decided: the mark of an earlier table. It settles cells such as 1,234, and is returned if no cell has a mark.
    """
    if decimal not in (None, ".", ",", "point", "comma"):
        raise InputError(f"dataset.decimal must be point or comma, got {decimal!r}")
    if decimal is not None:
        marks = "." if decimal in (".", "point") else ","
    else:
        marks = ",." if decided == "," else ".,"

    if number_type(column.type) or (marks[0] == "." and _is_text(column.type)):
        values = _plain_numbers(column, missing)
        if values is not None:
            has_point = _is_text(column.type) and pc.any(pc.match_substring(column, ".")).as_py()
            return values, "." if has_point else decided

    cells, codes = distinct(column)
    texts = cells.to_pylist()
    is_filled = np.array([cell not in missing for cell in texts], bool)
    readings = {mark: np.where(is_filled, [number(cell, mark) for cell in texts], np.nan) for mark in marks}
    misfits = {mark: is_filled & ~(np.abs(values) < LARGEST_NUMBER) for mark, values in readings.items()}
    no_number = [wrong and not is_number(cell) for wrong, cell in zip(misfits[marks[0]], texts, strict=True)]
    refuse_any(no_number, cells, codes, "{} is not a number")
    fitting = [mark for mark in marks if not misfits[mark].any()]
    if not fitting:
        latest_misfit = max(misfits.values(), key=lambda wrong: wrong[codes].argmax())
        refuse_any(latest_misfit, cells, codes, "{} has another decimal mark than the rest")
    if len(fitting) == 2 and decided is None:
        problem = "{} could have a decimal comma or group thousands; set dataset.decimal=comma or point"
        refuse_any(pc.match_substring(cells, ","), cells, codes, problem)
    has_mark = pc.any(pc.match_substring_regex(cells, "[.,]")).as_py()
    return readings[fitting[0]][codes], fitting[0] if has_mark else decided
