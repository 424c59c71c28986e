"""Guess from a text file's first lines its separator, the row on which its table starts, and whether that is a header.

Above the table there may be a title or comments, as spreadsheets and graph collections write them.
"""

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

HEADER_SEARCH_ROWS = 30  # a header is recognised by its headings only among this many first rows
MAX_SPARE_COLUMNS = 64  # columns that are empty in the first rows are kept up to this many; later rows may fill them
SEPARATORS = ("\t", ";", "|", ",", "::", " ")  # of two that fit equally well, the earlier wins
STAND_IN_SEPARATOR = "\x1f"  # ASCII's unit separator. It replaces the file's for parsers that need a single byte

_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ T+-]*Z?")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_TIMESTAMP_OR_DATE = re.compile(r"\d{9,}(\.\d*)?|\d+([-/.])\d+\2\d+.*")
_MAX_RATING_LENGTH = 3  # characters, as in 4.5


class SampleRow(NamedTuple):
    """One of the first rows of a text file, split into cells.

    Attributes:
        first_line: the index, from 0, of the line on which the row starts.
        next_line: the index of the line after the row. A quoted cell can span lines.
        cells: the row's cells, with no spaces around them.
    """

    first_line: int
    next_line: int
    cells: list[str]


def digit_pattern(cell: str) -> str:
    """Return the cell with each run of digits replaced by 0, so that "u17" and "u203" both give "u0".

    Ids in one column tend to share a pattern, which a title or a heading lacks.
    """
    return re.sub(r"\d+", "0", cell)


def normalize_spaces(text: str) -> str:
    """Return space-separated lines with one space between cells, and none at the start or end of a line.

    The attributes that networkx writes after an edge, such as `{'weight': 2}`, are reduced to the weight.
    """
    if " {" in text:
        text = re.sub(r"(?m) \{(?:.*'weight':( [^,}\n]+))?.*\}(?=\s*$)", r"\1", text)
    # Most files have no extra spaces, and these searches are much cheaper than the substitutions.
    has_extra_spaces = any(spaces in text for spaces in ("  ", "\n ", " \n", " \r", "\t")) or text != text.strip(" ")
    if has_extra_spaces:
        text = pc.replace_substring_regex(text, r'("[^"\n]*" ?| ) *', r"\1").as_py()  # spaces in quotes stay
        text = re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text)
    return text


def _split_sample(sample: list[str], separator: str, quoted: bool) -> Iterator[SampleRow]:
    """Yield the rows that are not empty among a file's first lines, as `separator` splits them."""
    if separator == " ":
        delimiter = " "
        lines = [normalize_spaces(line) for line in sample]
    else:
        delimiter = STAND_IN_SEPARATOR
        lines = [line.replace(separator, STAND_IN_SEPARATOR) for line in sample]
    csv_options: dict[str, Any] = {
        "delimiter": delimiter,
        "skipinitialspace": True,
        "quoting": csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    }
    # Under a wrong separator a whole line is one cell, which may pass the csv module's limit.
    csv.field_size_limit(max(csv.field_size_limit(), *map(len, lines), 1))

    line_index = 0
    while line_index < len(lines):
        try:
            reader = csv.reader(lines[line_index:], strict=True, **csv_options)
            cells = next(reader)
        except csv.Error:  # a title may have a stray quote, which must not swallow the lines below it
            reader = csv.reader(lines[line_index : line_index + 1], **csv_options)
            cells = next(reader)
        cells = [cell.replace(STAND_IN_SEPARATOR, separator).strip() for cell in cells]
        if any(cells):
            yield SampleRow(line_index, line_index + reader.line_num, cells)
        line_index += reader.line_num


def _candidate_separators(setting: str | None) -> Sequence[str]:
    """Return the separator that `dataset.separator` gives, or all the common ones if it is not set."""
    if setting is None:
        return SEPARATORS
    if setting in ("tab", "\\t"):
        return ["\t"]
    if setting != "::" and (len(setting) != 1 or setting in '"\r\n'):
        raise InputError(f"dataset.separator must be one character, tab or ::; got {setting!r}")
    return [setting]


