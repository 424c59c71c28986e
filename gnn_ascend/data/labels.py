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
        type: Arrow's name for the column's type if it held numbers, such as "int64". None if it held text. A column
            of targets may also have "bool".
    """

    names: list[str]
    codes: np.ndarray
    type: str | None = None

    @classmethod
    def from_numbers(cls, numbers: np.ndarray) -> Labels:
        """Encode (rows,) non-negative integers as a column of ids.

        For example, [7, 3, 7] gives the distinct `names` ["3", "7"], and `codes` [1, 0, 1] that index those names.
        """
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(list(map(str, distinct.tolist())), codes.astype(np.int32))

    def codes_among(self, names: Sequence[str]) -> np.ndarray:
        """Look up the text of each of this column's rows in another vocabulary, the list `names`.

        Returns:
            (rows,) int32 positions in `names`, with -1 for a row whose text is not in that list.
        """
        positions = {name: position for position, name in enumerate(names)}
        new_codes = np.array([positions.get(name, -1) for name in self.names], np.int32)
        return new_codes[self.codes]

    def find(self, name: str) -> int | None:
        """Return the index (code) of the text `name` among the column's distinct values, or None if it is absent."""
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
        """Return a new dictionary-encoded column with only the selected `rows`, given as indices or a boolean mask.

        The new column's `names` (its distinct values) are only those that the selected rows hold, so codes may change.
        """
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
    """Encode several columns of ids with one shared vocabulary.

    Returns:
        The sorted distinct ids of all columns, and for each column a (rows,) array of its rows' positions in that list.
    """
    if len(columns) == 1:
        return columns[0].names, [columns[0].codes]
    names = sort_names({name for column in columns for name in column.names})
    return names, [column.codes_among(names) for column in columns]


def numeric_id_types(**columns_by_node_type: Sequence[Labels]) -> dict[str, str]:
    """Return the Arrow type of the ids of each node type whose ids were numbers, such as {"user": "int64"}.

    Args:
        columns_by_node_type: the id columns of each node type, as in `user=[train_users, test_users]`. A node type is
            left out if any of its columns held text. Otherwise it gets the type of its first column.
    """
    id_types = {}
    for node_type, (first, *others) in columns_by_node_type.items():
        if first.type and all(column.type for column in others):
            id_types[node_type] = first.type
    return id_types


def index_of(names: Sequence[str]) -> dict[str, int]:
    """Return a dict from each id in `names` to its position in that list.

    A saved training run may list the id "1001" as "1001.0". So if the last id ends in ".0", every id with that ending
    is also a key without the ending.
    """
    positions = {name: position for position, name in enumerate(names)}
    if not names or not names[-1].endswith(".0"):
        return positions
    without_decimals = {name.removesuffix(".0"): position for name, position in positions.items()}
    return without_decimals | positions
