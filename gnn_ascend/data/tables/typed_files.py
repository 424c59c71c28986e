"""Files whose columns have types: Parquet, a folder of its parts, and JSON Lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from gnn_ascend.data.tables.memory import header_of
from gnn_ascend.data.tables.rows import Batch, Rows, sliced
from gnn_ascend.data.tables.text import unpacked
from gnn_ascend.errors import InputError

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")


def parquet_parts(folder: Path) -> list[Path]:
    """Less what Spark writes beside them, whose names start with `_` or `.`."""
    files = (x for x in folder.rglob("*") if x.suffix.lower() in PARQUET and x.is_file())
    return sorted(x for x in files if not any(part[0] in "._" for part in x.relative_to(folder).parts))


@contextmanager
def open_parquet(path: Path) -> Iterator[Rows]:
    """A folder such as `city=007` gives its parts a column of text."""
    import pyarrow.dataset as ds

    def batches(places: Sequence[int]) -> Iterator[Batch]:
        """A row group at a time. Arrow's own scan would read ahead without bound."""
        columns, line = {str(place): ds.field(place) for place in places}, 1
        yield from sliced(dataset.schema.empty_table(), places, line)
        for group in (group for part in dataset.get_fragments() for group in part.split_by_row_group()):
            table = group.to_table(schema=dataset.schema, columns=columns)
            yield from sliced(table, range(len(places)), line)
            line += len(table)

    files = parquet_parts(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} is a folder with no Parquet file in it; name the table's file")
    folders = files[0].relative_to(path).parts[:-1]
    keys = ds.partitioning(pa.schema((x.partition("=")[0], pa.string()) for x in folders if "=" in x), flavor="hive")
    try:
        names = [str(file.resolve() if file == path else path.resolve() / file.relative_to(path)) for file in files]
        dataset = ds.dataset(names, format="parquet", partitioning=keys, partition_base_dir=str(path.resolve()))
        yield Rows(header_of(dataset.schema.names), len(dataset.schema), batches, "row")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {str(error).splitlines()[0]}") from None


@contextmanager
def open_json_lines(path: Path) -> Iterator[Rows]:
    import pyarrow.json

    def parsed(texts: Sequence[str]) -> pa.Table:
        with unpacked(path) as file:
            options = pyarrow.json.ParseOptions(explicit_schema=pa.schema((name, pa.string()) for name in texts))
            return pyarrow.json.read_json(file, pyarrow.json.ReadOptions(use_threads=False), options)

    try:
        table = parsed([])
        if dated := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
            table = parsed(dated).select(table.column_names)  # an id that looks like a date stays as it is
    except pa.ArrowException as error:
        raise InputError(f"{path} must be JSON Lines, with an object on each line: {error}") from None
    yield Rows(table.column_names, table.num_columns, lambda places: sliced(table, places, 1), "row")
