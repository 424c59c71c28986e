"""A Parquet file, or a folder of its parts."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gnn_ascend.data.tables.memory import header_of
from gnn_ascend.data.tables.rows import Batch, Rows, sliced
from gnn_ascend.errors import InputError

PARQUET = re.compile(r"\.(parquet|parq|pq)(\.\w+)?$", re.IGNORECASE)  # a second suffix names the codec inside
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # the value in the name of a folder whose rows have none
_NOTES = re.compile(r"^(readme|license|manifest)|\.(md|txt|json|ya?ml|crc|log|avsc)$|\$folder\$$", re.IGNORECASE)
# What a table format keeps in its folder, to say which of the parts there are live.
_LOGS = {
    "_delta_log": "a Delta Lake table", ".hoodie": "a Hudi table", "metadata/*.metadata.json": "an Iceberg table",
    "snapshot/snapshot-*": "a Paimon table", "_spark_metadata": "a Spark stream's output",
}  # fmt: skip


def _require_no_log(folder: Path) -> None:
    for pattern, kind in _LOGS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"{folder} is {kind}, whose folder also holds parts that were replaced or never committed. "
                "Export the table to plain Parquet, or read it with its own library and pass it in `tables`"
            )


def _is_hidden(name: str) -> bool:
    """As what Spark writes beside the parts."""
    return name[0] == "." or (name[0] == "_" and "=" not in name)


def parquet_parts(folder: Path) -> list[Path]:
    """Every file in it but hidden ones and notes. Links are followed."""

    def fail(error: OSError) -> None:
        raise error

    parts, seen, above = [], set(), folder.resolve()
    while "=" in above.name or above.name == "data":  # a part of a larger table
        _require_no_log(above := above.parent)
    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(place).resolve()) in seen:
            raise InputError(f"{place} leads to {real} again, whose rows would count twice; remove that link")
        seen.add(real)
        _require_no_log(Path(place))
        folders[:] = [name for name in folders if not _is_hidden(name)]
        for file in (Path(place, name) for name in names if not _is_hidden(name)):
            if not file.exists():
                raise InputError(f"{file} is a link to {file.resolve()}, which does not exist")
            if PARQUET.search(file.name) or (file.stat().st_size and not _NOTES.search(file.name)):
                parts.append(file)
    return sorted(parts)


def _numeric_order(part: Path) -> list[str | int]:
    """Return a key that sorts `part-2` before `part-10`. Text and numbers alternate in it, so any two compare."""
    pieces = re.split(r"(\d+)", part.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """One that holds the values of all. Where there is none they are text, as they would be in a CSV file."""
    with suppress(pa.ArrowException):
        schemas = [pa.schema([("column", kind)]) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return pa.string()


@contextmanager
def open_parquet(path: Path) -> Iterator[Rows]:
    """A folder such as `city=007` gives its parts a column of text."""
    import pyarrow.dataset as ds

    def batches(places: Sequence[int]) -> Iterator[Batch]:
        """A row group at a time. Arrow's own scan would read ahead without bound."""
        columns, line = {str(place): ds.field(place) for place in places}, 1
        yield from sliced(schema.empty_table(), places, line)
        for group in (group for part in parts for group in part.split_by_row_group()):
            table = group.to_table(schema=schema, columns=columns)
            for index, place in enumerate(places):
                if schema.names[place] in keys.names and table.column(index).type == pa.string():
                    cells = table.column(index)
                    table = table.set_column(
                        index, str(place), pc.if_else(pc.equal(cells, NULL_PARTITION), None, cells)
                    )
            yield from sliced(table, range(len(places)), line)
            line += len(table)

    files = sorted(parquet_parts(path), key=_numeric_order) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} is a folder with no Parquet file in it; name the table's file")
    folders = (name for file in files for name in file.relative_to(path).parts[:-1] if "=" in name)
    keys = pa.schema(dict.fromkeys((name.partition("=")[0] for name in folders), pa.string()))
    try:
        names = [str(file.resolve() if file == path else path.resolve() / file.relative_to(path)) for file in files]
        # Arrow cannot project a partition that is null, so it gets a mark that no folder has, and `batches` sets nulls.
        partitioning = ds.HivePartitioning(keys, null_fallback="/")
        base = str(path.resolve())
        parts = list(ds.dataset(names, keys, "parquet", None, partitioning, base).get_fragments())
        schema, types = parts[0].physical_schema, defaultdict(set)
        if path.is_dir():
            for field in (field for fields in (*(part.physical_schema for part in parts), keys) for field in fields):
                types[field.name].add(field.type)
            schema = pa.schema({name: _common_type(kinds) for name, kinds in types.items()})
        yield Rows(header_of(schema.names), len(schema), batches, "row")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {str(error).splitlines()[0]}") from None
