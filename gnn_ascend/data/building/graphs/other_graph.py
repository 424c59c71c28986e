"""Read a graph that training never saw, for inductive prediction, with the run's stored transforms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.edges import ENDS, Edges, read_edges, scaled_weights
from gnn_ascend.data.building.graphs.feature_file import apply_array_transform, read_features, require_width
from gnn_ascend.data.building.graphs.node_table import TEST, TRAIN, labelled_nodes_by_split, node_ids, read_node_splits
from gnn_ascend.data.building.graphs.targets import Target, read_target
from gnn_ascend.data.building.graphs.transform import transform_columns
from gnn_ascend.data.building.libraries.graphs import is_library_graph
from gnn_ascend.data.building.libraries.one_graph import graph_as_tables
from gnn_ascend.data.labels import Labels, numeric_id_types
from gnn_ascend.data.nodes import Nodes, row_normalised
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


def as_source(name: str, argument: Any) -> Any:
    """Wrap a table or an array in memory for the readers. A path, or None, stays as it is."""
    if argument is None or isinstance(argument, str | Path):
        return argument
    return InMemory(name, argument)


def trained_column(
    role: str,
    kind: str,
    required: bool,
    headings: Mapping[str, str],
    settings: Mapping[str, Any],
    chosen_columns: Mapping[str, str | int],
) -> Column:
    """Describe a column of a new table to the reader: the one that the user chose, or else the one that training used.

    Args:
        role, kind, required: as in `Column`.
        headings: the heading that each role had in training.
        settings: the run's settings under `dataset`.
        chosen_columns: the heading or position that the user chose for a role in the new table.
    """
    trained_heading = headings.get(role)
    trained_setting = settings.get(role)  # a heading, a position or None

    # A position holds for the new table only if the training table had no header to go by.
    was_headless = isinstance(trained_setting, int) and trained_heading == f"column {trained_setting}"
    chosen = chosen_columns.get(role, trained_setting if was_headless and required else None)
    if not trained_heading:
        trained_heading = trained_setting if isinstance(trained_setting, str) else None
    return Column(role, kind, chosen, f"columns.{role}", required, preferred=trained_heading)


def _has_training_labels(table: Table) -> bool:
    """Return whether a node table has a split, and a filled label in one of its training rows."""
    splits = read_node_splits(table)
    labels: Labels = table.columns["label"]
    return splits is not None and bool((labels.codes[splits == TRAIN] != labels.find("")).any())


def warn_of_new_classes(target: Target, trained_classes: list[str]) -> None:
    """Warn if a new table's target has classes beyond those of training, which no prediction can get right."""
    new_classes = target.classes[len(trained_classes) :]
    if new_classes:
        log.warning(
            f"{len(new_classes):,} labels, such as {new_classes[0]!r}, were not in training, and count as missed"
        )


