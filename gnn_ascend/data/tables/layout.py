"""Where a table starts in the first rows of a text file, and whether it has a header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

from gnn_ascend.data.tables.columns import Column
from gnn_ascend.errors import InputError

TITLE_ROWS = 30  # at most
_NUMERIC = re.compile(r"[-+]?\d[\d.,:/ T+-]*Z?")


def _shape(cell: str) -> str:
    """Ids tend to come again, or to differ from their neighbours only in digits. Titles and names do neither."""
    return re.sub(r"\d+", "0", cell)


class Layout:
    """`rows` are the first rows that are not empty, as one separator splits them, each with its line from 0."""

    def __init__(self, separator: str, rows: list[tuple[int, list[str]]], columns: Sequence[Column]) -> None:
        self.separator, self.rows = separator, rows
        required = [column for column in columns if column.required]
        self.least, cells = len(required), [row for _, row in rows]
        widths = Counter(len(row) for row in cells if len(row) >= self.least)
        self.width, self.agreeing = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        self.by_position = any(isinstance(column.given, int) for column in columns)

        named = [sum(bool(column.matches(row)) for column in required) for row in cells]
        headers = [k for k, row in enumerate(cells[:TITLE_ROWS]) if named[k] == self.least <= len(row)]
        filled = sum(column.kind != "text" for column in required)
        whole = [k for k, row in enumerate(cells) if len(row) == self.width and sum(map(bool, row)) >= filled]
        self.start = next(iter(headers or [k for k in whole if not cells[k][0].startswith("# ")]), 0)
        # What looks like the rows below is no title, however incomplete.
        shapes = {_shape(row[0]) for row in cells[self.start + bool(headers) :] if row[0]}
        self.stray = next((k for k in range(self.start) if len(cells[k]) > 1 and _shape(cells[k][0]) in shapes), None)
        if self.stray is not None and not headers:
            self.start, self.stray = self.stray, None
        self.named = named[self.start] if rows else 0

    def fit(self) -> tuple[int, bool, int]:
        """Higher for the more likely separator."""
        usual = self.separator != " " and self.width > 1 and 2 * self.agreeing > len(self.rows)
        return self.named, usual, self.agreeing

    def require_only_titles_above(self, path: Path) -> None:
        if self.stray is not None:
            raise InputError(
                f"{path}, line {self.rows[self.stray][0] + 1}: this looks like data, but lies above the header on "
                f"line {self.rows[self.start][0] + 1}; move the header to the top"
            )

    def has_header(self, path: Path, ids: Container[str]) -> bool:
        """`ids` are values that are known to be data."""
        first, later = self.rows[self.start][1], [row for _, row in self.rows[self.start + 1 :]]
        if self.named == self.least:
            return True
        if any(cell in ids for cell in first) or (ids and len(first) == 1):
            return False
        below = list(zip(*(row for row in later if len(row) == len(first)), strict=True))
        if self.named and not self.by_position and not any(cell in x for cell, x in zip(first, below, strict=False)):
            return True
        if any(map(_NUMERIC.fullmatch, first)):
            return False
        shapes = [set(map(_shape, cells)) for cells in below]
        if any(_shape(cell) in seen for cell, seen in zip(first, shapes, strict=False)):
            return False
        if not below or any(len(seen) == 1 for seen in shapes) or any(all(map(_NUMERIC.fullmatch, x)) for x in below):
            return True
        raise InputError(f"{path}: cannot tell whether {first[:8]} is a header; set dataset.header=true or false")
