"""Fit the transforms that turn the columns of many graphs' nodes, or of their edges, into features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.column_choice import fit_columns, is_named_like_label
from gnn_ascend.data.building.graphs.column_kinds import guess_column_kind
from gnn_ascend.data.building.graphs.feature_limits import MARGIN
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.graphs.transform import FittedColumn, find_heading
from gnn_ascend.data.pairs import pack
from gnn_ascend.data.tables import Table, TextFormat
from gnn_ascend.data.tables.cells import distinct_cells


def fit_part_columns(
    table: Table,
    graph_of_row: np.ndarray,
    target: Target,
    train_graphs: np.ndarray,
    kinds: Mapping[str, str],
    form: TextFormat,
    earlier_recipe: Mapping[str, Any],
) -> list[FittedColumn]:
    """Choose the feature columns of a table of nodes or of edges, and fit them on the rows of the training graphs.

    Args:
        table: the node table or the edge table of a collection of graphs.
        graph_of_row: (rows,) the index of each row's graph.
        target: the graphs' targets, so that a column which restates them is left out.
        train_graphs: the indices of the graphs to fit on.
        kinds: what the user says that columns hold, by heading. Headings that this table lacks are passed over.
        form: the settings for reading cells, such as the decimal mark.
        earlier_recipe: in a refit, the earlier run's fitted "columns" of this table, or only what it "decided".

    Returns:
        A JSON-ready dict for each chosen column, which `transform_columns` applies.
    """
    if "columns" in earlier_recipe:
        return earlier_recipe["columns"]
    values = None if target.values is None else target.values[graph_of_row]
    row_target = target._replace(labels=target.labels[graph_of_row], values=values)
    kinds = {name: kind for name, kind in kinds.items() if find_heading(table, name)}
    decided = [*_own_label_columns(table, graph_of_row, form), *earlier_recipe.get("decided", ())]
    train_rows = np.flatnonzero(np.isin(graph_of_row, train_graphs))
    columns = fit_columns(table, kinds, row_target, train_rows, form, decided)
    return [_without_scaling_of_indicators(column) for column in columns]


def _own_label_columns(table: Table, graph_of_row: np.ndarray, form: TextFormat) -> list[FittedColumn]:
    """Return the name and kind of each column such as `label` that varies within a graph.

    Such a column labels the nodes or edges themselves, and is a feature. One that is constant within each graph is
    taken for a copy of the graph's label.
    """
    columns = []
    for name, cells in table.other_columns.items():
        if not is_named_like_label(table, name):
            continue
        _, codes = distinct_cells(cells)
        if len(np.unique(pack(graph_of_row, codes))) > len(np.unique(graph_of_row)):
            kind = guess_column_kind(name, cells, form)
            are_codes = kind in ("number", "count") and 2 * len(np.unique(codes)) < len(codes)
            columns.append({"name": name, "kind": "category" if are_codes else kind})
    return columns


def _without_scaling_of_indicators(column: FittedColumn) -> FittedColumn:
    """Return a fitted column that leaves as they are those of its numbers that range from exactly 0 to 1.

    Standardising a one-hot mark, such as that of a rare element, would turn its 1 into hundreds.
    """
    if "limits" not in column:
        return column
    lowest, highest = np.array(column["limits"])
    is_indicator = (lowest == -MARGIN) & (highest == 1 + MARGIN)  # the limits are the range, widened on both sides
    mean = np.where(is_indicator, 0.0, column["mean"])
    scale = np.where(is_indicator, 1.0, column["scale"])
    return column | {"mean": mean.tolist(), "scale": scale.tolist()}
