"""Files whose columns have types: JSON Lines and Matrix Market."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnn_ascend.data.tables.columns import Column, usual_order
from gnn_ascend.data.tables.rows import Rows, sliced
from gnn_ascend.data.tables.text import unpacked
from gnn_ascend.errors import InputError

JSON_LINES = (".jsonl", ".ndjson", ".json")


@contextmanager
def open_matrix_market(path: Path, columns: Sequence[Column]) -> Iterator[Rows]:
    """An entry's row and column are its ids, as the file writes them. A symmetric matrix gives both halves."""
    import scipy.io

    try:
        with unpacked(path) as file:
            matrix = scipy.io.mmread(io.BytesIO(content := file.read()))
    except (ValueError, OverflowError, IndexError) as error:
        raise InputError(f"{path} is not a Matrix Market file: {error}") from None
    if not hasattr(matrix, "row") or matrix.dtype.kind == "c":
        raise InputError(f"{path} must be a sparse matrix of real numbers, in Matrix Market's coordinate form")
    values = [] if b"pattern" in content[:200].partition(b"\n")[0].lower() else [matrix.data]
    cells = [*(pa.array(side.astype(np.int64) + 1).cast(pa.string()) for side in (matrix.row, matrix.col)), *values]
    table, roles = pa.table(cells, names=list("012"[: len(cells)])), usual_order(columns)[: len(cells)]
    two_sided = matrix.shape[0] != matrix.shape[1]
    yield Rows(None, len(cells), lambda places: sliced(table, places, 1), "entry", roles, two_sided=two_sided)


@contextmanager
def open_json_lines(path: Path) -> Iterator[Rows]:
    import pyarrow.json

    def parsed(texts: Sequence[str]) -> pa.Table:
        with unpacked(path) as file:
            options = pyarrow.json.ParseOptions(explicit_schema=pa.schema((name, pa.string()) for name in texts))
            return pyarrow.json.read_json(file, pyarrow.json.ReadOptions(use_threads=False), options)

    try:
        table = parsed([])
        if dated := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
            table = parsed(dated).select(table.column_names)  # an id that looks like a date stays as it is
    except pa.ArrowException as error:
        raise InputError(f"{path} must be JSON Lines, with an object on each line: {error}") from None
    yield Rows(table.column_names, table.num_columns, lambda places: sliced(table, places, 1), "row")
