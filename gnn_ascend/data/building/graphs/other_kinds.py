"""The settings and the files of a graph with several kinds of node."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.node_features import NodeFeatures
from gnn_ascend.data.building.graphs.node_table import node_ids
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.graphs.transform import named
from gnn_ascend.data.building.graphs.typed import with_relations
from gnn_ascend.data.building.relation_files import RelationFile, read_relation
from gnn_ascend.data.metapaths import relation_types
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Request, hashes
from gnn_ascend.data.tables import Column, Table, read_table
from gnn_ascend.errors import InputError, no_effect


def kinds_in(relations: Collection[str]) -> list[str]:
    return list(dict.fromkeys(kind for name in relations for kind in relation_types(name)))


@dataclass(kw_only=True)
class OtherKinds(NodeFeatures):
    node_type: str | None = None
    symmetric: bool = True
    relations: dict[str, str | RelationFile] = field(default_factory=dict)
    node_tables: dict[str, str] = field(default_factory=dict)
    node_features: dict[str, str] = field(default_factory=dict)

    def _main_kind(self, table: Table | None, kinds: list[str]) -> str:
        named_kinds = [kind for kind in kinds if table and Column(kind).matches([table.names["node"]])]
        main = self.node_type or next((kind for kind in kinds if kind in named_kinds or len(kinds) == 1), "")
        if main.lower() not in kinds:
            raise InputError(f"set dataset.node_type to the kind of node to predict, one of {', '.join(kinds)}")
        return main.lower()

    def _with_other_kinds(
        self, data: Nodes, table: Table | None, files: dict[str, RelationFile], request: Request
    ) -> Nodes:
        """Their features are fitted on all of their rows, since none has a label."""
        main = self._main_kind(table, kinds := kinds_in(files))
        tables, arrays = (self._by_kind(key, request, set(kinds) - {main}) for key in ("node_tables", "node_features"))
        if lacking := set(arrays) - set(tables):
            raise InputError(
                f"dataset.node_features.{min(lacking)} needs dataset.node_tables.{min(lacking)}, to name its rows"
            )
        listed, headings = ({main: data.node_ids}, {main: table.names["node"]}) if table else ({}, {})
        features: dict[str, Any] = {}
        unmet = {name for name in (*self.ignore, *self.columns) if not (table and named(table, name))}
        for kind, source in tables.items():
            node = Column("node", setting=f"the heading {kind}", aliases=(kind,), preferred=kind)
            other = read_table(source, [node], self, others=True)
            listed[kind], headings[kind] = node_ids(other), other.names["node"]
            unmet = {name for name in unmet if not named(other, name)}
            earlier, recipe = request.recipe.get("kinds", {}).get(kind, {}), {"names": other.names}
            target, rows = Target("class", [], np.full(len(listed[kind]), -1)), np.arange(len(listed[kind]))
            found = self._about(other)._features(
                other, arrays.get(kind), target, rows, earlier, recipe, request.scratch
            )
            features |= {} if found is None else {kind: found}
            data.recipe.setdefault("kinds", {})[kind] = recipe
        no_effect([f"the setting for the column {name!r}" for name in sorted(unmet)], "since no node table has it")
        sources = {name: request.table(f"relations.{name}", file.path or None) or "" for name, file in files.items()}
        relations = {name: read_relation(name, sources[name], file, self, headings) for name, file in files.items()}
        data.sources |= hashes(*sources.values(), *tables.values(), *arrays.values())
        return with_relations(data, main, relations, listed, features, self.symmetric)

    def _by_kind(self, key: str, request: Request, kinds: Collection[str]) -> dict[str, Any]:
        in_memory = (name.partition(".")[2] for name in request.tables if name.startswith(f"{key}."))
        paths = dict.fromkeys(in_memory) | getattr(self, key)
        if wrong := [kind for kind in paths if kind.lower() not in kinds]:
            raise InputError(
                f"dataset.{key}.{wrong[0]} names none of the relations' other kinds: {', '.join(sorted(kinds))}"
            )
        return {kind.lower(): request.table(f"{key}.{kind}", path or None) for kind, path in paths.items()}
