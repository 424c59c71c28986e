"""Chunks of columns, as a DataFrame or as a file."""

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
from trainer.reporting.progress import tracking
from trainer.storage.table_file import write_table

if TYPE_CHECKING:
    import pandas as pd

Chunks = Iterator[dict[str, np.ndarray]]  # of a table's columns; there is always at least one


@cache
def _header(*names: str) -> pd.Index:
    import pandas as pd  # a command that only writes a file does without it

    return pd.Index(names)


def as_frame(chunks: Chunks) -> pd.DataFrame:
    """pandas is spared finding the types of the header and of the ids, which costs half as much as finding one list."""
    import pandas as pd

    first, *others = chunks
    columns = {name: np.concatenate([first[name], *(x[name] for x in others)]) for name in first} if others else first
    header, arrays = _header(*columns), list(columns.values())
    if (text := header.dtype) != object:  # noqa: E721  # from pandas 3 on
        arrays = [text.__from_arrow__(pa.array(x, pa.large_string())) if x.dtype == object else x for x in arrays]
    frame = pd.DataFrame(dict(enumerate(arrays)), pd.RangeIndex(len(arrays[0])), copy=False)
    frame.columns = header.view()
    return frame


def write(out: str | Path, chunks: Chunks, inputs: Iterable[str | Path | None]) -> int:
    """Return the number of rows. NaN is written as a missing value."""
    path = Path(out).expanduser()
    if path.resolve() in [Path(name).expanduser().resolve() for name in inputs if name]:
        raise InputError(f"out={out} would overwrite an input; choose another file")
    tables = (
        pa.table(
            {
                name: pa.array(x, pa.string() if x.dtype == object else None, from_pandas=True)
                for name, x in chunk.items()
            }
        )
        for chunk in chunks
    )
    first = next(tables)
    with tracking(itertools.chain([first], tables), None, "writing") as tracked:
        rows = write_table(path, first.schema, tracked)
    log.info(f"Wrote {rows:,} rows to {out}")
    return rows
