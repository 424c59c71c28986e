"""Parquet through DuckDB. Names of files and columns are passed as values, never as part of a query."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gnn_ascend.data.tables.memory import number_type
from gnn_ascend.data.tables.text import Rows
from gnn_ascend.errors import InputError

SUFFIXES = (".parquet", ".pq")
_OFFLINE: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


@contextmanager
def open_parquet(path: Path) -> Iterator[Rows]:
    """Every cell as text, so that the rules for text files apply."""

    def chunks() -> Iterator[tuple[Sequence[Sequence[str]], np.ndarray]]:
        count = 0
        while rows := result.fetchmany(2048):
            yield rows, count + 1 + np.arange(len(rows))
            count += len(rows)

    query = "SELECT coalesce(COLUMNS(*)::VARCHAR, '') AS '\\0' FROM read_parquet(?, hive_partitioning = false)"
    try:
        with duckdb.connect(config=_OFFLINE) as database:
            result = database.execute(query, [glob.escape(str(path.resolve()))])
            with path.open("rb") as file:
                types = list(map(number_type, pyarrow.parquet.read_schema(file).types))
            header = [str(column[0]) for column in result.description]
            yield Rows(header, len(header), chunks(), unit="row", types=types)
    except (duckdb.Error, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is not a readable Parquet file: {str(error).splitlines()[0]}") from None
