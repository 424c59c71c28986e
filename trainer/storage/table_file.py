"""Write a table in a stream, as CSV or Parquet by its extension."""

from __future__ import annotations

import csv
import gzip
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gnn_ascend.errors import InputError
from trainer.reporting.progress import log
from trainer.storage.files import replacing

Chunks = Iterable[Sequence[Sequence[Any]]]  # each a list of columns
# What a spreadsheet would evaluate. A plain negative number is only a number.
_FORMULA = re.compile(r"[=+@\t\r]|-(?!\d+(\.\d+)?$)")


def write_csv(
    path: Path, header: Sequence[str], chunks: Chunks, escape: bool = True, delimiter: str = ",", opener: Any = open
) -> tuple[int, set[str]]:
    """Return the number of rows, and the cells that got a leading apostrophe so that they stay text."""
    rows, escaped = 0, set[str]()
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for number, columns in enumerate(_with_header(header, chunks)):
            cells = []
            for column in columns:
                risky = {x for x in set(column) if isinstance(x, str) and _FORMULA.match(x)} if escape else set()
                cells.append([f"'{x}" if x in risky else x for x in column] if risky else column)
                escaped |= risky
            writer.writerows(zip(*cells, strict=True))
            rows += len(cells[0]) if number else 0
    return rows, escaped


def _with_header(header: Sequence[str], chunks: Chunks) -> Chunks:
    yield [[name] for name in header]
    yield from chunks


def write_table(path: Path, types: dict[str, str], chunks: Chunks) -> int:
    """`types` gives each column's name and Parquet type. The file appears only when it is whole."""
    from gnn_ascend.data.tables.parquet import SUFFIXES, csv_to_parquet

    name = path.name.lower()
    if not name.endswith((*SUFFIXES, ".csv", ".tsv", ".csv.gz", ".tsv.gz")) or path.is_dir():
        raise InputError(f"out must be a file that ends in .csv, .tsv, either with .gz, or .parquet; got {path}")
    floats = [kind == "FLOAT" for kind in types.values()]
    # Nine digits give back a float32 exactly.
    texts = (
        [
            ["" if x is None else f"{x:.9g}" for x in column] if real else column
            for column, real in zip(chunk, floats, strict=True)
        ]
        for chunk in chunks
    )
    with replacing(path, f".{os.getpid()}") as partial:
        if name.endswith(SUFFIXES):
            staged = partial.with_name(f"{partial.name}.csv")
            try:
                rows = write_csv(staged, list(types), texts, escape=False)[0]
                csv_to_parquet(staged, partial, types)
            finally:
                staged.unlink(missing_ok=True)
            return rows
        delimiter, opener = "\t" if ".tsv" in name[-7:] else ",", gzip.open if name.endswith(".gz") else open
        rows, escaped = write_csv(partial, list(types), texts, delimiter=delimiter, opener=opener)
    if escaped:
        log.warning(
            f"{len(escaped):,} ids, such as {min(escaped)!r}, would be read as formulas by a spreadsheet, "
            "so they got a leading apostrophe; Parquet keeps them exact"
        )
    return rows
