"""Read the rows of a delimited text file, such as CSV, which may be compressed.

The file is parsed a block at a time. Every row keeps its line number, and is returned, counted as skipped, or refused.
"""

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
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.blocks import BlockParser
from gnn_ascend.data.tables.columns import Column, TextFormat, conventional_roles
from gnn_ascend.data.tables.layout import find_layout, is_comment
from gnn_ascend.data.tables.memory import header_or_none
from gnn_ascend.data.tables.rows import Batch, RowSource
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

MAX_LINE = 2**20  # the most characters in a line; also about the size of a block
SAMPLE = 200  # the number of first lines from which the layout is guessed

# These two patterns apply to a row's cells joined by tabs.
# An empty row, a rule such as `----+----`, or a database's count such as `(3 rows affected)`.
_FILLER_ROW = r"^\s*$|^[-+:|\s]*(--|==)[-=+:|\s]*$|^\s*\(\d+ rows?( affected)?\)\s*$"
_COMMENT_MARK = r"^\s*[#%](\s|$)"
# The first line of a graph from the KONECT collection: bipartite, undirected (sym) or directed (asym).
_KONECT_FIRST_LINE = re.compile(r"%\s*(bip|a?sym)\b")
_TOTAL_LABEL = re.compile(r"\s*((grand )?totals?|sum|合计|总计):?\s*", re.IGNORECASE)
_RECBOLE_LIST_SUFFIXES = (":token_seq", ":float_seq")


class NotText(InputError):
    """Raised for a file whose bytes are not valid in the text encoding that it was read with."""


