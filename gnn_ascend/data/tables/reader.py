"""Read the wanted columns of a table. Every row is kept, counted as empty, or refused with its line."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Container, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables.cells import BadCell, IdCells, NumberCells, number
from gnn_ascend.data.tables.columns import Column, TextFormat, locate, plain
from gnn_ascend.data.tables.memory import InMemory, open_memory
from gnn_ascend.data.tables.parquet import SUFFIXES, open_parquet
from gnn_ascend.data.tables.text import Rows, open_text
from gnn_ascend.data.tables.times import TimeCells
from gnn_ascend.errors import InputError, require_file

MAX_ROWS = 2**31 - 2**16
_BOOKKEEPING = re.compile(r"|unnamed0|index|(train|val|valid|test)mask|(label|class)(id|idx|index|code)?")
log = logging.getLogger(__name__)


@dataclass
class Table:
    path: Path | InMemory
    columns: dict[str, Any]  # role -> Labels, or an array of floats
    names: dict[str, str]  # role -> the column's name in the header
    lines: np.ndarray
    unit: str

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"


def read_table(
    path: str | Path | InMemory,
    columns: Sequence[Column],
    form: TextFormat,
    by_order: bool = False,
    numbers_except: Collection[str] | None = None,
    ids: Container[str] = (),
    may_be_empty: bool = False,
) -> Table:
    """
    Args:
        by_order: whether columns with unknown names may be told apart by their order.
        numbers_except: also read each other column of numbers but these, under the role "#<position>".
        ids: values that are known to be data, so a first row with one is no header.
        may_be_empty: whether a header with no rows is a table.
    """
    path = path if isinstance(path, InMemory) else require_file(path)
    with _open(path, columns, form, ids) as source:
        places = locate(path, columns, source.header, source.width, by_order)
        builders = {column.role: _builder(column.kind, form) for column in columns if column.role in places}
        table, empty = Table(path, {}, {}, np.empty(0), source.unit), 0
        lines: list[np.ndarray] = []
        try:
            for chunk, chunk_lines in source.chunks:
                rows, kept_lines = _whole_rows(path, source, chunk, chunk_lines, min(places.values()))
                empty += len(chunk) - len(rows)
                if not rows:
                    continue
                if numbers_except is not None and not lines:
                    others = _numeric_columns(source, rows, places, numbers_except)
                    places, builders = places | others, builders | {role: NumberCells(form.decimal) for role in others}
                lines.append(kept_lines)
                if kept_lines[-1] > MAX_ROWS:
                    raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows")
                for role, builder in builders.items():
                    builder.add(list(map(str.strip, map(itemgetter(places[role]), rows))))
            if not lines and not may_be_empty:
                raise InputError(f"{path} has a header but no rows")
            for role, builder in builders.items():
                table.columns[role] = builder.finish()
        except BadCell as error:
            table.lines, (row, problem) = np.concatenate(lines), error.args
            what = f"column {source.header[places[role]]!r}" if role[0] == "#" and source.header else f"the {role}"
            raise InputError(f"{table.where(row)}: {what} {problem}") from None
    table.lines = np.concatenate(lines or [table.lines])
    for role, column in table.columns.items():
        if isinstance(column, Labels) and source.types:
            column.type = source.types[places[role]]
    table.names = {role: source.header[place] if source.header else f"column {place}" for role, place in places.items()}
    roles = ", ".join(f"{role} from {name}" for role, name in table.names.items() if role[0] != "#")
    skipped = f"; skipped {source.skipped} lines above the table and {empty:,} empty or header rows"
    if unused := [name for place, name in enumerate(source.header or ()) if name and place not in places.values()]:
        roles += f" (not used: {', '.join(unused[:10])}{', ...' * (len(unused) > 10)})"
    log.info(f"{path}: {len(table.lines):,} rows, {roles}{skipped if source.skipped or empty else ''}")
    return table


def read_header(path: Path, columns: Sequence[Column], form: TextFormat) -> list[str] | None:
    with _open(require_file(path), columns, form, ()) as source:
        return source.header


def has_column(path: str | Path | InMemory, columns: Sequence[Column], form: TextFormat, role: str) -> bool:
    """Whether one is named for that role, or is found by its place among the others."""
    with _open(path if isinstance(path, InMemory) else require_file(path), columns, form, ()) as source:
        if source.header:
            return any(column.matches(source.header) for column in columns if column.role == role)
        return source.width >= len(columns)


def _open(
    path: Path | InMemory, columns: Sequence[Column], form: TextFormat, ids: Container[str]
) -> AbstractContextManager[Rows]:
    if isinstance(path, InMemory):
        return open_memory(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet; save it as CSV in UTF-8")
    try:
        "a".encode(form.encoding)
    except LookupError:
        raise InputError(f"dataset.encoding names no known encoding: {form.encoding!r}") from None
    return open_parquet(path) if path.suffix.lower() in SUFFIXES else open_text(path, columns, form, ids)


def _builder(kind: str, form: TextFormat) -> IdCells | NumberCells | TimeCells:
    if kind == "number":
        return NumberCells(form.decimal)
    return TimeCells(form.day_first) if kind == "time" else IdCells(may_be_empty=kind == "text")


def _whole_rows(
    path: object, source: Rows, rows: Sequence[Sequence[str]], lines: np.ndarray, key: int
) -> tuple[Sequence[Sequence[str]], np.ndarray]:
    """Leave out empty rows and repeats of the header, and refuse ragged ones. Empty cells at the end do not count."""
    if isinstance(path, InMemory):  # a row of nulls was not put there for looks
        return rows, lines
    header = source.header if source.unit == "line" else None
    if set(map(len, rows)) == {source.width}:
        keys = list(map(str.strip, map(itemgetter(key), rows)))
        if "" not in keys and not (header and (header[key] in keys or f"\ufeff{header[key]}" in keys)):
            return rows, lines
    needed, kept = source.width, []
    with suppress(ValueError):
        needed = max(k for k, name in enumerate(header or ()) if name) + 1
    for index, row in enumerate(rows):
        cells = [cell.strip() for cell in row]
        if not any(cells) or [cells[0].strip('\ufeff"'), *cells[1:]] == header:
            continue
        if len(cells) < needed or any(cells[source.width :]):
            raise InputError(f"{path}, line {lines[index]}: expected {source.width} cells, found {len(cells)}")
        kept.append(index)
    return [[*rows[index], *[""] * (source.width - len(rows[index]))] for index in kept], lines[kept]


def _numeric_columns(
    source: Rows, rows: Sequence[Sequence[str]], taken: dict[str, int], ignored: Collection[str]
) -> dict[str, int]:
    """Columns that are mostly numbers at the top. Row counters, masks and copies of the label are no features."""
    found = {}
    for place, name in enumerate(source.header or ["unnamed"] * source.width):
        cells = [row[place].strip() for row in rows if row[place].strip().lower() not in ("", "nan", "na")]
        numeric = sum(any(np.isfinite(number(cell, mark)) for mark in ".,") for cell in cells[:50])
        wanted = plain(name) not in map(plain, ignored) and not _BOOKKEEPING.fullmatch(plain(name))
        if wanted and place not in taken.values() and 2 * numeric > len(cells[:50]):
            found[f"#{place}"] = place
    return found
