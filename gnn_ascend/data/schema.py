"""Records of how a table was read. A run stores them and reads later tables by them, so nothing is guessed twice."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

ORDER = "order"  # the unit of times that only say what came first, such as basket numbers


@dataclass(frozen=True)
class TimeSchema:
    """The decisions on how to read ambiguous cells in a column of times, kept so that later tables are read alike.

    Attributes:
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/05. None until a table has needed it.
        unit: what a bare number counts: "s", "ms", "us" or "ns" since 1970, "days" for a spreadsheet's serial dates, or
            "order" for numbers that only say what came first. None until a table has needed it.
        has_stamps: whether a number that is as large as a Unix timestamp is one, whatever `unit` says.
        is_order: whether the table's times were only an order, and so are not in seconds.
    """

    date_order: str | None = None
    unit: str | None = None
    has_stamps: bool = True
    is_order: bool = False


@dataclass(frozen=True)
class ColumnSchema:
    """How the cells of one column of a table are written, recorded so that later tables are read in the same way.

    Attributes:
        decimal: the decimal mark of the column's numbers, "." or ",". None if no cell had one.
        missing: the words in the column, such as NULL, that stand for no value.
        times: how the column's times are written.
    """

    decimal: str | None = None
    missing: tuple[str, ...] = ()
    times: TimeSchema = TimeSchema()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ColumnSchema:
        """Rebuild a column's schema from the dict that `dataclasses.asdict` gave. Absent fields get their defaults."""
        return cls(
            decimal=stored.get("decimal"),
            missing=tuple(stored.get("missing", ())),
            times=TimeSchema(**stored.get("times", {})),
        )


@dataclass(frozen=True)
class TableSchema:
    """Which column of a table has which role, such as "user" or "time", and how each of those columns is written.

    A run stores the schema of its training table, and reads later tables by it. `TableSchema()` has decided nothing.

    Attributes:
        header: the table's headings, or None if it had none.
        width: the table's number of columns.
        positions: each role's column, from 0.
        columns: how each role's column is written.
        sessions: whether the table was a log of anonymous sessions, in which each user id stands for one visit.
    """

    header: list[str] | None = None
    width: int = 0
    positions: dict[str, int] = field(default_factory=dict)
    columns: dict[str, ColumnSchema] = field(default_factory=dict)
    sessions: bool = False

    def heading(self, role: str) -> str | None:
        """Return the heading of the column that has the `role`, such as "userId" for the role "user".

        The result is None if the table had no header, or no column with that role.
        """
        if self.header is None or role not in self.positions:
            return None
        return self.header[self.positions[role]]

    def column(self, role: str) -> ColumnSchema:
        """Return how the column with that role is written, or an empty `ColumnSchema` if the table lacked the role."""
        return self.columns.get(role, ColumnSchema())

    def to_json(self) -> dict[str, Any]:
        """Return the schema as nested dicts that can be stored as JSON, and that `from_json` reads back."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> TableSchema:
        """Rebuild a table's schema from the dict that `to_json` gave. Absent fields get their defaults."""
        columns = {role: ColumnSchema.from_json(column) for role, column in stored.get("columns", {}).items()}
        fields: dict[str, Any] = stored | {"columns": columns}
        return cls(**fields)
