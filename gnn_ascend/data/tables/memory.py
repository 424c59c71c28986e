"""Read tables that are passed in memory: pandas, Polars, Arrow, or anything else that Arrow can convert."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_ascend.data.tables.rows import RowSource, slice_into_batches
from gnn_ascend.errors import InputError


@dataclass(frozen=True)
class InMemory:
    """A table in memory, which the readers accept in place of a file's path.

    Attributes:
        name: what messages call the table, such as "tables['path']".
        content: a pandas, Polars or Arrow table, or anything else that `pyarrow.table` accepts.
    """

    name: str
    content: Any

    def __str__(self) -> str:
        return self.name

    def to_arrow(self) -> pa.Table:
        """Convert the content to an Arrow table, or raise InputError if it is not a table."""
        content = self.content
        try:
            if hasattr(content, "iloc") and content.ndim == 2:  # a DataFrame, recognised without importing pandas
                return _from_pandas(content)
            return pa.table(content)
        except (TypeError, ValueError, pa.ArrowException) as error:
            raise InputError(
                f"{self.name} must be a pandas, Polars or Arrow table, got {type(content).__name__} ({error})"
            ) from None


def _from_pandas(frame: Any) -> pa.Table:
    """Convert a DataFrame to an Arrow table. Only the named levels of its index become columns."""
    named_levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    if named_levels:
        frame = frame.reset_index(named_levels)
    arrays = []
    for _, column in frame.items():
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # no one type holds its values, so they are text
            arrays.append(pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True))
    return pa.table(arrays, names=list(map(str, frame.columns)))


def number_type_name(arrow_type: pa.DataType) -> str | None:
    """Return Arrow's name for an integer or float type, such as "int64" or "double", or None for any other type.

    A dictionary (categorical) type counts as the type of its values.
    """
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
        return str(arrow_type)
    return None


def label_type_name(arrow_type: pa.DataType) -> str | None:
    """Return Arrow's name for the type of labels that are numbers or booleans, or None for text.

    Lists of labels count as the type of their elements. In lists, floats can only be marks or codes, so as integers.
    """
    if hasattr(arrow_type, "value_type") and not pa.types.is_dictionary(arrow_type):
        return "int64" if label_type_name(arrow_type.value_type) else None
    if pa.types.is_boolean(getattr(arrow_type, "value_type", arrow_type)):
        return "bool"
    return number_type_name(arrow_type)


def id_text(value: Any) -> str:
    """Convert an id to the text that a file would hold: 196, 196.0 and " 196" all give "196".

    A missing value (None, NaN, or pandas' NA or NaT) gives "".
    """
    if isinstance(value, float | np.floating):
        if value != value:  # NaN
            return ""
        return str(int(value)) if value.is_integer() else str(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    return str(value).strip()


@contextmanager
def open_memory(source: InMemory) -> Iterator[RowSource]:
    """Open a table in memory, such as a data frame, for reading. Messages number its rows from 0, as `iloc` does.

    Use it in a `with` statement. It gives a `RowSource`, which has the headings and reads columns in batches.
    """
    table = source.to_arrow()
    batches = partial(slice_into_batches, table, first_line=0)
    yield RowSource(header_or_none(table.column_names), table.num_columns, batches, unit="row at position")


def header_or_none(names: list[str]) -> list[str] | None:
    """Return the columns' names, or None if they are just "0", "1", ..., which pandas gives to unnamed columns."""
    if names == list(map(str, range(len(names)))):
        return None
    return names
