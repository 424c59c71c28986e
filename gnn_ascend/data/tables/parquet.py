"""Read a Parquet file, or a folder of Parquet parts such as Spark and Hive write."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.memory import header_or_none
from gnn_ascend.data.tables.rows import Batch, RowSource, slice_into_batches
from gnn_ascend.errors import InputError

PARQUET_NAME = re.compile(r"\.(parquet|parq|pq)(\.\w+)?$", re.IGNORECASE)  # a second suffix names the codec inside
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # Hive writes the folder `city=<this>` for rows that have no city
_NON_DATA_NAME = re.compile(
    r"^(readme|license|manifest)|\.(md|txt|json|ya?ml|crc|log|avsc)$|\$folder\$$", re.IGNORECASE
)
# Table formats whose folders also hold outdated parts, each under the glob of the log that lists its live parts.
_TRANSACTION_LOGS = {
    "_delta_log": "a Delta Lake table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
    "snapshot/snapshot-*": "a Paimon table",
    "_spark_metadata": "a Spark stream's output",
}


def _refuse_transaction_log(folder: Path) -> None:
    for pattern, table_format in _TRANSACTION_LOGS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"{folder} is {table_format}, whose folder also holds parts that were replaced or never committed. "
                "Export the table to plain Parquet, or read it with its own library and pass it in `tables`"
            )


def _is_hidden(name: str) -> bool:
    """Return whether a name is hidden, as Spark's `_SUCCESS` is. A partition such as `_day=1` is not."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _raise(error: OSError) -> None:
    raise error


def parquet_parts(folder: Path) -> list[Path]:
    """Return the sorted paths of the Parquet parts under a folder, following symbolic links.

    A part need not end in .parquet: every file counts, except hidden ones, empty ones and notes such as a README.

    Raises:
        InputError: if the folder belongs to a Delta Lake, Iceberg or similar table, or if a link is broken or leads
            to a folder twice.
    """
    # A partition, or Iceberg's `data` folder, lies inside a larger table whose log is further up.
    ancestor = folder.resolve()
    while "=" in ancestor.name or ancestor.name == "data":
        ancestor = ancestor.parent
        _refuse_transaction_log(ancestor)

    parts = []
    visited = set()
    # By default os.walk skips a folder that it cannot read, which would lose rows silently.
    for directory, subfolders, file_names in os.walk(folder, onerror=_raise, followlinks=True):
        real_directory = Path(directory).resolve()
        if real_directory in visited:
            raise InputError(
                f"{directory} leads to {real_directory} again, whose rows would count twice; remove that link"
            )
        visited.add(real_directory)
        _refuse_transaction_log(Path(directory))
        subfolders[:] = [name for name in subfolders if not _is_hidden(name)]  # os.walk enters only these
        for name in file_names:
            if _is_hidden(name):
                continue
            file = Path(directory, name)
            if not file.exists():
                raise InputError(f"{file} is a link to {file.resolve()}, which does not exist")
            if PARQUET_NAME.search(name) or (file.stat().st_size > 0 and not _NON_DATA_NAME.search(name)):
                parts.append(file)
    return sorted(parts)


def _numeric_order(part: Path) -> list[str | int]:
    """Return a key that sorts `part-2` before `part-10`. Text and numbers alternate in it, so any two keys compare."""
    pieces = re.split(r"(\d+)", part.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """Return a type that holds the values of all the types. If there is none, return text, as a CSV file would have."""
    try:
        schemas = [pa.schema([("column", arrow_type)]) for arrow_type in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def _merge_schemas(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return a schema with every column of the schemas, each in a type that holds all of its values."""
    types_by_name = defaultdict(set)
    for schema in schemas:
        for field in schema:
            types_by_name[field.name].add(field.type)
    return pa.schema({name: _common_type(types) for name, types in types_by_name.items()})


def _partition_schema(path: Path, files: Sequence[Path]) -> pa.Schema:
    """Return a text column for each key in the names of folders such as `city=007`, between `path` and the files."""
    types_by_key = {}
    for file in files:
        for folder_name in file.relative_to(path).parts[:-1]:
            if "=" in folder_name:
                types_by_key[folder_name.partition("=")[0]] = pa.string()
    return pa.schema(types_by_key)


def _open_fragments(path: Path, files: Sequence[Path], partition_schema: pa.Schema) -> list[Any]:
    """Return Arrow's handle (fragment) for each file, which also knows the values in its folders' names."""
    import pyarrow.dataset as ds

    # Only `path` is resolved. Resolving a linked part could lose the folder names that give its partition.
    base = path.resolve()
    sources = [str(base / file.relative_to(path)) for file in files]
    # Arrow cannot select a partition column that is null. So it gets a null mark that no folder's name can hold, and
    # `_read_batches` sets the nulls.
    partitioning = ds.HivePartitioning(partition_schema, null_fallback="/")
    dataset = ds.dataset(
        sources, partition_schema, format="parquet", partitioning=partitioning, partition_base_dir=str(base)
    )
    return list(dataset.get_fragments())


def _read_batches(
    fragments: Sequence[Any], schema: pa.Schema, partition_keys: Sequence[str], positions: Sequence[int]
) -> Iterator[Batch]:
    """Yield the columns at `positions`, reading one row group at a time. Arrow's own scan reads ahead without bound."""
    import pyarrow.dataset as ds

    selected_columns = {str(position): ds.field(position) for position in positions}
    next_row_number = 1
    # A source yields at least one batch, even if no file has a row group.
    yield from slice_into_batches(schema.empty_table(), positions, next_row_number)
    for fragment in fragments:
        for row_group in fragment.split_by_row_group():
            table = row_group.to_table(schema=schema, columns=selected_columns)
            for index, position in enumerate(positions):
                if schema.names[position] in partition_keys and table.column(index).type == pa.string():
                    table = table.set_column(index, str(position), _with_null_partitions(table.column(index)))
            yield from slice_into_batches(table, range(len(positions)), next_row_number)
            next_row_number += len(table)


def _with_null_partitions(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(cells, NULL_PARTITION), None, cells)


@contextmanager
def open_parquet(path: Path) -> Iterator[RowSource]:
    """Open a Parquet file, or a folder of Parquet files (parts), as one table.

    Use it in a `with` statement. It gives a `RowSource`, which has the headings and reads columns in batches.

    A subfolder such as `city=007` gives its parts a text column "city". A column whose type differs between parts gets
    a type that holds them all.

    Raises:
        InputError: if a file is not readable Parquet, also when that shows only while the caller reads.
    """
    files = [path]
    if path.is_dir():
        files = sorted(parquet_parts(path), key=_numeric_order)
    if not files:
        raise InputError(f"{path} is a folder with no Parquet file in it; name the table's file")
    partition_schema = _partition_schema(path, files)
    try:
        fragments = _open_fragments(path, files, partition_schema)
        if path.is_dir():
            schema = _merge_schemas([*(fragment.physical_schema for fragment in fragments), partition_schema])
        else:
            schema = fragments[0].physical_schema
        batches = partial(_read_batches, fragments, schema, partition_schema.names)
        yield RowSource(header_or_none(schema.names), len(schema), batches, unit="row")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {str(error).splitlines()[0]}") from None
