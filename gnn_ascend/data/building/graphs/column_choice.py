"""Choose the columns of a node table that become features, leaving out ids, splits and copies of the label."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from gnn_ascend.data.building.graphs.column_kinds import KINDS, NO_NUMBER, guess_column_kind
from gnn_ascend.data.building.graphs.node_table import is_split_column
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.graphs.transform import (
    FittedColumn,
    feature_width,
    find_heading,
    fit_column,
    require_columns,
)
from gnn_ascend.data.pairs import pack
from gnn_ascend.data.schema import ColumnSchema
from gnn_ascend.data.tables import Table, TextFormat
from gnn_ascend.data.tables.cells import distinct_cells, is_number, to_numbers
from gnn_ascend.data.tables.columns import normalize_heading
from gnn_ascend.data.tables.counters import is_row_counter
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log

MAX_LOGGED_COLUMNS = 40
CODE_ENDINGS = ("", "id", "idx", "index", "code", "enc", "encoded")  # of the heading of a copy of the label

# With less evidence than this, a column could match the target by chance, and so is not taken for a leak.
MIN_NODES_PER_CLASS = 5  # labelled nodes, on average
MIN_MARKED_NODES = 3  # in a one-hot column, of each of its two values
FEW_NUMBERS = 10  # a column needs more distinct values than this to leak a regression target

# The headings, in the form of `normalize_heading`, that the versions which wrote "only_numbers" into a recipe left out.
_OLD_IGNORED_HEADINGS = re.compile(r"unnamed0|index|(train|val|valid|test)mask|(label|class)(id|idx|index|code)?")


def fit_columns(
    table: Table,
    kinds: Mapping[str, str],
    target: Target,
    train: np.ndarray,
    text_format: TextFormat,
    earlier_columns: Sequence[FittedColumn] = (),
) -> list[FittedColumn]:
    """Choose the columns of a node table that become features, fit each one's transform, and log what each became.

    Args:
        table: the node table. The candidates are its `other_columns`: all but the id, the label and the split.
        kinds: what the user says that columns hold, by heading, such as {"zip": "category"}. Other columns are guessed.
        target: what the model predicts. A column that leaks it is left out, unless `kinds` names that column.
        train: the indices of the rows to fit on.
        text_format: the settings for reading cells, such as the decimal mark and the format of dates.
        earlier_columns: the name, kind and schema of each column that an earlier run used. The table must have them.

    Returns:
        A JSON-ready dict for each chosen column, which `transform_columns` applies: its "name" and "kind", and either
        its "mean" and "scale" or its TF-IDF "terms" and "idf".
    """
    ignored = {normalize_heading(name) for name, kind in kinds.items() if kind == "ignore"}
    earlier_columns = [column for column in earlier_columns if normalize_heading(column["name"]) not in ignored]
    require_columns(table, earlier_columns)
    earlier_by_heading = {find_heading(table, column["name"]): column for column in earlier_columns}
    user_kinds = _kinds_by_heading(table, kinds)

    fitted_columns = []
    log_lines = []
    for name, column in table.other_columns.items():
        earlier = earlier_by_heading.get(name, {})
        advice = f". To say what it holds, set {_setting_for(name)} to one of {', '.join(KINDS)}"
        with table.locating_bad_cells(f"column {name!r}", advice):
            if name in user_kinds:
                kind = user_kinds[name]
            else:
                kind = _automatic_kind(table, name, earlier.get("kind"), target, text_format)
            fitted = None
            if kind not in ("ignore", "empty"):
                schema = ColumnSchema.from_json(earlier.get("schema", {}))
                fitted = fit_column(name, kind, column, train, text_format, schema)
        if fitted:
            fitted_columns.append(fitted)
        log_lines.append(_describe_column(name, kind, fitted))
    _log_columns(log_lines)
    return fitted_columns


def _setting_for(heading: str) -> str:
    return f"dataset.columns.{normalize_heading(heading) or heading}"


def _kinds_by_heading(table: Table, kinds: Mapping[str, str]) -> dict[str, str]:
    """Validate the user's kinds of columns, and return them under the table's own spelling of each heading."""
    by_heading = {}
    for name, kind in kinds.items():
        require_choice(f"dataset.columns.{name}", kind, KINDS)
        heading = find_heading(table, name)
        if heading is not None:
            by_heading[heading] = kind
        elif kind == "ignore":
            log.warning(f"{table.path} has no column {name!r} to ignore")
        else:
            raise InputError(
                f"dataset.columns names {name!r}, but the other columns of {table.path} are {list(table.other_columns)}"
            )
    return by_heading


def _automatic_kind(table: Table, name: str, earlier_kind: str | None, target: Target, text_format: TextFormat) -> str:
    """Return the kind of a column that the user said nothing about: "ignore" if it must not be a feature."""
    column = table.other_columns[name]
    if earlier_kind is not None:
        kind = earlier_kind
    elif is_named_like_label(table, name) or is_row_counter(name, column) or is_split_column(table, name):
        return "ignore"
    else:
        kind = guess_column_kind(name, column, text_format)

    if kind == "id":
        problem = "looks like an id"
    elif kind not in ("ignore", "vector") and _leaks_target(kind, column, target, text_format):
        problem = "gives the label away"
    else:
        return kind
    log.warning(f"column {name!r} {problem}, so it is left out; {_setting_for(name)}=number or category keeps it")
    return "ignore"


def is_named_like_label(table: Table, name: str) -> bool:
    """Return whether a heading, such as `label_id` or `class_encoded`, names a copy of the label."""
    stems = (normalize_heading(table.names.get("label", "label")), "label", "class")
    return normalize_heading(name) in [stem + ending for stem in stems for ending in CODE_ENDINGS]


def _leaks_target(kind: str, column: pa.ChunkedArray, target: Target, text_format: TextFormat) -> bool:
    """Return whether a column restates the target: as a code for each class, a one-hot mark, or a monotone number."""
    labelled = np.flatnonzero(target.labels >= 0)
    if target.kind == "number":
        if target.values is None or kind not in ("number", "count"):
            return False
        values = to_numbers(column, text_format.decimal, NO_NUMBER)[labelled]
        return len(np.unique(values)) > FEW_NUMBERS and _is_monotone(values, target.values[labelled, 0])

    num_classes = len(target.classes)
    if num_classes < 2 or len(labelled) < MIN_NODES_PER_CLASS * num_classes:
        return False
    _, cell_codes = distinct_cells(column)
    values, codes = np.unique(cell_codes[labelled], return_inverse=True)
    if len(values) == 2 and _marks_a_class(codes == 1, target, labelled):
        return True
    num_combinations = len(np.unique(pack(codes, target.labels[labelled])))
    is_one_to_one = len(values) == num_combinations == num_classes
    return target.kind == "class" and is_one_to_one


def _is_monotone(values: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether the (n,) values never fall, or never rise, as the (n,) targets rise."""
    for signed in (values, -values):
        by_target = signed[np.lexsort((signed, targets))]  # values with equal targets are put in order
        if (np.diff(by_target) >= 0).all():
            return True
    return False


