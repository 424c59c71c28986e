"""Read the wanted columns of a table. Every row is kept, counted as skipped, or refused with its line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.schema import ColumnSchema, TableSchema
from gnn_ascend.data.tables.cells import labels, read_numbers
from gnn_ascend.data.tables.columns import Column, TextFormat, locate
from gnn_ascend.data.tables.memory import InMemory, open_memory
from gnn_ascend.data.tables.missing import missing_words
from gnn_ascend.data.tables.parquet import PARQUET, open_parquet
from gnn_ascend.data.tables.rows import BadCell, Rows, united
from gnn_ascend.data.tables.text import OPENERS, open_text
from gnn_ascend.data.tables.times import read_times
from gnn_ascend.data.tables.typed_files import JSON_LINES, open_json_lines, open_matrix_market
from gnn_ascend.errors import InputError, require_file
from gnn_ascend.log import log


@dataclass
class Table:
    path: Path | InMemory
    columns: dict[str, Any]  # role -> Labels, or an array of floats
    names: dict[str, str]  # role -> the column's name in the header
    lines: np.ndarray
    unit: str
    others: dict[str, pa.ChunkedArray] = field(default_factory=dict)  # name -> the cells of a column with no role
    two_sided: bool = False  # as in `Rows`
    advice: dict[str, str] = field(default_factory=dict)  # role -> what to add to the message about a bad cell
    schema: TableSchema = field(default_factory=TableSchema)  # what reading it has decided

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    @contextmanager
    def naming(self, what: str, advice: str = "") -> Iterator[None]:
        """A bad cell inside the block is reported with its place."""
        try:
            yield
        except BadCell as error:
            raise InputError(f"{self.where(error.args[0])}: {what} {error.args[1]}{advice}") from None

    def convert(
        self, column: Column, cells: pa.ChunkedArray, form: TextFormat, counts: np.ndarray | None = None
    ) -> Any:
        """Return the cells as `Labels` or as an array of floats, and note in `schema` how they are written.

        `counts` has the number of rows that each cell stands for, if that is not one.
        """
        decided = column.schema.column(column.role)
        values: Any
        with self.naming(f"the {column.role}", self.advice.get(column.role, "")):
            if column.kind == "number":
                values, decimal = read_numbers(cells, form.decimal, decided=decided.decimal)
                decided = replace(decided, decimal=decimal)
            elif column.kind == "time":
                values, times = read_times(cells, form, decided.times, counts)
                decided = replace(decided, times=times)
                if not column.skips_empty and np.isnan(values).any():
                    raise BadCell(int(np.isnan(values).argmax()), "is empty")
            else:
                values = labels(cells, exact=column.kind == "id", may_be_empty=column.skips_empty)
        self.schema.columns[column.role] = decided
        return values


def located_table(path: Path | InMemory, source: Rows, positions: dict[str, int], lines: np.ndarray) -> Table:
    """Return a table with no cells yet, whose roles are at those positions of the open `source`."""
    header = distinct_names(source)
    names = {role: header[position] for role, position in positions.items()}
    columns = dict.fromkeys(positions, ColumnSchema())
    schema = TableSchema(source.header and list(source.header), source.width, positions, columns)
    return Table(path, {}, names, lines, source.unit, two_sided=source.two_sided, schema=schema)


def read_table(
    path: str | Path | InMemory,
    columns: Sequence[Column],
    form: TextFormat,
    by_order: bool = False,
    ids: Container[str] = (),
    may_be_empty: bool = False,
    others: bool = False,
) -> Table:
    """
    Args:
        by_order: whether columns with unknown names may be told apart by their order.
        ids: values that are known to be data, so a first row with one is no header.
        may_be_empty: whether a header with no rows is a table.
        others: whether to keep the other columns' cells. Every row must then have its ids.
    """
    path = existing(path)
    with open_rows(path, columns, form, ids) as source:
        places = locate(path, columns, source.header, source.width, by_order, source.usual)
        header = distinct_names(source)
        rest = [place for place, name in enumerate(header) if name and place not in places.values()]
        read = [*places.values(), *(rest if others else ())]
        cells, lines = united(list(source.batches(read)))
    table = located_table(path, source, places, lines)
    if not len(lines) and not may_be_empty:
        raise InputError(f"{path} has a header but no rows")
    table.others = {header[place]: x for place, x in zip(read[len(places) :], cells[len(places) :], strict=True)}
    cells_by_role = dict(zip(places, cells, strict=False))
    del cells
    present = {column.role: column for column in columns if column.role in places}

    def convert(column: Column) -> Any:
        return table.convert(column, cells_by_role.pop(column.role), form)

    with ThreadPoolExecutor(len(places)) as pool:
        table.columns = dict(zip(present, pool.map(convert, present.values()), strict=True))
    pa.default_memory_pool().release_unused()
    _leave_out_missing(table, list(present.values()), form, ids, may_skip=not others)
    unused = [] if others else [header[place] for place in rest]
    log_reading(table, len(table.lines), unused, source.skipped)
    return table


def log_reading(table: Table, rows: int, unused: list[str], skipped: int) -> None:
    said = ", ".join(f"{role} from {name}" for role, name in table.names.items())
    said += f" (not used: {', '.join(unused[:10])}{', ...' * (len(unused) > 10)})" * bool(unused)
    said += f"; skipped {skipped:,} titles, comments, rules, and empty or header rows" * bool(skipped)
    log.info(f"{table.path}: {rows:,} rows, {said}".replace("\n", " "))


def read_header(path: Path, columns: Sequence[Column], form: TextFormat) -> list[str] | None:
    with open_rows(existing(path), columns, form, ()) as source:
        return source.header


def has_column(path: str | Path | InMemory, columns: Sequence[Column], form: TextFormat, role: str) -> bool:
    """Whether one is named for that role, or is found by its place among the others."""
    with open_rows(existing(path), columns, form, ()) as source:
        if source.header:
            return any(column.matches(source.header) for column in columns if column.role == role)
        return source.width >= len(columns)


def offers(
    path: str | Path | InMemory, columns: Sequence[Column], form: TextFormat, role: str, ids: Container[str] = ()
) -> bool:
    """Whether one is named for that role, or has it in a well-known layout. A spare column is not taken for it."""
    others = [column for column in columns if column.role != role]
    wanted = next((column for column in columns if column.role == role), Column(role, role))
    with open_rows(existing(path), others, form, ids) as source:
        position = wanted.fixed_position(source.header, source.width)
        if position is not None:
            return position < source.width
        places = locate(path, others, source.header, source.width, False, source.usual)
        usual = [source.usual.index(role)] if role in source.usual else []
        return bool(set(wanted.matches(source.header or ()) or usual) - set(places.values()))


def existing(path: str | Path | InMemory) -> Path | InMemory:
    if isinstance(path, InMemory):
        return path
    return Path(path).expanduser() if Path(path).expanduser().is_dir() else require_file(path)


def open_rows(
    path: Path | InMemory, columns: Sequence[Column], form: TextFormat, ids: Container[str]
) -> AbstractContextManager[Rows]:
    if isinstance(path, InMemory):
        return open_memory(path)
    suffix = (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()
    if path.is_dir() or PARQUET.search(path.name):
        return open_parquet(path)
    if suffix in (".mtx", ".mm"):
        return open_matrix_market(path, columns)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet; save it as CSV in UTF-8")
    try:
        "a".encode(form.encoding)
    except LookupError:
        raise InputError(f"dataset.encoding names no known encoding: {form.encoding!r}") from None
    return open_json_lines(path) if suffix in JSON_LINES else open_text(path, columns, form, ids)


def distinct_names(source: Rows) -> list[str]:
    names, seen = [], Counter[str]()
    for name in source.header or (f"column {place}" for place in range(source.width)):
        seen[name] += bool(name)
        names.append(f"{name} ({seen[name]})" if seen[name] > 1 else name)
    return names


def missing_marks(
    table: Table, column: Column, form: TextFormat, ids: Container[str], may_skip: bool, counts: Any = 1
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each word that stands for no value in a column of ids or text, with a mask of its rows, and log them.

    Args:
        ids: values that are known to be data.
        may_skip: whether a row may go without its id. If not, such a row is refused.
        counts: the number of the file's rows that each row of `table` stands for.
    """
    role = column.role
    cells = table.columns[role]
    if column.skips_empty and cells.find("") is not None:
        rows = cells.codes == cells.find("")
        warn_of_empty_cells(table, role, rows, counts)
        yield "", rows
    decided = table.schema.column(role)
    for word, is_certain in missing_words(cells, role, form.missing, ids, decided.missing):
        rows = cells.codes == cells.find(word)
        finding = f"{table.where(int(rows.argmax()))}: the {role} is {word!r} in {(rows * counts).sum():,} rows"
        if not is_certain:
            ways_out = f'If that means none, set dataset.missing="[{word!r}]"; if it is a name, dataset.missing="[]"'
            raise InputError(f"{finding}. {ways_out}")
        if column.kind == "id" and not may_skip:
            raise InputError(f'{finding}. If that is an id, set dataset.missing="[]"')
        fate = "which are skipped" if column.kind == "id" else "which counts as empty"
        log.warning(f'{finding}, {fate}. If it is a value, set dataset.missing="[]"')
        decided = replace(decided, missing=tuple(sorted({*decided.missing, word})))
        table.schema.columns[role] = decided
        yield word, rows


