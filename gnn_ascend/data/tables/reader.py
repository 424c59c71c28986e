"""Read the wanted columns of a table into memory. Every row is kept, counted as skipped, or refused with its line."""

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
from gnn_ascend.data.tables.cells import read_numbers, to_labels
from gnn_ascend.data.tables.columns import Column, TextFormat, locate_columns
from gnn_ascend.data.tables.memory import InMemory, label_type_name, open_memory
from gnn_ascend.data.tables.missing import find_missing_words
from gnn_ascend.data.tables.parquet import PARQUET_NAME, open_parquet
from gnn_ascend.data.tables.rows import BadCell, RowSource, concatenate_batches
from gnn_ascend.data.tables.text import DECOMPRESSORS, open_text
from gnn_ascend.data.tables.times import read_times
from gnn_ascend.data.tables.typed_files import (
    JSON_LINES_SUFFIXES,
    MATRIX_MARKET_SUFFIXES,
    open_json_lines,
    open_matrix_market,
)
from gnn_ascend.errors import InputError, require_file
from gnn_ascend.log import log

MAX_LOGGED_COLUMNS = 10  # unused columns that the log names


@dataclass
class Table:
    """The columns that were read from a table, converted to ids, numbers or times, with each row's line for messages.

    A column is known by its role, which says what it holds, such as "user", "item" or "time".

    Attributes:
        path: the file, folder or table in memory that was read.
        columns: each role's values: `Labels` for ids and text, and (rows,) floats for numbers and times.
        names: each role's heading in the table, or a name such as "column 2" if it has no header.
        lines: (rows,) each row's number in the file.
        unit: what `lines` counts, such as "line" or "row".
        other_columns: the unconverted cells of the columns that have no role, by heading, if they were asked for.
        two_sided: whether the file declares a bipartite graph, whose two id columns number different things.
        advice: text to append to the message about a bad cell, by role. A role need not have any.
        schema: what reading the table has decided, so that later tables can be read in the same way.
    """

    path: Path | InMemory
    columns: dict[str, Any]
    names: dict[str, str]
    lines: np.ndarray
    unit: str
    other_columns: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    two_sided: bool = False
    advice: dict[str, str] = field(default_factory=dict)
    schema: TableSchema = field(default_factory=TableSchema)

    def where(self, row: int) -> str:
        """Return the location of the row with that index for a message, such as "clicks.csv, line 12"."""
        return f"{self.path}, {self.unit} {self.lines[row]}"

    @contextmanager
    def locating_bad_cells(self, what: str, advice: str = "") -> Iterator[None]:
        """Turn a BadCell that is raised in the `with` block into an InputError that names the file and the line.

        BadCell is the error for a cell that cannot be converted, and knows only the row's index. The block gives no
        value.

        Args:
            what: the subject of the message, such as "the rating" or "column 'age'".
            advice: text to append to the message, with its leading punctuation.
        """
        try:
            yield
        except BadCell as error:
            row, problem = error.args
            raise InputError(f"{self.where(row)}: {what} {problem}{advice}") from None

    def convert(self, column: Column, cells: pa.ChunkedArray, form: TextFormat) -> Any:
        """Convert a column's raw cells, and record in the table's `schema` how they are written.

        Args:
            column: describes the column: its role, such as "user", and the `kind` of value to convert to.
            cells: the column's cells as they were read from the file.
            form: the settings for reading cells, such as the decimal mark and the format of dates.

        Returns:
            `Labels` (distinct names, and an index for each cell) if `column.kind` is "id" or "text", and (cells,)
            floats if it is "number" or "time".

        Raises:
            InputError: for a cell that cannot be converted, with its line.
        """
        column_schema = column.schema.column(column.role)
        values: Any
        with self.locating_bad_cells(f"the {column.role}", self.advice.get(column.role, "")):
            if column.kind == "number":
                values, decimal_mark = read_numbers(cells, form.decimal, decided=column_schema.decimal)
                column_schema = replace(column_schema, decimal=decimal_mark)
            elif column.kind == "time":
                values, time_schema = read_times(cells, form, column_schema.times)
                column_schema = replace(column_schema, times=time_schema)
                if not column.skips_empty and np.isnan(values).any():
                    raise BadCell(int(np.isnan(values).argmax()), "is empty")
            else:
                values = to_labels(cells, exact=column.kind == "id", may_be_empty=column.skips_empty)
                if column.role == "label":
                    values.type = label_type_name(cells.type)
        self.schema.columns[column.role] = column_schema
        return values


