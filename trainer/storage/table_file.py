"""Write a table a chunk at a time, as CSV, TSV or Parquet according to the file's extension."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.storage.files import replacing

_PARQUET_ENDINGS = (".parquet", ".pq")
_TEXT_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
# A spreadsheet evaluates a cell that starts with one of these characters, unless the cell is a negative number.
FORMULA_STARTS = "-=+@\t\r"
_FORMULA = f"^[{FORMULA_STARTS}]"
_NEGATIVE_NUMBER = r"^-\d+(\.\d+)?([eE][-+]?\d+)?$"
_NEEDS_QUOTES = r'[",;\t\r\n]'  # a spreadsheet may split at any of the usual separators


def _write_rows(sink: pa.NativeFile, table: pa.Table, delimiter: str) -> set[str]:
    """Append a table's rows as text. Return the cells that got a leading apostrophe so that they are no formulas."""
    escaped_cells: set[str] = set()
    needs_quotes = False
    for position, column in enumerate(table.columns):
        if not pa.types.is_string(column.type):
            continue
        is_formula = pc.and_not(
            pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NEGATIVE_NUMBER)
        )
        if pc.any(is_formula).as_py():
            escaped_cells.update(column.filter(is_formula).unique().to_pylist())
            escaped_column = pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
            table = table.set_column(position, table.field(position), escaped_column)
        if not needs_quotes:
            needs_quotes = pc.any(pc.match_substring_regex(column, _NEEDS_QUOTES)).as_py()
    # Arrow quotes all text or none, and plain ids suit tools such as `cut`.
    style = "needed" if needs_quotes else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=style)
    pyarrow.csv.write_csv(table, sink, options)
    return escaped_cells


def _write_parquet(path: Path, schema: pa.Schema, chunks: Iterable[pa.Table]) -> int:
    """Write the chunks to a Parquet file, and return the number of rows."""
    num_rows = 0
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            writer.write_table(chunk)
            num_rows += len(chunk)
    return num_rows


def write_table(path: Path, schema: pa.Schema, chunks: Iterable[pa.Table]) -> int:
    """Write chunks of rows to one file, and return the number of rows. The file appears only when it is complete.

    In CSV and TSV, text that a spreadsheet would evaluate as a formula gets a leading apostrophe, with a warning.

    Args:
        path: The file. Its name ends in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .pq, which decides the format.
        schema: The names and types of the columns, which every chunk has.
        chunks: The rows. They are taken one chunk at a time, so a generator keeps memory low.

    Raises:
        InputError: If the name has another ending, or the file cannot be written.
    """
    name = path.name.lower()
    if not name.endswith(_PARQUET_ENDINGS + _TEXT_ENDINGS) or path.is_dir():
        raise InputError(f"out must be a file that ends in .csv, .tsv, either with .gz, or .parquet; got {path}")
    # With the process's id in the temporary name, two commands that write the same file do not mix their rows.
    with replacing(path, f".{os.getpid()}") as temporary:
        if name.endswith(_PARQUET_ENDINGS):
            return _write_parquet(temporary, schema, chunks)
        delimiter = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
        compression = "gzip" if name.endswith(".gz") else None
        header = pa.table({heading: [heading] for heading in schema.names})
        num_rows = 0
        with pa.output_stream(temporary.open("wb"), compression) as sink:
            escaped_cells = _write_rows(sink, header, delimiter)
            for chunk in chunks:
                escaped_cells |= _write_rows(sink, chunk, delimiter)
                num_rows += len(chunk)
    if escaped_cells:
        log.warning(
            f"{len(escaped_cells):,} ids, such as {min(escaped_cells)!r}, would be read as formulas by a spreadsheet, "
            "so they got a leading apostrophe; Parquet keeps them exact"
        )
    return num_rows
