"""Read `dataset.item_table` as a node table is read, and turn each column into vectors whose cosines compare items."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from gnn_ascend.data.building.graphs.column_choice import fit_columns
from gnn_ascend.data.building.graphs.column_kinds import NO_NUMBER, NO_VALUE
from gnn_ascend.data.building.graphs.node_table import ids_in_row_order
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.graphs.transform import (
    TOKENISERS,
    FittedColumn,
    find_heading,
    require_columns,
    transform_columns,
)
from gnn_ascend.data.building.graphs.vectors import is_float_list_column
from gnn_ascend.data.item_table import ItemTable
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.data.tables.cells import distinct_cells, read_numbers
from gnn_ascend.errors import InputError

NUM_KNOTS = 9  # quantiles of a column of numbers. Two items are alike if their values lie near the same ones


def read_item_rows(
    source: str | InMemory, id_heading: str | None, text_format: TextFormat, may_be_empty: bool = False
) -> Table:
    """Read an item table's ids, and keep the cells of its other columns.

    Args:
        source: the path, or the table in memory.
        id_heading: the heading that the items' ids have in the interactions, or had in an earlier item table.
        text_format: the settings for reading text, such as the separator and the encoding.
        may_be_empty: whether to accept a table that has a header but no rows.
    """
    id_column = Column("item", setting=f"the heading {id_heading or 'item'}", aliases=("id",), preferred=id_heading)
    return read_table(source, [id_column], text_format, may_be_empty=may_be_empty, others=True)


def fit_item_table(
    table: Table, kinds: Mapping[str, str], text_format: TextFormat, earlier_columns: Sequence[FittedColumn]
) -> ItemTable:
    """Decide what each column of an item table holds, fit its transform on all rows, and return the encoded table.

    Args:
        table: from `read_item_rows`.
        kinds: what the user says that columns hold, by heading, such as {"size": "category"}. Others are guessed.
        text_format: the settings for reading cells, such as the decimal mark and the format of dates.
        earlier_columns: in a refit, the name, kind and schema of each column that the old run used.
    """
    num_rows = len(table.lines)
    if not table.other_columns:
        raise InputError(f"{table.path} has only a column of ids; an item table needs others, such as titles")
    recipe = fit_columns(table, kinds, Target.unlabelled(num_rows), np.arange(num_rows), text_format, earlier_columns)
    for column in recipe:
        if column["kind"] not in (*TOKENISERS, "vector"):
            values, is_filled = _standardised_values(table, column, text_format)
            column["knots"] = np.unique(np.quantile(values[is_filled], np.linspace(0, 1, NUM_KNOTS))).tolist()
    return encode_item_table(table, recipe, list(table.other_columns), text_format)


def encode_item_table(
    table: Table, recipe: list[FittedColumn], headings: Sequence[str], text_format: TextFormat
) -> ItemTable:
    """Apply fitted transforms to the columns of an item table. Raises InputError if it lacks one of those columns.

    Args:
        table: from `read_item_rows`.
        recipe: the fitted transform of each column that describes the items' content.
        headings: the columns to keep for display, as far as the table has them under any letter case.
        text_format: the settings for reading cells, such as the decimal mark and the format of dates.
    """
    ids = ids_in_row_order(table, "item")
    require_columns(table, recipe)
    fitted_by_name = {column["name"]: column for column in recipe}
    vectors = {name: _unit_vectors(table, column, text_format) for name, column in fitted_by_name.items()}
    values = {}
    for name in headings:
        heading = find_heading(table, name)
        fitted = fitted_by_name.get(name, {})
        if heading is not None and fitted.get("kind") != "vector":
            cells = table.other_columns[heading]
            if not is_float_list_column(cells):
                values[name] = _cells_to_show(cells, fitted, text_format)
    return ItemTable(ids, table.names.get("item", "item"), recipe, values, vectors)


def _cells_to_show(cells: pa.ChunkedArray, fitted: FittedColumn, text_format: TextFormat) -> list[Any]:
    """Return a column's cells as numbers if it was read as numbers, and otherwise as text. An empty cell is None."""
    if fitted.get("kind") in ("number", "count"):
        numbers, _ = read_numbers(cells, text_format.decimal, NO_NUMBER, fitted["schema"]["decimal"])
        return [None if np.isnan(number) else number for number in numbers.tolist()]
    distinct, codes = distinct_cells(cells)
    texts = [None if text in NO_VALUE else text for text in distinct.to_pylist()]
    return [texts[code] for code in codes.tolist()]


def _standardised_values(table: Table, fitted: FittedColumn, text_format: TextFormat) -> tuple[np.ndarray, np.ndarray]:
    """Return a column of numbers, booleans or dates as (rows,) standardised values, and a mask of its filled cells."""
    features = transform_columns(table, [fitted | {"gaps": True}], text_format)  # the last feature marks empty cells
    return features[:, 0], features[:, -1] == 0


def _unit_vectors(table: Table, fitted: FittedColumn, text_format: TextFormat) -> Any:
    """Return one column as (rows, width) float32 vectors of length 1, with zeros for an empty cell."""
    from sklearn.preprocessing import normalize

    if "knots" in fitted:
        values, is_filled = _standardised_values(table, fitted, text_format)
        return normalize(_nearest_knots(values, is_filled, fitted["knots"]))
    # Two empty cells do not make their items alike, so the feature that marks them is left out.
    features = transform_columns(table, [fitted | {"gaps": False}], text_format)
    if fitted["kind"] == "vector":
        return normalize(features.toarray() if scipy.sparse.issparse(features) else features)
    return scipy.sparse.csr_array(features)  # TF-IDF vectors already have length 1


def _nearest_knots(values: np.ndarray, is_filled: np.ndarray, knots: list[float]) -> scipy.sparse.csr_array:
    """Share each of the (rows,) values between the two ascending knots around it, and return (rows, knots) shares."""
    positions = np.interp(values, knots, np.arange(len(knots)))
    shares = (1 - np.abs(positions[:, None] - np.arange(len(knots)))).clip(min=0)
    return scipy.sparse.csr_array((shares * is_filled[:, None]).astype(np.float32))
