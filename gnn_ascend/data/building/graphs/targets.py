"""Read the column to predict from a table of nodes or of graphs: one class, several labels, or a number for each."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gnn_ascend.data.building.graphs.column_kinds import (
    FEW_VALUES,
    ID_SHARE,
    NO_NUMBER,
    are_lists,
    are_mostly_numbers,
    split_list_cell,
)
from gnn_ascend.data.building.graphs.vectors import VECTOR_SAMPLE, VECTOR_SEPARATOR, are_vectors
from gnn_ascend.data.labelled import UNKNOWN
from gnn_ascend.data.labels import Labels, sort_names
from gnn_ascend.data.tables import Table
from gnn_ascend.data.tables.cells import is_number, to_numbers
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

# Cells that may mean "this node has no label", if `dataset.unlabelled` does not say.
NO_LABEL = ("na", "n/a", "nan", "null", "none", "unknown", "unlabelled", "unlabeled", "?", "-1")
MULTI_HOT_VALUES = {"0": 0, "0.": 0, "0.0": 0, "false": 0, "1": 1, "1.": 1, "1.0": 1, "true": 1}
# The entries of a graph's vector of labels that mean "not measured". -1 is none of them: it often stands for false.
GAPS = ("", "na", "nan", "null", "none", "?")
MAX_LABEL_CELLS = 2**31  # nodes times labels, since a multi-label target is a dense matrix
MAX_LOGGED_CLASSES = 20

# Whole numbers are taken for class codes if they leave few gaps and each of them recurs.
CODE_RANGE_PER_CLASS = 1.05  # the range of the codes is below this many times their number
MIN_NODES_PER_CODE = 3  # at the median


class Target(NamedTuple):
    """What a model must predict for each node. These become the fields of `Nodes` that describe the target.

    Attributes:
        kind: "class" for one class to a node, "labels" for multi-label classification, or "number" for regression.
        classes: the name of each class or label. Empty for regression.
        labels: (nodes,) class indices, with -1 for an unlabelled node. With `values`, a labelled node has 0.
        values: the targets for "labels", (nodes, classes) of 0 and 1, or for "number", (nodes, 1).
    """

    kind: str
    classes: list[str]
    labels: np.ndarray
    values: np.ndarray | None = None

    @classmethod
    def unlabelled(cls, num_nodes: int) -> Target:
        """Return the target of a graph in which no node has a label."""
        return cls("class", [], np.full(num_nodes, -1))

    @classmethod
    def multi_label(cls, classes: list[str], values: np.ndarray) -> Target:
        """Return the target for (examples, classes) values of 0, 1 and `UNKNOWN`. An unknown row is unlabelled."""
        return cls("labels", classes, np.where((values == UNKNOWN).all(1), -1, 0), values)


def example_of(table: Table) -> str:
    """Return what a row of a table with labels stands for: "node" or "graph"."""
    return "node" if "node" in table.columns else "graph"


def label_types(table: Table) -> dict[str, str]:
    """Return {"label": Arrow's name for the type of the table's labels}, or {} if they are text or absent."""
    column = table.columns.get("label")
    return {"label": column.type} if column is not None and column.type else {}


def read_target(
    table: Table,
    kind: str,
    unlabelled: Collection[str] | None,
    decimal: str | None,
    trained_classes: list[str] | None = None,
) -> Target:
    """Read a node table's column "label" as a target. Without that column, every node is unlabelled.

    Args:
        kind: "class", "labels" (multi-label), "number" (regression), or "auto" to guess from the cells.
        unlabelled: the cells that mean no label, besides empty ones. None guesses them.
        decimal: for a target of numbers, the decimal mark that the user set: "point", "comma", "." or ",". With None,
            the cells decide.
        trained_classes: the classes of a trained run, which keep their indices. New classes follow them.

    Returns:
        The target's `kind`, the names of its `classes`, the (nodes,) class indices as `labels` with -1 for an
        unlabelled node, and for multi-label or regression targets the (nodes, outputs) `values`.

    Raises:
        InputError: if no node has a label, or a guess is too uncertain.
    """
    if "label" not in table.columns:
        return Target.unlabelled(len(table.lines))
    column: Labels = table.columns["label"]
    if unlabelled is None:
        unlabelled = _guess_unlabelled(table, kind, trained_classes)
    no_label = {_without_zero_decimals(cell) for cell in unlabelled}
    cells = [cell for cell in column.names if cell and _without_zero_decimals(cell) not in no_label]
    if not cells:
        raise InputError(
            f"{table.path} has no labelled {example_of(table)}: its column {table.names['label']!r} is empty"
        )

    # Each node's index in `cells`, or -1. A lookup table therefore ends with an entry for the unlabelled nodes.
    codes = column.codes_among(cells).astype(np.int64)
    counts = np.bincount(codes + 1, minlength=len(cells) + 1)
    num_unlabelled = counts[0]
    nodes_per_cell = counts[1:]

    if kind in ("auto", "labels"):
        multi_hot = _parse_with_gaps(cells) if example_of(table) == "graph" else None
        if multi_hot is None:
            multi_hot = _parse_multi_hot(table, cells)
        if multi_hot is not None:
            return _multi_hot_target(table, multi_hot, codes, trained_classes)
    if kind == "auto":
        kind = _guess_target_kind(table, cells, nodes_per_cell)
    if kind == "number":
        return _regression_target(table, cells, codes, decimal)

    names_by_cell = [split_list_cell(cell) if kind == "labels" else [cell] for cell in cells]
    classes, indices_by_cell = _number_classes(names_by_cell, trained_classes or [])
    warn_of_similar_names(classes)
    if kind != "class":
        return _multi_label_target(table, classes, indices_by_cell, codes)
    if trained_classes is None:
        _log_class_sizes(classes, nodes_per_cell, num_unlabelled, example_of(table))
    class_by_cell = [indices[0] for indices in indices_by_cell]
    return Target("class", classes, np.array([*class_by_cell, -1])[codes])


def _without_zero_decimals(cell: str) -> str:
    """Return `3` for `3.0`, which is how a column of floats writes a whole number. Other cells stay as they are."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", cell)


