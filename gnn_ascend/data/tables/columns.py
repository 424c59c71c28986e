"""What a caller wants from a table, and which of its columns hold that."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gnn_ascend.data.schema import ORDER, TableSchema
from gnn_ascend.errors import InputError, require_choice

# In the form of `plain`.
USUAL_NAMES = {
    "user": "user uid customer client member visitor reviewer account 用户",
    "item": "item iid product movie book song track artist article business place restaurant "
    "venue sku asin video 商品 物品",
    "rating": "rating ratings score stars star overall rate 评分",
    "time": "time timestamp date datetime ts createdat eventtime unixtime unixreviewtime 时间",
    "src": "src source from u start node1 head",
    "dst": "dst target to v end node2 tail dest destination",
    "node": "node id vertex",
    "label": "label labels class category target y",
    "split": "split set fold partition",
}
# These count only where no column has a usual name, as does a usual name with one of the endings.
LESSER_NAMES = {"user": "session", "item": "isbn", "src": "fromnode", "dst": "tonode"}
LESSER_ENDINGS = ("name", "no", "number", "key", "code", "idx", "index")
TIME_UNITS = ("s", "ms", "us", "ns", "days", ORDER)


@dataclass
class TextFormat:
    """How to read a text file. None means: see from the file, and ask where it is ambiguous."""

    separator: str | None = None
    header: bool | None = None
    encoding: str = "utf-8-sig"
    quoted: bool = True
    decimal: str | None = None
    day_first: bool | None = None
    year_first: bool | None = field(default=None, kw_only=True)
    missing: list[str] | None = field(default=None, kw_only=True)  # what stands for no id; None is the usual marks
    time_format: str | None = field(default=None, kw_only=True)  # for strptime
    time_unit: str | None = field(default=None, kw_only=True)  # what a time that is a bare number counts

    def __post_init__(self) -> None:
        if self.time_unit is not None:
            require_choice("dataset.time_unit", self.time_unit, TIME_UNITS)
        if self.time_unit is not None and self.time_format is not None:
            raise InputError("dataset.time_format is for dates and dataset.time_unit for numbers; set only one")


@dataclass(frozen=True)
class Column:
    role: str
    kind: str = "id"  # or "text", which may be empty, "number" or "time"
    given: str | int | None = None  # a name, or a position from 0
    setting: str = ""  # where the user gives it, if not dataset.<role>
    required: bool = True
    aliases: tuple[str, ...] = ()
    preferred: str | None = None  # a name that wins where the header has it, and nothing is given
    schema: TableSchema = TableSchema()  # of an earlier table, whose decisions hold for this one too
    skips_empty: bool = False  # whether a row with no id or no time here is skipped and counted, and not refused

    @property
    def key(self) -> str:
        return self.setting or f"dataset.{self.role}"

    def _usual_names(self) -> list[str]:
        return [*USUAL_NAMES.get(self.role, plain(self.role)).split(), *map(plain, self.aliases)]

    def matches(self, header: Sequence[str]) -> list[int]:
        """Return the positions of the headings that fit best: by a given name, the schema's, or a usual one."""
        if isinstance(self.given, str):
            return _positions_of(self.given, header)
        usual = self._usual_names()
        lesser = LESSER_NAMES.get(self.role, "").split()
        if self.kind == "id":
            lesser += [stem + ending for stem in usual if len(stem) > 3 for ending in LESSER_ENDINGS]

        passed_over: set[str] = set()
        earlier_heading = self.schema.heading(self.role)
        if earlier_heading is not None:
            positions = _positions_of(earlier_heading, header)
            if positions:
                return positions
            # The column may have been renamed. But one that the earlier table had beside it holds something else.
            passed_over = set(map(plain, self.schema.header or ()))

        names = {position: plain(heading) for position, heading in enumerate(header)}
        names = {position: name for position, name in names.items() if name not in passed_over}
        for stems in ([plain(self.preferred)] if self.preferred else [], usual, lesser):
            positions = [position for position, name in names.items() if {name, name.removesuffix("id")} & set(stems)]
            if positions:
                return positions
        return []

    def is_mentioned_in(self, heading: str) -> bool:
        """Return whether a heading such as `cited_paper` or `idAuthor` has a usual name of this role in it."""
        names = self._usual_names()
        long_names = tuple(name for name in names if len(name) > 3)
        return not set(names).isdisjoint(words_of(heading)) or plain(heading).startswith(long_names)

    def fixed_position(self, header: Sequence[str] | None, width: int) -> int | None:
        """Return the position that the user gave, or that the schema has for a table as wide with no header."""
        if isinstance(self.given, int):
            return self.given
        if self.given is None and not header and width == self.schema.width:
            return self.schema.positions.get(self.role)
        return None


