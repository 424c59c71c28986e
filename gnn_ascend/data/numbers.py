"""The text files of the public benchmarks: lines of whole numbers."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gnn_ascend.errors import InputError

_SEPARATORS = str.maketrans(",;|", "   ")
_NOT_A_NUMBER = re.compile(r"[^\d \t\n]|\d{16}", re.ASCII)


@dataclass(frozen=True)
class Numbers:
    path: Path
    values: np.ndarray  # every number, in file order
    counts: np.ndarray  # how many each line holds

    def lists(self) -> np.ndarray:
        """Lines of `key value value ...`, as (key, value) pairs."""
        counts = self.counts[self.counts > 0]
        starts = np.cumsum(counts) - counts
        return np.stack([np.repeat(self.values[starts], counts - 1), np.delete(self.values, starts)], axis=1)

    def columns(self, wanted: int) -> np.ndarray:
        """The first `wanted` columns of a table."""
        width = max(wanted, int(np.bincount(self.counts)[1:].argmax()) + 1)
        ragged = np.flatnonzero((self.counts != width) & (self.counts > 0))
        if len(ragged):
            line = ragged[0]
            raise InputError(f"{self.path}, line {line + 1}: expected {width} numbers, found {self.counts[line]}")
        return self.values.reshape(-1, width)[:, :wanted]

    def fingerprint(self) -> str:
        """Digests of the first numbers and of all of them. Line endings and separators change neither."""
        parts = self.values[:256], self.values
        return "-".join(hashlib.sha256(part.astype("<i8").tobytes()).hexdigest()[:8] for part in parts)


def read_numbers(path: Path) -> Numbers:
    text = path.read_text(encoding="utf-8-sig", errors="replace").translate(_SEPARATORS)
    if bad := _NOT_A_NUMBER.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        found = text[bad.start() : bad.start() + 20].partition("\n")[0]
        raise InputError(f"{path}, line {line}: expected whole numbers of up to 15 digits, found {found!r}")
    counts = np.array([len(line.split()) for line in text.split("\n")])
    if not counts.any():
        raise InputError(f"{path} is empty")
    return Numbers(path, np.fromstring(text, np.int64, sep=" "), counts)
