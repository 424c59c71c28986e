"""The `history` of a request: users and items, and where the table has them, times and weights."""

from __future__ import annotations

import itertools
import os
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gnn_ascend.data.building.logs.weights import weight_column, weights_of
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.data.tables.reader import offers
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.serving.inputs import IdColumns, Reader, is_sequence

ROLES = ("user", "item")


class History(NamedTuple):
    ids: IdColumns
    times: np.ndarray | None
    weights: np.ndarray | None


def _optional_columns(reader: Reader, timed: bool) -> list[Column]:
    """Return the columns that a history may have beside its ids."""
    columns = [weight_column(reader.given.get("weight"), reader.trained.get("events") or {}, "columns.weight")]
    if timed:
        columns.insert(0, Column("time", "time", reader.given.get("time"), "columns.time", skips_empty=True))
    return [reader.as_in_training(column) for column in columns]


def read_history(reader: Reader, source: Any, known_items: Container[str], timed: bool) -> History:
    """Read a history from a table or a file. Rows with an empty user or time are skipped and counted.

    Times are read only for a run that is `timed`.
    """
    if isinstance(source, str | os.PathLike):
        columns = reader.in_its_format(partial(_read_file, reader, Path(source), known_items, timed)).columns
        ids = {role: np.array(columns[role].names, object)[columns[role].codes].tolist() for role in ROLES}
    else:
        ids = reader.table(source, "history", ROLES, known_items, may_lack="user")
        columns = _beside_ids(reader, source, len(ids["user"]), timed) if ids["user"] else {}
    weights = None
    if "weight" in columns:
        weights = weights_of(columns["weight"], reader.trained.get("events") or {}, "history")
    return _without_gaps(History(ids, columns.get("time"), weights))


def _read_file(reader: Reader, path: Path, known_items: Container[str], timed: bool, form: TextFormat) -> Table:
    ids = [replace(reader.column("user"), skips_empty=True), reader.column("item")]
    optional = _optional_columns(reader, timed)
    present = [column for column in optional if offers(path, [*ids, column], form, column.role, known_items)]
    return read_table(path, ids + present, form, ids=known_items, may_be_empty=True)


def _beside_ids(reader: Reader, source: Any, rows: int, timed: bool) -> dict[str, Any]:
    """Return the "time" and the "weight" of a table in memory with that many rows, as far as it has them."""
    if isinstance(source, list | tuple | np.ndarray):
        return {}
    if not (isinstance(source, Mapping) or (hasattr(source, "iloc") and source.index.names == [None])):
        arrow = InMemory("history", source).arrow()
        source = dict(zip(arrow.column_names, arrow.columns, strict=True))
    keys = list(source)
    if len(keys) <= len(ROLES):
        return {}
    table = Table(InMemory("history", None), {}, {}, np.arange(rows), "row at position")
    for column in _optional_columns(reader, timed):
        positions = column.matches(list(map(str, keys)))
        if len(positions) > 1:
            raise InputError(f"history: several columns could be the {column.role}; keep one of them")
        if not positions:
            continue
        values = source[keys[positions[0]]]
        if not is_sequence(values):  # a lone value stands in every row
            values = [values] * rows
        cells = InMemory("history", {"cells": values}).arrow().column(0)
        if len(cells) != rows:
            raise InputError("history: the columns differ in length")
        table.columns[column.role] = reader.in_its_format(partial(table.convert, column, cells))
    return table.columns


def _without_gaps(history: History) -> History:
    """Return the history without its rows that have no user or no time."""
    ids, times, weights = history
    if "" not in ids["user"] and (times is None or not np.isnan(times).any()):
        return history
    kept = np.array(ids["user"], object) != ""
    if times is not None:
        kept &= ~np.isnan(times)
    log.warning(f"history: the user or the time is empty in {np.count_nonzero(~kept):,} rows, which are skipped")
    return History(
        {role: list(itertools.compress(names, kept)) for role, names in ids.items()},
        None if times is None else times[kept],
        None if weights is None else weights[kept],
    )