def new_table(path: Path | InMemory, source: RowSource, positions: dict[str, int], lines: np.ndarray) -> Table:
    """Return a `Table` that has its headings and schema from the open `source`, but no converted columns yet.

    Args:
        path: the file or the table in memory that is being read.
        source: that table, opened.
        positions: the position from 0 of each wanted column, by its role, such as {"user": 0, "item": 1}.
        lines: (rows,) each row's number in the file.
    """
    headings = _unique_headings(source)
    names = {role: headings[position] for role, position in positions.items()}
    header = None if source.header is None else list(source.header)
    schema = TableSchema(header, source.width, positions, columns=dict.fromkeys(positions, ColumnSchema()))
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
    """Read the wanted columns of a table into memory, as ids, numbers or times, and log what was read and skipped.

    Args:
        path: a text file such as CSV, a Parquet file or folder, JSON Lines, Matrix Market, or a table in memory.
        columns: the wanted columns, each with its role (what it holds, such as "user" or "time").
        form: the settings for reading text, such as the separator, the header and the encoding.
        by_order: whether columns with unknown headings may be told apart by their order.
        ids: known ids, such as a node table's, so that a first row with one of them is not taken for a header.
        may_be_empty: whether to accept a table that has a header but no rows.
        others: whether to keep the cells of the columns that have no role, in `Table.other_columns`. A row with a
            missing id is then refused, and not skipped.

    Returns:
        A `Table` whose `columns` has each role's values: dictionary-encoded `Labels` for ids and text, and (rows,)
        floats for numbers and times.

    Raises:
        InputError: if a required column is absent, a cell cannot be read, or the file is ambiguous.
    """
    path = require_table(path)
    with open_rows(path, columns, form, ids) as source:
        positions = locate_columns(path, columns, source.header, source.width, by_order, source.default_roles)
        spare_headings = headings_without_role(source, positions)
        kept_headings = spare_headings if others else {}
        cells, lines = concatenate_batches(list(source.batches([*positions.values(), *kept_headings])))
    table = new_table(path, source, positions, lines)
    if not len(lines) and not may_be_empty:
        raise InputError(f"{path} has a header but no rows")
    cells_by_role = dict(zip(positions, cells[: len(positions)], strict=True))
    table.other_columns = dict(zip(kept_headings.values(), cells[len(positions) :], strict=True))
    del cells  # with `pop` below, this frees each column's raw cells as soon as they are converted

    def convert(column: Column) -> Any:
        return table.convert(column, cells_by_role.pop(column.role), form)

    present_columns = {column.role: column for column in columns if column.role in positions}
    with ThreadPoolExecutor(len(positions)) as pool:  # Arrow releases the GIL
        table.columns = dict(zip(present_columns, pool.map(convert, present_columns.values()), strict=True))
    pa.default_memory_pool().release_unused()

    _drop_rows_with_missing_values(table, list(present_columns.values()), form, ids, may_skip=not others)
    unused_headings = [] if others else list(spare_headings.values())
    log_summary(table, len(table.lines), unused_headings, source.num_skipped)
    return table


def log_summary(table: Table, num_rows: int, unused_headings: list[str], num_skipped: int) -> None:
    """Log one line that says what was read from a table: how many rows, and which column served for what.

    Args:
        num_rows: the number of data rows that were kept.
        unused_headings: the headings of the columns that were not read. The first 10 are listed.
        num_skipped: the number of rows that were not data, such as titles and comments.
    """
    summary = ", ".join(f"{role} from {heading}" for role, heading in table.names.items())
    if unused_headings:
        listed = ", ".join(unused_headings[:MAX_LOGGED_COLUMNS])
        if len(unused_headings) > MAX_LOGGED_COLUMNS:
            listed += ", ..."
        summary += f" (not used: {listed})"
    if num_skipped:
        summary += f"; skipped {num_skipped:,} titles, comments, rules, and empty or header rows"
    log.info(f"{table.path}: {num_rows:,} rows, {summary}".replace("\n", " "))  # a heading can hold a line break


def read_header(path: Path, columns: Sequence[Column], form: TextFormat) -> list[str] | None:
    """Open a table, and return its column headings, or None if it has no header.

    Args:
        columns: the columns that the caller wants. Their usual names help to recognise a text file's header.
        form: the settings for reading text, such as the separator, the header and the encoding.
    """
    with open_rows(require_table(path), columns, form, ids=()) as source:
        return source.header


