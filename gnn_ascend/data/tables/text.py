"""Rows from a text file, whose separator and header are found from its first lines.

Python's `csv` does the parsing, as it can tell the line of every row and never skips one.
"""

from __future__ import annotations

import csv
import gzip
import re
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from gnn_ascend.data.tables.columns import Column, TextFormat
from gnn_ascend.data.tables.layout import Layout
from gnn_ascend.errors import InputError

MAX_LINE = 2**20  # characters
SAMPLE = 200  # lines that the layout is found from
CHUNK = 512  # rows; few enough to be freed before the garbage collector looks at them
SEPARATORS = ("\t", ";", "|", ",", "::", " ")


@dataclass
class Rows:
    header: list[str] | None
    width: int
    chunks: Iterator[tuple[Sequence[Sequence[str]], np.ndarray]]  # rows, and the line of each
    skipped: int = 0  # lines of text above the table
    unit: str = "line"
    types: list[str | None] | None = None  # where a file has them: Arrow's name for each column of numbers


@contextmanager
def open_text(path: Path, columns: Sequence[Column], form: TextFormat, ids: Container[str]) -> Iterator[Rows]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=form.encoding, newline="") as file:
            yield _rows(path, chain.from_iterable(_blocks(path, file)), columns, form, ids)
    except UnicodeError:
        raise InputError(
            f"{path} is not text in {form.encoding.removesuffix('-sig').upper()}. Save it as CSV in UTF-8, or name its "
            "encoding, such as dataset.encoding=gb18030, cp1252 or utf-16"
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or is not a gzip file: {error}") from None


def _blocks(path: Path, file: TextIO) -> Iterator[list[str]]:
    lines, count = iter(partial(file.readline, MAX_LINE + 1), ""), 0
    while block := list(islice(lines, 64)):
        if max(map(len, block)) > MAX_LINE:
            line = count + [len(text) > MAX_LINE for text in block].index(True) + 1
            raise InputError(f"{path}, line {line}: longer than the limit of {MAX_LINE:,} characters")
        count += len(block)
        yield block


def _parser(lines: Iterable[str], separator: str, quoted: bool, strict: bool) -> Any:
    if separator == "::":  # MovieLens
        lines, separator = (line.replace("::", "\x1f") for line in lines), "\x1f"
    elif separator == " ":
        lines = (line.strip() for line in lines)
    if quoted:  # `csv` allows spaces before an opening quote, but not after a closing one
        padding = re.compile(rf'(?<!")((?:"")*") +(?={re.escape(separator)}|\r?$)')
        lines = (padding.sub(r"\1", line) if '" ' in line else line for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting, strict=strict)


def _rows(path: Path, lines: Iterator[str], columns: Sequence[Column], form: TextFormat, ids: Container[str]) -> Rows:
    sample = list(islice(lines, SAMPLE))
    separators = (
        SEPARATORS if form.separator is None else [{"tab": "\t", "\\t": "\t"}.get(form.separator, form.separator)]
    )
    if separators[0] != "::" and (len(separators[0]) != 1 or separators[0] in '"\r\n'):
        raise InputError(f"dataset.separator must be one character, or tab; got {form.separator!r}")
    layouts = [Layout(separator, _split(sample, separator, form.quoted), columns) for separator in separators]
    layout = max(layouts, key=Layout.fit)
    if not layout.rows:
        raise InputError(f"{path} is empty")
    layout.require_only_titles_above(path)
    has_header = form.header if form.header is not None else layout.has_header(path, ids)
    line, first = layout.rows[layout.start]
    skip = line + has_header
    parser = _parser(chain(sample[skip:], lines), layout.separator, form.quoted, strict=True)
    width = len(first) if has_header else layout.width or len(first)
    return Rows(first if has_header else None, width, _chunks(path, parser, skip), layout.start)


def _split(sample: list[str], separator: str, quoted: bool) -> list[tuple[int, list[str]]]:
    rows = (
        [cell.strip() for row in _parser([line], separator, quoted, strict=False) for cell in row] for line in sample
    )
    return [(line, row) for line, row in enumerate(rows) if any(row)]


def _chunks(path: Path, parser: Any, skipped: int) -> Iterator[tuple[Sequence[Sequence[str]], np.ndarray]]:
    while True:
        before = parser.line_num
        rows: list[list[str]] = []
        try:
            rows.extend(islice(parser, CHUNK))
        except csv.Error as error:
            line = skipped + before + sum(map(_height, rows)) + 1
            raise InputError(
                f"{path}, line {line}: a quote is out of place or never closes ({error}). "
                "If quotes are plain text in this file, set dataset.quoted=false"
            ) from None
        if not rows:
            return
        steps = (
            np.arange(len(rows)) if parser.line_num - before == len(rows) else np.cumsum([0, *map(_height, rows[:-1])])
        )
        yield rows, skipped + before + 1 + steps


def _height(row: list[str]) -> int:
    return 1 + sum(cell.count("\n") for cell in row)
