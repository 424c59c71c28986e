"""Read the targets of a table that has a row for each graph: from its label column, or from a column for each label."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from gnn_ascend.data.building.graphs.column_kinds import BOOLEAN_VALUES, NO_NUMBER
from gnn_ascend.data.building.graphs.targets import Target, read_target
from gnn_ascend.data.building.graphs.transform import find_heading
from gnn_ascend.data.labelled import UNKNOWN
from gnn_ascend.data.tables import Table
from gnn_ascend.data.tables.cells import distinct_cells, refuse_marked_cells
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


def read_graph_target(
    table: Table,
    num_graphs: int,
    label_columns: Sequence[str],
    kind: str,
    unlabelled: Collection[str] | None,
    decimal: str | None,
    trained_classes: list[str] | None = None,
) -> Target:
    """Return the targets of `num_graphs` graphs. Those beyond the table's rows are unlabelled.

    Args:
        table: has a row for each of the first graphs.
        label_columns: the headings of columns of true, false and empty cells, which make a multi-label target. With
            none, the table's column "label" is read.
        kind, unlabelled, decimal, trained_classes: as in `read_target`.
    """
    if label_columns:
        values = np.stack([_read_label_column(table, name, unlabelled or ()) for name in label_columns], 1)
        target = Target.multi_label(list(label_columns), values)
        log.info(f"The target is {len(label_columns):,} labels, of which {np.mean(values == UNKNOWN):.0%} are unknown")
    else:
        target = read_target(table, kind, unlabelled, decimal, trained_classes)
    num_unlisted = num_graphs - len(target.labels)
    labels = np.pad(target.labels, (0, num_unlisted), constant_values=-1)
    if target.values is None:
        return target._replace(labels=labels)
    return target._replace(labels=labels, values=np.pad(target.values, ((0, num_unlisted), (0, 0))))


def _read_label_column(table: Table, name: str, unlabelled: Collection[str]) -> np.ndarray:
    """Return a column of true and false as (rows,) int8 of 1 and 0, with `UNKNOWN` for a missing cell."""
    heading = find_heading(table, name)
    if heading is None:
        raise InputError(
            f"dataset.labels names {name!r}, but the other columns of {table.path} are {[*table.other_columns]}"
        )
    cells, codes = distinct_cells(table.other_columns[heading])
    meanings = BOOLEAN_VALUES | {cell.lower(): UNKNOWN for cell in (*NO_NUMBER, *unlabelled)}
    values = np.array([meanings.get(cell.lower(), np.nan) for cell in cells.to_pylist()])
    with table.locating_bad_cells(f"column {heading!r}", ". Each column of dataset.labels holds one label of a graph"):
        refuse_marked_cells(np.isnan(values), cells, codes, "{} is neither true nor false")
    return values.astype(np.int8)[codes]
