"""Describe the columns that a caller wants from a table, and find their positions in it.

A wanted column is known by its role, such as "user" or "time". The table's heading for it may be anything.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gnn_ascend.data.schema import ORDER, TableSchema
from gnn_ascend.errors import InputError, require_choice

# The headings that identify each role's column, as `normalize_heading` normalises them. Each may also end in "id".
USUAL_NAMES = {
    "user": "user uid customer client member visitor reviewer account 用户",
    "item": "item iid product movie book song track artist article business place restaurant "
    "venue sku asin video 商品 物品",
    "rating": "rating ratings score stars star overall rate 评分",
    "time": "time timestamp date datetime ts createdat eventtime unixtime unixreviewtime 时间",
    "src": "src source from u start node1 head",
    "dst": "dst target to v end node2 tail dest destination",
    "node": "node id vertex",
    "graph": "graph molecule mol compound",
    "label": "label labels class category target y",
    "split": "split set fold partition",
}
# These count only if no column has a usual name. So does a usual name with one of the endings, as in "Product Code".
FALLBACK_NAMES = {"user": "session", "item": "isbn", "src": "fromnode", "dst": "tonode"}
FALLBACK_ENDINGS = ("name", "no", "number", "key", "code", "idx", "index")
MIN_PREFIX_LENGTH = 4  # a shorter name, such as "to" or "u", starts too many unrelated headings
TIME_UNITS = ("s", "ms", "us", "ns", "days", ORDER)

_RECBOLE_TYPE_SUFFIX = r":(token|float)(_seq)?$"  # as in the heading user_id:token


@dataclass
class TextFormat:
    """The settings that say how a table's text is written.

    A setting that is None is guessed from the file. If the file is ambiguous, the error names the setting to give.

    Attributes:
        separator: the text between cells: one character, `tab`, or `::`. A space stands for any number of spaces.
        header: whether the table's first row holds the columns' names.
        encoding: the file's text encoding, by any name that Python knows, such as `gb18030`, `cp1252` or `utf-16`.
            `utf-8-sig` is UTF-8 with or without a byte-order mark.
        quoted: whether double quotes enclose cells, as in CSV. Set it to false if quotes are plain text.
        decimal: the decimal mark, `point` or `comma`. It settles numbers such as 1,234.
        day_first: whether the day comes before the month in dates such as 01/02/2024.
        year_first: whether the year comes first in dates such as 21/03/24.
        missing: the cells that stand for no value, or `[]` for none. A row with such an id is counted and skipped.
            If it is not set, words such as `NULL`, `nan` and `NA` stand for no value where the column shows that they
            are not names, as among numbers. Where they could be names, reading stops with an error.
        time_format: the `strptime` format of the dates, such as `%d.%m.%Y %H:%M`. It excludes `time_unit`.
        time_unit: what a time that is a bare number counts: `s`, `ms`, `us` or `ns` since 1970, `days` for a
            spreadsheet's serial dates, or `order` for numbers that only say which row came first.
    """

    separator: str | None = None
    header: bool | None = None
    encoding: str = "utf-8-sig"
    quoted: bool = True
    decimal: str | None = None
    day_first: bool | None = None
    year_first: bool | None = field(default=None, kw_only=True)
    missing: list[str] | None = field(default=None, kw_only=True)
    time_format: str | None = field(default=None, kw_only=True)
    time_unit: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.time_unit is not None:
            require_choice("dataset.time_unit", self.time_unit, TIME_UNITS)
        if self.time_unit is not None and self.time_format is not None:
            raise InputError("dataset.time_format is for dates and dataset.time_unit for numbers; set only one")


@dataclass(frozen=True)
class Column:
    """A column that a caller wants from a table: how to find it, and how to convert its cells.

    Attributes:
        role: what the column holds, such as "user", "item", "rating", "time", "src", "dst", "node" or "label". It is
            the column's key in the `Table`, and decides which headings are recognised.
        kind: how the cells are converted. "id" and "text" give `Labels`, but only "text" may have empty cells.
            "number" and "time" give an array of floats.
        heading_or_position: the column that the user chose, as a heading or a position from 0.
            With None, the column is found by its role.
        setting: the setting with which the user chooses the column, for messages, if that is not `dataset.<role>`.
        required: whether it is an error if the table lacks the column.
        aliases: more headings to recognise, beside the role's usual ones.
        preferred: a heading that wins over the usual ones, if the table has it and `heading_or_position` is None.
        schema: how an earlier table was read, such as a run's training data. Its decisions hold for this table too.
        skips_empty: whether a row with an empty id or time in this column is skipped and counted, and not refused.
        own_name_only: whether, unless the user chose the column, only its role's own name as a heading identifies it.
            It is then never found by its order in a table with no header.
    """

    role: str
    kind: str = "id"
    heading_or_position: str | int | None = None
    setting: str = ""
    required: bool = True
    aliases: tuple[str, ...] = ()
    preferred: str | None = None
    schema: TableSchema = TableSchema()
    skips_empty: bool = False
    own_name_only: bool = False

    def only_if_present(self) -> Column:
        """Return a copy that a table may lack. A heading that the user chose is preferred, and no longer demanded."""
        chosen = self.heading_or_position
        preferred = chosen if isinstance(chosen, str) else self.preferred
        return replace(self, heading_or_position=None, preferred=preferred, required=False)

    @property
    def key(self) -> str:
        """The full name of the setting with which the user chooses this column, such as "dataset.user"."""
        return self.setting or f"dataset.{self.role}"

    def _usual_names(self) -> list[str]:
        """Return the normalised headings that identify this column. A role with no entry is known by its own name."""
        if self.own_name_only:
            return [normalize_heading(self.role)]
        role_names = USUAL_NAMES.get(self.role, normalize_heading(self.role)).split()
        return [*role_names, *map(normalize_heading, self.aliases)]

    def _fallback_names(self) -> list[str]:
        """Return the normalised headings that identify this column if the table has no usual one."""
        names = FALLBACK_NAMES.get(self.role, "").split()
        if self.kind == "id":
            for stem in self._usual_names():
                if len(stem) >= MIN_PREFIX_LENGTH:
                    names += [stem + ending for ending in FALLBACK_ENDINGS]
        return names

    def matching_positions(self, header: Sequence[str]) -> list[int]:
        """Return the positions in `header`, a table's headings, at which this wanted column may be, or [] if none fits.

        If the user gave a heading, only that heading fits. Otherwise the first of these that the header has wins: the
        heading that the column had in an earlier table, the `preferred` heading, a usual name for what the column holds
        (such as "customer" for users), and a weaker name (such as "session").
        """
        if isinstance(self.heading_or_position, str):
            return _positions_of(self.heading_or_position, header)

        excluded_names: set[str] = set()
        earlier_heading = self.schema.heading(self.role)
        if earlier_heading is not None:
            positions = _positions_of(earlier_heading, header)
            if positions:
                return positions
            # The column may have been renamed. But a heading that the earlier table had beside it means something else.
            excluded_names = set(map(normalize_heading, self.schema.header or ()))

        names = [normalize_heading(heading) for heading in header]
        preferred_names = [normalize_heading(self.preferred)] if self.preferred else []
        for wanted_names in map(set, (preferred_names, self._usual_names(), self._fallback_names())):
            positions = [
                position
                for position, name in enumerate(names)
                if name not in excluded_names and (name in wanted_names or name.removesuffix("id") in wanted_names)
            ]
            if positions:
                return positions
        return []

    def is_mentioned_in(self, heading: str) -> bool:
        """Return whether a heading contains a usual name for this column, such as "from" for an edge's source.

        The name must be a whole word of the heading, as in `from_paper`, or have at least four letters and start the
        heading.
        """
        names = self._usual_names()
        if not set(names).isdisjoint(split_into_words(heading)):
            return True
        prefixes = tuple(name for name in names if len(name) >= MIN_PREFIX_LENGTH)
        return normalize_heading(heading).startswith(prefixes)

    def fixed_position(self, header: Sequence[str] | None, width: int) -> int | None:
        """Return this column's position from 0 if that is known without looking at headings, and otherwise None.

        It is known if the user gave a position. It is also known if the table has no header and has as many columns as
        the earlier table that `self.schema` records, such as a run's training data.

        Args:
            header: the table's headings, or None if it has none.
            width: the table's number of columns.
        """
        if isinstance(self.heading_or_position, int):
            return self.heading_or_position
        if self.heading_or_position is None and not header and width == self.schema.width:
            return self.schema.positions.get(self.role)
        return None


def _positions_of(name: str, header: Sequence[str]) -> list[int]:
    """Return the positions of the heading `name` as it is spelled, or else in any letter case and punctuation."""
    exact_positions = [position for position, heading in enumerate(header) if heading == name]
    if exact_positions:
        return exact_positions
    return [
        position for position, heading in enumerate(header) if normalize_heading(heading) == normalize_heading(name)
    ]


def conventional_roles(columns: Sequence[Column]) -> tuple[str, ...]:
    """Return what each column holds, in order, in a file format that has no headings, such as Matrix Market.

    Args:
        columns: the wanted columns, each with its role (what it holds, such as "user" or "time").

    Returns:
        ("user", "item", "rating", "time") if a "user" column is wanted, or ("src", "dst", "weight") if a "src" column
        is. Otherwise the roles of `columns`, in their order.
    """
    roles = tuple(column.role for column in columns)
    if "user" in roles:
        return "user", "item", "rating", "time"
    if "src" in roles:
        return "src", "dst", "weight"
    return roles


def split_into_words(heading: str) -> list[str]:
    """Split a heading such as `InvoiceDate` or `click_timestamp` into its words, in lower case."""
    heading = re.sub(_RECBOLE_TYPE_SUFFIX, "", heading)
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", heading)  # InvoiceDate -> Invoice Date
    return re.findall(r"[^\W_]+", spaced.casefold())


def normalize_heading(name: str) -> str:
    """Normalise a heading for comparison: `User ID`, `user_id`, `userId` and `user_id:token` all give "userid"."""
    return re.sub(rf"{_RECBOLE_TYPE_SUFFIX}|[\W_]", "", name.casefold())


def locate_columns(
    path: object,
    columns: Sequence[Column],
    header: Sequence[str] | None,
    width: int,
    by_order: bool,
    default_roles: Sequence[str] = (),
) -> dict[str, int]:
    """Find the wanted columns in a table: by the user's choices and the headings, or else by the columns' order.

    Args:
        path: the table, for messages.
        columns: the wanted columns, each with its role (what it holds, such as "user" or "time").
        header: the table's headings, or None if it has none.
        width: the table's number of columns.
        by_order: whether roles that no heading names may take the remaining columns, if there are exactly as many.
            In a table with no header they always may.
        default_roles: the roles of the first columns, if a table with no header has a well-known layout, such as
            MovieLens's (user, item, rating, time).

    Returns:
        The position from 0 of each role's column, such as {"user": 0, "item": 2}. An absent optional column is left
        out.

    Raises:
        InputError: if a required column is absent, or if the choice is ambiguous.
    """
    positions = _locate_named_columns(path, columns, header, width, by_order)

    default_positions = {role: default_roles.index(role) for role in default_roles}
    if all(default_positions.get(role) == position for role, position in positions.items()):
        for column in columns:
            if column.role in default_positions:
                positions[column.role] = default_positions[column.role]

    free_positions = [position for position in range(width) if position not in positions.values()]
    unplaced = [column for column in columns if column.role not in positions and not column.own_name_only]
    # Optional columns are placed by their order only in a table with no header that has exactly the wanted columns.
    if header or len(free_positions) != len(unplaced):
        unplaced = [column for column in unplaced if column.required]
    can_place_by_order = (by_order or not header) and len(free_positions) == len(unplaced)
    if unplaced and not can_place_by_order:
        raise _unplaced_column_error(path, unplaced[0], header, width)

    if header:
        positions |= _locate_mentioned_columns(unplaced, header, free_positions)
    remaining_roles = [column.role for column in unplaced if column.role not in positions]
    remaining_positions = [position for position in free_positions if position not in positions.values()]
    return positions | dict(zip(remaining_roles, remaining_positions, strict=False))


def _locate_named_columns(
    path: object, columns: Sequence[Column], header: Sequence[str] | None, width: int, by_order: bool
) -> dict[str, int]:
    """Return the position of each role that the user chose, that an earlier table fixed, or that a heading names."""
    description = _describe_columns(header, width)
    positions: dict[str, int] = {}
    # The user's choices go first, so that no guess takes their columns.
    for column in sorted(columns, key=lambda column: column.heading_or_position is None):
        fixed_position = column.fixed_position(header, width)
        if fixed_position is not None:
            candidates = [fixed_position] if 0 <= fixed_position < width else []
        else:
            candidates = column.matching_positions(header or ())
            if not column.heading_or_position:
                candidates = [position for position in candidates if position not in positions.values()]

        if not candidates:
            if column.heading_or_position is not None:
                raise InputError(
                    f"{path} has no column {column.heading_or_position!r} for {column.key}; "
                    f"{description}. Positions start at 0"
                )
            continue
        if len(candidates) > 1 and not by_order:
            raise InputError(
                f"{path}: several columns could be the {column.role}; {description}. Choose with {column.key}"
            )
        if candidates[0] in positions.values():
            raise InputError(f"{path}: {column.key} names a column that already has another role; {description}")
        positions[column.role] = candidates[0]
    return positions


def _locate_mentioned_columns(
    columns: Sequence[Column], header: Sequence[str], free_positions: Sequence[int]
) -> dict[str, int]:
    """Return the position of each role that exactly one free heading mentions. A heading with two roles is ignored."""
    mentions: dict[str, list[int]] = {column.role: [] for column in columns}
    for position in free_positions:
        roles = [column.role for column in columns if column.is_mentioned_in(header[position])]
        if len(roles) == 1:
            mentions[roles[0]].append(position)
    return {role: positions[0] for role, positions in mentions.items() if len(positions) == 1}


def _describe_columns(header: Sequence[str] | None, width: int) -> str:
    """Return the clause of an error message that lists a table's columns."""
    if header:
        return f"its columns are {', '.join(map(repr, header[:40]))}"
    return f"it has {width} columns and no header"


def _unplaced_column_error(path: object, column: Column, header: Sequence[str] | None, width: int) -> InputError:
    earlier_heading = column.schema.heading(column.role)
    if earlier_heading is None:
        problem = f"cannot tell which column is the {column.role}"
    else:
        problem = f"the run read the {column.role} from a column {earlier_heading!r}, which this table lacks"
    description = _describe_columns(header, width)
    return InputError(f"{path}: {problem}; {description}. Give its name, or its position from 0, with {column.key}")