def has_column(path: str | Path | InMemory, columns: Sequence[Column], form: TextFormat, role: str) -> bool:
    """Return whether a table has a certain column, judging by its header or its width.

    With a header, a heading must fit the column. With none, the table must have at least `len(columns)` columns.

    Args:
        path: a file, a folder of Parquet files, or a table in memory.
        columns: the wanted columns, each with its role (what it holds, such as "user" or "time").
        form: the settings for reading text, such as the separator, the header and the encoding.
        role: the role of the column to look for, which is one of `columns`.
    """
    with open_rows(require_table(path), columns, form, ids=()) as source:
        if source.header:
            return any(column.matching_positions(source.header) for column in columns if column.role == role)
        return source.width >= len(columns)


def has_recognised_column(
    path: str | Path | InMemory, columns: Sequence[Column], form: TextFormat, role: str, ids: Container[str] = ()
) -> bool:
    """Return whether a table has a column that can be identified as `role`, and that no other wanted column takes.

    A column is identified by a position that the user or an earlier table fixed, by its heading, or by a well-known
    layout such as MovieLens's. Unlike in `has_column`, a spare column in a table with no header does not count.

    Args:
        path: a file, a folder of Parquet files, or a table in memory.
        columns: the wanted columns. If none of them has `role`, the role's usual headings are looked for.
        form: the settings for reading text, such as the separator, the header and the encoding.
        role: what the column to look for holds, such as "time".
        ids: known ids, so that a first row with one of them is not taken for a header.
    """
    other_columns = [column for column in columns if column.role != role]
    wanted = next((column for column in columns if column.role == role), Column(role, role))
    with open_rows(require_table(path), other_columns, form, ids) as source:
        fixed_position = wanted.fixed_position(source.header, source.width)
        if fixed_position is not None:
            return fixed_position < source.width
        taken = locate_columns(
            path, other_columns, source.header, source.width, by_order=False, default_roles=source.default_roles
        )
        candidates = wanted.matching_positions(source.header or ())
        if not candidates and role in source.default_roles:
            candidates = [source.default_roles.index(role)]
        return any(position not in taken.values() for position in candidates)


def require_table(path: str | Path | InMemory) -> Path | InMemory:
    """Return a table's path with ~ expanded, or raise InputError if no such file or folder exists.

    A table in memory (`InMemory`) is returned unchanged.
    """
    if isinstance(path, InMemory):
        return path
    expanded = Path(path).expanduser()
    if expanded.is_dir():
        return expanded
    return require_file(path)


def open_rows(
    path: Path | InMemory, columns: Sequence[Column], form: TextFormat, ids: Container[str]
) -> AbstractContextManager[RowSource]:
    """Open a table for reading, in the format that its suffix shows.

    Use it in a `with` statement. It gives a `RowSource`, which has the headings and reads columns in batches.

    A folder is Parquet, and a file with an unknown suffix is delimited text.

    Args:
        path: a file, a folder of Parquet files, or a table in memory.
        columns: the columns that the caller wants. Their names help to recognise a text file's header.
        form: the settings for reading text, such as the separator, the header and the encoding.
        ids: known ids, such as a node table's, which are taken for neither headings nor comments.
    """
    if isinstance(path, InMemory):
        return open_memory(path)
    if path.is_dir() or PARQUET_NAME.search(path.name):
        return open_parquet(path)

    suffix = path.suffix.lower()
    if suffix in DECOMPRESSORS:  # in log.jsonl.gz, the suffix before it gives the format
        suffix = path.with_suffix("").suffix.lower()
    if suffix in MATRIX_MARKET_SUFFIXES:
        return open_matrix_market(path, columns)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a spreadsheet; save it as CSV in UTF-8")
    _require_text_encoding(form.encoding)
    if suffix in JSON_LINES_SUFFIXES:
        return open_json_lines(path, form.encoding)
    return open_text(path, columns, form, ids)


def _require_text_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)  # unlike codecs.lookup, this also refuses codecs that are not for text, such as base64
    except LookupError:
        raise InputError(f"dataset.encoding names no known encoding: {encoding!r}") from None


def _unique_headings(source: RowSource) -> list[str]:
    """Return a name for each column. A repeated heading becomes "price (2)", and with no header they are "column 0"."""
    headings = source.header or [f"column {position}" for position in range(source.width)]
    times_seen = Counter[str]()
    names = []
    for heading in headings:
        times_seen[heading] += 1
        if heading and times_seen[heading] > 1:
            names.append(f"{heading} ({times_seen[heading]})")
        else:
            names.append(heading)
    return names


