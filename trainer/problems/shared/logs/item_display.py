"""Use the item table's columns around a list of recommendations: to show them, and to cap how often a value occurs."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from gnn_ascend.data.building.graphs.column_kinds import are_lists, split_list_cell
from gnn_ascend.data.item_table import ItemTable
from gnn_ascend.data.tables.columns import normalize_heading
from gnn_ascend.errors import InputError

TITLE_ENDINGS = ("title", "name", "标题", "名称")  # of the heading of the column that names items
GROWTH = 4  # a list that its caps leave short is made again from this many times as many items

# Takes a slice of a request's users, and k. Returns their (users, at most k) scores and items.
TopK = Callable[[slice, int], tuple[np.ndarray, np.ndarray]]


def find_column(catalogue: ItemTable | None, name: str, argument: str) -> str:
    """Return the item table's own heading for the column `name`, ignoring letter case and punctuation.

    Raises:
        InputError: if the run has no item table, or that has no such column. It names the caller's `argument`.
    """
    if catalogue is None:
        raise InputError(f"{argument} needs a run that was trained with dataset.item_table")
    if name in catalogue.values:
        return name
    for heading in catalogue.values:
        if normalize_heading(heading) == normalize_heading(name) != "":
            return heading
    raise InputError(f"{argument} names {name!r}, but the item table's columns are {', '.join(catalogue.values)}")


def column_array(cells: Sequence[object]) -> np.ndarray:
    """Return an item table's column as an array: of text with None for gaps, of floats with NaN, or of integers."""
    if not any(isinstance(cell, float) for cell in cells):
        return np.array(cells, object)
    numbers = np.array(cells, np.float64)
    is_whole = bool((np.abs(numbers) < 2**53).all() and (numbers == numbers.round()).all())
    return numbers.astype(np.int64) if is_whole else numbers


def item_labels(catalogue: ItemTable | None, item_ids: Sequence[str]) -> list[str]:
    """Return each item's title with its id in brackets, or only the id if the item table gives it no title.

    The titles are the first column whose heading ends in "title", or else in "name", or else the first column of text.
    """
    if catalogue is None:
        return list(item_ids)
    headings = [
        name for ending in TITLE_ENDINGS for name in catalogue.values if normalize_heading(name).endswith(ending)
    ]
    headings += [name for name in catalogue.values if catalogue.kind(name) == "text"]
    if not headings:
        return list(item_ids)
    titles = dict(zip(catalogue.ids, catalogue.values[headings[0]], strict=True))
    return [item if titles.get(item) is None else f"{titles[item]} ({item})" for item in item_ids]


def values_of_items(catalogue: ItemTable, heading: str) -> list[tuple[object, ...]]:
    """Return each item's values in a column: none for an empty cell, and several for a list such as `Action|Comedy`.

    Spellings that differ only in letter case or in Unicode form, such as `ACME` and `Acme`, give the same value.
    """
    cells = catalogue.values[heading]
    kind = catalogue.kind(heading)
    is_list = kind == "list" if kind else are_lists([cell for cell in cells if cell])  # an ignored column has no kind
    values: list[tuple[object, ...]] = []
    for cell in cells:
        if not isinstance(cell, str):
            values.append(() if cell is None else (cell,))
            continue
        text = unicodedata.normalize("NFKC", cell).casefold()
        values.append(tuple(dict.fromkeys(split_list_cell(text))) if is_list else (text,))
    return values


class Caps:
    """Limits how many items of a list may share a value of the item table, such as a brand.

    Args:
        columns: for each capped column, every item's values from `values_of_items`, and the most items for one value.
    """

    def __init__(self, columns: Sequence[tuple[list[tuple[object, ...]], int]]) -> None:
        self._columns = columns

    def _allowed(self, ranked: list[int], k: int) -> list[int]:
        """Go down a ranked list of items, and return the places of the first k that exceed no cap. -1 ends the list."""
        places: list[int] = []
        counts: Counter[tuple[int, object]] = Counter()
        for place, item in enumerate(ranked):
            if item < 0 or len(places) == k:
                break
            limits = {
                (number, value): cap for number, (values, cap) in enumerate(self._columns) for value in values[item]
            }
            if all(counts[key] < cap for key, cap in limits.items()):
                counts.update(limits.keys())
                places.append(place)
        return places

    def top_k(
        self, top_k: TopK, users: range, k: int, max_entries: int, depth: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (users, k) best scores and items under the caps, padded with -inf and -1.

        Args:
            top_k: gives the lists without caps, for a slice of the request's users and a length.
            users: the positions of the users in the request.
            max_entries: about the most items, over all users, to ask `top_k` for at a time.
            depth: the length of the uncapped lists to try first, if the caller knows that `GROWTH` * k is too short.
        """
        depth = depth or GROWTH * k
        best_scores = np.full((len(users), k), -np.inf, np.float32)
        best_items = np.full((len(users), k), -1)
        step = max(1, max_entries // depth)
        for start in range(users.start, users.stop, step):
            scores, items = top_k(slice(start, min(start + step, users.stop)), depth)
            for row, ranked in enumerate(items.tolist()):
                places = self._allowed(ranked, k)
                target = start + row - users.start
                may_have_more = len(ranked) == depth and ranked[-1] >= 0
                if len(places) < k and may_have_more:
                    alone = range(start + row, start + row + 1)
                    best_scores[[target]], best_items[[target]] = self.top_k(
                        top_k, alone, k, max_entries, GROWTH * depth
                    )
                else:
                    best_scores[target, : len(places)] = scores[row, places]
                    best_items[target, : len(places)] = items[row, places]
        return best_scores, best_items
