"""Rows from a text file. Arrow parses it a block at a time, so that every row keeps its line and none is lost."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.blocks import Dialect
from gnn_ascend.data.tables.columns import Column, TextFormat, usual_order
from gnn_ascend.data.tables.layout import find_layout, is_comment
from gnn_ascend.data.tables.memory import header_of
from gnn_ascend.data.tables.rows import Batch, Rows
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

MAX_LINE = 2**20  # characters; also the size of a block
SAMPLE = 200  # lines that the layout is found from
# A row's cells, joined by tabs: nothing, a rule, or a database's count of the rows.
_NO_DATA = r"^\s*$|^[-+:|\s]*(--|==)[-=+:|\s]*$|^\s*\(\d+ rows?( affected)?\)\s*$"
_KONECT = re.compile(r"%\s*(bip|a?sym)\b")
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|合计|总计):?\s*", re.IGNORECASE)


class NotText(InputError):
    """The file is not in the encoding that it was read with."""


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", x)]
        if len(names) != 1:
            raise InputError(f"{path} must hold one file, but has {len(names)}: {names[:5]}. Unpack the table")
        return archive.open(names[0])


OPENERS: dict[str, Any] = {
    ".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member,
    ".zst": partial(pa.input_stream, compression="zstd"),
}  # fmt: skip


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """The file's bytes. Its suffix says how they are compressed."""
    try:
        with OPENERS.get(path.suffix.lower(), partial(open, mode="rb"))(path) as file:
            yield file
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        if path.suffix.lower() not in OPENERS or getattr(error, "errno", None):
            raise
        kind = path.suffix.lower()[1:].replace("gz", "gzip")
        raise InputError(f"{path} is truncated or is not a {kind} file: {error}") from None


@contextmanager
def open_text(path: Path, columns: Sequence[Column], form: TextFormat, ids: Container[str]) -> Iterator[Rows]:
    try:
        with unpacked(path) as raw:
            yield _Text(path, io.TextIOWrapper(raw, form.encoding, newline=""), columns, form, ids).rows
    except UnicodeError:
        raise NotText(
            f"{path} is not text in {form.encoding.removesuffix('-sig').upper()}. Save it as CSV in UTF-8, or name its "
            "encoding, such as dataset.encoding=gb18030, cp1252 or utf-16. "
            f"A compressed file must end in {', '.join(OPENERS)}"
        ) from None


