"""Where a table starts in the first rows of a text file, and whether it has a header."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute as pc

from gnn_ascend.data.tables.columns import Column, TextFormat
from gnn_ascend.data.tables.rows import EmptyFile
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

TITLE_ROWS = 30  # at most
SPARE_COLUMNS = 64  # empty in the first rows, which later ones may still fill
SEPARATORS = ("\t", ";", "|", ",", "::", " ")
STAND_IN = "\x1f"  # for a separator of several bytes
_NUMERIC = re.compile(r"[-+]?\d[\d.,:/ T+-]*Z?")
_MOMENT = re.compile(r"\d{9,}(\.\d*)?|\d+([-/.])\d+\2\d+.*")


class Row(NamedTuple):
    line: int  # from 0
    end: int  # the next one's
    cells: list[str]


def shape(cell: str) -> str:
    """Ids tend to come again, or to differ from their neighbours only in digits. Titles and names do neither."""
    return re.sub(r"\d+", "0", cell)


def plainly_spaced(text: str) -> str:
    """One space between cells, and none around a row. Of networkx's attributes, only the weight stays."""
    if " {" in text:
        text = re.sub(r"(?m) \{(?:.*'weight':( [^,}\n]+))?.*\}(?=\s*$)", r"\1", text)
    if any(x in text for x in ("  ", "\n ", " \n", " \r", "\t")) or text != text.strip(" "):
        text = pc.replace_substring_regex(text, r'("[^"\n]*" ?| ) *', r"\1").as_py()
        text = re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text)
    return text


def _rows(sample: list[str], separator: str, quoted: bool) -> Iterator[Row]:
    """Those that are not empty. A line whose quotes are out of place, as a title's may be, stands alone."""
    lines = [plainly_spaced(x) if separator == " " else x.replace(separator, STAND_IN) for x in sample]
    form: dict[str, Any] = {"delimiter": " " if separator == " " else STAND_IN, "skipinitialspace": True}
    form["quoting"] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    csv.field_size_limit(max(csv.field_size_limit(), *map(len, lines), 1))
    line = 0
    while line < len(lines):
        try:
            reader = csv.reader(lines[line:], strict=True, **form)
            cells = next(reader)
        except csv.Error:
            cells = next(reader := csv.reader(lines[line : line + 1], **form))
        cells = [cell.replace(STAND_IN, separator).strip() for cell in cells]
        if any(cells):
            yield Row(line, line + reader.line_num, cells)
        line += reader.line_num


def find_layout(
    path: Path, sample: list[str], columns: Sequence[Column], form: TextFormat, ids: Container[str]
) -> Layout:
    given = form.separator and {"tab": "\t", "\\t": "\t"}.get(form.separator, form.separator)
    if given not in (None, "::") and (len(given) != 1 or given in '"\r\n'):
        raise InputError(f"dataset.separator must be one character, or tab; got {form.separator!r}")
    layouts = (Layout(x, list(_rows(sample, x, form.quoted)), columns, ids) for x in ([given] if given else SEPARATORS))
    layout = max(layouts, key=Layout.fit)
    if not layout.rows:
        raise EmptyFile(f"{path} is empty")
    layout.require_only_titles_above(path)
    return layout


def _is_marked(cells: list[str]) -> bool:
    return bool(re.match(r"[#%](\s|$)", cells[0]))


def is_comment(
    cells: list[str], around: Sequence[Sequence[str]], header: Sequence[str] | None, ids: Container[str]
) -> bool:
    """For a row that starts as a comment does. An id can too, as `# 1` does: its row is like the columns `around`."""
    if cells[0] in ids:
        return False
    width = len(around)
    if width < 2 or len(cells) < width or any(cells[width:]) or len(cells[0]) < 2 or not any(cells[1:]):
        return True
    if header and [cells[0][1:].strip(), *cells[1:width]] == list(header):
        return True
    return any(map(_is_unlike, cells[1:], around[1:]))


def _is_unlike(cell: str, column: Sequence[str]) -> bool:
    if not cell or not (filled := list(filter(None, column))):
        return False
    if all(map(_NUMERIC.fullmatch, filled)):
        return not _NUMERIC.fullmatch(cell)
    return len(shapes := set(map(shape, filled))) == 1 and shape(cell) not in shapes


