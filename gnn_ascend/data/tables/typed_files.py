"""Read JSON Lines and Matrix Market files. Both are loaded whole, and their values come with types."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from gnn_ascend.data.tables.columns import Column, conventional_roles
from gnn_ascend.data.tables.rows import RowSource, slice_into_batches
from gnn_ascend.data.tables.text import open_decompressed
from gnn_ascend.errors import InputError

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".json")
MATRIX_MARKET_SUFFIXES = (".mtx", ".mm")


@contextmanager
def open_matrix_market(path: Path, columns: Sequence[Column]) -> Iterator[RowSource]:
    """Open a sparse Matrix Market file as a table that lists each entry's row, column and, if it has one, value.

    Use it in a `with` statement. It gives a `RowSource`, which has the headings and reads columns in batches.

    The row and the column are ids, numbered from 1 as in the file. A symmetric matrix gives both of its halves.

    Args:
        columns: the columns that the caller wants. They decide whether an entry is a rating or an edge.
    """
    import scipy.io

    try:
        with open_decompressed(path) as file:
            content = file.read()
            matrix = scipy.io.mmread(io.BytesIO(content))
    except (ValueError, OverflowError, IndexError) as error:
        raise InputError(f"{path} is not a Matrix Market file: {error}") from None
    is_sparse = hasattr(matrix, "row")
    if not is_sparse or matrix.dtype.kind == "c":
        raise InputError(f"{path} must be a sparse matrix of real numbers, in Matrix Market's coordinate form")

    # SciPy counts from 0, and the file from 1.
    cells = [pa.array(indices.astype(np.int64) + 1).cast(pa.string()) for indices in (matrix.row, matrix.col)]
    first_line = content[:200].partition(b"\n")[0]
    if b"pattern" not in first_line.lower():  # a pattern matrix has no values; SciPy fills in ones
        cells.append(matrix.data)
    width = len(cells)
    table = pa.table(cells, names=list(map(str, range(width))))
    yield RowSource(
        header=None,
        width=width,
        batches=partial(slice_into_batches, table, first_line=1),
        unit="entry",
        default_roles=conventional_roles(columns)[:width],
        two_sided=matrix.shape[0] != matrix.shape[1],
    )


@contextmanager
def open_json_lines(path: Path, encoding: str) -> Iterator[RowSource]:
    """Open a file that has one JSON object on each line as a table, with a column for each key.

    Use it in a `with` statement. It gives a `RowSource`, which has the headings and reads columns in batches.

    Args:
        encoding: the file's text encoding, such as "utf-8".
    """
    import pyarrow.json

    def parse(text_columns: Sequence[str]) -> pa.Table:
        schema = pa.schema((name, pa.string()) for name in text_columns)
        with open_decompressed(path) as file:
            options = pyarrow.json.ParseOptions(explicit_schema=schema)
            in_utf8 = pa.transcoding_input_stream(pa.input_stream(file), encoding, "utf-8")
            return pyarrow.json.read_json(in_utf8, pyarrow.json.ReadOptions(use_threads=False), options)

    try:
        table = parse(text_columns=[])
        # Arrow converts strings that look like dates. They may be ids, so those columns are parsed again as text.
        date_columns = [field.name for field in table.schema if pa.types.is_timestamp(field.type)]
        if date_columns:
            table = parse(text_columns=date_columns).select(table.column_names)
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text; name its encoding in dataset.encoding") from None
    except pa.ArrowException as error:
        raise InputError(f"{path} must be JSON Lines, with an object on each line: {error}") from None
    yield RowSource(table.column_names, table.num_columns, partial(slice_into_batches, table, first_line=1), unit="row")