def _guess_unlabelled(table: Table, kind: str, trained_classes: list[str] | None) -> list[str]:
    """Return the cells, such as NA and -1, that mean no label.

    The other labels must show that those cells are not classes, by being numbers or by being a trained run's classes.
    Otherwise InputError asks the user to set `dataset.unlabelled`.
    """
    cells = [cell for cell in table.columns["label"].names if cell]
    candidates = [
        cell
        for cell in cells
        if _without_zero_decimals(cell).lower() in NO_LABEL and cell not in (trained_classes or ())
    ]
    labels = [_without_zero_decimals(cell) for cell in cells if cell not in candidates]
    if not candidates or not labels:
        return []

    labels_are_numbers = all(map(is_number, labels))
    if labels_are_numbers and not _are_codes_from_zero(labels, kind):
        candidates = [cell for cell in candidates if not is_number(cell)]  # -1 is then a value like the others
    if not candidates:
        return []
    if not labels_are_numbers and trained_classes is None:
        raise InputError(
            f"{table.path}: the label {candidates[0]!r} could be a class, or mean that a {example_of(table)} has none. "
            f'Set dataset.unlabelled="{candidates}" for none, or dataset.unlabelled="[]" for a class'
        )
    log.warning(f'the labels {candidates} are taken for none; if they are classes, set dataset.unlabelled="[]"')
    return candidates


def _are_codes_from_zero(labels: list[str], kind: str) -> bool:
    """Return whether the distinct labels are class codes 0, 1, 2..., among which -1 usually means no label."""
    if kind == "number" or "0" not in labels or len(labels) < 2 or not all(map(str.isdecimal, labels)):
        return False
    if kind != "auto":  # the user says that they are classes, so gaps do not matter
        return True
    return max(map(int, labels)) < CODE_RANGE_PER_CLASS * len(labels)


