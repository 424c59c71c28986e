"""Read whole graphs that training never saw, with the run's stored transforms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.collection import read_collection
from gnn_ascend.data.building.graphs.graph_targets import read_graph_target
from gnn_ascend.data.building.graphs.node_table import TEST, labelled_nodes_by_split, read_node_splits
from gnn_ascend.data.building.graphs.other_graph import as_source, trained_column, warn_of_new_classes
from gnn_ascend.data.building.graphs.targets import Target
from gnn_ascend.data.building.libraries.graphs import is_graph_sequence, is_library_graph
from gnn_ascend.data.building.libraries.many_graphs import collection_as_tables
from gnn_ascend.data.graphs import Graphs
from gnn_ascend.data.tables import Column, Table, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


@dataclass(frozen=True)
class OtherGraphsReader:
    """A reader of whole graphs that a trained run has never seen. It treats their tables as the run treated its own.

    Attributes:
        trained: the graphs that the run was trained on.
        settings: the run's settings under `dataset`.
        chosen_columns: the heading or position that the user chose for a column of the new tables, by what the column
            holds, such as {"graph": "molecule"}.
        form: the settings for reading text, such as the separator, the header and the encoding.
    """

    trained: Graphs
    settings: Mapping[str, Any]
    chosen_columns: Mapping[str, str | int]
    form: TextFormat

    def read(self, graphs: Any, nodes: Any, edges: Any, labelled: bool) -> Graphs:
        """Read new graphs, with features and targets in the form that the trained model expects.

        Args:
            graphs: the table with a row for each graph, as a path or in memory, or None. It may also be a sequence of
                PyG or DGL graphs, in the place of all three tables.
            nodes, edges: the node table and the edge table, as paths or in memory. Without edges, there are none.
            labelled: whether to read labels, for evaluation. The test graphs are then those of the table's own split,
                or else all that have a label.

        Raises:
            InputError: if the tables lack something that the run needs.
        """
        recipes = self.trained.recipe.get("kinds")
        if recipes is None:
            raise InputError("this run's dataset class made its own features, so it cannot read other graphs' tables")
        if is_library_graph(graphs):
            graphs = [graphs]
        if is_graph_sequence(graphs):
            if nodes is not None or edges is not None:
                raise InputError("PyG's and DGL's graphs have their own nodes and edges, so those cannot be given too")
            tables = collection_as_tables(graphs, self.settings.get("label"), None, labelled).tables
            graphs, nodes, edges = (tables[key] for key in ("graphs", "nodes", "edges"))
        if nodes is None:
            raise InputError("other graphs need nodes: a table in which each row names its graph")
        if labelled and graphs is None:
            raise InputError("give graphs too: a table with each graph's label")
        if edges is None:
            log.warning("no edges are given, so each graph is judged by its nodes alone")

        table = None if graphs is None else self._read_graph_table(graphs, labelled)
        collection = read_collection(
            table, as_source("nodes", nodes), as_source("edges", edges), self._column, self.form
        )
        num_graphs = len(collection.graph_ids)
        target = Target(self.trained.target, self.trained.classes, np.full(num_graphs, -1))
        splits = np.full(num_graphs, TEST)
        if labelled and table is not None:
            target = self._read_target(table, num_graphs)
            own_splits = read_node_splits(table)
            if own_splits is not None:
                splits[: len(own_splits)] = own_splits
        train, valid, test = labelled_nodes_by_split(splits, target.labels)

        columns = {part: recipe["columns"] for part, recipe in recipes.items()}
        paths = [source for source in (graphs, nodes, edges) if isinstance(source, str | Path)]
        data = Graphs(
            graph_ids=collection.graph_ids,
            classes=target.classes,
            labels=target.labels,
            train=train,
            valid=valid,
            test=test,
            sources={str(path): "" for path in paths},  # these graphs are not stored, so they need no hashes
            id_types=collection.id_types,
            target=target.kind,
            values=target.values,
            **collection.arrays(columns, self.form, self.settings.get("symmetric", True)),
        )
        return data.with_sorted_edges()

    def _column(self, table: str, role: str, kind: str = "id", required: bool = True) -> Column:
        """Describe a column of the table "graphs", "nodes" or "edges": the user's choice, or the one of training."""
        recipe = self.trained.recipe["kinds"].get(table, self.trained.recipe)
        return trained_column(role, kind, required, recipe["names"], self.settings, self.chosen_columns)

    def _read_graph_table(self, graphs: Any, labelled: bool) -> Table:
        columns = [self._column("graphs", "graph")]
        if labelled:
            columns.append(self._column("graphs", "split", "text", required=False))
            if not self.settings.get("labels"):
                columns.append(self._column("graphs", "label", "text"))
        return read_table(as_source("graphs", graphs), columns, self.form, others=True)

    def _read_target(self, table: Table, num_graphs: int) -> Target:
        trained = self.trained
        unlabelled = self.settings.get("unlabelled")
        if unlabelled:
            unlabelled = [str(label) for label in unlabelled]
        label_columns = trained.classes if self.settings.get("labels") else []
        target = read_graph_target(
            table, num_graphs, label_columns, trained.target, unlabelled, self.form.decimal, trained.classes
        )
        warn_of_new_classes(target, trained.classes)
        return target
