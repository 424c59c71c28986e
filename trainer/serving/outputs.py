"""Turn a predictor's answer, which comes in chunks of rows, into a DataFrame or a file."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.reporting.progress import track_progress
from trainer.storage.table_file import write_table

if TYPE_CHECKING:
    import pandas as pd

# A table in pieces. Each piece maps the columns' names to arrays of some rows. There is always at least one piece.
Chunks = Iterator[dict[str, np.ndarray]]


@cache
def _header(*names: str) -> pd.Index:
    import pandas as pd  # a command that only writes a file does without it

    return pd.Index(names)


def as_frame(chunks: Chunks) -> pd.DataFrame:
    """Concatenate chunks of rows, each a dict of columns, into one pandas DataFrame."""
    import pandas as pd

    first, *rest = chunks
    columns = first
    if rest:
        columns = {name: np.concatenate([first[name], *(chunk[name] for chunk in rest)]) for name in first}

    # `pd.DataFrame(columns)` would infer the types of the header and of the ids, which takes half as long as computing
    # one user's recommendations. So the header is cached, and columns of text are converted here.
    header = _header(*columns)
    arrays = list(columns.values())
    text_dtype = header.dtype
    if text_dtype != object:  # noqa: E721  # from version 3 on, pandas has a dtype of its own for text
        for position, array in enumerate(arrays):
            if array.dtype == object:
                arrays[position] = text_dtype.__from_arrow__(pa.array(array, pa.large_string()))
    frame = pd.DataFrame(dict(enumerate(arrays)), pd.RangeIndex(len(arrays[0])), copy=False)
    frame.columns = header.view()  # a view, so that a caller who names it does not change the cached header
    return frame


def masked_frame(columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a small table as a DataFrame. A masked array becomes a nullable column, so its ids keep their type."""
    import pandas as pd

    frame = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})
    for name, values in columns.items():
        if isinstance(values, np.ma.MaskedArray):
            frame[name] = frame[name].convert_dtypes().mask(np.ma.getmaskarray(values))
    return frame


def _to_arrow(chunk: dict[str, np.ndarray]) -> pa.Table:
    columns = {}
    for name, values in chunk.items():
        arrow_type = pa.string() if values.dtype == object else None
        columns[name] = pa.array(values, arrow_type, from_pandas=True)  # `from_pandas` turns NaN into null
    return pa.table(columns)


def write_chunks(out: str | Path, chunks: Chunks, inputs: Iterable[str | Path | None]) -> int:
    """Write chunks of rows to a CSV, TSV or Parquet file, and return the number of rows.

    Args:
        out: The file, whose extension decides the format.
        chunks: The rows, as dicts of columns. NaN is written as a missing value.
        inputs: The files that the command has read. InputError is raised if `out` is one of them. None is ignored.
    """
    path = Path(out).expanduser()
    if path.resolve() in [Path(name).expanduser().resolve() for name in inputs if name]:
        raise InputError(f"out={out} would overwrite an input; choose another file")
    tables = (_to_arrow(chunk) for chunk in chunks)
    first = next(tables)
    with track_progress(itertools.chain([first], tables), None, "writing") as tracked:
        num_rows = write_table(path, first.schema, tracked)
    log.info(f"Wrote {num_rows:,} rows to {out}")
    return num_rows
