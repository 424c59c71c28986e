"""Tables in memory: pandas, Polars, Arrow, or anything else that Arrow can take."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_ascend.data.tables.rows import Rows, sliced
from gnn_ascend.errors import InputError


@dataclass(frozen=True)
class InMemory:
    """Stands where the path of a file would."""

    name: str
    content: Any

    def __str__(self) -> str:
        return self.name

    def arrow(self) -> pa.Table:
        content = self.content
        try:
            if hasattr(content, "iloc") and content.ndim == 2:
                return _from_pandas(content)
            return pa.table(content)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(
                f"{self.name} must be a pandas, Polars or Arrow table, got {type(content).__name__} ({error})"
            ) from None


def _from_pandas(frame: Any) -> pa.Table:
    """An index counts as columns only where it has a name. A column that mixes types is taken as text."""
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame, arrays = frame.reset_index(named) if named else frame, []
    for _, column in frame.items():
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
            arrays.append(pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True))
    return pa.table(arrays, names=list(map(str, frame.columns)))


def number_type(kind: pa.DataType) -> str | None:
    """Arrow's name for a type of numbers, or None for any other."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return str(kind) if pa.types.is_integer(kind) or pa.types.is_floating(kind) else None


def id_text(value: Any) -> str:
    """An id as a file would hold it: 196, 196.0 and "196" are one. A missing one is empty."""
    if isinstance(value, float | np.floating):
        return "" if value != value else str(int(value)) if value.is_integer() else str(value)
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value).strip()


@contextmanager
def open_memory(source: InMemory) -> Iterator[Rows]:
    table = source.arrow()
    yield Rows(header_of(table.column_names), table.num_columns, lambda x: sliced(table, x, 0), "row at position")


def header_of(names: list[str]) -> list[str] | None:
    """pandas numbers the columns where there is no header."""
    return None if names == list(map(str, range(len(names)))) else names
