"""Write a table in a stream, as CSV or Parquet by its extension."""

from __future__ import annotations

import itertools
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

_PARQUET = (".parquet", ".pq")
# Text that a spreadsheet would evaluate. A negative number is only a number.
FORMULA_STARTS = "-=+@\t\r"
_FORMULA, _NEGATIVE = f"^[{FORMULA_STARTS}]", r"^-\d+(\.\d+)?([eE][-+]?\d+)?$"
_NEEDS_QUOTES = r'[",;\t\r\n]'  # a spreadsheet may split at any of the usual separators


def _write_rows(sink: pa.NativeFile, table: pa.Table, delimiter: str) -> set[str]:
    """Return the cells that got a leading apostrophe so that they stay text."""
    escaped, quoted = set[str](), False
    for place, column in enumerate(table.columns):
        if pa.types.is_string(column.type):
            risky = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NEGATIVE))
            if pc.any(risky).as_py():
                escaped.update(column.filter(risky).unique().to_pylist())
                marked = pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
                table = table.set_column(place, table.field(place), marked)
            quoted = quoted or pc.any(pc.match_substring_regex(column, _NEEDS_QUOTES)).as_py()
    # Arrow quotes all text or none, and plain ids suit tools such as `cut`.
    style = "needed" if quoted else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=style)
    pyarrow.csv.write_csv(table, sink, options)
    return escaped


def write_table(path: Path, schema: pa.Schema, chunks: Iterable[pa.Table]) -> int:
    """Return the number of rows. The file appears only when it is whole."""
    name, rows, escaped = path.name.lower(), 0, set[str]()
    if not name.endswith((*_PARQUET, ".csv", ".tsv", ".csv.gz", ".tsv.gz")) or path.is_dir():
        raise InputError(f"out must be a file that ends in .csv, .tsv, either with .gz, or .parquet; got {path}")
    with replacing(path, f".{os.getpid()}") as partial:
        if name.endswith(_PARQUET):
            with partial.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
                for chunk in chunks:
                    writer.write_table(chunk)
                    rows += len(chunk)
            return rows
        header, delimiter = pa.table({x: [x] for x in schema.names}), "\t" if ".tsv" in name[-7:] else ","
        with pa.output_stream(partial.open("wb"), "gzip" if name.endswith(".gz") else None) as sink:
            for chunk in itertools.chain([header], chunks):
                escaped |= _write_rows(sink, chunk, delimiter)
                rows += 0 if chunk is header else len(chunk)
    if escaped:
        log.warning(
            f"{len(escaped):,} ids, such as {min(escaped)!r}, would be read as formulas by a spreadsheet, "
            "so they got a leading apostrophe; Parquet keeps them exact"
        )
    return rows
