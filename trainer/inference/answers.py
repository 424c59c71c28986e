"""Chunks of columns, as a DataFrame or as a file."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gnn_ascend.errors import InputError
from trainer.inference.predictor import Chunks
from trainer.reporting.progress import log, tracking
from trainer.storage.table_file import write_table

if TYPE_CHECKING:
    import pandas as pd


@cache
def _header(*names: str) -> tuple[pd.Index, Any]:
    import pandas as pd

    return pd.Index(names), pd.StringDtype("pyarrow", np.nan)


def as_frame(chunks: Chunks) -> pd.DataFrame:
    import pandas as pd  # a command that only writes a file does without it

    first, *others = chunks
    columns = {name: np.concatenate([first[name], *(x[name] for x in others)]) for name in first} if others else first
    if pd.__version__.startswith("2."):
        return pd.DataFrame(columns, copy=False)
    from pandas.api.internals import create_dataframe_from_blocks  # DataFrame() costs as much as finding one list

    header, text = _header(*columns)
    blocks = [
        (text.__from_arrow__(pa.array(x, pa.large_string())) if x.dtype == object else x[None], np.array([place]))
        for place, x in enumerate(columns.values())
    ]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(blocks[0][0].shape[-1]), header.view())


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
