"""A column with a vector in each cell: a list column, or text such as `[0.1, 0.2]`, `0.1 0.2` or `0.1|0.2`."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.cells import distinct
from gnn_ascend.data.tables.rows import BadCell

_AROUND, _BETWEEN = "[](){} \t\n", r"[\s,;|]+"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|nan|\.\.\.", re.IGNORECASE)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def holds_floats(column: pa.ChunkedArray) -> bool:
    return _is_list(column.type) and pa.types.is_floating(column.type.value_type)


def are_vectors(cells: list[str]) -> bool:
    """Lists of whole numbers may be sets of tags. Those differ in length, or never hold a value twice."""
    lists = [re.split(_BETWEEN, cell.strip(_AROUND)) for cell in cells]
    if 2 * sum(len(x) > 1 and all(map(_NUMBER.fullmatch, x)) for x in lists) <= len(lists):
        return False
    if any(re.search(r"[.eE]", cell) for cell in cells):
        return True
    return len(set(map(len, lists))) == 1 and 2 * sum(len(set(x)) < len(x) for x in lists) > len(lists)


def vectors(column: pa.ChunkedArray, missing: Collection[str], width: int | None) -> np.ndarray:
    """(rows, width), with NaN for an empty cell. Without a `width`, it is that of most cells."""
    if holds_floats(column):
        lists, codes = column.combine_chunks(), np.arange(len(column))
    else:
        cells, codes = distinct(column)
        cells = pc.utf8_trim(cells, _AROUND)
        lists = pc.split_pattern_regex(pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells), _BETWEEN)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = width or int(np.bincount(lengths[codes], lengths[codes] > 0).argmax()) or 1
    if (wrong := (lengths > 0) & (lengths != width))[codes].any():
        row = int(wrong[codes].argmax())
        raise BadCell(row, f"has a vector of {lengths[codes[row]]:,} numbers, not {width:,}")
    flat, values = pc.list_flatten(lists), np.full((len(lists), width), np.nan)
    try:
        values[lengths > 0] = flat.cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(-1, width)
    except pa.ArrowInvalid:
        place, part = next((k, x) for k, x in enumerate(flat.to_pylist()) if x == "..." or not _NUMBER.fullmatch(x))
        row = int((codes == np.flatnonzero(lengths)[place // width]).argmax())
        cut = "; NumPy shortened it when it was written, so save the table as Parquet" * (part == "...")
        raise BadCell(row, f"has {part[:40]!r} in a vector, which is not a number{cut}") from None
    if np.isinf(values).any():
        raise BadCell(int(np.isinf(values).any(1)[codes].argmax()), "has infinity in a vector")
    return values[codes]