def _open_only_zip_member(path: Path) -> Any:
    """Open the one file in a zip archive. Folders, hidden files and macOS's metadata do not count."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
        if len(names) != 1:
            raise InputError(f"{path} must hold one file, but has {len(names)}: {names[:5]}. Unpack the table")
        return archive.open(names[0])


# For each suffix of a compressed file, the function that opens its uncompressed bytes.
DECOMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_only_zip_member,
    ".zst": partial(pa.input_stream, compression="zstd"),
}


@contextmanager
def open_decompressed(path: Path) -> Iterator[Any]:
    """Open a file for reading bytes, and decompress them if its suffix is .gz, .bz2, .xz, .zip or .zst.

    Use it in a `with` statement. It gives a binary file object.

    Raises:
        InputError: if the compressed data is damaged, also when that shows only while the caller reads.
    """
    suffix = path.suffix.lower()
    open_file = DECOMPRESSORS.get(suffix, partial(open, mode="rb"))
    try:
        with open_file(path) as file:
            yield file
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        # An error with an errno is the operating system's, and says nothing about the file's content.
        if suffix not in DECOMPRESSORS or getattr(error, "errno", None):
            raise
        compression = "gzip" if suffix == ".gz" else suffix[1:]
        raise InputError(f"{path} is truncated or is not a {compression} file: {error}") from None


@contextmanager
def open_text(path: Path, columns: Sequence[Column], form: TextFormat, ids: Container[str]) -> Iterator[RowSource]:
    """Open a delimited text file, such as CSV, guessing its separator and header unless `form` gives them.

    Use it in a `with` statement. It gives a `RowSource`, which has the headings and reads columns in batches.

    Args:
        columns: the columns that the caller wants. Their names help to recognise the header.
        form: the settings for reading text, such as the separator, the header and the encoding.
        ids: known ids, such as a node table's, which are taken for neither headings nor comments.

    Raises:
        NotText: if the file is not in `form.encoding`.
    """
    try:
        with open_decompressed(path) as raw_file:
            text_file = io.TextIOWrapper(raw_file, form.encoding, newline="")
            yield _TextReader(path, text_file, columns, form, ids).source
    except UnicodeError:
        raise NotText(
            f"{path} is not text in {form.encoding.removesuffix('-sig').upper()}. Save it as CSV in UTF-8, or name its "
            "encoding, such as dataset.encoding=gb18030, cp1252 or utf-16. "
            f"A compressed file must end in {', '.join(DECOMPRESSORS)}"
        ) from None


class _TextReader:
    """Finds an open text file's layout, and then reads its data rows in blocks.

    Attributes:
        source: the file's header and width, and the function that reads its rows.
        lines_above: the number of the file's lines before the next block.
        read_ahead: the start of the next block, which has already been read from the file.
    """

    def __init__(
        self, path: Path, file: TextIO, columns: Sequence[Column], form: TextFormat, ids: Container[str]
    ) -> None:
        self.path = path
        self.file = file
        self.ids = ids
        self.lines_above = 0

        sample = self._read_sample()
        layout = find_layout(path, sample, columns, form, ids)
        has_header = form.header
        if has_header is None:
            has_header = layout.has_header(path, ids)
        first_row = layout.rows[layout.start]
        default_roles: Sequence[str] = ()
        if has_header:
            width = layout.trim_width(len(first_row.cells))
            header = header_or_none(first_row.cells[:width])
            self.lines_above = first_row.next_line
        else:
            width = layout.trim_width(layout.width or len(first_row.cells))
            header = None
            default_roles = layout.guess_roles()
            self.lines_above = first_row.first_line

        self.read_ahead = "".join(sample[self.lines_above :])
        self.parser = BlockParser(path, layout.separator, form.quoted)
        self.source = RowSource(
            header, width, self._read_batches, default_roles=default_roles, num_skipped=layout.start
        )
        konect_match = _KONECT_FIRST_LINE.match(sample[0])
        if konect_match:
            self.source.two_sided = konect_match[1] == "bip"
            if not header:
                self.source.default_roles = conventional_roles(columns)[:width]

    def _read_sample(self) -> list[str]:
        """Read and return the file's first `SAMPLE` lines."""
        sample: list[str] = []
        while len(sample) < SAMPLE:
            line = self.file.readline(MAX_LINE + 1)  # one character more shows that a line is too long
            if not line:
                break
            sample.append(line)
        for index, line in enumerate(sample):
            if len(line) > MAX_LINE:
                raise self._long_line_error(index)
        if sample and sample[0].lower().startswith("%%matrixmarket"):
            raise InputError(f"{self.path} is in Matrix Market's format; give it the suffix .mtx")
        return sample

    def _long_line_error(self, index_in_block: int) -> InputError:
        line = self.lines_above + index_in_block + 1
        return InputError(f"{self.path}, line {line}: longer than the limit of {MAX_LINE:,} characters")

    def _read_block(self) -> str:
        """Read and return the text of the next block, which ends with a whole row. It is empty at the file's end."""
        text = self.read_ahead + self.file.read(MAX_LINE)
        last_line_start = max(text.rfind("\n"), text.rfind("\r")) + 1
        text += self.file.readline(MAX_LINE + 1)
        if len(text) - last_line_start > MAX_LINE:
            raise self._long_line_error(text.count("\n", 0, last_line_start))
        if not text:
            return text

        while self.parser.ends_in_quotes(text):
            more_lines = self._read_to_next_quote()
            if not more_lines:  # the quote never closes, which the parser will report
                break
            text += more_lines
        self.read_ahead = self.file.read(1)  # empty after the last block, which alone can end in a row of totals
        return text

    def _read_to_next_quote(self) -> str:
        """Read and return lines up to the first with a quote, or return "" if none comes in `MAX_LINE` characters."""
        text = ""
        while len(text) <= MAX_LINE:
            line = self.file.readline(MAX_LINE)
            if not line:
                break
            text += line
            if '"' in line:
                return text
        return ""

    def _read_batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Yield the data rows' cells in the columns at `positions`, a block at a time."""
        # A source yields at least one batch, even for a file with only a header.
        yield [pa.chunked_array([], pa.string()) for _ in positions], np.empty(0, np.int64)
        for text in iter(self._read_block, ""):
            block, widths, lines, self.lines_above = self.parser.parse(text, self.source.width, self.lines_above)
            skipped_rows = self._find_non_data_rows(block, widths)
            total_row = self._find_total_row(block, skipped_rows, lines)
            if total_row is not None:
                skipped_rows = np.append(skipped_rows, total_row)
            self._refuse_ragged_rows(block, widths, lines, skipped_rows)
            if len(skipped_rows):
                kept_rows = np.delete(np.arange(len(block)), skipped_rows)
                block = block.take(kept_rows)
                lines = lines[kept_rows]
                self.source.num_skipped += len(skipped_rows)
            yield [self._column_cells(block, position) for position in positions], lines

    def _column_cells(self, block: pa.Table, position: int) -> pa.ChunkedArray:
        """Return a column of the block. In RecBole's list columns, | replaces the spaces between a list's parts."""
        header = self.source.header
        cells = block.column(position)
        if header and header[position].endswith(_RECBOLE_LIST_SUFFIXES):
            return pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"\s+", "|")
        return cells

    def _find_suspect_rows(self, block: pa.Table, widths: np.ndarray) -> np.ndarray:
        """Return the indices of the rows that might not be data. This cheap test spares most rows a closer look."""
        header = self.source.header
        first_cells = block.column(0)
        # An empty cell sorts before "0", and so does one that starts with a space, a quote, #, %, (, + or -.
        starts_oddly = pc.or_(pc.less(first_cells, "0"), pc.starts_with(first_cells, "=="))
        if header and header[0]:
            # A repeated header may start with a byte-order mark, so only the end of its first cell is compared.
            starts_oddly = pc.or_(starts_oddly, pc.ends_with(pc.utf8_rtrim(first_cells, ' "'), header[0]))
        return np.flatnonzero(starts_oddly.to_numpy() | (widths != self.source.width))

    def _find_non_data_rows(self, block: pa.Table, widths: np.ndarray) -> np.ndarray:
        """Return the indices of the block's empty rows, rules, comments and repeated headers."""
        header = self.source.header
        suspects = self._find_suspect_rows(block, widths)
        if not len(suspects):
            return suspects
        suspect_widths = widths[suspects]
        suspect_columns = [pc.utf8_trim_whitespace(column) for column in block.take(suspects).columns]
        suspect_texts = pc.utf8_trim(pc.binary_join_element_wise(*suspect_columns, "\t"), '\ufeff"\t')

        is_skipped = pc.match_substring_regex(suspect_texts, _FILLER_ROW).to_numpy()
        # With no space after its #, a row is a comment only if it has another width than the data.
        is_skipped |= pc.starts_with(suspect_texts, "#").to_numpy() & (suspect_widths != self.source.width)

        marked = np.flatnonzero(pc.match_substring_regex(suspect_texts, _COMMENT_MARK).to_numpy())
        if len(marked):
            data_columns = self._sample_data_columns(block, suspects)
            for index, text in zip(marked, suspect_texts.take(marked).to_pylist(), strict=True):
                cells = [column[index].as_py() for column in suspect_columns[: suspect_widths[index]]]
                # The mark can be part of an id only if it is the very start of the first cell.
                could_be_id = cells[0] != "" and text.startswith(cells[0])
                if not could_be_id or is_comment(cells, data_columns, header, self.ids):
                    is_skipped[index] = True

        if header:  # files that were joined end to end repeat it
            header_text = "\t".join(header).strip("\t").replace('"', "")
            is_skipped |= pc.equal(pc.replace_substring(suspect_texts, '"', ""), header_text).to_numpy()
        return suspects[is_skipped]

    def _sample_data_columns(self, block: pa.Table, suspects: np.ndarray) -> list[list[str]]:
        """Return each column's cells in the block's first `SAMPLE` rows that are not among `suspects`."""
        first_rows = np.arange(min(len(block), SAMPLE + len(suspects)))
        data_rows = block.take(np.setdiff1d(first_rows, suspects)[:SAMPLE])
        return [[cell.strip() for cell in column.to_pylist()] for column in data_rows.columns[: self.source.width]]

    def _find_total_row(self, block: pa.Table, skipped_rows: np.ndarray, lines: np.ndarray) -> int | None:
        """Return the index of the file's last row, with a warning, if it is labelled as a total. Otherwise None."""
        is_last_block = not self.read_ahead
        if not is_last_block:
            return None
        data_rows = np.delete(np.arange(len(block)), skipped_rows)
        if not len(data_rows):
            return None
        last_row = data_rows[-1]
        for column in block.columns:
            label = column[last_row].as_py()
            if label.strip():
                break
        # A label that comes again in its column is an ordinary value, such as a brand called Total.
        if not _TOTAL_LABEL.fullmatch(label) or pc.sum(pc.equal(column, label)).as_py() > 1:
            return None
        log.warning(f"{self.path}, line {lines[last_row]}: the last row, {label!r}, is taken for a total and skipped")
        return last_row

    def _refuse_ragged_rows(
        self, block: pa.Table, widths: np.ndarray, lines: np.ndarray, skipped_rows: np.ndarray
    ) -> None:
        """Raise InputError for a data row that lacks a column, or that has a filled cell past the last column."""
        width = self.source.width
        # A row may stop before the last columns if those have no heading.
        headed_widths = [position + 1 for position, heading in enumerate(self.source.header or ()) if heading]
        is_ragged = widths < max(headed_widths, default=width)
        for extra_column in block.columns[width:]:
            is_ragged |= pc.not_equal(pc.utf8_trim_whitespace(extra_column), "").to_numpy()
        is_ragged[skipped_rows] = False
        if is_ragged.any():
            row = is_ragged.argmax()
            raise InputError(f"{self.path}, line {lines[row]}: expected {width} cells, found {widths[row]}")
