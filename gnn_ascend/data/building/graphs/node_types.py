"""Read the relations and the further node tables of a heterogeneous graph, which has several node types."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.heterogeneous import add_relations
from gnn_ascend.data.building.graphs.node_features import NodeFeatureSettings, TableSource
from gnn_ascend.data.building.graphs.node_table import node_ids
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.graphs.transform import find_heading
from gnn_ascend.data.building.relation_files import RelationFile, read_relation, relation_sources
from gnn_ascend.data.building.relations import node_types_of
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Request, hashes
from gnn_ascend.data.tables import Column, Table, read_table
from gnn_ascend.errors import InputError, warn_of_no_effect


@dataclass(kw_only=True)
class NodeTypeSettings(NodeFeatureSettings):
    """The settings of a heterogeneous graph, which has several node types and relations between them.

    Attributes:
        node_type: the node type to predict, which `nodes`, `features` and `edges` describe. `null` takes it from the
            heading of the ids in `nodes`.
        symmetric: whether messages pass both ways along each edge; `false` keeps edges directed. A relation between two
            node types gets its reverse as another edge type.
        relations: a table of related ids for each relation, such as `{paper-author: wrote.csv}`; it needs `model=rgcn`.
            A relation is named by its two node types, with an optional verb between them, as in `user-buys-item`.
            Its value is a path, or `{path: FILE, columns: [FIRST, SECOND]}`.
        node_tables: a table for each other node type that has one, such as `{venue: venues.csv}`. Its columns become
            features, fitted on all of its rows. A node type without features gets learned embeddings.
        node_features: a `.npy` or SciPy `.npz` file for some of the types in `node_tables`, such as `{paper: x.npy}`.
            It takes the place of that table's columns, and its rows are in that table's order.
    """

    node_type: str | None = None
    symmetric: bool = True
    relations: dict[str, str | RelationFile] = field(default_factory=dict)
    node_tables: dict[str, str] = field(default_factory=dict)
    node_features: dict[str, str] = field(default_factory=dict)

    def _add_other_node_types(
        self, data: Nodes, main_table: Table | None, files: dict[str, RelationFile], request: Request
    ) -> Nodes:
        """Read the relations and the other node types' tables, and return the graph with them added.

        Args:
            data: the graph of the node type to predict. Its `recipe` and its `sources` are extended in place.
            main_table: that type's node table, if it has one.
        """
        node_types = node_types_of(files)
        main_type = self._type_to_predict(main_table, node_types)
        other_types = set(node_types) - {main_type}
        table_sources = self._sources_by_type("node_tables", request, other_types)
        array_sources = self._sources_by_type("node_features", request, other_types)
        without_table = set(array_sources) - set(table_sources)
        if without_table:
            node_type = min(without_table)
            raise InputError(
                f"dataset.node_features.{node_type} needs dataset.node_tables.{node_type}, to name its rows"
            )

        ids_by_type = {}
        id_headings = {}
        unmatched_columns = {*self.ignore, *self.columns}  # those that no table so far has
        if main_table is not None:
            ids_by_type[main_type] = data.node_ids
            id_headings[main_type] = main_table.names["node"]
            unmatched_columns = {name for name in unmatched_columns if not find_heading(main_table, name)}
        features_by_type = {}
        for node_type, source in table_sources.items():
            id_column = Column("node", setting=f"the heading {node_type}", aliases=(node_type,), preferred=node_type)
            table = read_table(source, [id_column], self, others=True)
            ids_by_type[node_type] = node_ids(table)
            id_headings[node_type] = table.names["node"]
            unmatched_columns = {name for name in unmatched_columns if not find_heading(table, name)}
            features, recipe = self._features_of_other_type(node_type, table, array_sources.get(node_type), request)
            if features is not None:
                features_by_type[node_type] = features
            data.recipe.setdefault("kinds", {})[node_type] = recipe
        unused_settings = [f"the setting for the column {name!r}" for name in sorted(unmatched_columns)]
        warn_of_no_effect(unused_settings, "since no node table has it")

        sources = relation_sources(files, request)
        relations = {name: read_relation(name, sources[name], file, self, id_headings) for name, file in files.items()}
        data.sources |= hashes(*sources.values(), *table_sources.values(), *array_sources.values())
        return add_relations(data, main_type, relations, ids_by_type, features_by_type, self.symmetric)

    def _type_to_predict(self, main_table: Table | None, node_types: list[str]) -> str:
        """Return the setting `node_type`, or else the only node type, or else the one that heads the table's ids."""
        if self.node_type:
            candidates = [self.node_type.lower()]
        elif len(node_types) == 1:
            candidates = node_types
        elif main_table is not None:
            candidates = [name for name in node_types if Column(name).matching_positions([main_table.names["node"]])]
        else:
            candidates = []
        if not candidates or candidates[0] not in node_types:
            raise InputError(f"set dataset.node_type to the kind of node to predict, one of {', '.join(node_types)}")
        return candidates[0]

    def _sources_by_type(self, setting: str, request: Request, other_types: Collection[str]) -> dict[str, Any]:
        """Return the path, or the table in memory, for each node type under "node_tables" or "node_features"."""
        in_memory = [key.removeprefix(f"{setting}.") for key in request.tables if key.startswith(f"{setting}.")]
        paths = dict.fromkeys(in_memory) | getattr(self, setting)
        for node_type in paths:
            if node_type.lower() not in other_types:
                raise InputError(
                    f"dataset.{setting}.{node_type} names none of the relations' other kinds: "
                    f"{', '.join(sorted(other_types))}"
                )
        return {
            node_type.lower(): request.table(f"{setting}.{node_type}", path or None)
            for node_type, path in paths.items()
        }

    def _features_of_other_type(
        self, node_type: str, table: Table, file: TableSource | None, request: Request
    ) -> tuple[Any, dict[str, Any]]:
        """Return the features of a node type that is not predicted, or None, and the recipe that made them."""
        num_nodes = len(table.columns["node"].codes)
        all_rows = np.arange(num_nodes)  # no node of this type is in a split, so all may be fitted on
        earlier_recipe = request.recipe.get("kinds", {}).get(node_type, {})
        recipe = {"names": table.names}
        features = self._restricted_to(table)._make_features(
            table, file, Target.unlabelled(num_nodes), all_rows, earlier_recipe, recipe, request.scratch
        )
        return features, recipe
