"""Read the wanted columns of a table. Every row is kept, counted as skipped, or refused with its line."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables.cells import labels, numbers
from gnn_ascend.data.tables.columns import Column, TextFormat, locate
from gnn_ascend.data.tables.memory import InMemory, open_memory
from gnn_ascend.data.tables.missing import missing_words
from gnn_ascend.data.tables.parquet import PARQUET, open_parquet
from gnn_ascend.data.tables.rows import BadCell, Rows, united
from gnn_ascend.data.tables.text import OPENERS, open_text
from gnn_ascend.data.tables.times import times
from gnn_ascend.data.tables.typed_files import JSON_LINES, open_json_lines, open_matrix_market
from gnn_ascend.errors import InputError, require_file
from gnn_ascend.log import log

# In the form of `plain`: row counters, masks and copies of the label.
BOOKKEEPING = re.compile(
    r"|unnamed\d+|index|(index)?level\d+|row(id|no|num|number)|(train|val|valid|test)mask"
    r"|(label|class)(id|idx|index|code|enc|encoded)?"
)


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

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    @contextmanager
    def naming(self, what: str, advice: str = "") -> Iterator[None]:
        """A bad cell inside the block is reported with its place."""
        try:
            yield
        except BadCell as error:
            raise InputError(f"{self.where(error.args[0])}: {what} {error.args[1]}{advice}") from None

    def converted(self, role: str, kind: str, cells: pa.ChunkedArray, form: TextFormat) -> Any:
        with self.naming(f"the {role}", self.advice.get(role, "")):
            if kind in ("id", "text"):
                return labels(cells, exact=kind == "id")
            return numbers(cells, form.decimal) if kind == "number" else times(cells, form)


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
    table = Table(path, {}, {role: header[place] for role, place in places.items()}, lines, source.unit)
    table.two_sided = source.two_sided
    if not len(lines) and not may_be_empty:
        raise InputError(f"{path} has a header but no rows")
    table.others = {header[place]: x for place, x in zip(read[len(places) :], cells[len(places) :], strict=True)}
    kinds, own = {column.role: column.kind for column in columns}, dict(zip(places, cells, strict=False))
    del cells

    def convert(role: str) -> Any:
        return table.converted(role, kinds[role], own.pop(role), form)

    with ThreadPoolExecutor(len(places)) as pool:
        roles = [role for role in kinds if role in places]
        table.columns = dict(zip(roles, pool.map(convert, roles), strict=True))
    pa.default_memory_pool().release_unused()
    _leave_out_missing(table, kinds, form, ids, may_skip=not others)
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
        if isinstance(wanted.given, int):
            return wanted.given < source.width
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
    table: Table, role: str, kind: str, form: TextFormat, ids: Container[str], may_skip: bool, counts: Any = 1
) -> Iterator[tuple[str, np.ndarray]]:
    """Each mark such as NULL in a column of `Labels`, with a mask of its rows. A row stands for `counts` of them."""
    column = table.columns[role]
    for word, certain in missing_words(column, role, form.missing, ids):
        rows = column.codes == column.find(word)
        found = f"{table.where(int(rows.argmax()))}: the {role} is {word!r} in {(rows * counts).sum():,} rows"
        if not certain:
            raise InputError(
                f'{found}. If that means none, set dataset.missing="[{word!r}]"; if it is a name, dataset.missing="[]"'
            )
        if kind == "id" and not may_skip:
            raise InputError(f'{found}. If that is an id, set dataset.missing="[]"')
        what = "which are skipped" if kind == "id" else "which counts as empty"
        log.warning(f'{found}, {what}. If it is a value, set dataset.missing="[]"')
        yield word, rows


def _leave_out_missing(
    table: Table, kinds: dict[str, str], form: TextFormat, ids: Container[str], may_skip: bool
) -> None:
    """A mark such as NULL is no id, so its row goes. In a column that may be empty, it is an empty cell."""
    lost = np.zeros(len(table.lines), bool)
    for role in (role for role, x in table.columns.items() if isinstance(x, Labels)):
        for mark, rows in missing_marks(table, role, kinds[role], form, ids, may_skip):
            if kinds[role] == "id":
                lost |= rows
            else:
                table.columns[role] = table.columns[role].blanked(mark)
    if lost.all() and len(lost):
        raise InputError(f"{table.path} has no row with all of its ids")
    if lost.any():
        table.lines = table.lines[~lost]
        table.columns = {
            role: x.taken(~lost) if isinstance(x, Labels) else x[~lost] for role, x in table.columns.items()
        }