def find_layout(
    path: Path, sample: list[str], columns: Sequence[Column], form: TextFormat, ids: Container[str]
) -> Layout:
    """Split a text file's first lines with each possible separator, and return the layout that looks most like a table.

    Args:
        path: the file, for messages.
        sample: the file's first lines.
        columns: the columns that the caller wants. A row with their names is a header.
        form: the user's settings for reading text, which may fix the separator.
        ids: known ids, such as a node table's. A row that starts with one of them is never a comment.

    Returns:
        The chosen `separator`, the sample's `rows` split by it, the table's `width` in columns, and `start`, the index
        of the table's first row below any title or comments.

    Raises:
        InputError: if the file is empty, or if data lies above its header.
    """
    layouts = (
        Layout(separator, list(_split_sample(sample, separator, form.quoted)), columns, ids)
        for separator in _candidate_separators(form.separator)
    )
    layout = max(layouts, key=Layout.plausibility)
    if not layout.rows:
        raise EmptyFile(f"{path} is empty")
    layout.refuse_data_above_header(path)
    return layout


def _has_comment_mark(cells: list[str]) -> bool:
    """Return whether a row starts with # or %, followed by a space or by nothing."""
    return bool(re.match(r"[#%](\s|$)", cells[0]))


def is_comment(
    cells: list[str], data_columns: Sequence[Sequence[str]], header: Sequence[str] | None, ids: Container[str]
) -> bool:
    """Return whether a row that starts with "# " or "% " is a comment, and not data with an id such as "# 1".

    The row is data if its first cell is a known id, or if its other cells resemble their columns.

    Args:
        cells: the row's cells.
        data_columns: for each column, a sample of its cells from rows that are known to be data.
        header: the table's headings, if it has any. A comment may repeat them.
        ids: known ids, such as those of a node table.
    """
    if cells[0] in ids:
        return False
    width = len(data_columns)
    if width < 2:  # there is no other cell to judge by
        return True
    has_other_width = len(cells) < width or any(cells[width:])
    is_bare_mark = len(cells[0]) < 2
    if has_other_width or is_bare_mark or not any(cells[1:]):
        return True
    unmarked_cells = [cells[0][1:].strip(), *cells[1:width]]
    if header and unmarked_cells == list(header):
        return True
    return any(map(_is_unlike, cells[1:], data_columns[1:]))


def _is_unlike(cell: str, column: Sequence[str]) -> bool:
    """Return whether a cell breaks a rule that all of a column follows: being numeric, or having one digit pattern."""
    filled_cells = list(filter(None, column))
    if not cell or not filled_cells:
        return False
    if _all_numeric(filled_cells):
        return not _NUMBER_OR_DATE.fullmatch(cell)
    patterns = set(map(digit_pattern, filled_cells))
    return len(patterns) == 1 and digit_pattern(cell) not in patterns


def _all_numeric(cells: Sequence[str]) -> bool:
    return all(map(_NUMBER_OR_DATE.fullmatch, cells))


def _any_numeric(cells: Sequence[str]) -> bool:
    return any(map(_NUMBER_OR_DATE.fullmatch, cells))


