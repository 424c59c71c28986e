"""What a caller asks about, as columns of ids in text: from a sequence, a table or a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gnn_ascend.data.schema import TableSchema
from gnn_ascend.data.tables import Column, InMemory, TextFormat, read_table
from gnn_ascend.data.tables.cells import labels
from gnn_ascend.data.tables.columns import locate
from gnn_ascend.data.tables.counters import is_row_counter
from gnn_ascend.data.tables.memory import id_text
from gnn_ascend.data.tables.reader import read_header
from gnn_ascend.data.tables.text import NotText
from gnn_ascend.errors import InputError
from trainer.serving.ids import Ids

T = TypeVar("T")
IdColumns = dict[str, list[str]]  # role -> an id for each row


@dataclass(frozen=True)
class ListOptions:
    """What shapes users' lists, as the caller gave it; see `Trained.recommend`."""

    k: int
    history: Any = None
    items: Any = None
    exclude: Any = None
    keep_seen: bool = False

    def __post_init__(self) -> None:
        require_count(self.k)

    def given(self) -> list[str]:
        tables = [name for name in ("history", "items", "exclude") if getattr(self, name) is not None]
        return tables + ["keep_seen"] * bool(self.keep_seen)


def require_count(k: int) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, got {k!r}")
    return int(k)


def _plain(values: Any) -> list[Any]:
    """A new list."""
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(values, method):
            return getattr(values, method)()
    return list(values)


def _texts(values: Any, where: str, role: str, may_be_empty: bool = False) -> list[str]:
    values = _plain(values)
    kinds = set(map(type, values))
    if any(issubclass(kind, list | tuple | dict | set | np.ndarray) for kind in kinds):
        raise InputError(f"{where} must hold one {role} id in each place, got {values[0]!r}")
    texts = list(map(str if kinds == {int} else str.strip if kinds == {str} else id_text, values))
    if not may_be_empty and "" in texts:
        raise InputError(f"{where}, row at position {texts.index('')}: the {role} is empty")
    return texts


def _is_table(x: object) -> bool:
    return isinstance(x, Mapping) or hasattr(x, "columns")


def is_sequence(x: Any) -> bool:
    return isinstance(x, Iterable) and not isinstance(x, str | bytes) and not _is_table(x) and getattr(x, "ndim", 1) > 0


