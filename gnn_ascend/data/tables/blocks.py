"""Parse a block of whole lines with Arrow, which on its own would pass over a stray quote and refuse a ragged row."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnn_ascend.data.tables.layout import STAND_IN, plainly_spaced, shape
from gnn_ascend.errors import InputError

_INSIDE = r'"(?:[^"]|"")*'  # a quoted cell, less its closing quote
_ADVICE = "If quotes are plain text in this file, set dataset.quoted=false"


def _matches(text: str, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).as_py())


class Dialect:
    def __init__(self, path: Path, separator: str, quoted: bool) -> None:
        self.path, self.separator, self.quoted = path, separator, quoted
        self.delimiter = separator if len(separator.encode()) == 1 else STAND_IN
        self._end, self._pad = rf"\x{ord(self.delimiter):02x}\r\n", "" if separator == " " else " *"
        self._cell = rf'{self._pad}(?:{_INSIDE}"{self._pad}|[^" {self._end}][^{self._end}]*|)'
        self._cells = rf"\A(?:{self._cell}[{self._end}])*"

    def _plain(self, text: str) -> str:
        return plainly_spaced(text) if self.separator == " " else text.replace(self.separator, self.delimiter)

    def ends_in_quotes(self, text: str) -> bool:
        return self.quoted and '"' in text and _matches(self._plain(text), rf"{self._cells}{self._pad}{_INSIDE}\z")

    def parse(self, text: str, width: int, above: int) -> tuple[pa.Table, np.ndarray, np.ndarray, int]:
        """The rows, padded to the widest; each one's own width and line; and the block's last line."""
        text, quotes = self._plain(text), self.quoted and '"' in text
        if quotes and not _matches(text, rf"{self._cells}{self._cell}\z"):
            line = above + len(re.findall("\r\n?|\n", re.match(self._cells, text)[0])) + 1  # type: ignore[index]
            raise InputError(f"{self.path}, line {line}: a quote is out of place or never closes. {_ADVICE}")
        if quotes and self._pad and _matches(text, rf'(^|[{self._end}]) +"|" +([{self._end}]|$)'):
            text = pc.replace_substring_regex(text, rf'(\A|[{self._end}]) *({_INSIDE}") *', r"\1\2").as_py()
        self._wide: dict[int, int] = {}  # the true widths of the rows that were narrowed
        block, widths = self._padded(text, width)
        widths[list(self._wide)] = list(self._wide.values())
        heights = np.ones(len(block), np.int64)
        for place, column in enumerate(block.columns if quotes else ()):
            if (breaks := pc.count_substring(column, "\n").to_numpy()).any():
                heights += breaks
                self._require_one_row_each(block, place, width, above + heights.cumsum() - heights + 1)
            if self.delimiter != self.separator:
                block = block.set_column(place, str(place), pc.replace_substring(column, STAND_IN, self.separator))
        return block, widths, above + heights.cumsum() - heights + 1, above + int(heights.sum())

    def _padded(self, text: str, width: int) -> tuple[pa.Table, np.ndarray]:
        """Rows of another width are parsed again, width by width, and put back in their places."""
        others: dict[int, dict[int, str]] = defaultdict(dict)

        def set_aside(row: Any) -> str:
            wide = row.actual_columns > width + 1
            cells, line = self._narrowed(row, width) if wide else (row.actual_columns, row.text)
            others[cells][row.number - 1] = line
            return "skip"

        names, data = list(map(str, range(width))), text.encode()
        block = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, quote_char=self.quoted and '"', newlines_in_values=True,
                ignore_empty_lines=False, invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )  # fmt: skip
        if not others:
            return block, np.full(len(block), width)
        parts = [block, *(self._padded("\n".join(rows.values()) + "\n", n)[0] for n, rows in others.items())]
        places = [place for rows in others.values() for place in rows]
        order = np.argsort(np.concatenate([np.delete(np.arange(len(block) + len(places)), places), places]))
        whole = pa.concat_tables(parts, promote_options="default").take(order)
        widths = np.repeat([width, *others], list(map(len, parts)))[order]
        return pa.table([column.fill_null("") for column in whole.columns], whole.column_names), widths

    def _narrowed(self, row: Any, width: int) -> tuple[int, str]:
        """With its cells past the width as one, or every row of its block would be padded to this one."""
        self._wide[row.number - 1] = row.actual_columns
        cell = rf'{_INSIDE}"|[^{self._end}]*' if self.quoted else f"[^{self._end}]*"
        kept = re.match(rf"(?:(?:{cell})\x{ord(self.delimiter):02x}){{{width}}}", row.text)[0]  # type: ignore[index]
        return width + 1, kept + re.sub(rf'[{self._end}"]+', "", row.text[len(kept) :]).strip()[:20]

    def _require_one_row_each(self, block: pa.Table, place: int, width: int, lines: np.ndarray) -> None:
        """Between two stray quotes lie lines that each have a row's cells, and that start as rows do."""
        other = rf"[^{self._end}]*"
        first, middle, last = (
            rf"{other}(?:\x{ord(self.delimiter):02x}{other}){{{n}}}" for n in (width - 1 - place, width - 1, place)
        )
        if not 1 < width <= 1000 or place >= width:
            return
        column, starts = block.column(place), block.column(0)
        suspects = pc.match_substring_regex(column, rf"\A{first}\r?\n(?:{middle}\r?\n)*{last}\z")
        for row in np.flatnonzero(suspects.to_numpy()).tolist():
            start = column[row].as_py().split("\n")[1].split(self.delimiter)[0]
            if self.delimiter == "\t" or shape(start) in map(shape, starts.slice(max(0, row - 50), 100).to_pylist()):
                raise InputError(f"{self.path}, line {lines[row]}: a quote would swallow the rows below it. {_ADVICE}")
