"""Read a column with a vector in each cell: a list column, or text such as `[0.1, 0.2]`, `0.1 0.2` or `0.1|0.2`."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.cells import distinct_cells
from gnn_ascend.data.tables.rows import BadCell

VECTOR_SAMPLE = 200  # cells that are enough to tell whether a column holds vectors
VECTOR_SEPARATOR = r"[\s,;|]+"
_BRACKETS_AND_SPACE = "[](){} \t\n"
_ELLIPSIS = "..."  # what NumPy prints for the middle of a long array
# The ellipsis counts as an element, so that a shortened vector is recognised and then refused with advice.
_ELEMENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|nan|\.\.\.", re.IGNORECASE)


def is_float_list_column(column: pa.ChunkedArray) -> bool:
    """Return whether a column's Arrow type is a list of floats, as that of embeddings in a Parquet file is."""
    dtype = column.type
    is_list = pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype)
    return is_list and pa.types.is_floating(dtype.value_type)


def are_vectors(cells: list[str]) -> bool:
    """Return whether most cells of text are vectors of numbers, such as `[0.1, 0.2]`, and not sets of tags.

    Lists of whole numbers could be either. They count as vectors only if all have the same length, and over half of
    them hold some value twice.
    """
    lists = [re.split(VECTOR_SEPARATOR, cell.strip(_BRACKETS_AND_SPACE)) for cell in cells]
    num_numeric = sum(len(elements) > 1 and all(map(_ELEMENT.fullmatch, elements)) for elements in lists)
    if 2 * num_numeric <= len(lists):
        return False
    has_fractions = any(re.search(r"[.eE]", cell) for cell in cells)
    if has_fractions:
        return True
    have_one_length = len(set(map(len, lists))) == 1
    num_with_repeats = sum(len(set(elements)) < len(elements) for elements in lists)
    return have_one_length and 2 * num_with_repeats > len(lists)


def read_vectors(column: pa.ChunkedArray, missing: Collection[str], width: int | None) -> np.ndarray:
    """Return a column of vectors as a (rows, width) float64 array, with a row of NaN for each missing cell.

    Args:
        missing: the cells of text that stand for no vector.
        width: the length that every vector must have. None takes the most frequent length.

    Raises:
        BadCell: for a vector of another length, or one that holds infinity or something that is not a number.
    """
    lists, codes = _as_lists(column, missing)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    is_filled = lengths > 0
    if not width:
        most_frequent_length = int(np.bincount(lengths[codes], is_filled[codes]).argmax())
        width = max(most_frequent_length, 1)
    row_has_wrong_length = (is_filled & (lengths != width))[codes]
    if row_has_wrong_length.any():
        row = int(row_has_wrong_length.argmax())
        raise BadCell(row, f"has a vector of {lengths[codes[row]]:,} numbers, not {width:,}")

    elements = pc.list_flatten(lists)
    values = np.full((len(lists), width), np.nan)
    try:
        values[is_filled] = elements.cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(-1, width)
    except pa.ArrowInvalid:
        position, element = _first_non_number(elements.to_pylist())
        bad_list = np.flatnonzero(is_filled)[position // width]
        problem = f"has {element[:40]!r} in a vector, which is not a number"
        if element == _ELLIPSIS:
            problem += "; NumPy shortened it when it was written, so save the table as Parquet"
        raise BadCell(int((codes == bad_list).argmax()), problem) from None
    if np.isinf(values).any():
        row = int(np.isinf(values).any(1)[codes].argmax())
        raise BadCell(row, "has infinity in a vector")
    return values[codes]


def _as_lists(column: pa.ChunkedArray, missing: Collection[str]) -> tuple[pa.Array, np.ndarray]:
    """Return the column's cells as an Arrow array of lists, null where missing, and each row's index in that array."""
    if is_float_list_column(column):
        return column.combine_chunks(), np.arange(len(column))
    cells, codes = distinct_cells(column)
    cells = pc.utf8_trim(cells, _BRACKETS_AND_SPACE)
    cells = pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)
    return pc.split_pattern_regex(cells, VECTOR_SEPARATOR), codes


def _first_non_number(elements: list[str]) -> tuple[int, str]:
    """Return the position and the text of the first element that is not a number."""
    return next(
        (position, element)
        for position, element in enumerate(elements)
        if element == _ELLIPSIS or not _ELEMENT.fullmatch(element)
    )