class _Text:
    def __init__(
        self, path: Path, file: TextIO, columns: Sequence[Column], form: TextFormat, ids: Container[str]
    ) -> None:
        self.path, self.file, self.line, self.ids = path, file, 0, ids
        sample = list(islice(iter(partial(file.readline, MAX_LINE + 1), ""), SAMPLE))
        for above, text in enumerate(sample):
            self._require_short(len(text), above)
        if sample and sample[0].lower().startswith("%%matrixmarket"):
            raise InputError(f"{path} is in Matrix Market's format; give it the suffix .mtx")
        layout = find_layout(path, sample, columns, form, ids)
        has_header = form.header if form.header is not None else layout.has_header(path, ids)
        first = layout.rows[layout.start]
        self.line = first.end if has_header else first.line  # those above the next block
        self.head, self.dialect = "".join(sample[self.line :]), Dialect(path, layout.separator, form.quoted)
        width = layout.columns_in_use(len(first.cells) if has_header else layout.width or len(first.cells))
        header, usual = (header_of(first.cells[:width]), ()) if has_header else (None, layout.usual_roles())
        self.rows = Rows(header, width, self._read, usual=usual, skipped=layout.start)
        if konect := _KONECT.match(sample[0]):
            self.rows.two_sided, self.rows.usual = konect[1] == "bip", () if header else usual_order(columns)[:width]

    def _require_short(self, length: int, above: int) -> None:
        if length > MAX_LINE:
            line = self.line + above + 1
            raise InputError(f"{self.path}, line {line}: longer than the limit of {MAX_LINE:,} characters")

    def _extended(self, text: str) -> str:
        """With about a block more, up to the end of a line."""
        text += self.file.read(MAX_LINE)
        start, text = max(text.rfind("\n"), text.rfind("\r")) + 1, text + self.file.readline(MAX_LINE + 1)
        if len(text) - start > MAX_LINE:
            self._require_short(len(text) - start, text.count("\n", 0, start))
        return text

    def _to_a_quote(self) -> str:
        """The lines up to one with a quote; nothing if a cell would pass the limit."""
        text = ""
        while len(text) <= MAX_LINE and (line := self.file.readline(MAX_LINE)):
            text += line
            if '"' in line:
                return text
        return ""

    def _read(self, places: Sequence[int]) -> Iterator[Batch]:
        yield [pa.chunked_array([], pa.string()) for _ in places], np.empty(0, np.int64)
        while text := self._extended(self.head):
            while self.dialect.ends_in_quotes(text) and (more := self._to_a_quote()):
                text += more
            self.head = self.file.read(1)  # empty after the last block
            block, widths, lines, self.line = self.dialect.parse(text, self.rows.width, self.line)
            if len(dropped := self._no_data(block, widths, lines)):
                kept = np.delete(np.arange(len(block)), dropped)
                block, lines, self.rows.skipped = block.take(kept), lines[kept], self.rows.skipped + len(dropped)
            yield [self._cells(block, place) for place in places], lines

    def _cells(self, block: pa.Table, place: int) -> pa.ChunkedArray:
        """RecBole's header marks a column of lists, whose parts have spaces between them."""
        if not (self.rows.header and self.rows.header[place].endswith((":token_seq", ":float_seq"))):
            return block.column(place)
        return pc.replace_substring_regex(pc.utf8_trim_whitespace(block.column(place)), r"\s+", "|")

    def _no_data(self, block: pa.Table, widths: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """The rows to leave out. Any other that is ragged is refused; empty cells at the end do not count."""
        header, width, first = self.rows.header, self.rows.width, block.column(0)
        odd = pc.or_(pc.less(first, "0"), pc.starts_with(first, "=="))
        if header and header[0]:
            odd = pc.or_(odd, pc.ends_with(pc.utf8_rtrim(first, ' "'), header[0]))
        rows = np.flatnonzero(odd.to_numpy() | (widths != width))
        cells = [pc.utf8_trim_whitespace(column) for column in block.take(rows).columns]
        joined = pc.utf8_trim(pc.binary_join_element_wise(*cells, "\t"), '\ufeff"\t')
        dropped = pc.match_substring_regex(joined, _NO_DATA).to_numpy()
        dropped |= pc.starts_with(joined, "#").to_numpy() & (widths[rows] != width)
        if len(marked := np.flatnonzero(pc.match_substring_regex(joined, r"^\s*[#%](\s|$)").to_numpy())):
            plain = block.take(np.setdiff1d(np.arange(min(len(block), SAMPLE + len(rows))), rows)[:SAMPLE])
            around = [[cell.strip() for cell in column.to_pylist()] for column in plain.columns[:width]]
            for place, text in zip(marked, joined.take(marked).to_pylist(), strict=True):
                own = [column[place].as_py() for column in cells[: widths[rows[place]]]]
                dropped[place] |= not text.startswith(own[0] or "?") or is_comment(own, around, header, self.ids)
        if header:
            dropped |= pc.equal(
                pc.replace_substring(joined, '"', ""), "\t".join(header).strip("\t").replace('"', "")
            ).to_numpy()
        rows = np.concatenate([rows[dropped], self._total(block, rows[dropped], lines)])
        needed = max((k + 1 for k, name in enumerate(header or ()) if name), default=width)
        ragged = widths < needed
        for column in block.columns[width:]:
            ragged |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        ragged[rows] = False
        if ragged.any():
            row = ragged.argmax()
            raise InputError(f"{self.path}, line {lines[row]}: expected {width} cells, found {widths[row]}")
        return rows

    def _total(self, block: pa.Table, dropped: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """The file's last row, if it sums the others up."""
        last = np.delete(np.arange(0 if self.head else len(block)), dropped[: 0 if self.head else None])[-1:]
        cells = [(column, column[last[0]].as_py()) for column in block.columns[: None if len(last) else 0]]
        column, cell = next(((column, cell) for column, cell in cells if cell.strip()), (None, ""))
        if not _TOTAL.fullmatch(cell) or pc.sum(pc.equal(column, cell)).as_py() > 1:
            return last[:0]
        log.warning(f"{self.path}, line {lines[last[0]]}: the last row, {cell!r}, is taken for a total and skipped")
        return last
