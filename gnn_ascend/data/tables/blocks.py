"""Parse a block of a text file's lines with Arrow.

On its own, Arrow would accept a stray quote and refuse a row of another width. Here a stray quote is an error with a
line number, and rows of other widths are kept, so that the caller can tell comments from broken data.
"""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnn_ascend.data.tables.layout import STAND_IN_SEPARATOR, digit_pattern, normalize_spaces
from gnn_ascend.errors import InputError

_OPEN_QUOTED_CELL = r'"(?:[^"]|"")*'  # a quoted cell without its closing quote; "" is an escaped quote
_QUOTE_ADVICE = "If quotes are plain text in this file, set dataset.quoted=false"
_MAX_REGEX_REPEATS = 1000  # Arrow's regex engine, RE2, allows no larger n in {n}
_NEARBY_ROWS = 50  # on each side of a suspect row; they show how this file's rows start
_OVERFLOW_CHARACTERS = 20  # kept of a wide row's extra cells; enough to tell whether those are empty


class ParsedBlock(NamedTuple):
    """The rows of a block of text, split into cells.

    Attributes:
        cells: a table of strings. Short rows are padded with empty cells.
        widths: (rows,) the number of cells that each row has in the file.
        lines: (rows,) the line of the file on which each row starts, from 1.
        last_line: the number of the block's last line.
    """

    cells: pa.Table
    widths: np.ndarray
    lines: np.ndarray
    last_line: int


def _matches(text: str, pattern: str) -> bool:
    """Return whether the pattern occurs in the text. Unlike `re`, Arrow's engine takes linear time."""
    return bool(pc.match_substring_regex(text, pattern).as_py())


def _start_lines(lines_per_row: np.ndarray, lines_above: int) -> np.ndarray:
    """Return the line, from 1, on which each row of a block starts."""
    return lines_above + lines_per_row.cumsum() - lines_per_row + 1


