"""A dictionary-encoded column of text, such as ids: its distinct names, and a code for each row."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Labels:
    """A dictionary-encoded column of text, such as user ids. Row `i` holds `names[codes[i]]`.

    Attributes:
        names: the distinct values, in the order of `sort_names`.
        codes: (rows,) indices into `names`.
        type: Arrow's name for the column's type if it held numbers, such as "int64". None if it held text.
    """

    names: list[str]
    codes: np.ndarray
    type: str | None = None

    @classmethod
    def from_numbers(cls, numbers: np.ndarray) -> Labels:
        """Encode (rows,) whole numbers from 0 up as a column of ids. Each number's name is its decimal text."""
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(list(map(str, distinct.tolist())), codes.astype(np.int32))

    def codes_among(self, names: Sequence[str]) -> np.ndarray:
        """Return the position of each row's value in another list of `names`, (rows,), or -1 if it is not there."""
        positions = {name: position for position, name in enumerate(names)}
        new_codes = np.array([positions.get(name, -1) for name in self.names], np.int32)
        return new_codes[self.codes]

    def find(self, name: str) -> int | None:
        """Return the code of a name, or None if the column does not have that name."""
        code = bisect.bisect_left(self.names, _sort_key(name), key=_sort_key)
        if code < len(self.names) and self.names[code] == name:
            return code
        return None

    def without_name(self, name: str) -> Labels:
        """Return a copy of the column in which every cell that holds `name` is the empty string."""
        replaced = Labels(["" if other == name else other for other in self.names], self.codes)
        names = sort_names(set(replaced.names))
        return Labels(names, replaced.codes_among(names), self.type)

    def name_of(self, row: int) -> str:
        """Return the text in one row."""
        return self.names[self.codes[row]]

    def select_rows(self, rows: np.ndarray) -> Labels:
        """Return a column of the selected rows (indices or a mask), without the names that they do not use."""
        used_codes, codes = np.unique(self.codes[rows], return_inverse=True)
        names = [self.names[code] for code in used_codes.tolist()]
        return Labels(names, codes.astype(np.int32), self.type)

    def split(self, separator: str | None) -> tuple[Labels, np.ndarray]:
        """Split each cell, such as `Action|Comedy`, into one row for each part. Empty parts are dropped.

        Args:
            separator: what stands between the parts. With None, a cell is one part, or none if it is empty.

        Returns:
            The column of parts, and the number of parts of each original row, (rows,).
        """
        # Each distinct name is split once, and rows then look their parts up in `all_parts`.
        all_parts: list[str] = []
        sizes = []
        for name in self.names:
            pieces = name.split(separator) if separator else [name]
            parts = [part for part in map(str.strip, pieces) if part]
            all_parts += parts
            sizes.append(len(parts))
        parts_per_name = np.array(sizes, np.int64)
        name_starts = parts_per_name.cumsum() - parts_per_name

        # A row's parts lie side by side both in `all_parts` and in the result, so one shift for each row maps them.
        parts_per_row = parts_per_name[self.codes]
        shifts = name_starts[self.codes] - (parts_per_row.cumsum() - parts_per_row)
        positions = np.repeat(shifts, parts_per_row)
        positions += np.arange(len(positions))

        names = sort_names(set(all_parts))
        return Labels(names, Labels(all_parts, positions).codes_among(names), self.type), parts_per_row


def _sort_key(name: str) -> tuple[int, str]:
    return len(name), name


def sort_names(names: Iterable[str]) -> list[str]:
    """Sort names by length and then alphabetically, so that whole numbers are in numeric order: "9" before "10".

    Ids are numbered in this order, so the order of a file's rows does not affect their indices.
    """
    return sorted(sorted(names), key=len)  # as by `_sort_key`, without a tuple for each name


def unite(columns: Sequence[Labels]) -> tuple[list[str], list[np.ndarray]]:
    """Encode several columns with one vocabulary. Return its sorted names, and each column's (rows,) codes in it."""
    if len(columns) == 1:
        return columns[0].names, [columns[0].codes]
    names = sort_names({name for column in columns for name in column.names})
    return names, [column.codes_among(names) for column in columns]


def numeric_id_types(**columns_by_node_type: Sequence[Labels]) -> dict[str, str]:
    """Return `Data.id_types`: the Arrow type of the ids of each node type whose columns all held numbers.

    For example, `user=[train_users, test_users]` may give {"user": "int64"}. The first column's type counts.
    """
    id_types = {}
    for node_type, (first, *others) in columns_by_node_type.items():
        if first.type and all(column.type for column in others):
            id_types[node_type] = first.type
    return id_types


def index_of(names: Sequence[str]) -> dict[str, int]:
    """Map each id in `names` to its position.

    A stored run may hold `1001.0` for the id that is now read as `1001`. The result then has both spellings.
    """
    positions = {name: position for position, name in enumerate(names)}
    if not names or not names[-1].endswith(".0"):
        return positions
    without_decimals = {name.removesuffix(".0"): position for name, position in positions.items()}
    return without_decimals | positions