def warn_of_empty_cells(table: Table, role: str, rows: np.ndarray, counts: Any = 1) -> None:
    """Say how many rows are skipped for an empty cell. `rows` marks them, and each stands for `counts` rows."""
    if rows.any():
        first = table.where(int(rows.argmax()))
        log.warning(f"{first}: the {role} is empty in {(rows * counts).sum():,} rows, which are skipped")


def _leave_out_missing(
    table: Table, columns: Sequence[Column], form: TextFormat, ids: Container[str], may_skip: bool
) -> None:
    """Drop the rows that lack an id or a time. In a column of text, a word such as NULL becomes an empty cell."""
    skipped = np.zeros(len(table.lines), bool)
    for column in columns:
        if column.kind == "time":
            is_empty = np.isnan(table.columns[column.role])
            warn_of_empty_cells(table, column.role, is_empty)
            skipped |= is_empty
        elif column.kind != "number":
            for word, rows in missing_marks(table, column, form, ids, may_skip):
                if column.kind == "id":
                    skipped |= rows
                else:
                    table.columns[column.role] = table.columns[column.role].blanked(word)
    if skipped.all() and len(skipped):
        raise InputError(f"{table.path} has no row with all of its ids")
    if skipped.any():
        table.lines = table.lines[~skipped]
        for role, cells in table.columns.items():
            table.columns[role] = cells.taken(~skipped) if isinstance(cells, Labels) else cells[~skipped]