def headings_without_role(source: RowSource, positions: dict[str, int]) -> dict[int, str]:
    """Return {position: heading} for the columns of an open table that the caller has not asked for.

    A column with an empty heading is left out. In a table with no header, the headings are like "column 2".

    Args:
        positions: the position from 0 of each wanted column, by its role, such as {"user": 0, "item": 1}.
    """
    headings = enumerate(_unique_headings(source))
    return {position: heading for position, heading in headings if heading and position not in positions.values()}


def find_missing_rows(
    table: Table, column: Column, form: TextFormat, ids: Container[str], may_skip: bool, counts: Any = 1
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each word that stands for no value in a column of ids or text, such as NULL, with a mask of its rows.

    Each word gets a warning, and is recorded in the table's schema. With `column.skips_empty`, "" is yielded too.

    Args:
        table: the table, whose columns are already converted.
        column: describes which of its columns to search.
        form: the user's settings, of which `missing` may list the words.
        ids: known ids, which never stand for no value.
        may_skip: whether a row with a missing id can be skipped. If not, such a row is refused.
        counts: how many of the file's rows each row of `table` stands for: 1, or a (rows,) array.

    Yields:
        The word, and a (rows,) boolean mask of the rows that hold it.

    Raises:
        InputError: if a word could be a real name too, or if a row lacks its id and cannot be skipped.
    """
    role = column.role
    values = table.columns[role]
    empty_code = values.find("")
    if column.skips_empty and empty_code is not None:
        is_missing = values.codes == empty_code
        warn_of_empty_cells(table, role, is_missing, counts)
        yield "", is_missing

    column_schema = table.schema.column(role)
    for word, is_certain in find_missing_words(values, role, form.missing, ids, column_schema.missing):
        is_missing = values.codes == values.find(word)
        location = table.where(int(is_missing.argmax()))
        finding = f"{location}: the {role} is {word!r} in {(is_missing * counts).sum():,} rows"
        if not is_certain:
            ways_out = f'If that means none, set dataset.missing="[{word!r}]"; if it is a name, dataset.missing="[]"'
            raise InputError(f"{finding}. {ways_out}")
        if column.kind == "id" and not may_skip:
            raise InputError(f'{finding}. If that is an id, set dataset.missing="[]"')
        consequence = "which are skipped" if column.kind == "id" else "which counts as empty"
        log.warning(f'{finding}, {consequence}. If it is a value, set dataset.missing="[]"')
        column_schema = replace(column_schema, missing=tuple(sorted({*column_schema.missing, word})))
        table.schema.columns[role] = column_schema
        yield word, is_missing


def warn_of_empty_cells(table: Table, role: str, is_empty: np.ndarray, counts: Any = 1) -> None:
    """Warn, with their number and the first line, that rows are skipped for an empty cell. Do nothing if none is.

    Args:
        table: the table that was read, which gives the file's name and the line.
        role: what the column holds, such as "user" or "time".
        is_empty: (rows,) a mask of the rows whose cell for `role` is empty.
        counts: how many of the file's rows each row of `table` stands for: 1, or a (rows,) array.
    """
    if is_empty.any():
        location = table.where(int(is_empty.argmax()))
        log.warning(f"{location}: the {role} is empty in {(is_empty * counts).sum():,} rows, which are skipped")


def _drop_rows_with_missing_values(
    table: Table, columns: Sequence[Column], form: TextFormat, ids: Container[str], may_skip: bool
) -> None:
    """Drop the rows that lack an id or a time. In a column of text, a word such as NULL becomes an empty cell."""
    is_skipped = np.zeros(len(table.lines), bool)
    for column in columns:
        if column.kind == "time":
            is_empty = np.isnan(table.columns[column.role])
            warn_of_empty_cells(table, column.role, is_empty)
            is_skipped |= is_empty
        elif column.kind != "number":
            for word, is_missing in find_missing_rows(table, column, form, ids, may_skip):
                if column.kind == "id":
                    is_skipped |= is_missing
                else:
                    table.columns[column.role] = table.columns[column.role].without_name(word)
    if not is_skipped.any():
        return
    if is_skipped.all():
        raise InputError(f"{table.path} has no row with all of its ids")

    is_kept = ~is_skipped
    table.lines = table.lines[is_kept]
    for role, values in table.columns.items():
        if isinstance(values, Labels):
            table.columns[role] = values.select_rows(is_kept)
        else:
            table.columns[role] = values[is_kept]
