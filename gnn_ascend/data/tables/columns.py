"""What a caller wants from a table, and which of its columns hold that."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gnn_ascend.errors import InputError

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
LESSER_ENDINGS = ("name", "no", "number", "key", "code")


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


@dataclass(frozen=True)
class Column:
    role: str
    kind: str = "id"  # or "text", which may be empty, "number" or "time"
    given: str | int | None = None  # a name, or a position from 0
    setting: str = ""  # where the user gives it, if not dataset.<role>
    required: bool = True
    aliases: tuple[str, ...] = ()
    preferred: str | None = None  # a name that wins where the header has it, and nothing is given

    @property
    def key(self) -> str:
        return self.setting or f"dataset.{self.role}"

    def matches(self, header: Sequence[str]) -> list[int]:
        """The positions whose names fit."""
        if isinstance(self.given, str):
            exact = [k for k, name in enumerate(header) if name == self.given]
            return exact or [k for k, name in enumerate(header) if plain(name) == plain(self.given)]
        usual = [*USUAL_NAMES.get(self.role, plain(self.role)).split(), *map(plain, self.aliases)]
        lesser = LESSER_NAMES.get(self.role, "").split()
        lesser += [stem + end for stem in usual if len(stem) > 3 and self.kind == "id" for end in LESSER_ENDINGS]
        for stems in ([plain(self.preferred)] if self.preferred else [], usual, lesser):
            if found := [k for k, x in enumerate(map(plain, header)) if x in stems or x.removesuffix("id") in stems]:
                return found
        return []


def usual_order(columns: Sequence[Column]) -> tuple[str, ...]:
    """The roles of the columns in a format that fixes their order."""
    if "user" in (roles := [column.role for column in columns]):
        return "user", "item", "rating", "time"
    return ("src", "dst", "weight") if "src" in roles else tuple(roles)


def plain(name: str) -> str:
    """`User ID`, `user_id` and `userId` are one name, and so is RecBole's `user_id:token`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def locate(
    path: object,
    columns: Sequence[Column],
    header: Sequence[str] | None,
    width: int,
    by_order: bool,
    usual: Sequence[str] = (),
) -> dict[str, int]:
    """Each role's position. Roles left over take the columns left over if they are as many, and `by_order` allows."""
    listed = (
        f"its columns are {', '.join(map(repr, header[:40]))}" if header else f"it has {width} columns and no header"
    )
    found: dict[str, int] = {}
    for column in sorted(columns, key=lambda column: column.given is None):
        if isinstance(column.given, int):
            places = [column.given] if 0 <= column.given < width else []
        else:
            places = [k for k in column.matches(header or ()) if column.given or k not in found.values()]
        if len(places) > 1 and not by_order:
            raise InputError(f"{path}: several columns could be the {column.role}; {listed}. Choose with {column.key}")
        if not places and column.given is not None:
            raise InputError(f"{path} has no column {column.given!r} for {column.key}; {listed}. Positions start at 0")
        if places and places[0] in found.values():
            raise InputError(f"{path}: {column.key} names a column that already has another role; {listed}")
        if places:
            found[column.role] = places[0]
    if all(role in usual and usual.index(role) == place for role, place in found.items()):
        found |= {column.role: usual.index(column.role) for column in columns if column.role in usual}
    lacking = [column for column in columns if column.required and column.role not in found]
    free = [k for k in range(width) if k not in found.values()]
    if not header and len(free) == len(columns) - len(found):
        lacking = [column for column in columns if column.role not in found]
    if lacking and not ((by_order or not header) and len(free) == len(lacking)):
        raise InputError(
            f"{path}: cannot tell which column is the {lacking[0].role}; {listed}. "
            f"Give its name, or its position from 0, with {lacking[0].key}"
        )
    return found | {column.role: place for column, place in zip(lacking, free, strict=False)}