class Layout:
    """`rows` are the first rows, as one separator splits them."""

    def __init__(self, separator: str, rows: list[Row], columns: Sequence[Column], ids: Container[str]) -> None:
        self.separator, self.rows, self.roles = separator, rows, {column.role for column in columns}
        required = [column for column in columns if column.required]
        self.least, cells = len(required), [row.cells for row in rows]
        self.plain = [k for k, row in enumerate(cells) if not _is_marked(row)]
        widths = Counter(len(cells[k]) for k in self.plain if len(cells[k]) >= self.least)
        self.width, self.agreeing = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        self.by_position = any(isinstance(column.given, int) for column in columns)

        named = [sum(bool(column.matches(row)) for column in required) for row in cells]
        named = [0 if _is_marked(row) and len(row) != self.width else n for row, n in zip(cells, named, strict=True)]
        headers = [k for k, row in enumerate(cells[:TITLE_ROWS]) if named[k] == self.least <= len(row)]
        filled = sum(column.kind != "text" for column in required)
        whole = [k for k in self.plain if len(cells[k]) == self.width and sum(map(bool, cells[k])) >= filled]
        self.start = next(iter(headers or whole), 0)
        around = list(zip(*(cells[k] for k in whole), strict=True))
        while not headers and self.start and _is_marked(above := cells[self.start - 1]):
            if is_comment(above, around, None, ids):
                break
            self.start -= 1
        # What looks like the rows below is no title, however incomplete.
        shapes = {shape(row[0]) for row in cells[self.start + bool(headers) :] if row[0] and not _is_marked(row)}
        self.stray = next((k for k in range(self.start) if len(cells[k]) > 1 and shape(cells[k][0]) in shapes), None)
        if self.stray is not None and not headers:
            self.start, self.stray = self.stray, None
        self.named = named[self.start] if rows else 0

    def fit(self) -> tuple[int, bool, int]:
        """Higher for the more likely separator."""
        usual = self.separator != " " and self.width > 1 and 2 * self.agreeing > len(self.plain)
        return self.named, usual, self.agreeing

    def require_only_titles_above(self, path: Path) -> None:
        if self.stray is not None:
            raise InputError(
                f"{path}, line {self.rows[self.stray].line + 1}: this looks like data, but lies above the header on "
                f"line {self.rows[self.start].line + 1}; move the header to the top"
            )

    def columns_in_use(self, width: int) -> int:
        """A spreadsheet may end a row with a separator for each of its thousands of columns."""
        rows = (row.cells for row in self.rows[self.start :])
        used = max(max(place for place, cell in enumerate(cells, 1) if cell) for cells in rows)
        return used if width > used + SPARE_COLUMNS else width

    def _columns(self, start: int) -> list[tuple[str, ...]]:
        width = len(self.rows[self.start].cells)
        rows = (self.rows[k].cells for k in self.plain if k >= start)
        return list(zip(*(row for row in rows if len(row) == width), strict=True))

    def usual_roles(self) -> Sequence[str]:
        """Without a header: user, item, rating and time as in MovieLens, or an edge and its weight."""
        columns = self._columns(self.start)
        if len(columns) < 3 or not all(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", x) for x in columns[2]):
            return ()
        if len(columns) == 4 and "user" in self.roles and all(map(_MOMENT.fullmatch, columns[3])):
            return ("user", "item", "rating", "time") if max(map(len, columns[2])) < 4 else ()
        counts = all(x == str(k) for k, x in enumerate(columns[0])) and all(map(str.isdecimal, columns[2]))
        return ("src", "dst", "weight") if len(columns) == 3 and "src" in self.roles and not counts else ()

    def has_header(self, path: Path, ids: Container[str]) -> bool:
        """`ids` are values that are known to be data."""
        first, below = self.rows[self.start].cells, self._columns(self.start + 1)
        if self.named == self.least:
            return True
        numbered = first[first[0] == "" :]
        if below and numbered == list(map(str, range(len(numbered)))):
            return first[0] == "" or self._numbers_head(path, first, below, ids)
        if any(cell in ids for cell in first):
            return False
        if ids and len(first) == 1:  # an unknown id, unless it is worded unlike the known ones below it
            return bool(below) and " " in first[0] and all(x in ids and " " not in x for x in below[0])
        if self.named and not self.by_position and not any(cell in x for cell, x in zip(first, below, strict=False)):
            return True
        if any(map(_NUMERIC.fullmatch, first)):
            return False
        shapes = [set(map(shape, cells)) for cells in below]
        if any(shape(cell) in seen for cell, seen in zip(first, shapes, strict=False)):
            return False
        if not below or any(len(seen) == 1 for seen in shapes) or any(all(map(_NUMERIC.fullmatch, x)) for x in below):
            return True
        raise InputError(f"{path}: cannot tell whether {first[:8]} is a header; set dataset.header=true or false")

    def _numbers_head(self, path: Path, first: list[str], below: list[tuple[str, ...]], ids: Container[str]) -> bool:
        """pandas heads unnamed columns with 0, 1, ..., which is also how many lists of numbered pairs begin."""
        if any(not any(map(_NUMERIC.fullmatch, cells)) and any(cells) for cells in below):
            return True
        if ids and "user" not in self.roles and not all(cell in ids for cell in first[:2]):
            return True
        if ids and len(first) == 1 and "0" not in ids:
            return True
        if not (ids or "src" in self.roles or any("0" in cells for cells in below[:2])):
            raise InputError(
                f"{path}: {first[:8]} could be data, or the header that pandas gives to unnamed columns; "
                "set dataset.header=true or false"
            )
        log.warning(f"{path}: {first[:8]} is read as data. If pandas wrote it as a header, set dataset.header=true")
        return False
