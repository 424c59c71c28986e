"""Which columns of a node table become features, and as what."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from gnn_ascend.data.building.graphs.kinds import KINDS, NO_NUMBER, kind_of
from gnn_ascend.data.building.graphs.node_table import is_split_column
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.graphs.transform import Fitted, fit_column, named, require_columns, width_of
from gnn_ascend.data.pairs import pack
from gnn_ascend.data.schema import ColumnSchema
from gnn_ascend.data.tables import Table, TextFormat
from gnn_ascend.data.tables.cells import distinct, is_number, numbers
from gnn_ascend.data.tables.columns import plain
from gnn_ascend.data.tables.counters import is_row_counter
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log

SHOWN = 40  # columns
RARE = 3  # nodes
CODE_ENDINGS = ("", "id", "idx", "index", "code", "enc", "encoded")  # of the heading of a copy of the label
_LEFT_OUT_THEN = re.compile(r"unnamed0|index|(train|val|valid|test)mask|(label|class)(id|idx|index|code)?")


def _gives_away(kind: str, column: pa.ChunkedArray, target: Target, form: TextFormat) -> bool:
    """Whether it is the label again: a code for each class, a mark of one class, or a number in the same order."""
    rows = np.flatnonzero(target.labels >= 0)
    if target.kind == "number" and target.values is not None and kind in ("number", "count"):
        ours, theirs = numbers(column, form.decimal, NO_NUMBER)[rows], target.values[rows, 0]
        orders = (sign * ours[np.lexsort((sign * ours, theirs))] for sign in (1, -1))
        return len(np.unique(ours)) > 10 and any((np.diff(x) >= 0).all() for x in orders)
    if target.kind == "number" or len(rows) < 5 * max(2, len(target.classes)) or len(target.classes) < 2:
        return False
    codes = np.unique(distinct(column)[1][rows], return_inverse=True)[1]
    if codes.max() == 1 and _marks_a_class(codes == 1, target, rows):
        return True
    recoded = codes.max() + 1 == len(np.unique(pack(codes, target.labels[rows]))) == len(target.classes)
    return target.kind == "class" and recoded


def _marks_a_class(marks: np.ndarray, target: Target, rows: np.ndarray) -> bool:
    """As one of the label's one-hot columns does. For a very rare class that could be chance."""
    for side in (x for x in (marks, ~marks) if min(x.sum(), (~x).sum()) >= RARE):
        if target.values is not None:
            if ((target.values[rows] > 0) == side[:, None]).all(0).any():
                return True
        elif np.array_equal(target.labels[rows] == target.labels[rows[side.argmax()]], side):
            return True
    return False


def fit_only_numbers(table: Table, ignored: Collection[str], train: np.ndarray, form: TextFormat) -> list[Fitted]:
    """Fit only the columns that hold numbers, for a recipe that says "only_numbers"."""
    columns = []
    for name, column in table.others.items():
        cells = list(filter(None, distinct(column[:50])[0].to_pylist()))
        wanted = plain(name) not in map(plain, ignored) and not _LEFT_OUT_THEN.fullmatch(plain(name))
        if wanted and 2 * sum(map(is_number, cells)) > len(cells):
            with table.naming(f"column {name!r}"):
                fitted = fit_column(name, "number", column, train, form, ColumnSchema())
            columns += [fitted | {"gaps": False}] if fitted else []
    return columns


def fit_columns(
    table: Table,
    kinds: Mapping[str, str],
    target: Target,
    train: np.ndarray,
    form: TextFormat,
    decided: Sequence[Fitted] = (),
) -> list[Fitted]:
    """Choose the columns that become features, and fit each on the rows `train`. Each column's fate is logged.

    Args:
        kinds: what the user says that some columns hold, by name.
        decided: the name, kind and schema of each column that an earlier run used. The table must have them.
    """
    ignored = {plain(name) for name, kind in kinds.items() if kind == "ignore"}
    decided = [column for column in decided if plain(column["name"]) not in ignored]
    require_columns(table, decided)
    earlier = {named(table, column["name"]): column for column in decided}
    given = {}
    for name, chosen in kinds.items():
        require_choice(f"dataset.columns.{name}", chosen, KINDS)
        if named(table, name) is None and chosen != "ignore":
            raise InputError(
                f"dataset.columns names {name!r}, but the other columns of {table.path} are {list(table.others)}"
            )
        if named(table, name) is None:
            log.warning(f"{table.path} has no column {name!r} to ignore")
        given[named(table, name)] = chosen
    columns, lines, label = [], [], plain(table.names.get("label", "label"))
    copies = [stem + ending for stem in (label, "label", "class") for ending in CODE_ENDINGS]
    for name, column in table.others.items():
        setting = f"dataset.columns.{plain(name) or name}"
        with table.naming(f"column {name!r}", f". To say what it holds, set {setting} to one of {', '.join(KINDS)}"):
            if name in given:
                kind = given[name]
            elif name in earlier:
                kind = earlier[name]["kind"]
            elif plain(name) in copies or is_row_counter(name, column) or is_split_column(table, name):
                kind = "ignore"
            else:
                kind = kind_of(name, column, form)
            if kind == "id" or (
                name not in given and kind not in ("ignore", "vector") and _gives_away(kind, column, target, form)
            ):
                problem, kind = "looks like an id" if kind == "id" else "gives the label away", "ignore"
                log.warning(f"column {name!r} {problem}, so it is left out; {setting}=number or category keeps it")
            schema = ColumnSchema.from_json(earlier.get(name, {}).get("schema", {}))
            fitted = None if kind in ("ignore", "empty") else fit_column(name, kind, column, train, form, schema)
        columns += [fitted] if fitted else []
        fate = "left out" if kind == "ignore" else "left out: it has too few values that recur among the training nodes"
        lines.append(f"  {name}: ".replace("\n", " ") + (f"{kind}, {width_of(fitted):,} features" if fitted else fate))
    if lines:
        more = [f"  and {len(lines) - SHOWN:,} more"] * (len(lines) > SHOWN)
        log.info("\n".join(["Columns (dataset.columns.NAME=KIND changes one):", *lines[:SHOWN], *more]))
    return columns