@dataclass(frozen=True)
class OtherGraphReader:
    """A reader of graphs that a trained run has never seen. It treats their tables as the run treated its own.

    Nothing is fitted again: the features' transforms, the scale of the edge weights and the classes are those that the
    run stored. Call `read` with the new tables.

    Attributes:
        trained: the graph that the run was trained on.
        settings: the run's settings under `dataset`.
        chosen_columns: the heading or position that the user chose for a column of the new tables, by what the column
            holds, such as {"node": "id"}.
        form: the settings for reading text, such as the separator, the header and the encoding.
        ordered: whether the model depends on the order of a node's neighbours, as an LSTM aggregator does.
        propagates: whether the run propagates the labels of training nodes, so that predictions need those too.
    """

    trained: Nodes
    settings: Mapping[str, Any]
    chosen_columns: Mapping[str, str | int]
    form: TextFormat
    ordered: bool
    propagates: bool = False

    def read(self, nodes: Any, edges: Any, features: Any, labelled: bool) -> Nodes:
        """Read a new graph, with features and targets in the form that the trained model expects.

        Args:
            nodes: the node table, as a path or in memory; or a PyG or DGL graph, in the place of all three.
            edges: the edge table, as a path or in memory. With None, the graph has no edges.
            features: a (nodes, width) array or its path, if the run took its features from an array. Otherwise None.
            labelled: whether to read labels, for evaluation. The test nodes are then those of the table's own split,
                or else all that have a label.

        Raises:
            InputError: if the run cannot be applied to another graph, or the tables lack something that it needs.
        """
        if is_library_graph(nodes):
            if edges is not None or features is not None:
                raise InputError("a PyG or DGL graph has its own edges and features, so those cannot be given too")
            tables = graph_as_tables(nodes, self.settings.get("label"), None, None, links=False, symmetric=True).tables
            nodes, edges, features = (tables.get(key) for key in ("nodes", "edges", "features"))
        nodes = as_source("nodes", nodes)
        edges = as_source("edges", edges)
        features = as_source("features", features)
        self._require_applicable(nodes, features)

        table = self._read_node_table(nodes, labelled)
        graph = self._read_edges(edges, table, nodes)
        target, splits = self._read_target_and_splits(table, len(graph.ids), labelled)
        train, valid, test = labelled_nodes_by_split(splits, target.labels)

        edge_order = self._edge_order(graph)
        weights = None
        if graph.weights is not None:
            weights = scaled_weights(graph.weights, self.trained.recipe["weight"]).astype(np.float32)[edge_order]
        node_features = self._read_features(table, graph.ids, features)
        edge_types = None
        if graph.types is not None:
            edge_types = self._trained_edge_types(graph.table, graph.types)[edge_order]

        paths = [source for source in (nodes, edges, features) if isinstance(source, str | Path)]
        return Nodes(
            node_ids=graph.ids,
            classes=target.classes,
            edges=graph.pairs[edge_order],
            features=node_features,
            labels=target.labels,
            train=train,
            valid=valid,
            test=test,
            sources={str(path): "" for path in paths},  # this graph is not stored, so it needs no hashes
            id_types=numeric_id_types(node=[table.columns["node"]]),
            target=target.kind,
            values=target.values,
            weights=weights,
            relations=self.trained.relations,
            edge_types=edge_types,
        )

    def _require_applicable(self, nodes: Any, features: Any) -> None:
        """Raise InputError unless the run is inductive, and `nodes` and `features` are what it takes features from."""
        trained = self.trained
        has_edge_type_column = "edge_type" in trained.recipe.get("names", ())
        if trained.edge_types is not None and (trained.other_ids or not has_edge_type_column):
            raise InputError(
                "this run was trained on relations, so it cannot be applied to another graph; refit on that"
            )
        if trained.features is None:
            raise InputError(
                "this run learned an embedding for each of its nodes, since they had no features, so it cannot be "
                "applied to another graph. Train with features, or refit on that graph"
            )
        if nodes is None:
            raise InputError("another graph needs nodes, with their features")
        took_table_columns = "edges" in self.settings and self.settings.get("features") is None
        if took_table_columns and trained.recipe.get("only_numbers"):
            raise InputError("this run is too old to have stored how its columns became features; train it again")
        if trained.recipe.get("columns") and features is not None:
            raise InputError("this run takes its features from the node table's columns, so features cannot be given")
        if not trained.recipe.get("columns") and features is None:
            raise InputError(f"this run took {trained.features.shape[1]:,} features from an array; give features too")

    def _column(self, role: str, kind: str = "id", required: bool = True) -> Column:
        """Describe a column to the reader: the one that the user chose, or else the one that training used."""
        headings = self.trained.recipe.get("names", {})
        return trained_column(role, kind, required, headings, self.settings, self.chosen_columns)

    def _read_node_table(self, nodes: Any, labelled: bool) -> Table:
        columns = [
            self._column("node"),
            self._column("label", "text", required=labelled and self.trained.outputs > 0),
            self._column("split", "text", required=False),
        ]
        return read_table(nodes, columns, self.form, others=True)

    def _read_edges(self, edges: Any, node_table: Table, nodes: Any) -> Edges:
        columns = [self._column(role) for role in ENDS]
        if "weight" in self.trained.recipe:
            columns.append(self._column("weight", "number"))
        if self.trained.edge_types is not None:
            columns.append(self._column("edge_type"))
        if edges is None:
            log.warning("no edges are given, so each node is judged by its own features alone")
            edges = InMemory("edges", {column.role: [] for column in columns})
            columns = [replace(column, heading_or_position=position) for position, column in enumerate(columns)]
        symmetric = self.settings.get("symmetric", True)
        return read_edges(edges, columns, self.form, node_ids(node_table), nodes, symmetric, may_be_empty=True)

    def _read_target_and_splits(self, table: Table, num_nodes: int, labelled: bool) -> tuple[Target, np.ndarray]:
        """Return the nodes' targets, and each node's split. Unless the table gives a split, all nodes are tested."""
        all_test = np.full(num_nodes, TEST)
        if "label" not in table.columns or not (labelled or (self.propagates and _has_training_labels(table))):
            return Target(self.trained.target, self.trained.classes, np.full(num_nodes, -1)), all_test

        unlabelled = self.settings.get("unlabelled")
        if unlabelled:
            unlabelled = [str(label) for label in unlabelled]
        target = read_target(table, self.trained.target, unlabelled, self.form.decimal, self.trained.classes)
        warn_of_new_classes(target, self.trained.classes)
        splits = read_node_splits(table)
        return target, all_test if splits is None else splits

    def _edge_order(self, graph: Edges) -> np.ndarray | slice:
        """Return an order of the edges that does not depend on the node table's row order, if the model would notice.

        A node's neighbours then come in the order that they had in training, followed by new nodes in order of id.
        """
        if not self.ordered:
            return slice(None)
        trained_indices = {name: index for index, name in enumerate(self.trained.node_ids)}

        def sort_key(node: int) -> tuple[int, str]:
            name = graph.ids[node]
            return trained_indices.get(name, len(trained_indices)), name

        ranks = np.argsort(sorted(range(len(graph.ids)), key=sort_key))
        sources, destinations = graph.pairs.T
        return np.lexsort((ranks[sources], destinations))

    def _trained_edge_types(self, edge_table: Table, types: np.ndarray) -> np.ndarray:
        """Renumber (edges,) types from the new table's names to the run's. A type that is new is refused."""
        column = Labels(edge_table.columns["edge_type"].names, types)
        trained_types = column.codes_among(self.trained.relations)
        if trained_types.min(initial=0) < 0:
            new_type = column.name_of(int(trained_types.argmin()))
            raise InputError(f"{edge_table.path}: training saw no edge of the type {new_type!r}")
        return trained_types

    def _read_features(self, table: Table, ids: list[str], file: Any) -> Any:
        if file is None:
            features = transform_columns(table, self.trained.recipe["columns"], self.form)
        else:
            features, _ = read_features(file, ids)
            require_width(file, features, self.trained.features.shape[1])
            features = apply_array_transform(features, self.trained.recipe, file)
        if self.settings.get("normalise"):
            return row_normalised(features)
        return features
