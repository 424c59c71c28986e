"""What `dataset.item_table` says about items: the columns as the user wrote them, and as vectors to compare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from gnn_ascend.data.labels import Labels


@dataclass(frozen=True)
class ItemTable:
    """A table with a row for each item. A run stores its fields, so they are arrays and JSON values.

    Attributes:
        ids: each row's item id.
        id_heading: the heading of the column of ids.
        recipe: for each column that describes the items' content, its "name", its "kind" (such as "text") and the
            transform that was fitted on it. A later table is read with these.
        values: each column's cells by heading, to show beside items: text or numbers, with None for an empty cell.
            Columns of vectors are left out.
        vectors: for each column of the recipe, by heading, a (rows, width) float32 array, dense or CSR. A row has
            length 1, or is all zeros if its cell is empty. So the product of two rows is their cosine similarity.
    """

    ids: list[str]
    id_heading: str
    recipe: list[dict[str, Any]]
    values: dict[str, list[Any]]
    vectors: dict[str, Any]

    def kind(self, heading: str) -> str | None:
        """Return what a column holds, such as "text" or "list", or None if it is not used as content."""
        return next((column["kind"] for column in self.recipe if column["name"] == heading), None)

    def for_items(self, item_ids: Sequence[str]) -> ItemTable:
        """Return the table with one row for each of `item_ids`, in that order. An item that it lacks gets empty cells.

        If the table lists an item twice, the later row counts.
        """
        rows = Labels(list(item_ids), np.arange(len(item_ids))).codes_among(self.ids)
        row_list = rows.tolist()
        values = {name: [cells[row] if row >= 0 else None for row in row_list] for name, cells in self.values.items()}
        # The index -1 reads the row of zeros that is appended here.
        vectors = {name: _stack(block, _zero_row(block))[rows] for name, block in self.vectors.items()}
        return replace(self, ids=list(item_ids), values=values, vectors=vectors)

    def followed_by(self, later: ItemTable) -> ItemTable:
        """Return this table with the rows of a `later` one appended, which must have been read with its recipe."""
        no_cells = [None] * len(later.ids)
        values = {name: cells + later.values.get(name, no_cells) for name, cells in self.values.items()}
        vectors = {name: _stack(block, later.vectors[name]) for name, block in self.vectors.items()}
        return replace(self, ids=self.ids + later.ids, values=values, vectors=vectors)


def _zero_row(block: Any) -> np.ndarray:
    return np.zeros((1, block.shape[1]), np.float32)


def _stack(upper: Any, lower: Any) -> Any:
    """Return the rows of two arrays together, as a CSR array if `upper` is one."""
    if scipy.sparse.issparse(upper):
        return scipy.sparse.vstack([upper, scipy.sparse.csr_array(lower)], format="csr")
    return np.concatenate([upper, lower])