@dataclass(frozen=True)
class Reader:
    """Reads what a caller gives to a loaded run, as that run read its own tables.

    Attributes:
        trained: the run's settings under `dataset`.
        schema: what reading the run's log decided.
        given: the columns that the caller names, by role. They come before the run's.
        form: the format settings that the caller gives. They come before the run's too.
    """

    trained: Mapping[str, Any]
    schema: TableSchema = TableSchema()
    given: Mapping[str, str | int] = field(default_factory=dict)
    form: TextFormat = field(default_factory=TextFormat)

    def column(self, role: str, required: bool = True) -> Column:
        """Return the column of ids for that role."""
        aliases = ("id",) if role == "node" else ()
        return self.as_in_training(Column(role, "id", self.given.get(role), f"columns.{role}", required, aliases))

    def as_in_training(self, column: Column) -> Column:
        """Return a column that is found by the heading that training read, or by a usual one, and is read as it was."""
        setting = self.trained.get(column.role)
        heading = self.schema.heading(column.role) or (setting if isinstance(setting, str) else None)
        # A request has other columns than the log, so the log's positions hold only where neither has a header.
        schema = self.schema if self.schema.header is None else TableSchema(columns=self.schema.columns)
        return replace(column, preferred=heading, schema=schema)

    def sequence(self, source: Any, where: str, role: str, known: Container[str] = ()) -> list[str]:
        """A lone id counts as a list of one. A `Path` or a table gives its column for that role."""
        if isinstance(source, os.PathLike):
            return self.file(source, [self.column(role)], known)[role]
        if _is_table(source):
            return self.table(source, where, [role])[role]
        return _texts(source if is_sequence(source) else [source], where, role)

    def headings(self, source: Any, where: str) -> list[str]:
        """Return the headings of a table or a file, or none for anything else."""
        if isinstance(source, str | os.PathLike):
            with suppress(InputError):  # reading it will say what is wrong
                columns = [replace(self.column(role, required=False), given=None) for role in ("user", "item")]
                columns[1] = replace(columns[1], required=True)
                return self.in_its_format(lambda form: read_header(Path(source), columns, form)) or []
            return []
        if isinstance(source, Mapping):
            return list(map(str, source))
        if hasattr(source, "iloc") and source.ndim == 2:
            return [str(name) for name in (*source.index.names, *source.columns) if name is not None]
        return InMemory(where, source).arrow().column_names if _is_table(source) else []

    def holds_pairs(self, source: Any, where: str) -> bool:
        """Return whether `source` has a user for each item: as a table, as a `Path`, or as a list of rows."""
        if isinstance(source, list | tuple | np.ndarray):
            return len(source) > 0 and isinstance(source[0], list | tuple | np.ndarray) and len(source[0]) == 2
        headings = [] if isinstance(source, str) else self.headings(source, where)
        user = self.column("user")
        return len(headings) > 1 and (isinstance(user.given, int) or bool(user.matches(headings)))

    def table(
        self, source: Any, where: str, roles: Sequence[str], known: Container[str] = (), may_lack: str | None = None
    ) -> IdColumns:
        """Return the ids of a table, of the path of a file, or of a sequence of rows.

        `may_lack` is a role whose cells may be empty in memory. They become "".
        """
        columns = [self.column(role) for role in roles]
        if isinstance(source, str | os.PathLike):
            return self.file(source, columns, known)
        if isinstance(source, list | tuple | np.ndarray):
            if not all(isinstance(row, list | tuple | np.ndarray) and len(row) == len(roles) for row in source):
                raise InputError(f"{where} must be a table of {' and '.join(roles)}, or a list of such rows")
            return {
                role: _texts([row[k] for row in source], where, role, role == may_lack) for k, role in enumerate(roles)
            }
        if not (
            isinstance(source, Mapping)
            or (hasattr(source, "iloc") and source.ndim == 2 and source.index.names == [None])
        ):
            table = InMemory(where, source).arrow()
            source = dict(zip(table.column_names, table.columns, strict=True))
        keys = list(source)
        if not keys:
            return {role: [] for role in roles}
        header = None if list(map(str, keys)) == list(map(str, range(len(keys)))) else list(map(str, keys))
        places = (
            dict(zip(roles, range(len(keys)), strict=False))
            if header == list(roles) and not self.given
            else locate(where, columns, header, len(keys), by_order="src" in roles)
        )
        cells = {role: source[keys[places[role]]] for role in roles}
        asked = {role: _texts(x, where, role, role == may_lack) for role, x in cells.items() if is_sequence(x)}
        rows = max(map(len, asked.values()), default=1)  # a lone id stands in every row
        asked = {role: asked[role] if role in asked else _texts([x], where, role) * rows for role, x in cells.items()}
        if len(set(map(len, asked.values()))) > 1:
            raise InputError(f"{where}: the columns differ in length")
        return asked

    def file(self, path: str | os.PathLike[str], columns: Sequence[Column], known: Container[str]) -> IdColumns:
        ends = columns[0].role == "src"
        table = self.in_its_format(
            lambda form: read_table(Path(path), columns, form, ends, ids=known, may_be_empty=True)
        )
        return {role: np.array(x.names, object)[x.codes].tolist() for role, x in table.columns.items()}

    def heads(self, path: str | os.PathLike[str], role: str) -> bool:
        """Whether the file's header has a column for that role, by name."""
        column = replace(self.column(role), given=None)
        with suppress(InputError):  # reading it will say what is wrong
            header = self.in_its_format(lambda form: read_header(Path(path), [column], form))
            return bool(column.matches(header or ()))
        return False

    def holding(self, path: str | os.PathLike[str], beside: str, known: Container[str]) -> str | None:
        """The name of a column, beside that role's, whose cells are mostly `known` ids."""
        with suppress(InputError):
            table = self.in_its_format(lambda form: read_table(Path(path), [self.column(beside)], form, others=True))
            for name, column in table.others.items():
                cells = labels(column, exact=False).names
                if not is_row_counter(name, column) and 2 * sum(cell in known for cell in cells) > len(cells):
                    return name
        return None

    def in_its_format(self, read: Callable[[TextFormat], T]) -> T:
        """A file is written as the run's own were, unless `form` says otherwise or it is valid UTF-8."""
        shared: tuple[str, ...] = ("decimal", "day_first", "year_first", "missing", "time_format", "time_unit")
        if self.form.time_format or self.form.time_unit:  # either takes the place of both
            shared = shared[:-2]
        unset = [key for key in shared if self.trained.get(key) is not None and getattr(self.form, key) is None]
        form = replace(self.form, **{key: self.trained[key] for key in unset})
        try:
            return read(form)
        except NotText:
            if form.encoding != TextFormat.encoding:
                raise
            return read(replace(form, encoding=self.trained.get("encoding", form.encoding)))


class IdFilter:
    """Finds the ids given as `items`. It keeps the last sequence, since a shop gives the same one call after call."""

    def __init__(self, ids: Ids) -> None:
        self._ids = ids
        self._last: tuple[list[Any], list[str], np.ndarray] = [], [], ids.find([])

    def indices(self, reader: Reader, source: Any) -> np.ndarray:
        given, names, found = self._last
        same, kept = False, is_sequence(source)
        if kept:
            source = source if isinstance(source, list) else _plain(source)
            with suppress(TypeError, ValueError):  # not ids, as reading them will say
                same = source == given
        if not same:
            names = reader.sequence(source, "items", self._ids.kind, self._ids.index)
            found = self._ids.find(names)
            if kept:
                self._last = source.copy(), names, found
        return found[self._ids.checked(names, found, "items") >= 0]