class Layout:
    """A reading of a text file's first rows under one separator: how wide its table is, and where the table starts.

    Args:
        separator: the text between cells.
        rows: the file's first rows that are not empty, split by that separator.
        columns: the columns that the caller wants.
        ids: values that are known to be data.

    Attributes:
        width: the most common number of cells among rows that have enough for the required columns, or 0 if none has.
        start: the index in `rows` of the table's header or first data row. Earlier rows are titles or comments.
    """

    def __init__(self, separator: str, rows: list[SampleRow], columns: Sequence[Column], ids: Container[str]) -> None:
        self.separator = separator
        self.rows = rows
        self._roles = {column.role for column in columns}
        self._required = [column for column in columns if column.required]
        self._has_column_by_position = any(isinstance(column.heading_or_position, int) for column in columns)
        self._unmarked_indices = [index for index, row in enumerate(rows) if not _has_comment_mark(row.cells)]
        self.width, self._num_rows_of_width = self._most_common_width()

        header_index = self._find_named_header()
        self._data_above_header: int | None = None
        if header_index is not None:
            self.start = header_index
            self._data_above_header = self._find_data_above(header_index, data_start=header_index + 1)
        else:
            self.start = self._find_first_complete_row(ids)
            incomplete_row = self._find_data_above(self.start, data_start=self.start)
            if incomplete_row is not None:
                self.start = incomplete_row
        self._num_named_at_start = self._count_named_columns(rows[self.start].cells) if rows else 0

    def _most_common_width(self) -> tuple[int, int]:
        """Return the table's width and the number of rows that have it. Of two equally common, the larger wins."""
        widths = (len(self.rows[index].cells) for index in self._unmarked_indices)
        rows_by_width = Counter(width for width in widths if width >= len(self._required))
        width = max(rows_by_width, key=lambda width: (rows_by_width[width], width), default=0)
        return width, rows_by_width[width]

    def _count_named_columns(self, cells: list[str]) -> int:
        """Return how many of the required columns a row would name if it were the header."""
        if _has_comment_mark(cells) and len(cells) != self.width:  # a comment that only mentions those names
            return 0
        return sum(bool(column.matching_positions(cells)) for column in self._required)

    def _find_named_header(self) -> int | None:
        """Return the index of the first row that names every required column, or None."""
        num_required = len(self._required)
        for index, row in enumerate(self.rows[:HEADER_SEARCH_ROWS]):
            if len(row.cells) >= num_required and self._count_named_columns(row.cells) == num_required:
                return index
        return None

    def _find_first_complete_row(self, ids: Container[str]) -> int:
        """Return the index of the first row that has the table's width and enough filled cells, or else 0."""
        min_filled = sum(column.kind != "text" for column in self._required)  # only text may be empty
        complete_indices = []
        for index in self._unmarked_indices:
            cells = self.rows[index].cells
            if len(cells) == self.width and sum(map(bool, cells)) >= min_filled:
                complete_indices.append(index)
        if not complete_indices:
            return 0

        # The rows just above it may be data whose ids start with a comment mark.
        data_columns = list(zip(*(self.rows[index].cells for index in complete_indices), strict=True))
        start = complete_indices[0]
        while start > 0:
            row_above = self.rows[start - 1].cells
            if not _has_comment_mark(row_above) or is_comment(row_above, data_columns, None, ids):
                break
            start -= 1
        return start

    def _find_data_above(self, start: int, data_start: int) -> int | None:
        """Return the index of the first row above `start` that begins as the rows from `data_start` do, or None.

        However incomplete such a row is, it is no title, and must not be skipped silently.
        """
        data_rows = (row.cells for row in self.rows[data_start:])
        patterns = {digit_pattern(cells[0]) for cells in data_rows if cells[0] and not _has_comment_mark(cells)}
        for index, row in enumerate(self.rows[:start]):
            if len(row.cells) > 1 and digit_pattern(row.cells[0]) in patterns:
                return index
        return None

    def plausibility(self) -> tuple[int, bool, int]:
        """Return a sort key that is higher the more likely this layout's separator is the text file's real one.

        Returns:
            The number of required columns that the table's first row names; whether over half of the sampled rows split
            into the same number of cells, at least two; and how many rows have the most common number of cells. The
            second is False if the separator is a space, since spaces also occur within cells.
        """
        most_rows_agree = 2 * self._num_rows_of_width > len(self._unmarked_indices)
        splits_evenly = self.separator != " " and self.width > 1 and most_rows_agree
        return self._num_named_at_start, splits_evenly, self._num_rows_of_width

    def refuse_data_above_header(self, path: Path) -> None:
        """Raise InputError if a row above the header looks like data, as after sorting a file with its header."""
        if self._data_above_header is None:
            return
        data_line = self.rows[self._data_above_header].first_line + 1
        header_line = self.rows[self.start].first_line + 1
        raise InputError(
            f"{path}, line {data_line}: this looks like data, but lies above the header on "
            f"line {header_line}; move the header to the top"
        )

    def trim_width(self, width: int) -> int:
        """Return how many of a text table's `width` columns to keep.

        All are kept, unless over `MAX_SPARE_COLUMNS` (64) columns at the end are empty in all sampled rows. Then those
        empty columns are dropped. A spreadsheet may end every row with a separator for each of thousands of them.
        """
        used_width = 0
        for row in self.rows[self.start :]:
            last_filled = max(position for position, cell in enumerate(row.cells) if cell)
            used_width = max(used_width, last_filled + 1)
        return used_width if width > used_width + MAX_SPARE_COLUMNS else width

    def _columns_from(self, first_index: int) -> list[tuple[str, ...]]:
        """Return each column's cells, from that row on, in the rows that are as wide as the table's first."""
        width = len(self.rows[self.start].cells)
        rows = (self.rows[index].cells for index in self._unmarked_indices if index >= first_index)
        return list(zip(*(cells for cells in rows if len(cells) == width), strict=True))

    def guess_roles(self) -> Sequence[str]:
        """Guess from its values what each column of a table with no header holds.

        Returns:
            ("user", "item", "rating", "time") for four columns like MovieLens's, ("src", "dst", "weight") for a
            weighted edge list, or () if neither fits.
        """
        columns = self._columns_from(self.start)
        if len(columns) < 3 or not all(map(_NUMBER.fullmatch, columns[2])):
            return ()
        if len(columns) == 4 and "user" in self._roles:
            has_ratings = max(map(len, columns[2])) <= _MAX_RATING_LENGTH
            has_times = all(map(_TIMESTAMP_OR_DATE.fullmatch, columns[3]))
            if has_ratings and has_times:
                return "user", "item", "rating", "time"
        if len(columns) == 3 and "src" in self._roles:
            # The three columns may also be a row counter, a source and a destination.
            counts_rows = all(cell == str(index) for index, cell in enumerate(columns[0]))
            ends_in_ids = all(map(str.isdecimal, columns[2]))
            if not (counts_rows and ends_in_ids):
                return "src", "dst", "weight"
        return ()

    def has_header(self, path: Path, ids: Container[str]) -> bool:
        """Return whether the table's first row is a header, judging by its names and by the rows below it.

        Args:
            path: the file, for messages.
            ids: known ids, such as a node table's. Finding one in the first row shows that the row is data.

        Raises:
            InputError: if nothing tells, so that the user must set `dataset.header`.
        """
        if self._num_named_at_start == len(self._required):
            return True
        first_row = self.rows[self.start].cells
        columns_below = self._columns_from(self.start + 1)

        # pandas heads unnamed columns with 0, 1, ..., after an empty heading for its index.
        has_index_heading = first_row[0] == ""
        headings = first_row[1:] if has_index_heading else first_row
        if columns_below and headings == list(map(str, range(len(headings)))):
            return has_index_heading or self._is_numbered_header(path, first_row, columns_below, ids)

        if any(cell in ids for cell in first_row):
            return False
        if ids and len(first_row) == 1:
            # In a list of ids this is an unknown id, unless it is a phrase above known ids that are single words.
            if not columns_below or " " not in first_row[0]:
                return False
            return all(cell in ids and " " not in cell for cell in columns_below[0])

        recurs_below = any(cell in column for cell, column in zip(first_row, columns_below, strict=False))
        if self._num_named_at_start and not self._has_column_by_position and not recurs_below:
            return True
        if _any_numeric(first_row):
            return False

        patterns_below = [set(map(digit_pattern, column)) for column in columns_below]
        if any(digit_pattern(cell) in patterns for cell, patterns in zip(first_row, patterns_below, strict=False)):
            return False
        # The first row resembles none of its columns. That marks a header only if some column is uniform.
        has_uniform_column = any(len(patterns) == 1 for patterns in patterns_below)
        if not columns_below or has_uniform_column or any(map(_all_numeric, columns_below)):
            return True
        raise InputError(f"{path}: cannot tell whether {first_row[:8]} is a header; set dataset.header=true or false")

    def _is_numbered_header(
        self, path: Path, first_row: list[str], columns_below: list[tuple[str, ...]], ids: Container[str]
    ) -> bool:
        """Return whether a first row of 0, 1, ... is the header that pandas writes, and not a pair of numbered ids."""
        has_text_column = any(any(column) and not _any_numeric(column) for column in columns_below)
        if has_text_column:
            return True
        # As data, the row would hold unknown ids. A table with users is exempt, since `ids` may list only its items.
        if ids and "user" not in self._roles and not all(cell in ids for cell in first_row[:2]):
            return True
        if ids and len(first_row) == 1 and "0" not in ids:
            return True

        zero_recurs = any("0" in column for column in columns_below[:2])
        is_likely_data = bool(ids) or "src" in self._roles or zero_recurs
        if not is_likely_data:
            raise InputError(
                f"{path}: {first_row[:8]} could be data, or the header that pandas gives to unnamed columns; "
                "set dataset.header=true or false"
            )
        log.warning(f"{path}: {first_row[:8]} is read as data. If pandas wrote it as a header, set dataset.header=true")
        return False