def _positions_of(name: str, header: Sequence[str]) -> list[int]:
    """Return the positions of that heading as it is spelled, or else in any letter case and punctuation."""
    exact = [position for position, heading in enumerate(header) if heading == name]
    return exact or [position for position, heading in enumerate(header) if plain(heading) == plain(name)]


def usual_order(columns: Sequence[Column]) -> tuple[str, ...]:
    """The roles of the columns in a format that fixes their order."""
    if "user" in (roles := [column.role for column in columns]):
        return "user", "item", "rating", "time"
    return ("src", "dst", "weight") if "src" in roles else tuple(roles)


def words_of(heading: str) -> list[str]:
    """Split a heading such as `InvoiceDate` or `click_timestamp` into its words, in lower case."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", re.sub(r":(token|float)(_seq)?$", "", heading))
    return re.findall(r"[^\W_]+", spaced.casefold())


def plain(name: str) -> str:
    """`User ID`, `user_id` and `userId` are one name, and so is RecBole's `user_id:token`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def _mentioned_positions(columns: Sequence[Column], header: Sequence[str], free: Sequence[int]) -> dict[str, int]:
    """Return the position of each role that exactly one free heading mentions, with no other of the roles."""
    positions: dict[str, list[int]] = {column.role: [] for column in columns}
    for position in free:
        roles = [column.role for column in columns if column.is_mentioned_in(header[position])]
        if len(roles) == 1:
            positions[roles[0]].append(position)
    return {role: candidates[0] for role, candidates in positions.items() if len(candidates) == 1}


def locate(
    path: object,
    columns: Sequence[Column],
    header: Sequence[str] | None,
    width: int,
    by_order: bool,
    usual: Sequence[str] = (),
) -> dict[str, int]:
    """Return the position of each role's column. Names decide first, and the columns' order last.

    Args:
        path: the table, for messages.
        by_order: whether roles that no heading names may take the columns that are left, if those are as many.
        usual: the roles of the first columns in a well-known layout with no header.
    """
    if header:
        listing = f"its columns are {', '.join(map(repr, header[:40]))}"
    else:
        listing = f"it has {width} columns and no header"
    positions: dict[str, int] = {}
    for column in sorted(columns, key=lambda column: column.given is None):
        fixed = column.fixed_position(header, width)
        if fixed is not None:
            fitting = [fixed] if 0 <= fixed < width else []
        else:
            fitting = [k for k in column.matches(header or ()) if column.given or k not in positions.values()]
        if len(fitting) > 1 and not by_order:
            raise InputError(f"{path}: several columns could be the {column.role}; {listing}. Choose with {column.key}")
        if not fitting and column.given is not None:
            raise InputError(f"{path} has no column {column.given!r} for {column.key}; {listing}. Positions start at 0")
        if fitting and fitting[0] in positions.values():
            raise InputError(f"{path}: {column.key} names a column that already has another role; {listing}")
        if fitting:
            positions[column.role] = fitting[0]
    if all(role in usual and usual.index(role) == position for role, position in positions.items()):
        positions |= {column.role: usual.index(column.role) for column in columns if column.role in usual}

    lacking = [column for column in columns if column.required and column.role not in positions]
    free = [k for k in range(width) if k not in positions.values()]
    if not header and len(free) == len(columns) - len(positions):
        lacking = [column for column in columns if column.role not in positions]
    if lacking and not ((by_order or not header) and len(free) == len(lacking)):
        column = lacking[0]
        earlier_heading = column.schema.heading(column.role)
        if earlier_heading is None:
            problem = f"cannot tell which column is the {column.role}"
        else:
            problem = f"the run read the {column.role} from a column {earlier_heading!r}, which this table lacks"
        raise InputError(f"{path}: {problem}; {listing}. Give its name, or its position from 0, with {column.key}")
    if header:
        positions |= _mentioned_positions(lacking, header, free)
    left_roles = [column.role for column in lacking if column.role not in positions]
    left_positions = [k for k in free if k not in positions.values()]
    return positions | dict(zip(left_roles, left_positions, strict=False))
