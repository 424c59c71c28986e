"""What reading a table decided. A run stores it, and reads every later table with it, so nothing is guessed twice."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

ORDER = "order"  # the unit of times that only say what came first, such as basket numbers


@dataclass(frozen=True)
class TimeSchema:
    """What was ambiguous about a column of times. None means that no table has raised the question yet.

    Attributes:
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/05.
        unit: what a bare number counts, as in `dataset.time_unit`.
        has_stamps: whether a number that is as large as a Unix timestamp is one, whatever `unit` says.
        is_order: whether the table's times were only an order, and so are not in seconds.
    """

    date_order: str | None = None
    unit: str | None = None
    has_stamps: bool = True
    is_order: bool = False


@dataclass(frozen=True)
class ColumnSchema:
    """How the cells of one column are written.

    Attributes:
        decimal: the decimal mark of its numbers, "." or ",". None if no cell had one.
        missing: the words in it, such as NULL, that stand for no value.
        times: how its times are written.
    """

    decimal: str | None = None
    missing: tuple[str, ...] = ()
    times: TimeSchema = TimeSchema()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> ColumnSchema:
        """Rebuild it from the result of `dataclasses.asdict`. Fields that are left out get their defaults."""
        return cls(stored.get("decimal"), tuple(stored.get("missing", ())), TimeSchema(**stored.get("times", {})))


@dataclass(frozen=True)
class TableSchema:
    """Which column of a table has which role, and how each of those columns is written.

    An empty schema has decided nothing.

    Attributes:
        header: the table's headings, or None if it had none.
        width: its number of columns.
        positions: each role's column, from 0.
        columns: how each role's column is written.
    """

    header: list[str] | None = None
    width: int = 0
    positions: dict[str, int] = field(default_factory=dict)
    columns: dict[str, ColumnSchema] = field(default_factory=dict)

    def heading(self, role: str) -> str | None:
        """Return the heading of that role's column, or None if it had none."""
        if self.header is None or role not in self.positions:
            return None
        return self.header[self.positions[role]]

    def column(self, role: str) -> ColumnSchema:
        """Return how that role's column is written. Nothing is decided for a role that the table lacked."""
        return self.columns.get(role, ColumnSchema())

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> TableSchema:
        columns = {role: ColumnSchema.from_json(column) for role, column in stored.get("columns", {}).items()}
        return cls(stored.get("header"), stored.get("width", 0), stored.get("positions", {}), columns)
