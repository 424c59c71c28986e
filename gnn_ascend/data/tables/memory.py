"""Tables in memory: pandas, Polars, Arrow, or anything else that Arrow can take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.text import Rows
from gnn_ascend.errors import InputError

CHUNK = 2048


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


def _cells(column: pa.Array) -> list[str]:
    if pa.types.is_integer(column.type) or pa.types.is_temporal(column.type) or pa.types.is_boolean(column.type):
        column = pc.cast(column, pa.string())
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return ["|".join(map(id_text, parts or ())) for parts in column.to_pylist()]
    return list(
        map(id_text, column.to_numpy(zero_copy_only=False) if pa.types.is_floating(column.type) else column.to_pylist())
    )


@contextmanager
def open_memory(source: InMemory) -> Iterator[Rows]:
    """Every cell as text, so that the rules for text files apply."""
    table = source.arrow()

    def chunks() -> Iterator[tuple[Sequence[Sequence[str]], np.ndarray]]:
        count = 0
        for batch in table.to_batches(CHUNK):
            yield list(zip(*map(_cells, batch.columns), strict=True)), count + np.arange(len(batch))
            count += len(batch)

    numbered = table.column_names == list(map(str, range(table.num_columns)))  # as pandas does where there is no header
    types = list(map(number_type, table.schema.types))
    yield Rows(
        None if numbered else table.column_names, table.num_columns, chunks(), unit="row at position", types=types
    )
