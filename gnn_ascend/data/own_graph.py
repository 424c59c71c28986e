"""Load a user's own graph from an edge table, a node table and features: `dataset=graph`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.edges import ENDS, read_edges, scaled_weights
from gnn_ascend.data.building.graphs.example_split import require_shares, split_column, split_examples
from gnn_ascend.data.building.graphs.given_links import link_split_column, read_negatives, split_as_given
from gnn_ascend.data.building.graphs.heterogeneous import DEFAULT_EDGE_TYPE
from gnn_ascend.data.building.graphs.node_features import TableSource
from gnn_ascend.data.building.graphs.node_table import node_ids
from gnn_ascend.data.building.graphs.node_types import NodeTypeSettings
from gnn_ascend.data.building.graphs.targets import Target, holds_node_names, label_types, read_target
from gnn_ascend.data.building.libraries.one_graph import graph_as_tables
from gnn_ascend.data.building.relation_files import relation_files, relation_paths
from gnn_ascend.data.building.relations import node_types_of
from gnn_ascend.data.folds import Folds
from gnn_ascend.data.labelled import TARGETS
from gnn_ascend.data.labels import Labels, numeric_id_types, sort_names
from gnn_ascend.data.links import LinkShares
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.data.tables import Column, Table, read_table
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log, printed


@cacheable
@dataclass
class OwnGraph(Folds, LinkShares, NodeTypeSettings):
    """The source behind `dataset=graph`: a user's own tables of edges and nodes, for node or link prediction.

    The base classes have the settings of features, of node types, of held-out links, of folds and of the files' format.

    Attributes:
        edges: the table of edges, with a source and a destination in each row. Repeated edges are merged.
        nodes: the table of nodes, with their ids, their labels and any feature columns. A node with an empty label
            passes messages and is not scored. `model.objective=links` needs no node table.
        features: a `.npy` or SciPy `.npz` file with a row for each node, in the node table's order. `null` takes the
            node table's other columns; with none, nodes get learned embeddings.
        src: the column of source ids in `edges`, by heading or by position from 0. `null` finds a usual heading.
        dst: the column of destination ids in `edges`, by heading or by position from 0. `null` finds a usual heading.
        node: the column of ids in `nodes`, by heading or by position from 0. `null` finds a usual heading.
        label: the column to predict in `nodes`, by heading or by position from 0. `null` finds a usual heading.
        split: the column of `nodes` that says `train`, `valid` or `test`, by heading or by position from 0. `null`
            finds such a column, or masks such as `train_mask`; without any, the split is seeded and stratified.
        train: the share of the labelled nodes that trains, if the node table gives no split.
        valid: the share of the labelled nodes that validates, if the node table gives no split. What `train` and
            `valid` leave is the test split, so their sum must be below 1.
        unlabelled: the labels that mean no label, such as `[NA, -1]`, or `[]` for none. With `null`, `NA`, `?`,
            `unknown` and their like mean no label among numbers, and so does `-1` among codes from 0; among names
            they stop the run.
        target: what the column `label` holds: `class` for one class to a node, `labels` for multi-label
            classification, `number` for regression, or `auto` to guess from its cells.
        weight: the column of edge weights in `edges`, by heading or by position from 0. The weights of a repeated edge
            add up, and all are scaled to a mean of 1. `null` leaves edges unweighted.
        edge_type: the column of `edges` with each edge's type, by heading or by position from 0, for `model=rgcn`.
            It may have up to 4,096 types.
        link_split: under `model.objective=links`, the column of `edges` that says `train`, `valid` or `test`, by
            heading or by position from 0. `null` finds the heading `split`; without it, the split is random.
        negatives: under `model.objective=links`, a table of unlinked pairs to test the held-out links against. It may
            have a column `split`. `null` draws them at random.
    """

    edges: str | None = None
    nodes: str | None = None
    features: str | None = None
    src: int | str | None = None
    dst: int | str | None = None
    node: int | str | None = None
    label: int | str | None = None
    split: int | str | None = None
    train: float = 0.6
    valid: float = 0.2
    unlabelled: list[str] | None = None
    _: KW_ONLY
    target: str = "auto"
    weight: int | str | None = None
    edge_type: int | str | None = None
    link_split: int | str | None = None
    negatives: str | None = None

    def load(self, request: Request) -> Nodes:
        """Read the user's tables, and return the graph with its features, its targets and its split of the nodes.

        Args:
            request: gives the task, which must be "classification", the seed of the split, and any tables that were
                passed in memory in place of files. Under "graph" it may have a PyG or DGL graph.
        """
        request.require("graph", "classification")
        if "graph" in request.tables:
            return self._load_library_graph(request)
        edge_source = request.table("edges", self.edges)
        node_source = request.table("nodes", self.nodes)
        feature_source = request.table("features", self.features)
        relations = relation_files(self.relations, request)
        self._check_settings(request, has_relations=bool(relations))

        table = None
        edge_table = None
        data = _empty_graph()
        if node_source is not None:
            table = self._read_node_table(node_source, request, relations)
            data.node_ids = node_ids(table)
            data.id_types = numeric_id_types(node=[table.columns["node"]])
            data.recipe["names"] = dict(table.names)
        if edge_source is not None:
            edge_table = self._add_edges(data, edge_source, node_source, request, has_relations=bool(relations))
        data.labels = np.full(len(data.node_ids), -1)

        if table is not None:
            target = self._add_target_and_split(data, table, request)
            # Beside relations, `ignore` and `columns` may also name the columns of other node types' tables.
            settings = self._restricted_to(table) if relations else self
            data.features = settings._make_features(
                table, feature_source, target, _rows_to_fit(data, request), request.recipe, data.recipe, request.scratch
            )
        data.sources = hashes(edge_source, node_source, feature_source)
        if relations:
            data = self._add_other_node_types(data, table, relations, request)
        self._note_unused(request, data, table, has_relations=bool(relations))
        if request.links:
            return self._with_given_links(data, edge_table, request)
        return data

    def _load_library_graph(self, request: Request) -> Nodes:
        """Load a PyG or DGL graph, by way of the tables that would hold it."""
        if self._is_given("nodes", request) or self._is_given("edges", request):
            raise InputError("a PyG or DGL graph has its own nodes and edges, so those cannot be given too")
        others = dict(request.tables)
        graph = others.pop("graph")
        index_split = others.pop("split", None)
        request.taken.update(("graph", "split"))
        request.note_unused(["node", "src", "dst"], "on a PyG or DGL graph")
        converted = graph_as_tables(graph, self.label, self.node_type, index_split, request.links, self.symmetric)

        headings = converted.tables["nodes"].column_names
        if "label" not in headings and (self.label is not None or not request.links):
            name = self.label if isinstance(self.label, str) else "y or label"
            raise InputError(
                f"tables['graph'] has no attribute {name} for its nodes; set dataset.label to their labels"
            )
        split = self.split
        if split is None and "split_0" in headings and self.folds is None:
            split = "split_0"
            log.info("The masks have several splits, and the first is used; dataset.folds=[split_0,split_1] takes more")
        target = converted.target if self.target == "auto" else self.target
        node_type = converted.node_type or self.node_type
        source = replace(
            self, node=None, src=None, dst=None, label=None, split=split, target=target, node_type=node_type
        )
        return source.load(replace(request, tables=converted.tables | others))

    def files(self, request: Request) -> list[str | None]:
        """Return the paths that `load` would read, by which the data cache tells whether its copy is current.

        These are `edges`, `nodes`, `features` and under link prediction `negatives`, each None if it is not set, and
        then the files of the relations and of the other node types.
        """
        return [
            self.edges,
            self.nodes,
            self.features,
            self.negatives if request.links else None,
            *relation_paths(self.relations),
            *self.node_tables.values(),
            *self.node_features.values(),
        ]

    def _is_given(self, setting: str, request: Request) -> bool:
        """Return whether the table under a setting, such as "edges", was given as a path or in memory."""
        return setting in request.tables or getattr(self, setting) is not None

    def _check_settings(self, request: Request, has_relations: bool) -> None:
        if has_relations and not _takes_types(request):
            raise InputError("this model takes one kind of node; dataset.relations needs model=rgcn")
        has_edges = self._is_given("edges", request) or has_relations
        needs_node_table = self._is_given("features", request) or not request.links
        if not has_edges or (needs_node_table and not self._is_given("nodes", request)):
            raise InputError(
                "set dataset.edges and dataset.nodes to your tables; model.objective=links needs only edges"
            )
        require_choice("dataset.target", self.target, ("auto", *TARGETS))
        require_shares(self.train, self.valid, self._node_folds(request))

    def _read_node_table(self, source: TableSource, request: Request, relation_names: Collection[str]) -> Table:
        headings = _earlier_headings(request)
        # The ids' column may be headed by the name of the node type, such as `author`.
        node_types = [self.node_type] if self.node_type else node_types_of(relation_names)
        columns = [
            Column(
                "node",
                heading_or_position=self.node,
                aliases=tuple(node_types),
                preferred=headings.get("node", self.node_type),
            ),
            Column("label", "text", self.label, required=not request.links, preferred=headings.get("label")),
            split_column(self.split, self._node_folds(request)),
        ]
        return read_table(source, columns, self, others=True)

    def _add_edges(
        self, data: Nodes, source: TableSource, node_source: TableSource | None, request: Request, has_relations: bool
    ) -> Table:
        """Read the edge table into `data`, and return it. Without a node table, the edges decide what the nodes are."""
        headings = _earlier_headings(request)
        columns = [Column(role, heading_or_position=getattr(self, role), preferred=headings.get(role)) for role in ENDS]
        if self.weight is not None:
            columns.append(Column("weight", "number", self.weight))
        if self.edge_type is not None and _takes_types(request):
            columns.append(Column("edge_type", heading_or_position=self.edge_type))
        if request.links:
            fold_column = None if request.whole else self.fold_column()
            columns.append(link_split_column(fold_column or self.link_split))
        known_ids = None if node_source is None else data.node_ids
        edges = read_edges(source, columns, self, known_ids, node_source, self.symmetric)

        data.edges = edges.pairs
        data.recipe["names"] = edges.table.names | data.recipe["names"]
        if node_source is None:
            data.node_ids = edges.ids
            data.id_types = numeric_id_types(node=[edges.table.columns[role] for role in ENDS])
        if edges.weights is not None:
            # A warm start keeps the earlier run's scale.
            mean_weight = request.recipe.get("weight") or float(edges.weights.mean())
            data.recipe["weight"] = mean_weight
            data.weights = scaled_weights(edges.weights, mean_weight)

        if edges.types is not None:
            type_names = edges.table.columns["edge_type"].names
            data.relations = sort_names(type_names)
            data.edge_types = Labels(type_names, edges.types).codes_among(data.relations)
        elif has_relations:
            data.relations = [DEFAULT_EDGE_TYPE]
            data.edge_types = np.zeros(len(data.edges), np.int32)
        else:
            data.edge_types = None
        return edges.table

    def _add_target_and_split(self, data: Nodes, table: Table, request: Request) -> Target:
        """Read the node table's labels into `data`, split the labelled nodes, and return the target."""
        kind = self.target
        if kind == "auto":  # a warm start keeps the earlier run's kind of target
            kind = request.recipe.get("target", "auto")
        if "label" in table.columns and request.links and self.label is None:
            self._drop_unusable_labels(table, kind)
        target = read_target(table, kind, self.unlabelled, self.decimal)
        data.target = target.kind
        data.classes = target.classes
        data.labels = target.labels
        data.values = target.values
        if "label" in table.columns:
            data.id_types |= label_types(table)
            folds = self._node_folds(request)
            data.train, data.valid, data.test = split_examples(
                table, target.labels, self.train, self.valid, folds, request
            )
        return target

    def _drop_unusable_labels(self, table: Table, kind: str) -> None:
        """Remove the table's column "label" if it holds no target.

        Link prediction needs no labels, so a column that is merely called `label` must not stop the run.
        """
        problem = None
        try:
            with printed(False):
                read_target(table, kind, self.unlabelled, self.decimal)
            if holds_node_names(table.columns["label"]):
                problem = "it holds names, not classes"
        except InputError as error:
            problem = str(error)
        if problem:
            heading = table.names.pop("label")
            del table.columns["label"]
            log.info(f"The column {heading!r} is not used: {problem}")

    def _with_given_links(self, data: Nodes, edge_table: Table | None, request: Request) -> Nodes:
        """Return the graph as `Links` if its split or its negatives are given, and otherwise as it is."""
        negative_source = request.table("negatives", self.negatives)
        if edge_table is not None and "split" in edge_table.columns and not isinstance(self.folds, int):
            request.note_unused(["valid_links", "test_links"], "beside the split that the edge table gives")
            links = split_as_given(data.checked(), edge_table)
        elif negative_source is not None:
            links = self.hold_out(data.checked(), request.random(), request.whole, self)
        else:
            return data
        links.sources = links.sources | hashes(negative_source)
        if negative_source is not None and not request.whole:
            links.negatives = read_negatives(negative_source, links, self)
        return links

    def _node_folds(self, request: Request) -> Folds:
        """Return the folds that split the nodes. A refit has none, and under link prediction they split the links."""
        return Folds() if request.links or request.whole else self

    def _note_unused(self, request: Request, data: Nodes, table: Table | None, has_relations: bool) -> None:
        """Tell the request which settings have no effect on this graph and this model."""
        if not request.links:
            request.note_unused(["link_split", "negatives"], "without model.objective=links")
        if not _takes_types(request):
            request.note_unused(["edge_type"], "on this model; rgcn takes types")
        if not self._is_given("edges", request):
            request.note_unused(["src", "dst", "weight", "edge_type", "link_split"], "without dataset.edges")
        if table is None or "label" not in table.columns:
            request.note_unused(["label", "split", "train", "valid", "unlabelled", "target"], "without labels")
        if not _has_date_column(data.recipe):
            request.note_unused(["time_format", "time_unit"], "without a column of dates")
        if has_relations:
            return  # the settings below may be for the tables of other node types

        request.note_unused(["node_type", "node_tables", "node_features"], "without dataset.relations")
        if self._is_given("features", request):
            request.note_unused(["ignore", "columns"], "beside dataset.features")
        else:
            request.note_unused(["standardise"], "without dataset.features")
        if table is None:
            request.note_unused(["ignore", "columns", "node"], "without dataset.nodes")
        if data.features is None:
            request.note_unused(["normalise"], "without features")


