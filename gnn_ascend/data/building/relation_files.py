"""`dataset.relations`: a table of related ids for each relation, in a log or in a graph."""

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
    path: str
    columns: list[int | str] = field(default_factory=list)  # of its two types


def relation_files(relations: Mapping[str, str | RelationFile], request: Request) -> dict[str, RelationFile]:
    """With those that come as tables."""
    files = {name: RelationFile(x) if isinstance(x, str) else x for name, x in relations.items()}
    in_memory = [key.removeprefix("relations.") for key in request.tables if key.startswith("relations.")]
    return files | {name: RelationFile("") for name in in_memory if name not in files}


def read_relation(
    name: str, source: str | InMemory, file: RelationFile, form: TextFormat, known: Mapping[str, str]
) -> tuple[Labels, Labels]:
    """`known` has what other tables call the column of a type."""
    setting = f"dataset.relations.{name}={{path:FILE,columns:[FIRST,SECOND]}}"
    if len(file.columns) not in (0, 2):
        raise InputError(f"{setting} must list two columns, got {file.columns}")
    columns = []
    kinds = relation_types(name)
    for side, kind in enumerate(kinds):
        aliases = (kind, f"{kind}s", f"{kind[:-1]}ies", *USUAL_NAMES.get(kind, "").split(), known.get(kind, kind))
        if kinds[0] == kinds[1]:  # only headings such as source and target can tell its ends apart
            aliases = tuple(USUAL_NAMES[("src", "dst")[side]].split()) + aliases
        given = file.columns[side] if file.columns else None
        columns.append(Column(f"{('first', 'second')[side]} id ({kind})", "text", given, setting, aliases=aliases))
    try:
        table = read_table(source, columns, form, by_order=True, may_be_empty=True)
    except EmptyFile:
        nothing = Labels([], np.empty(0, np.int32))
        return nothing, nothing
    return table.columns[columns[0].role], table.columns[columns[1].role]
