"""Read the ids that a caller asks about, from a sequence, a table or a file, as lists of text.

A column's role is what the column holds, such as "user", "item" or "node". An argument `where` is the name of the
caller's argument, such as "exclude", and appears in messages.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.schema import TableSchema
from gnn_ascend.data.tables import Column, InMemory, TextFormat, read_table
from gnn_ascend.data.tables.cells import to_labels
from gnn_ascend.data.tables.columns import locate_columns
from gnn_ascend.data.tables.counters import is_row_counter
from gnn_ascend.data.tables.memory import id_text
from gnn_ascend.data.tables.reader import read_header
from gnn_ascend.data.tables.text import NotText
from gnn_ascend.errors import InputError
from trainer.serving.ids import Ids

T = TypeVar("T")
IdColumns = dict[str, list[str]]  # for each role, the id in each row


@dataclass(frozen=True)
class RecommendOptions:
    """The options of a request for top-k recommendations, as the caller gave them to `Trained.recommend`.

    Attributes:
        k: The number of items for each user.
        history: Interactions that training did not see, as a table or a file.
        items: The only items that may be recommended: ids, or a table of user and item.
        exclude: A table of user and item with the pairs that may not be recommended.
        keep_seen: Whether users may get items that they have already interacted with.
        at_most: For some columns of the item table, the most items of a list that may share a value.
        item_columns: The columns of the item table to add to the answer.
    """

    k: int
    history: Any = None
    items: Any = None
    exclude: Any = None
    keep_seen: bool = False
    at_most: Mapping[str, int] | None = None
    item_columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        require_count(self.k)
        if not isinstance(self.at_most, Mapping | None):
            raise InputError(f'at_most must give each column its cap, as in {{"brand": 2}}; got {self.at_most!r}')
        for column, cap in (self.at_most or {}).items():
            require_count(cap, f"at_most.{column}")

    def names_set(self) -> list[str]:
        """Return the names of the options, other than `k`, that the caller has set."""
        names = [name for name in ("history", "items", "exclude") if getattr(self, name) is not None]
        others = {"keep_seen": self.keep_seen, "at_most": self.at_most, "item_columns": self.column_names()}
        return names + [name for name, value in others.items() if value]

    def column_names(self) -> list[str]:
        """Return `item_columns` as a list. One name stands for a list of one."""
        if self.item_columns is None:
            return []
        return list(map(str, self.item_columns)) if is_sequence(self.item_columns) else [str(self.item_columns)]


def require_count(k: int, where: str = "k") -> int:
    """Return a number of items as a Python int. Raise InputError, naming `where`, unless it is whole and from 1."""
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"{where} must be a whole number of at least 1, got {k!r}")
    return int(k)


def as_table_source(table: Any, where: str) -> str | InMemory:
    """Return what the table reader takes for a caller's table or path. `where` names a table in memory in messages."""
    return os.fspath(table) if isinstance(table, str | os.PathLike) else InMemory(where, table)


def row_texts(column: Labels) -> list[str]:
    """Return the id in each row of a column that `read_table` has read."""
    return np.array(column.names, object)[column.codes].tolist()


def _to_list(values: Any) -> list[Any]:
    """Return a new list of Python objects from an iterable, or a column of Arrow, NumPy, pandas or Polars."""
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(values, method):
            return getattr(values, method)()
    return list(values)


def _id_texts(values: Any, where: str, role: str, may_be_empty: bool = False) -> list[str]:
    """Return a sequence of ids as text, spelled as training spells them. A null becomes "", if that is allowed."""
    values = _to_list(values)
    value_types = set(map(type, values))
    if any(issubclass(value_type, list | tuple | dict | set | np.ndarray) for value_type in value_types):
        raise InputError(f"{where} must hold one {role} id in each place, got {values[0]!r}")
    # The first two branches are fast paths for what `id_text` does.
    if value_types == {int}:
        texts = list(map(str, values))
    elif value_types == {str}:
        texts = list(map(str.strip, values))
    else:
        texts = list(map(id_text, values))
    if not may_be_empty and "" in texts:
        raise InputError(f"{where}, row at position {texts.index('')}: the {role} is empty")
    return texts


def _is_table(value: object) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def is_sequence(value: Any) -> bool:
    """Return whether `value` is a sequence of values, such as a list or an array, and not text, a table or a scalar."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes) or _is_table(value):
        return False
    return getattr(value, "ndim", 1) > 0  # an array with no dimension is a scalar


def _ids_of_rows(rows: Any, where: str, roles: Sequence[str], may_lack: str | None) -> IdColumns:
    """Return the ids in a list of rows, each of which has a cell for each role."""
    if not all(isinstance(row, list | tuple | np.ndarray) and len(row) == len(roles) for row in rows):
        raise InputError(f"{where} must be a table of {' and '.join(roles)}, or a list of such rows")
    ids = {}
    for position, role in enumerate(roles):
        ids[role] = _id_texts([row[position] for row in rows], where, role, may_be_empty=role == may_lack)
    return ids


def _ids_of_columns(cells_by_role: dict[str, Any], where: str, may_lack: str | None) -> IdColumns:
    """Return the ids in a table's columns. A single id in the place of a column applies to every row."""
    full_columns = {}
    for role, cells in cells_by_role.items():
        if is_sequence(cells):
            full_columns[role] = _id_texts(cells, where, role, may_be_empty=role == may_lack)
    num_rows = max(map(len, full_columns.values()), default=1)
    ids = {}
    for role, cells in cells_by_role.items():
        if role in full_columns:
            ids[role] = full_columns[role]
        else:
            ids[role] = _id_texts([cells], where, role) * num_rows
    if len(set(map(len, ids.values()))) > 1:
        raise InputError(f"{where}: the columns differ in length")
    return ids


