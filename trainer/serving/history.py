"""Read the `history` of a request: interactions that training did not see, such as a new user's clicks."""

from __future__ import annotations

import itertools
import os
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gnn_ascend.data.building.logs.weights import interaction_weights, weight_column
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.data.tables.reader import has_recognised_column
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.serving.inputs import IdColumns, Reader, is_sequence, row_texts

ROLES = ("user", "item")


class History(NamedTuple):
    """The interactions that a caller passed as `history`, one for each row of the table.

    Attributes:
        ids: Each row's id as text, under "user" and under "item".
        times: (rows,) each row's time, or None if the table has no times or the run does not use them.
        weights: (rows,) each row's weight, or None if the table has no weights.
        ratings: (rows,) each row's rating, or None unless ratings were asked for.
    """

    ids: IdColumns
    times: np.ndarray | None
    weights: np.ndarray | None
    ratings: np.ndarray | None


def read_history(
    reader: Reader, source: Any, known_items: Container[str], timed: bool, rated: bool = False, where: str = "history"
) -> History:
    """Read a request's user-item interactions. Rows with an empty user or time are skipped, with a warning.

    Args:
        reader: Finds the columns and parses them as training did.
        source: A table in memory, a list of (user, item) rows, or the path of a file.
        known_items: The run's item ids. A file's first row is no header if it holds one of them.
        timed: Whether the run uses times. If not, a column of times is ignored.
        rated: Whether the table must have ratings. If not, a column of ratings is ignored.
        where: The name of the caller's argument, for messages.
    """
    wanted = _optional_columns(reader, timed, rated)
    if isinstance(source, str | os.PathLike):
        columns = reader.read_with_format(partial(_read_file, reader, Path(source), known_items, wanted)).columns
        ids = {role: row_texts(columns[role]) for role in ROLES}
    else:
        ids = reader.read_id_columns(source, where, ROLES, known_items, may_lack="user")
        num_rows = len(ids["user"])
        columns = _read_optional_columns(reader, source, where, num_rows, wanted) if num_rows else {}
    weights = None
    if "weight" in columns:
        weights = interaction_weights(columns["weight"], _event_weights(reader), where)
    if rated and "rating" not in columns and ids["user"]:
        raise InputError(f"{where} needs a column of ratings, as the run's own data has")
    return _drop_incomplete_rows(History(ids, columns.get("time"), weights, columns.get("rating")), where)


def _event_weights(reader: Reader) -> Any:
    """Return the run's `dataset.events`: the weight of each named event, such as "view" or "buy"."""
    return reader.dataset_settings.get("events") or {}


def _optional_columns(reader: Reader, timed: bool, rated: bool) -> list[Column]:
    """Return the columns that a history may have beside its ids."""
    columns = [weight_column(reader.named_columns.get("weight"), _event_weights(reader), "columns.weight")]
    if timed:
        columns.insert(0, Column("time", "time", reader.named_columns.get("time"), "columns.time", skips_empty=True))
    if rated:
        columns.append(Column("rating", "number"))
    return [reader.as_in_training(column) for column in columns]


def _read_file(
    reader: Reader, path: Path, known_items: Container[str], wanted: list[Column], form: TextFormat
) -> Table:
    """Read a file's users and items, and those of the `wanted` columns that it has."""
    id_columns = [replace(reader.column("user"), skips_empty=True), reader.column("item")]
    columns = list(id_columns)
    for column in wanted:
        if has_recognised_column(path, [*id_columns, column], form, column.role, known_items):
            columns.append(column)
    return read_table(path, columns, form, ids=known_items, may_be_empty=True)


def _read_optional_columns(
    reader: Reader, source: Any, where: str, num_rows: int, wanted: list[Column]
) -> dict[str, Any]:
    """Return the `wanted` columns of a table in memory, such as "time", parsed, as far as the table has them."""
    if isinstance(source, list | tuple | np.ndarray):  # a list of rows holds only users and items
        return {}
    is_plain_dataframe = hasattr(source, "iloc") and source.index.names == [None]
    if not (isinstance(source, Mapping) or is_plain_dataframe):
        arrow = InMemory(where, source).to_arrow()
        source = dict(zip(arrow.column_names, arrow.columns, strict=True))
    headings = list(source)
    if len(headings) <= len(ROLES):
        return {}
    table = Table(InMemory(where, None), {}, {}, np.arange(num_rows), "row at position")
    for column in wanted:
        positions = column.matching_positions(list(map(str, headings)))
        if len(positions) > 1:
            raise InputError(f"{where}: several columns could be the {column.role}; keep one of them")
        if not positions:
            continue
        values = source[headings[positions[0]]]
        if not is_sequence(values):  # a single value applies to every row
            values = [values] * num_rows
        cells = InMemory(where, {"cells": values}).to_arrow().column(0)
        if len(cells) != num_rows:
            raise InputError(f"{where}: the columns differ in length")
        table.columns[column.role] = reader.read_with_format(partial(table.convert, column, cells))
    return table.columns


def _drop_incomplete_rows(history: History, where: str) -> History:
    """Return the history without its rows that have no user or no time."""
    ids, times, *_ = history
    if "" not in ids["user"] and (times is None or not np.isnan(times).any()):
        return history
    is_complete = np.array(ids["user"], object) != ""
    if times is not None:
        is_complete &= ~np.isnan(times)
    num_skipped = np.count_nonzero(~is_complete)
    log.warning(f"{where}: the user or the time is empty in {num_skipped:,} rows, which are skipped")
    complete_ids = {role: list(itertools.compress(names, is_complete)) for role, names in ids.items()}
    return History(complete_ids, *(None if column is None else column[is_complete] for column in history[1:]))
