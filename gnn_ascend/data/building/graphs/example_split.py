"""Split the labelled rows of a table of nodes or of graphs into training, validation and test."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.building.graphs.node_table import labelled_nodes_by_split, read_node_splits
from gnn_ascend.data.building.graphs.targets import example_of, holds_node_names
from gnn_ascend.data.building.graphs.transform import find_heading
from gnn_ascend.data.folds import Folds
from gnn_ascend.data.source import Request
from gnn_ascend.data.splits import stratified
from gnn_ascend.data.tables import Column, Table
from gnn_ascend.data.tables.columns import normalize_heading
from gnn_ascend.errors import InputError, require_fraction
from gnn_ascend.log import log


def require_shares(train: float, valid: float, folds: Folds) -> None:
    """Raise InputError unless `dataset.train` and `dataset.valid` are shares that leave some rows for testing."""
    require_fraction({"dataset.train": train, "dataset.valid": valid})
    if not folds.num_folds() and train + valid >= 1:
        raise InputError(f"dataset.train={train} and dataset.valid={valid} leave no share for testing")


def split_column(heading_or_position: str | int | None, folds: Folds) -> Column:
    """Describe the split column to the reader: this fold's, or else the one that `dataset.split` may have chosen."""
    heading = folds.fold_column()
    if heading is not None:
        return Column("split", "text", heading, "dataset.folds")
    return Column("split", "text", heading_or_position, required=False)


def split_examples(
    table: Table, labels: np.ndarray, train: float, valid: float, folds: Folds, request: Request
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the labelled training, validation and test rows: of a fold, of the table's own split, or drawn by class.

    Args:
        table: a table of nodes or of graphs. If `folds` lists columns, this fold's has the role "split".
        labels: (rows,) class indices, with -1 for an unlabelled row.
        train, valid: the shares of the labelled rows, for a split that is drawn.
        request: gives the seed, and is told which settings have no effect.

    Raises:
        InputError: if no row is left to train on or, outside a refit, to test on. Link prediction needs neither.
    """
    example = example_of(table)
    if folds.num_folds():
        request.note_unused(["train", "split"], "beside dataset.folds")
    if isinstance(folds.folds, list):
        _drop_other_fold_columns(table, folds.folds)
    if isinstance(folds.folds, int):
        if "split" in table.columns:
            log.info(f"dataset.folds takes the place of the column {table.names['split']!r}")
        parts = folds.split_fold(labels, valid, request.random())
    elif (splits := read_node_splits(table)) is None:
        parts = stratified(labels, train, valid, request.random())
    else:
        request.note_unused(["train", "valid"], f"beside the split that the {example} table gives")
        parts = labelled_nodes_by_split(splits, labels)
    if not request.links:
        _require_labelled(parts[0], "training", table)
        if not request.whole:
            _require_labelled(parts[2], "test", table)
    return parts


def _drop_other_fold_columns(table: Table, headings: list[str]) -> None:
    """Remove the other folds' split columns, which are no features. A missing one is refused before any fold trains."""
    for name in headings:
        heading = find_heading(table, name)
        if heading is not None:
            del table.other_columns[heading]
        elif normalize_heading(name) != normalize_heading(table.names["split"]):
            raise InputError(f"{table.path} has no column {name!r} for dataset.folds")


def _require_labelled(rows: np.ndarray, split_name: str, table: Table) -> None:
    if len(rows):
        return
    example = example_of(table)
    message = f"{table.path}: the split leaves no labelled {split_name} {example}"
    if "label" in table.columns and holds_node_names(table.columns["label"]):
        message += ". Its labels look like names; set dataset.label"
        if example == "node":
            message += ", or model.objective=links"
    raise InputError(message)