@dataclass(frozen=True)
class Reader:
    """Reads the ids in a caller's tables and files, with the column names and the text format of the run's own data.

    Attributes:
        dataset_settings: The run's settings under `dataset`.
        schema: How training read the run's table of interactions: its header, and how each column was written.
        named_columns: The heading or position of each column that the caller has named, by role.
            These override the run's.
        form: The format settings that the caller has given. These override the run's too.
    """

    dataset_settings: Mapping[str, Any]
    schema: TableSchema = TableSchema()
    named_columns: Mapping[str, str | int] = field(default_factory=dict)
    form: TextFormat = field(default_factory=TextFormat)

    def column(self, role: str, required: bool = True) -> Column:
        """Return the `Column` by which the table reader finds and parses the ids of a role, such as "user"."""
        aliases = ("id",) if role == "node" else ()
        return self.as_in_training(
            Column(role, "id", self.named_columns.get(role), f"columns.{role}", required, aliases)
        )

    def as_in_training(self, column: Column) -> Column:
        """Return a copy of `column` that prefers the heading it had in training, and parses cells as training did."""
        heading = self.schema.heading(column.role)
        if not heading:
            setting = self.dataset_settings.get(column.role)
            heading = setting if isinstance(setting, str) else None  # a number would be a position
        # A request has other columns than the training data, so their positions hold only where neither has a header.
        schema = self.schema if self.schema.header is None else TableSchema(columns=self.schema.columns)
        return replace(column, preferred=heading, schema=schema)

    def read_ids(self, source: Any, where: str, role: str, known: Container[str] = ()) -> list[str]:
        """Read one column of ids, and return them as text.

        Args:
            source: A sequence of ids, a single id, a table, or a file as a `Path`. A `str` is an id, and not a path.
            where: The name of the caller's argument, for messages.
            role: What the ids are, such as "user". It picks the column of a table or a file.
            known: The run's ids. A file's first row is no header if it holds one of them.
        """
        if isinstance(source, os.PathLike):
            return self.read_file(source, [self.column(role)], known)[role]
        if _is_table(source):
            return self.read_id_columns(source, where, [role])[role]
        return _id_texts(source if is_sequence(source) else [source], where, role)

    def headings(self, source: Any, where: str) -> list[str]:
        """Return the column names of a table or a file. Anything else, and a file with no header, gives an empty list.

        `where` is the name of the caller's argument, for messages.
        """
        if isinstance(source, str | os.PathLike):
            with suppress(InputError):  # reading the file will say what is wrong
                user = replace(self.column("user", required=False), heading_or_position=None)
                item = replace(self.column("item"), heading_or_position=None)
                return self.read_with_format(lambda form: read_header(Path(source), [user, item], form)) or []
            return []
        if isinstance(source, Mapping):
            return list(map(str, source))
        if hasattr(source, "iloc") and source.ndim == 2:  # a pandas DataFrame, whose named index counts as a column
            return [str(name) for name in (*source.index.names, *source.columns) if name is not None]
        if _is_table(source):
            return InMemory(where, source).to_arrow().column_names
        return []

    def holds_pairs(self, source: Any, where: str) -> bool:
        """Return whether `source` lists (user, item) pairs, and not just items.

        `source` is a table, a `Path` or a sequence. `where` is the name of the caller's argument, for messages.
        """
        if isinstance(source, list | tuple | np.ndarray):
            return len(source) > 0 and isinstance(source[0], list | tuple | np.ndarray) and len(source[0]) == 2
        headings = [] if isinstance(source, str) else self.headings(source, where)  # a str is a single id
        user = self.column("user")
        return len(headings) > 1 and (
            isinstance(user.heading_or_position, int) or bool(user.matching_positions(headings))
        )

    def read_id_columns(
        self, source: Any, where: str, roles: Sequence[str], known: Container[str] = (), may_lack: str | None = None
    ) -> IdColumns:
        """Read several columns of ids, and return each role's ids as text, one for each row.

        Args:
            source: A pandas, Polars or Arrow table, a dict of columns, a list of rows, or the path of a file. In a
                dict, a single id in the place of a column applies to every row.
            where: The name of the caller's argument, for messages.
            roles: The columns to read, such as ("user", "item").
            known: The run's ids. A file's first row is no header if it holds one of them.
            may_lack: A role whose cells may be empty in a table in memory. Such cells become "".
        """
        columns = [self.column(role) for role in roles]
        if isinstance(source, str | os.PathLike):
            return self.read_file(source, columns, known)
        if isinstance(source, list | tuple | np.ndarray):
            return _ids_of_rows(source, where, roles, may_lack)

        # A dict or a plain DataFrame is indexed as it is, which is faster for a small request than going through Arrow.
        is_plain_dataframe = hasattr(source, "iloc") and source.ndim == 2 and source.index.names == [None]
        if not (isinstance(source, Mapping) or is_plain_dataframe):
            table = InMemory(where, source).to_arrow()
            source = dict(zip(table.column_names, table.columns, strict=True))
        keys = list(source)
        if not keys:
            return {role: [] for role in roles}
        header: list[str] | None = list(map(str, keys))
        if header == list(map(str, range(len(keys)))):  # pandas numbers the columns of a table with no header
            header = None
        if header == list(roles) and not self.named_columns:
            positions = {role: position for position, role in enumerate(roles)}
        else:
            positions = locate_columns(where, columns, header, len(keys), by_order="src" in roles)
        return _ids_of_columns({role: source[keys[positions[role]]] for role in roles}, where, may_lack)

    def read_file(self, path: str | os.PathLike[str], columns: Sequence[Column], known: Container[str]) -> IdColumns:
        """Read `columns` from a file, and return each role's ids as text, one for each row.

        `known` are the run's ids. The first row is no header if it holds one of them.
        """
        by_order = columns[0].role == "src"  # the two ends of a link may have any headings
        table = self.read_with_format(
            lambda form: read_table(Path(path), columns, form, by_order, ids=known, may_be_empty=True)
        )
        return {role: row_texts(column) for role, column in table.columns.items()}

    def has_heading(self, path: str | os.PathLike[str], role: str) -> bool:
        """Return whether the file's header names a column for a role, such as "user". False if it is unreadable."""
        column = replace(self.column(role), heading_or_position=None)
        with suppress(InputError):  # reading the file will say what is wrong
            header = self.read_with_format(lambda form: read_header(Path(path), [column], form))
            return bool(column.matching_positions(header or ()))
        return False

    def find_id_column(self, path: str | os.PathLike[str], beside: str, known: Container[str]) -> str | None:
        """Find a file's column of ids by its content: over half of its distinct values are `known` ids.

        The column of the role `beside`, and columns that only number the rows, are passed over.

        Returns:
            The heading of the first such column, or None if there is none.
        """
        with suppress(InputError):  # reading the file will say what is wrong
            table = self.read_with_format(lambda form: read_table(Path(path), [self.column(beside)], form, others=True))
            for heading, column in table.other_columns.items():
                values = to_labels(column, exact=False).names
                if not is_row_counter(heading, column) and 2 * sum(value in known for value in values) > len(values):
                    return heading
        return None

    def read_with_format(self, read: Callable[[TextFormat], T]) -> T:
        """Call `read` with the text format for a caller's file, and return its result.

        The format is the caller's. Where that leaves open how numbers, dates and missing values are written, the run's
        own settings apply. A file is tried as UTF-8 first, and then in the run's encoding, unless the caller named one.
        """
        inheritable_keys = ["decimal", "day_first", "year_first", "missing"]
        if not (self.form.time_format or self.form.time_unit):  # the caller's choice of either replaces both
            inheritable_keys += ["time_format", "time_unit"]
        inherited = {}
        for key in inheritable_keys:
            if self.dataset_settings.get(key) is not None and getattr(self.form, key) is None:
                inherited[key] = self.dataset_settings[key]
        form = replace(self.form, **inherited)
        try:
            return read(form)
        except NotText:
            if form.encoding != TextFormat.encoding:  # not the default, so the caller chose it
                raise
            return read(replace(form, encoding=self.dataset_settings.get("encoding", form.encoding)))