def _guess_target_kind(table: Table, cells: list[str], nodes_per_cell: np.ndarray) -> str:
    """Return "class", "labels" or "number" for these distinct cells. Raises InputError if they are ambiguous."""
    if are_lists(cells):
        return "labels"
    values = [cell for cell in cells if cell not in NO_NUMBER]
    if not are_mostly_numbers(values):
        return "class"

    integers = [int(cell) for cell in values if re.fullmatch(r"-?\d{1,18}", cell)]  # 18 digits fit in an int64
    are_all_integers = len(integers) == len(values)
    are_few = len(values) <= FEW_VALUES
    values_recur = np.median(nodes_per_cell) >= MIN_NODES_PER_CODE
    if are_all_integers:
        has_few_gaps = max(integers) - min(integers) < CODE_RANGE_PER_CLASS * len(integers)
        are_codes = min(integers) in (-1, 0, 1) and has_few_gaps and values_recur
        if are_few or are_codes:
            return "class"
    elif are_few and not all(map(is_number, values)):  # such as 1, 2, 3+
        return "class"
    if not are_few and (not are_all_integers or not values_recur):
        return "number"
    raise InputError(
        f"{table.path}: the {len(cells):,} values of {table.names['label']!r}, such as {cells[-1]!r}, could be classes "
        "or quantities; set dataset.target=class or number"
    )


def _parse_with_gaps(cells: list[str]) -> np.ndarray | None:
    """Return cells such as `[0, nan, 1]` or `0||1` as (cells, labels) of 0, 1 and `UNKNOWN`; None if none has a gap."""
    meanings = MULTI_HOT_VALUES | dict.fromkeys(GAPS, UNKNOWN)
    vectors = [re.split(r"\s*[,;|]\s*|\s+", cell.strip("[](){} ").lower()) for cell in cells]
    entries = {entry for vector in vectors for entry in vector}
    lengths = set(map(len, vectors))
    if len(lengths) > 1 or lengths == {1} or entries.isdisjoint(GAPS) or not entries <= set(meanings):
        return None
    return np.array([[meanings[entry] for entry in vector] for vector in vectors], np.int8)


def _parse_multi_hot(table: Table, cells: list[str]) -> np.ndarray | None:
    """Return cells such as `[0, 1, 1]` as a (cells, labels) array of 0 and 1, or None if they hold something else.

    Lists of numbers can also be sets of tags, but those differ in length, or hold no number twice.
    """
    vectors = [re.split(VECTOR_SEPARATOR, cell.strip("[](){} ").lower()) for cell in cells]
    entries = {entry for vector in vectors for entry in vector}
    lengths = set(map(len, vectors))
    if lengths == {1}:
        return None
    if not all(entry in MULTI_HOT_VALUES or entry in NO_LABEL or is_number(entry) for entry in entries):
        return None

    where = f"{table.path}: the column {table.names['label']!r}"
    other_entries = entries - set(MULTI_HOT_VALUES)
    if other_entries:
        if len(lengths) == 1 and are_lists(cells) and are_vectors(cells[:VECTOR_SAMPLE]):
            raise InputError(
                f"{where} has vectors with {min(other_entries)!r} in them, but a vector of labels may hold only 0 and 1"
            )
        return None
    if len(lengths) == 1:
        return np.array([[MULTI_HOT_VALUES[entry] for entry in vector] for vector in vectors], np.uint8)
    has_repeats = any(len(set(vector)) < len(vector) for vector in vectors)
    if has_repeats:
        raise InputError(f"{where} has vectors of {min(lengths):,} and of {max(lengths):,} labels; give all as many")
    return None


def _multi_hot_target(
    table: Table, multi_hot: np.ndarray, codes: np.ndarray, trained_classes: list[str] | None
) -> Target:
    """Return a multi-label target whose labels are named by their positions. `codes` has each node's row, or -1."""
    classes = [str(position) for position in range(multi_hot.shape[1])]
    if trained_classes is not None and trained_classes != classes:
        raise InputError(
            f"{table.path} has vectors of {len(classes):,} labels, "
            f"but the run was trained on {len(trained_classes):,} labels, such as {trained_classes[-1]!r}"
        )
    log.info(f"The target is a vector of {len(classes):,} labels; unlabelled {np.count_nonzero(codes < 0):,}")
    with_unlabelled = np.vstack([multi_hot, np.zeros_like(multi_hot[:1])])
    target = Target.multi_label(classes, with_unlabelled[codes])
    return target._replace(labels=np.minimum(target.labels, codes))


