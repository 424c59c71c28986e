"""Read the text files of the public benchmarks, which hold only lines of numbers."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnn_ascend.errors import InputError

ID_LIMIT = 1e15  # float64 holds every whole number of up to 15 digits
FINGERPRINT_HEAD = 256  # the number of first values that identify a file even if it is truncated

_SEPARATORS_TO_SPACES = str.maketrans(",;|", "   ")
_NUMBER = r"\d{1,15}(?:\.\d*)?(?:[eE]\+?\d\d?)?"  # some counts in LastFM are written like 1.2466e+05
_WORD_START = r"(?<![^ \t\n])"
_WORD_END = r"(?![^ \t\n])"
_WORD_THAT_IS_NO_NUMBER = re.compile(rf"{_WORD_START}(?!{_NUMBER}{_WORD_END})[^ \t\n]+", re.ASCII)


@dataclass(frozen=True)
class NumberFile:
    """The content of a text file whose lines hold numbers, perhaps a different count on each line.

    Attributes:
        path: the file, for messages.
        values: every number, in file order, as float64.
        line_lengths: (lines,) how many numbers each line holds.
    """

    path: Path
    values: np.ndarray
    line_lengths: np.ndarray

    def pairs_from_lists(self) -> np.ndarray:
        """Read each line as an adjacency list, `user item item ...`, and return the (n, 2) int64 (user, item) pairs."""
        lengths = self.line_lengths[self.line_lengths > 0]
        line_starts = np.cumsum(lengths) - lengths
        ids = self._ids_at(np.arange(len(self.values)))
        users = np.repeat(ids[line_starts], lengths - 1)
        items = np.delete(ids, line_starts)
        return np.stack([users, items], axis=1)

    def pairs_from_columns(self) -> np.ndarray:
        """Read the file as a table, and return its first two columns as (rows, 2) int64 ids."""
        return self._ids_at(self._table_indices(min_width=2)[:, :2])

    def column(self, index: int) -> np.ndarray:
        """Read the file as a table, and return its column at that index from 0, as (rows,) float64."""
        return self.values[self._table_indices(min_width=index + 1)[:, index]]

    def fingerprint(self) -> str:
        """Return two hashes of 8 hex digits, joined by "-": of the file's first 256 numbers, and of all its numbers.

        Line endings and separators change neither hash. A truncated copy of a file differs only in the second hash.
        """
        digests = []
        for values in (self.values[:FINGERPRINT_HEAD], self.values):
            digests.append(hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()[:8])
        return "-".join(digests)

    def _table_indices(self, min_width: int) -> np.ndarray:
        """Return (rows, width) each cell's index in `values`. Raise InputError for a line of another width."""
        lines_by_length = np.bincount(self.line_lengths)
        most_common_length = int(lines_by_length[1:].argmax()) + 1  # empty lines do not count
        width = max(min_width, most_common_length)
        ragged_lines = np.flatnonzero((self.line_lengths != width) & (self.line_lengths > 0))
        if len(ragged_lines):
            line = ragged_lines[0]
            raise InputError(f"{self.path}, line {line + 1}: expected {width} numbers, found {self.line_lengths[line]}")
        return np.arange(len(self.values)).reshape(-1, width)

    def _ids_at(self, indices: np.ndarray) -> np.ndarray:
        """Return the values at those indices as int64. Raise InputError for one that is not a whole number."""
        values = self.values[indices]
        bad_indices = indices[(values != np.floor(values)) | (values >= ID_LIMIT)]
        if len(bad_indices):
            first_bad = bad_indices[0]
            line = np.searchsorted(np.cumsum(self.line_lengths), first_bad, side="right") + 1
            raise InputError(f"{self.path}, line {line}: an id must be a whole number, found {self.values[first_bad]}")
        return values.astype(np.int64)


def read_number_file(path: Path) -> NumberFile:
    """Read a text file of non-negative numbers that are separated by spaces, tabs, commas, semicolons or |.

    Returns:
        The file's `path`, all its numbers in order as float64 `values`, and the count on each line as `line_lengths`.

    Raises:
        InputError: if the file is empty or holds anything else, with the line.
    """
    text = path.read_text(encoding="utf-8-sig", errors="replace").translate(_SEPARATORS_TO_SPACES)
    bad_word = _WORD_THAT_IS_NO_NUMBER.search(text)
    if bad_word:
        line = text.count("\n", 0, bad_word.start()) + 1
        raise InputError(f"{path}, line {line}: expected a number of up to 15 digits, found {bad_word[0][:20]!r}")
    line_lengths = np.array([len(line.split()) for line in text.split("\n")])
    if not line_lengths.any():
        raise InputError(f"{path} is empty")
    return NumberFile(path, np.fromstring(text, np.float64, sep=" "), line_lengths)
