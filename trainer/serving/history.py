"""The `history` of a request: users and items, and where the table has them, times and weights."""

from __future__ import annotations

import os
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gnn_ascend.data.interactions.weights import weight_column, weights_of
from gnn_ascend.data.tables import Column, InMemory, Table, read_table
from gnn_ascend.data.tables.reader import offers
from gnn_ascend.errors import InputError
from trainer.serving.inputs import IdColumns, Reader, is_sequence

ROLES = ("user", "item")


class History(NamedTuple):
    ids: IdColumns
    times: np.ndarray | None
    weights: np.ndarray | None


def _columns(reader: Reader, timed: bool) -> list[Column]:
    """Each is found by the name that training used, or by a usual one."""
    trained, events = reader.trained, reader.trained.get("events") or {}
    time = Column("time", "time", reader.given.get("time"), "columns.time")
    wanted = [*[time] * timed, weight_column(reader.given.get("weight"), events, "columns.weight")]
    return [replace(x, preferred=name if isinstance(name := trained.get(x.role), str) else None) for x in wanted]


def read_history(reader: Reader, source: Any, known: Container[str], timed: bool) -> History:
    """Times are read only for a run that is `timed`."""
    if isinstance(source, str | os.PathLike):
        ids = [reader.column(role) for role in ROLES]

        def read(form: Any) -> Table:
            more = [x for x in _columns(reader, timed) if offers(Path(source), [*ids, x], form, x.role, known)]
            return read_table(Path(source), ids + more, form, ids=known, may_be_empty=True)

        found = reader.in_its_format(read).columns
        names = {role: np.array(found[role].names, object)[found[role].codes].tolist() for role in ROLES}
    else:
        names = reader.table(source, "history", ROLES, known)
        found = _beside_ids(reader, source, len(names["user"]), timed) if names["user"] else {}
    weights = found.get("weight")
    weights = None if weights is None else weights_of(weights, reader.trained.get("events") or {}, "history")
    return History(names, found.get("time"), weights)


def _beside_ids(reader: Reader, source: Any, rows: int, timed: bool) -> dict[str, Any]:
    if isinstance(source, list | tuple | np.ndarray):
        return {}
    if not (isinstance(source, Mapping) or (hasattr(source, "iloc") and source.index.names == [None])):
        table = InMemory("history", source).arrow()
        source = dict(zip(table.column_names, table.columns, strict=True))
    keys, found = list(source), {}
    for column in _columns(reader, timed) if len(keys) > len(ROLES) else ():
        if len(places := column.matches(list(map(str, keys)))) > 1:
            raise InputError(f"history: several columns could be the {column.role}; keep one of them")
        for cells in (source[keys[place]] for place in places):
            cells = InMemory("history", {"cells": cells if is_sequence(cells) else [cells] * rows}).arrow().column(0)
            if len(cells) != rows:
                raise InputError("history: the columns differ in length")
            place = Table(InMemory("history", None), {}, {}, np.arange(rows), "row at position")
            found[column.role] = reader.in_its_format(partial(place.converted, column.role, column.kind, cells))
    return found