class _Lookup(NamedTuple):
    """A sequence of ids as the caller gave it, with each id's text and index."""

    values: list[Any]
    names: list[str]
    indices: np.ndarray


class IdFilter:
    """Turns the ids that a caller gives as `items`, the only allowed candidates, into the run's indices.

    It remembers the last sequence, since a shop passes the same list of what is in stock call after call.
    """

    def __init__(self, ids: Ids) -> None:
        self._ids = ids
        self._last = _Lookup([], [], ids.find([]))  # replaced as a whole, so that threads may share the filter

    def indices(self, reader: Reader, source: Any) -> np.ndarray:
        """Return the indices of the allowed ids in `source`: a sequence, a single id, a table or a `Path`.

        Unknown ids are skipped with a warning. If all are unknown, InputError is raised.
        """
        last_values, names, indices = self._last
        can_remember = is_sequence(source)
        is_same_as_last = False
        if can_remember:
            if not isinstance(source, list):
                source = _to_list(source)
            with suppress(TypeError, ValueError):  # values that cannot be compared are no ids, as reading will say
                is_same_as_last = source == last_values
        if not is_same_as_last:
            names = reader.read_ids(source, "items", self._ids.kind, self._ids.index)
            indices = self._ids.find(names)
            if can_remember:
                self._last = _Lookup(source.copy(), names, indices)  # a copy, as the caller may change its list
        self._ids.require_some_known(names, indices, "items")
        return indices[indices >= 0]