def _empty_graph() -> Nodes:
    """Return a graph with no nodes and no edges, for `OwnGraph.load` to fill in."""
    empty = np.empty(0, np.int32)
    return Nodes(
        node_ids=[],
        classes=[],
        edges=empty.reshape(0, 2),
        features=None,
        labels=empty,
        train=empty,
        valid=empty,
        test=empty,
        edge_types=empty,  # relations append theirs to these if there is no edge table
        recipe={"names": {}, "columns": None},
    )


def _takes_types(request: Request) -> bool:
    """Return whether the model uses node types and edge types."""
    return "types" in (request.uses or ())


def _earlier_headings(request: Request) -> dict[str, str]:
    """Return, in a refit, the heading from which the earlier run read each role, such as {"label": "genre"}."""
    return request.recipe.get("headings") or request.recipe.get("names", {})


def _rows_to_fit(data: Nodes, request: Request) -> np.ndarray:
    """Return the nodes on which the feature transforms are fitted: those that the model will train on."""
    if request.links:
        return np.arange(len(data.labels))
    if request.whole:
        return np.concatenate([data.train, data.valid, data.test])
    return data.train


def _has_date_column(recipe: dict[str, Any]) -> bool:
    """Return whether a feature column of any node type holds dates."""
    recipes = [recipe, *recipe.get("kinds", {}).values()]
    return any(column["kind"] == "date" for one_recipe in recipes for column in one_recipe.get("columns") or ())
