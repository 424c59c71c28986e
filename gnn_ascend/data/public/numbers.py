"""The text files of the public benchmarks: lines of numbers."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnn_ascend.errors import InputError

_SEPARATORS = str.maketrans(",;|", "   ")
# A word that does not run to its end as a number. Some counts in LastFM are written like 1.2466e+05.
_NOT_A_NUMBER = re.compile(r"(?<![^ \t\n])(?!\d{1,15}(?:\.\d*)?(?:[eE]\+?\d\d?)?(?![^ \t\n]))[^ \t\n]+", re.ASCII)


@dataclass(frozen=True)
class Numbers:
    path: Path
    values: np.ndarray  # every number, in file order
    counts: np.ndarray  # how many each line holds

    def lists(self) -> np.ndarray:
        """Lines of `key value value ...`, as (key, value) pairs of ids."""
        counts = self.counts[self.counts > 0]
        starts, ids = np.cumsum(counts) - counts, self._ids(np.arange(len(self.values)))
        return np.stack([np.repeat(ids[starts], counts - 1), np.delete(ids, starts)], axis=1)

    def pairs(self) -> np.ndarray:
        """The first two columns of a table, as ids."""
        return self._ids(self._cells(2)[:, :2])

    def column(self, index: int) -> np.ndarray:
        return self.values[self._cells(index + 1)[:, index]]

    def fingerprint(self) -> str:
        """Digests of the first numbers and of all of them. Line endings and separators change neither."""
        parts = self.values[:256], self.values
        return "-".join(hashlib.sha256(part.astype("<f8").tobytes()).hexdigest()[:8] for part in parts)

    def _cells(self, least: int) -> np.ndarray:
        width = max(least, int(np.bincount(self.counts)[1:].argmax()) + 1)
        ragged = np.flatnonzero((self.counts != width) & (self.counts > 0))
        if len(ragged):
            line = ragged[0]
            raise InputError(f"{self.path}, line {line + 1}: expected {width} numbers, found {self.counts[line]}")
        return np.arange(len(self.values)).reshape(-1, width)

    def _ids(self, cells: np.ndarray) -> np.ndarray:
        values = self.values[cells]
        wrong = cells[(values != np.floor(values)) | (values >= 1e15)]
        if len(wrong):
            line = np.searchsorted(np.cumsum(self.counts), wrong[0], side="right") + 1
            raise InputError(f"{self.path}, line {line}: an id must be a whole number, found {self.values[wrong[0]]}")
        return values.astype(np.int64)


def read_numbers(path: Path) -> Numbers:
    text = path.read_text(encoding="utf-8-sig", errors="replace").translate(_SEPARATORS)
    if bad := _NOT_A_NUMBER.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise InputError(f"{path}, line {line}: expected a number of up to 15 digits, found {bad.group()[:20]!r}")
    counts = np.array([len(line.split()) for line in text.split("\n")])
    if not counts.any():
        raise InputError(f"{path} is empty")
    return Numbers(path, np.fromstring(text, np.float64, sep=" "), counts)
