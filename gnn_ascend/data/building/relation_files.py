"""Read the files of `dataset.relations`. Each is a table of related ids, such as items and their genres."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.metapaths import relation_types
from gnn_ascend.data.source import Request
from gnn_ascend.data.tables import Column, InMemory, TextFormat, read_table
from gnn_ascend.data.tables.columns import USUAL_NAMES
from gnn_ascend.data.tables.rows import EmptyFile
from gnn_ascend.errors import InputError


@dataclass
class RelationFile:
    """Where to read one relation of `dataset.relations` from.

    Attributes:
        path: the table of related ids.
        columns: the columns of the relation's first and second node type, each by heading or by position from 0.
            If this is empty, they are found by their headings or by their order.
    """

    path: str
    columns: list[int | str] = field(default_factory=list)


def relation_files(relations: Mapping[str, str | RelationFile], request: Request) -> dict[str, RelationFile]:
    """Return where to read each relation from, by the relation's name, such as "item-genre".

    Args:
        relations: the setting `dataset.relations`: a path or a `RelationFile` (a path and two columns) for each name.
        request: may hold tables in memory, under keys such as "relations.item-genre". A relation that is given only in
            that way is in the result too, with an empty path.
    """
    files = {}
    for name, file in relations.items():
        files[name] = RelationFile(file) if isinstance(file, str) else file
    for key in request.tables:
        if key.startswith("relations."):
            files.setdefault(key.removeprefix("relations."), RelationFile(""))
    return files


def relation_paths(relations: Mapping[str, str | RelationFile]) -> list[str]:
    """Return the path of each relation in the setting `dataset.relations`."""
    return [file if isinstance(file, str) else file.path for file in relations.values()]


def relation_sources(files: Mapping[str, RelationFile], request: Request) -> dict[str, str | InMemory]:
    """Return what to read for each relation: its table in `request.tables` if there is one, or else its path."""
    return {name: request.table(f"relations.{name}", file.path or None) or "" for name, file in files.items()}


def read_relation(
    name: str, source: str | InMemory, file: RelationFile, text_format: TextFormat, id_headings: Mapping[str, str]
) -> tuple[Labels, Labels]:
    """Read a relation's table, and return its two columns of ids. An empty file gives two empty columns.

    Args:
        name: the relation's name, such as "item-genre", whose node types are in the order of the result.
        source: the path, or the table in memory.
        file: the relation's settings, which may name the two columns.
        text_format: the settings for reading text, such as the separator, the header and the encoding.
        id_headings: the heading that other tables have for the ids of a node type, such as {"item": "placeID"}.
    """
    setting = f"dataset.relations.{name}={{path:FILE,columns:[FIRST,SECOND]}}"
    if len(file.columns) not in (0, 2):
        raise InputError(f"{setting} must list two columns, got {file.columns}")
    node_types = relation_types(name)
    columns = []
    for side, node_type in enumerate(node_types):
        plurals = (f"{node_type}s", f"{node_type[:-1]}ies")
        aliases = (node_type, *plurals, *USUAL_NAMES.get(node_type, "").split(), id_headings.get(node_type, node_type))
        if node_types[0] == node_types[1]:  # only headings such as source and target can tell the two ends apart
            end = "src" if side == 0 else "dst"
            aliases = (*USUAL_NAMES[end].split(), *aliases)
        ordinal = "first" if side == 0 else "second"
        chosen_column = file.columns[side] if file.columns else None
        columns.append(Column(f"{ordinal} id ({node_type})", "text", chosen_column, setting, aliases=aliases))
    try:
        table = read_table(source, columns, text_format, by_order=True, may_be_empty=True)
    except EmptyFile:
        empty = Labels([], np.empty(0, np.int32))
        return empty, empty
    return table.columns[columns[0].role], table.columns[columns[1].role]