class BlockParser:
    """Splits blocks of one text file into rows and cells, and refuses misplaced quotes.

    Args:
        path: the file, for messages.
        separator: the text between cells. A space stands for any number of spaces.
        quoted: whether double quotes enclose cells, as in CSV. If not, they are plain text.
    """

    def __init__(self, path: Path, separator: str, quoted: bool) -> None:
        self.path = path
        self.separator = separator
        self.quoted = quoted
        # Arrow splits on a single byte, so a longer separator is replaced before parsing.
        self.delimiter = separator if len(separator.encode()) == 1 else STAND_IN_SEPARATOR

        # Pieces of regular expressions.
        self._delimiter_pattern = rf"\x{ord(self.delimiter):02x}"
        self._cell_ends = rf"{self._delimiter_pattern}\r\n"  # goes inside [...]
        self._padding = "" if separator == " " else " *"
        quoted_cell = rf'{_OPEN_QUOTED_CELL}"{self._padding}'
        unquoted_cell = rf'[^" {self._cell_ends}][^{self._cell_ends}]*'
        self._cell = rf"{self._padding}(?:{quoted_cell}|{unquoted_cell}|)"
        self._complete_cells = rf"\A(?:{self._cell}[{self._cell_ends}])*"  # the well-formed start of a text

    def ends_in_quotes(self, text: str) -> bool:
        """Return whether CSV `text` stops inside a quoted cell, so that its last row needs more lines."""
        if not self.quoted or '"' not in text:
            return False
        return _matches(self._with_delimiter(text), rf"{self._complete_cells}{self._padding}{_OPEN_QUOTED_CELL}\z")

    def parse(self, text: str, width: int, lines_above: int) -> ParsedBlock:
        """Split whole lines of text into rows and cells, and find each row's width and line number.

        Args:
            width: the number of cells that a row should have. Rows of other widths are returned too.
            lines_above: the number of the file's lines before `text`.

        Returns:
            The `cells` as an Arrow table of strings, the (rows,) `widths` (numbers of cells) and starting `lines` of
            the rows, and the number of the text's `last_line` in the file.

        Raises:
            InputError: if a quote is misplaced or never closes.
        """
        has_quotes = self.quoted and '"' in text
        text = self._with_delimiter(text)
        if has_quotes:
            self._require_balanced_quotes(text, lines_above)
            text = self._strip_spaces_around_quotes(text)

        true_widths: dict[int, int] = {}
        block, widths = self._parse_padded(text, width, true_widths)
        widths[list(true_widths)] = list(true_widths.values())

        # Only a quoted cell can hold a line break or the separator.
        lines_per_row = np.ones(len(block), np.int64)
        if has_quotes:
            for position, column in enumerate(block.columns):
                line_breaks = pc.count_substring(column, "\n").to_numpy()
                if line_breaks.any():
                    lines_per_row += line_breaks
                    self._refuse_swallowed_rows(block, position, width, _start_lines(lines_per_row, lines_above))
                if self.delimiter != self.separator:
                    restored = pc.replace_substring(column, STAND_IN_SEPARATOR, self.separator)
                    block = block.set_column(position, str(position), restored)
        last_line = lines_above + int(lines_per_row.sum())
        return ParsedBlock(block, widths, _start_lines(lines_per_row, lines_above), last_line)

    def _with_delimiter(self, text: str) -> str:
        """Return the text with exactly one `delimiter` between cells."""
        if self.separator == " ":
            return normalize_spaces(text)
        return text.replace(self.separator, self.delimiter)

    def _require_balanced_quotes(self, text: str, lines_above: int) -> None:
        if _matches(text, rf"{self._complete_cells}{self._cell}\z"):
            return
        well_formed_start = re.match(self._complete_cells, text)[0]  # type: ignore[index]
        line = lines_above + len(re.findall("\r\n?|\n", well_formed_start)) + 1
        raise InputError(f"{self.path}, line {line}: a quote is out of place or never closes. {_QUOTE_ADVICE}")

    def _strip_spaces_around_quotes(self, text: str) -> str:
        """Turn `a, "b" ,c` into `a,"b",c`. Arrow takes a quote after a space for plain text."""
        ends = self._cell_ends
        if not self._padding or not _matches(text, rf'(^|[{ends}]) +"|" +([{ends}]|$)'):
            return text
        return pc.replace_substring_regex(text, rf'(\A|[{ends}]) *({_OPEN_QUOTED_CELL}") *', r"\1\2").as_py()

    def _parse_padded(self, text: str, width: int, true_widths: dict[int, int]) -> tuple[pa.Table, np.ndarray]:
        """Return the text's rows, padded with empty cells to the widest, and each row's width before padding.

        Arrow parses only rows of one width. The others are set aside, parsed width by width, and put back in order.

        Args:
            true_widths: receives, by row, the width in the file of each row that was narrowed to `width + 1` cells.
        """
        rows_by_width: dict[int, dict[int, str]] = defaultdict(dict)  # width -> row's index -> row's text

        def set_aside(row: Any) -> str:
            index = row.number - 1
            if row.actual_columns > width + 1:
                true_widths[index] = row.actual_columns
                rows_by_width[width + 1][index] = self._merge_extra_cells(row.text, width)
            else:
                rows_by_width[row.actual_columns][index] = row.text
            return "skip"

        names = list(map(str, range(width)))
        data = text.encode()
        block = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            # Arrow numbers the rows that it sets aside only if it runs on one thread.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self.quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
        if not rows_by_width:
            return block, np.full(len(block), width)

        parts = [block]
        set_aside_indices: list[int] = []
        for other_width, rows in rows_by_width.items():
            part, _ = self._parse_padded("\n".join(rows.values()) + "\n", other_width, true_widths)
            parts.append(part)
            set_aside_indices.extend(rows)
        regular_indices = np.delete(np.arange(len(block) + len(set_aside_indices)), set_aside_indices)
        file_order = np.argsort(np.concatenate([regular_indices, set_aside_indices]))
        block = pa.concat_tables(parts, promote_options="default").take(file_order)
        widths = np.repeat([width, *rows_by_width], [len(part) for part in parts])[file_order]
        return pa.table([column.fill_null("") for column in block.columns], block.column_names), widths

    def _merge_extra_cells(self, row_text: str, width: int) -> str:
        """Return a row with all its cells past `width` merged into one short cell.

        Otherwise a single row with thousands of cells would make every row of its block that wide.
        """
        cell = f"[^{self._cell_ends}]*"
        if self.quoted:
            cell = f'{_OPEN_QUOTED_CELL}"|{cell}'
        kept = re.match(rf"(?:(?:{cell}){self._delimiter_pattern}){{{width}}}", row_text)[0]  # type: ignore[index]
        overflow = re.sub(rf'[{self._cell_ends}"]+', "", row_text[len(kept) :])
        return kept + overflow.strip()[:_OVERFLOW_CHARACTERS]

    def _refuse_swallowed_rows(self, block: pa.Table, position: int, width: int, lines: np.ndarray) -> None:
        """Raise InputError if a cell with line breaks, in the column at `position`, is really several rows.

        Two stray quotes on different lines are valid CSV, and make one cell of all the text between them. Such a cell
        has the rest of one row, then any number of whole rows, then the start of another row.
        """
        if not 1 < width <= _MAX_REGEX_REPEATS or position >= width:
            return

        def cells_with(num_delimiters: int) -> str:
            cell = rf"[^{self._cell_ends}]*"
            return rf"{cell}(?:{self._delimiter_pattern}{cell}){{{num_delimiters}}}"

        row_end = cells_with(width - 1 - position)
        whole_row = cells_with(width - 1)
        row_start = cells_with(position)
        column = block.column(position)
        is_suspect = pc.match_substring_regex(column, rf"\A{row_end}\r?\n(?:{whole_row}\r?\n)*{row_start}\z")
        for row in np.flatnonzero(is_suspect.to_numpy()).tolist():
            # Prose may have the right number of commas by chance, so its second line must also start as rows do.
            # It does not have tabs by chance.
            second_line = column[row].as_py().split("\n")[1]
            first_cell = second_line.split(self.delimiter)[0]
            nearby_first_cells = block.column(0).slice(max(0, row - _NEARBY_ROWS), 2 * _NEARBY_ROWS).to_pylist()
            if self.delimiter == "\t" or digit_pattern(first_cell) in map(digit_pattern, nearby_first_cells):
                raise InputError(
                    f"{self.path}, line {lines[row]}: a quote would swallow the rows below it. {_QUOTE_ADVICE}"
                )
