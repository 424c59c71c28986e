"""A column of text ids, held as its distinct names and a number per row."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Labels:
    names: list[str]  # in the order of `in_order`
    codes: np.ndarray
    type: str | None = None  # Arrow's name for the column's type, where it held numbers and not text

    @classmethod
    def from_numbers(cls, numbers: np.ndarray) -> Labels:
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(list(map(str, distinct.tolist())), codes.astype(np.int32))

    def codes_among(self, names: Sequence[str]) -> np.ndarray:
        """Each row's index in `names`, or -1."""
        index = {name: number for number, name in enumerate(names)}
        return np.array([index.get(name, -1) for name in self.names], np.int32)[self.codes]

    def find(self, name: str) -> int | None:
        code = bisect.bisect_left(self.names, (len(name), name), key=lambda x: (len(x), x))
        return code if self.names[code : code + 1] == [name] else None

    def blanked(self, name: str) -> Labels:
        """With empty cells in the place of that name."""
        kept = Labels(["" if x == name else x for x in self.names], self.codes)
        return Labels(names := in_order(set(kept.names)), kept.codes_among(names), self.type)

    def name_of(self, row: int) -> str:
        return self.names[self.codes[row]]

    def taken(self, rows: np.ndarray) -> Labels:
        """Those rows, with only the names that they use."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Labels([self.names[code] for code in used.tolist()], codes.astype(np.int32), self.type)

    def split(self, separator: str | None) -> tuple[Labels, np.ndarray]:
        """A row for each part of each cell that is not empty, and how many each cell has."""
        cells = [name.split(separator) if separator else [name] for name in self.names]
        cells = [[part for part in map(str.strip, parts) if part] for parts in cells]
        flat = [part for parts in cells for part in parts]
        names, sizes = in_order(set(flat)), np.array(list(map(len, cells)), np.int64)
        counts = sizes[self.codes]
        places = np.arange(counts.sum()) + np.repeat(
            (sizes.cumsum() - sizes)[self.codes] - counts.cumsum() + counts, counts
        )
        return Labels(names, Labels(flat, places).codes_among(names), self.type), counts


def in_order(names: Iterable[str]) -> list[str]:
    """Shorter names first, so that whole numbers are in order too. The order of a file's rows plays no part."""
    return sorted(sorted(names), key=len)


def unite(columns: Sequence[Labels]) -> tuple[list[str], list[np.ndarray]]:
    """All names, and each column's codes among them."""
    if len(columns) == 1:
        return columns[0].names, [columns[0].codes]
    names = in_order({name for column in columns for name in column.names})
    return names, [column.codes_among(names) for column in columns]


def shared_types(**kinds: Sequence[Labels]) -> dict[str, str]:
    """The type of each kind of id, as its first column gave it. Text has no entry."""
    return {kind: first.type for kind, (first, *others) in kinds.items() if first.type and all(x.type for x in others)}


def index_of(names: Sequence[str]) -> dict[str, int]:
    """A stored run may hold `1001.0` for the id that is read as `1001`; it answers to both."""
    index = {name: number for number, name in enumerate(names)}
    retyped = bool(names) and names[-1].endswith(".0")
    return {name.removesuffix(".0"): number for name, number in index.items()} | index if retyped else index