def _marks_a_class(is_marked: np.ndarray, target: Target, labelled: np.ndarray) -> bool:
    """Return whether a mask over the `labelled` nodes, or its inverse, selects exactly one class or one label."""
    if min(is_marked.sum(), (~is_marked).sum()) < MIN_MARKED_NODES:
        return False
    labels = target.labels[labelled]
    for mask in (is_marked, ~is_marked):
        if target.values is not None:  # multi-label: compare the mask with each label's column
            matches = ((target.values[labelled] > 0) == mask[:, None]).all(0).any()
        else:
            class_of_first_marked = labels[mask.argmax()]
            matches = np.array_equal(labels == class_of_first_marked, mask)
        if matches:
            return True
    return False


def _describe_column(name: str, kind: str, fitted: FittedColumn | None) -> str:
    if fitted:
        outcome = f"{kind}, {feature_width(fitted):,} features"
    elif kind == "ignore":
        outcome = "left out"
    else:
        outcome = "left out: it has too few values that recur among the training nodes"
    one_line_name = name.replace("\n", " ")
    return f"  {one_line_name}: {outcome}"


def _log_columns(lines: list[str]) -> None:
    if not lines:
        return
    shown = lines[:MAX_LOGGED_COLUMNS]
    if len(lines) > MAX_LOGGED_COLUMNS:
        shown.append(f"  and {len(lines) - MAX_LOGGED_COLUMNS:,} more")
    log.info("\n".join(["Columns (dataset.columns.NAME=KIND changes one):", *shown]))


def fit_only_numbers(
    table: Table, ignored: Collection[str], train: np.ndarray, text_format: TextFormat
) -> list[FittedColumn]:
    """Fit the standardisation of a node table's numeric columns, and ignore all other columns.

    Old versions made features in this way. It serves to train a run of theirs again with the same features.

    Args:
        ignored: the headings of the columns to leave out.
        train: the indices of the rows to fit on.
        text_format: the settings for reading cells, of which the decimal mark is used.

    Returns:
        A JSON-ready dict for each numeric column, with its "name", "mean", "scale" and clipping "limits".
    """
    ignored_names = set(map(normalize_heading, ignored))
    fitted_columns = []
    for name, column in table.other_columns.items():
        first_cells, _ = distinct_cells(column[:50])  # as many as those versions looked at
        cells = [cell for cell in first_cells.to_pylist() if cell]
        is_mostly_numbers = 2 * sum(map(is_number, cells)) > len(cells)
        if (
            normalize_heading(name) in ignored_names
            or _OLD_IGNORED_HEADINGS.fullmatch(normalize_heading(name))
            or not is_mostly_numbers
        ):
            continue
        with table.locating_bad_cells(f"column {name!r}"):
            fitted = fit_column(name, "number", column, train, text_format, ColumnSchema())
        if fitted:
            fitted_columns.append(fitted | {"gaps": False})  # those versions had no feature for missing values
    return fitted_columns