def _regression_target(table: Table, cells: list[str], codes: np.ndarray, decimal: str | None) -> Target:
    """Return a target of one number for each node. `codes` has each node's index in `cells`, or -1."""
    with_unlabelled = pa.array([*cells, ""])
    with table.locating_bad_cells(f"column {table.names['label']!r}"):
        column = pa.chunked_array([with_unlabelled.take(codes % len(with_unlabelled))])  # Arrow has no index -1
        values = to_numbers(column, decimal, NO_NUMBER)
    if np.isnan(values).all():
        heading = table.names["label"]
        raise InputError(f"{table.path} has no labelled {example_of(table)}: its column {heading!r} has no number")
    log.info(f"The target is a number, from {np.nanmin(values):g} to {np.nanmax(values):g}")
    return Target("number", [], np.where(np.isnan(values), -1, 0), np.nan_to_num(values)[:, None])


def _number_classes(names_by_cell: list[list[str]], trained_classes: list[str]) -> tuple[list[str], list[list[int]]]:
    """Return all classes, the trained ones first, and for each cell the indices of the classes that it names."""
    trained = set(trained_classes)
    # A run may know `True` as `true`, or `1` as `1.0`, from another kind of file.
    trained_spellings = {_without_zero_decimals(name).casefold(): name for name in trained_classes}

    def as_trained(name: str) -> str:
        if name in trained:
            return name
        return trained_spellings.get(_without_zero_decimals(name).casefold(), name)

    names_by_cell = [[as_trained(name) for name in names] for names in names_by_cell]
    new_classes = {name for names in names_by_cell for name in names} - trained
    classes = trained_classes + sort_names(new_classes)
    indices = {name: index for index, name in enumerate(classes)}
    return classes, [[indices[name] for name in names] for names in names_by_cell]


def _multi_label_target(
    table: Table, classes: list[str], indices_by_cell: list[list[int]], codes: np.ndarray
) -> Target:
    """Return a multi-label target from the labels that each distinct cell lists. `codes` has each node's cell."""
    if not 0 < len(codes) * len(classes) <= MAX_LABEL_CELLS:
        raise InputError(
            f"{table.path}: {len(classes):,} labels times {len(codes):,} nodes must be from 1 to {MAX_LABEL_CELLS:,}"
        )
    multi_hot = np.zeros((len(indices_by_cell) + 1, len(classes)), np.uint8)  # the last row is for unlabelled nodes
    for row, indices in enumerate(indices_by_cell):
        multi_hot[row, indices] = 1
    num_unlabelled = np.count_nonzero(codes < 0)
    log.info(f"The target is {len(classes):,} labels, several to a {example_of(table)}; unlabelled {num_unlabelled:,}")
    return Target("labels", classes, codes.clip(max=0), multi_hot[codes])


def _log_class_sizes(classes: list[str], nodes_per_class: np.ndarray, num_unlabelled: int, example: str) -> None:
    shown = zip(classes[:MAX_LOGGED_CLASSES], nodes_per_class, strict=False)
    listing = ", ".join(f"{name!r} {count:,}" for name, count in shown)
    if len(classes) > MAX_LOGGED_CLASSES:
        listing += ", ..."
    log.info(f"{example.capitalize()}s by class: {listing}; unlabelled {num_unlabelled:,}")
    if len(classes) == 1:
        log.warning("there is only one class, so every prediction is right")


def holds_node_names(column: Labels) -> bool:
    """Return whether a column called "label" holds a name for each node, as Gephi's does, and not classes.

    It does if it has over two distinct values, they number over 90% of its filled rows, and they are neither lists nor
    mostly numbers.
    """
    cells = [cell for cell in column.names if cell]
    if not cells or are_lists(cells) or are_mostly_numbers(cells):
        return False
    num_filled_rows = np.count_nonzero(column.codes != column.find(""))
    return bool(len(cells) > max(2, ID_SHARE * num_filled_rows))


def warn_of_similar_names(names: list[str], what: str = "labels") -> None:
    """Warn of the first two names that differ only in letter case, Unicode form or a trailing `.0`.

    Args:
        what: what the names are, in the plural, for the warning.
    """
    first_spellings: dict[str, str] = {}
    for name in names:
        normalised = unicodedata.normalize("NFKC", _without_zero_decimals(name)).casefold()
        first_spelling = first_spellings.setdefault(normalised, name)
        if first_spelling != name:
            log.warning(f"the {what} {first_spelling!r} and {name!r} are kept apart; if they are one, spell them alike")
            return
