"""A node table's ids, and the split that it gives."""

from __future__ import annotations

import re

import numpy as np

from gnn_ascend.data.building.graphs.kinds import FEW, NO_VALUE, SAMPLE, TRUTH
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.tables import Table
from gnn_ascend.data.tables.cells import distinct, refuse_any
from gnn_ascend.data.tables.columns import plain
from gnn_ascend.errors import InputError

PARTS = {"train": 0, "training": 0, "valid": 1, "val": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2, "": -1}
_MASK = re.compile("(?:is|in)({0})(?:set|node)?|({0})(?:mask|flag|set|node)".format("|".join(filter(None, PARTS))))
# In the form of `plain`: one of several numbered splits, such as fold_2, or a mask of one, such as train_mask_2.
_SPARE_SPLIT = re.compile(
    r"(cv|k)?(split|fold)s?(id|no)?\d*|(train|val|valid|test)masks?\d*|is(train|val|valid|test)\d+"
)


def node_ids(table: Table) -> list[str]:
    """In the table's order, which is that of the features."""
    nodes: Labels = table.columns["node"]
    if len(nodes.names) < len(nodes.codes):
        first, again = np.flatnonzero(nodes.codes == np.bincount(nodes.codes).argmax())[:2]
        raise InputError(
            f"{table.where(again)}: the node {nodes.name_of(again)!r} is listed twice, "
            f"first on {table.unit} {table.lines[first]}"
        )
    return [nodes.names[code] for code in nodes.codes.tolist()]


def mask_columns(table: Table) -> dict[str, int]:
    """Each with the part that it marks. Alone, `is_valid` or `is_test` may be a feature, but not beside `is_train`."""
    found = {name: x for name in table.others if (x := _MASK.fullmatch(plain(name)))}
    places = {name: PARTS[x[1] or x[2]] for name, x in found.items()}
    return {name: place for name, place in places.items() if 0 in places.values() or found[name][0].endswith("mask")}


def is_split_column(table: Table, name: str) -> bool:
    """Return whether one of the table's other columns holds a split, by its heading or by its cells."""
    if name in mask_columns(table):
        return True
    cells = {cell.lower() for cell in distinct(table.others[name][:SAMPLE])[0].to_pylist()} - set(NO_VALUE)
    if _SPARE_SPLIT.fullmatch(plain(name)):
        # A column such as `fold` may also be a measurement, which has many values.
        return "mask" in plain(name) or len(cells) <= FEW
    parts = {PARTS.get(cell) for cell in cells}
    return None not in parts and len(parts) > 1


def given_places(table: Table) -> np.ndarray | None:
    """0, 1 or 2 for training, validation and test, or -1: from a split column, or from masks such as `train_mask`."""
    if "split" in table.columns:
        column: Labels = table.columns["split"]
        places = np.array([PARTS.get(name.lower(), -2) for name in column.names])[column.codes]
        if places.min() == -2:
            row = int(places.argmin())
            raise InputError(
                f"{table.where(row)}: the split must be train, valid, test or empty, found {column.name_of(row)!r}"
            )
        return places
    masks = mask_columns(table)
    places = np.full(len(table.lines), -1)
    for name, place in masks.items():
        cells, codes = distinct(table.others[name])
        values = np.array([TRUTH.get(cell.lower(), np.nan) if cell else 0 for cell in cells.to_pylist()])
        with table.naming(f"column {name!r}"):
            refuse_any(np.isnan(values), cells, codes, "{} is neither true nor false")
        if (twice := (values[codes] > 0) & (places >= 0)).any():
            raise InputError(f"{table.where(int(twice.argmax()))}: {name!r} and another mask both mark this node")
        places[values[codes] > 0] = place
    if len(absent := {0, 2} - set(masks.values())) == 1:  # the nodes that no mask marks
        places[places < 0] = absent.pop()
    return places if {0, 2} <= set(places.tolist()) or len(masks) > 1 else None
