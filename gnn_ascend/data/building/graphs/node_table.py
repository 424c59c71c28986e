"""Read the ids of a node table, and the split that its columns may give."""

from __future__ import annotations

import re

import numpy as np

from gnn_ascend.data.building.graphs.column_kinds import BOOLEAN_VALUES, FEW_VALUES, NO_VALUE, SAMPLED_ROWS
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables import Table
from gnn_ascend.data.tables.cells import distinct_cells, refuse_marked_cells
from gnn_ascend.data.tables.columns import normalize_heading
from gnn_ascend.errors import InputError

# A node's split, as a number.
TRAIN, VALID, TEST = range(3)
NO_SPLIT = -1

SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
}

# Both patterns match headings in the form of `normalize_heading`: lower case, without punctuation.
# The mask of one split, such as `is_train`, `in_test_set` or `val_mask`.
_MASK_HEADING = re.compile("(?:is|in)({0})(?:set|node)?|({0})(?:mask|flag|set|node)".format("|".join(SPLIT_BY_WORD)))
# One of several numbered splits, such as `fold_2`, or a mask of one, such as `train_mask_2`.
_SPARE_SPLIT_HEADING = re.compile(
    r"(cv|k)?(split|fold)s?(id|no)?\d*|(train|val|valid|test)masks?\d*|is(train|val|valid|test)\d+"
)


def node_ids(table: Table) -> list[str]:
    """Return the id in each row of a node table, in the table's order. Raises InputError for an id listed twice."""
    return ids_in_row_order(table, "node")


def ids_in_row_order(table: Table, role: str) -> list[str]:
    """Return each row's id in the column with that role, such as "graph". Raises InputError for an id listed twice."""
    nodes: Labels = table.columns[role]
    if len(nodes.names) < len(nodes.codes):
        most_repeated = np.bincount(nodes.codes).argmax()
        first_row, second_row = np.flatnonzero(nodes.codes == most_repeated)[:2]
        raise InputError(
            f"{table.where(second_row)}: the {role} {nodes.name_of(second_row)!r} is listed twice, "
            f"first on {table.unit} {table.lines[first_row]}"
        )
    return [nodes.names[code] for code in nodes.codes.tolist()]


def _mask_columns(table: Table) -> dict[str, int]:
    """Return the headings of the columns that mark a split, such as `train_mask`, each with its split."""
    splits = {}
    for name in table.other_columns:
        match = _MASK_HEADING.fullmatch(normalize_heading(name))
        if match:
            splits[name] = SPLIT_BY_WORD[match[1] or match[2]]
    if TRAIN in splits.values():
        return splits
    # Without `is_train` beside it, a column such as `is_valid` or `is_test` may be a feature.
    return {name: split for name, split in splits.items() if normalize_heading(name).endswith("mask")}


def is_split_column(table: Table, name: str) -> bool:
    """Return whether the node table's column with the heading `name` assigns nodes to splits, and so is no feature.

    It does if it is a mask such as `train_mask`, if it has a heading such as `fold_2` and at most 20 distinct values,
    or if its cells are only words such as "train" and "test", for at least two splits.
    """
    if name in _mask_columns(table):
        return True
    first_cells, _ = distinct_cells(table.other_columns[name][:SAMPLED_ROWS])
    cells = {cell.lower() for cell in first_cells.to_pylist()} - set(NO_VALUE)
    if _SPARE_SPLIT_HEADING.fullmatch(normalize_heading(name)):
        # A column such as `fold` may also be a measurement, which has many values.
        return "mask" in normalize_heading(name) or len(cells) <= FEW_VALUES
    splits = {SPLIT_BY_WORD.get(cell) for cell in cells}
    return None not in splits and len(splits) > 1


def read_node_splits(table: Table) -> np.ndarray | None:
    """Return the split that a node table gives each node, from a split column or from masks such as `train_mask`.

    Returns:
        (nodes,) with 0 for training, 1 for validation, 2 for test and -1 for no split. None if the table gives no
        split.
    """
    if "split" in table.columns:
        return _splits_from_column(table)
    return _splits_from_masks(table)


def _splits_from_column(table: Table) -> np.ndarray:
    column: Labels = table.columns["split"]
    unknown = NO_SPLIT - 1
    split_by_cell = SPLIT_BY_WORD | {"": NO_SPLIT}
    splits = np.array([split_by_cell.get(name.lower(), unknown) for name in column.names])[column.codes]
    if splits.min() == unknown:
        row = int(splits.argmin())
        raise InputError(
            f"{table.where(row)}: the split must be train, valid, test or empty, found {column.name_of(row)!r}"
        )
    return splits


def _splits_from_masks(table: Table) -> np.ndarray | None:
    masks = _mask_columns(table)
    splits = np.full(len(table.lines), NO_SPLIT)
    for name, split in masks.items():
        is_marked = _read_mask(table, name)
        is_marked_twice = is_marked & (splits != NO_SPLIT)
        if is_marked_twice.any():
            row = int(is_marked_twice.argmax())
            raise InputError(f"{table.where(row)}: {name!r} and another mask both mark this node")
        splits[is_marked] = split

    # If only one of training and test has a mask, the other gets the nodes that no mask marks.
    without_mask = {TRAIN, TEST} - set(masks.values())
    if len(without_mask) == 1:
        splits[splits == NO_SPLIT] = without_mask.pop()
    if len(masks) > 1 or {TRAIN, TEST} <= set(splits.tolist()):
        return splits
    return None  # there is no mask, or a single one that does not separate training from test


def _read_mask(table: Table, name: str) -> np.ndarray:
    """Return a column of true and false as (nodes,) booleans. An empty cell is false."""
    cells, codes = distinct_cells(table.other_columns[name])
    values = np.array([BOOLEAN_VALUES.get(cell.lower(), np.nan) if cell else 0 for cell in cells.to_pylist()])
    with table.locating_bad_cells(f"column {name!r}"):
        refuse_marked_cells(np.isnan(values), cells, codes, "{} is neither true nor false")
    return values[codes] > 0


def labelled_nodes_by_split(splits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the labelled training, validation and test nodes.

    Args:
        splits: (nodes,) with 0 for training, 1 for validation, 2 for test and -1 for no split.
        labels: (nodes,) with -1 for an unlabelled node.
    """
    train, valid, test = (np.flatnonzero((splits == split) & (labels >= 0)) for split in (TRAIN, VALID, TEST))
    return train, valid, test
