"""Load a user's own collection of graphs, such as molecules, from three tables: `dataset=graphs`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from gnn_ascend.data.building.graphs.collection import Collection, read_collection
from gnn_ascend.data.building.graphs.collection_features import fit_part_columns
from gnn_ascend.data.building.graphs.example_split import require_shares, split_column, split_examples
from gnn_ascend.data.building.graphs.graph_targets import read_graph_target
from gnn_ascend.data.building.graphs.node_features import TableSource
from gnn_ascend.data.building.graphs.targets import Target, label_types
from gnn_ascend.data.building.graphs.transform import FittedColumn, find_heading
from gnn_ascend.data.building.libraries.graphs import is_graph_sequence, is_library_graph
from gnn_ascend.data.building.libraries.many_graphs import collection_as_tables
from gnn_ascend.data.folds import Folds
from gnn_ascend.data.graphs import Graphs
from gnn_ascend.data.labelled import TARGETS
from gnn_ascend.data.source import Request, cacheable, hashes
from gnn_ascend.data.tables import Column, Table, TextFormat, read_table
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log

TABLES = ("graphs", "nodes", "edges")
MAX_LOGGED_COLUMNS = 10


@cacheable
@dataclass(kw_only=True)
class OwnGraphs(Folds, TextFormat):
    """The source behind `dataset=graphs`: many graphs, each with a class, several labels or a number to predict.

    The base classes have the settings of folds and of the files' format.

    Attributes:
        graphs: the table with a row for each graph: its id, its label, and perhaps its split. A graph with an empty
            label is not scored.
        nodes: the table with a row for each node: its id, its graph's id, and any feature columns.
        edges: the table with a row for each edge: a source, a destination, and any feature columns. If it names each
            edge's graph too, node ids need only be distinct within a graph.
        graph: the heading of the graphs' ids in all three tables. `null` finds a usual heading.
        node: the column of ids in `nodes`, by heading or by position from 0. `null` finds a usual heading.
        src: the column of source ids in `edges`, by heading or by position from 0. `null` finds a usual heading.
        dst: the column of destination ids in `edges`, by heading or by position from 0. `null` finds a usual heading.
        label: the column to predict in `graphs`, by heading or by position from 0. `null` finds a usual heading.
        labels: for multi-label classification, several columns of `graphs` in the place of `label`, such as
            `[toxic, soluble]`. Each holds 1, 0, or an empty cell where that label is unknown.
        target: what the column `label` holds: `class` for one class to a graph, `labels` for multi-label
            classification, `number` for regression, or `auto` to guess from its cells.
        unlabelled: the labels that mean no label, such as `[NA, -1]`, or `[]` for none. `null` guesses them as
            `dataset=graph` does.
        split: the column of `graphs` that says `train`, `valid` or `test`, by heading or by position from 0. `null`
            finds such a column, or masks such as `train_mask`; without any, the split is seeded and stratified.
        train: the share of the labelled graphs that trains, if the table gives no split.
        valid: the share of the labelled graphs that validates, if the table gives no split. What `train` and `valid`
            leave is the test split, so their sum must be below 1.
        ignore: the columns of `nodes` and `edges` that are not features, such as `[x, y]`.
        columns: what some columns of `nodes` and `edges` hold, such as `{atomic_number: category}`; the others are
            guessed. A kind is `number`, `count`, `boolean`, `category`, `list`, `text`, `date`, `vector` or `ignore`.
        symmetric: whether messages pass both ways along each edge; `false` keeps edges directed.
    """

    graphs: str | None = None
    nodes: str | None = None
    edges: str | None = None
    graph: str | None = None
    node: int | str | None = None
    src: int | str | None = None
    dst: int | str | None = None
    label: int | str | None = None
    labels: list[str] = field(default_factory=list)
    target: str = "auto"
    unlabelled: list[str] | None = None
    split: int | str | None = None
    train: float = 0.8
    valid: float = 0.1
    ignore: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    symmetric: bool = True

    def load(self, request: Request) -> Graphs:
        """Read the user's tables, and return the graphs with their features, their targets and their split.

        Args:
            request: gives the task, which must be "classification", the seed of the split, and any tables that were
                passed in memory in place of files. Under "graphs" it may have a sequence of PyG or DGL graphs.
        """
        self._check_settings(request)
        if request.whole and self.folds is not None:  # a refit holds nothing out, so its tables need no fold's column
            return replace(self, folds=None, fold=None).load(request)
        given = request.tables.get("graphs")
        if is_library_graph(given):
            raise InputError('tables["graphs"] must be a sequence of graphs; one graph needs dataset=graph')
        if is_graph_sequence(given):
            return self._load_library_graphs(request)
        graphs, nodes, edges = (request.table(key, getattr(self, key)) for key in TABLES)
        if graphs is None or nodes is None or edges is None:
            raise InputError("set dataset.graphs, dataset.nodes and dataset.edges to your tables")

        table = self._read_graph_table(graphs, request)
        collection = read_collection(table, nodes, edges, lambda key, role: self._column(key, role, request), self)
        if not len(collection.ends):
            log.warning(f"{edges} has no edge, so each graph is only a set of nodes")
        kind = request.recipe.get("target", "auto") if self.target == "auto" else self.target
        target = read_graph_target(table, len(collection.graph_ids), self.labels, kind, self.unlabelled, self.decimal)
        self._log_unused_columns(table)
        train, valid, test = split_examples(
            table, target.labels[: len(table.lines)], self.train, self.valid, self, request
        )

        fitted_graphs = np.concatenate([train, valid, test]) if request.whole else train
        columns = self._fit_columns(collection, target, fitted_graphs, request)
        recipes = {key: {"names": getattr(collection, key).names, "columns": columns[key]} for key in columns}
        return Graphs(
            graph_ids=collection.graph_ids,
            classes=target.classes,
            labels=target.labels,
            train=train,
            valid=valid,
            test=test,
            sources=hashes(graphs, nodes, edges),
            id_types=collection.id_types | label_types(table),
            target=target.kind,
            values=target.values,
            recipe={"names": table.names, "kinds": recipes},
            **collection.arrays(columns, self, self.symmetric),
        )

    def files(self, request: Request) -> list[str | None]:
        """Return the paths that `load` would read, by which the data cache tells whether its copy is current."""
        return [self.graphs, self.nodes, self.edges]

    def _check_settings(self, request: Request) -> None:
        if request.task != "classification":
            raise InputError(f"dataset=graphs predicts for whole graphs, and is not for {request.task}; try model=gine")
        if request.links:
            raise InputError("dataset=graphs predicts for whole graphs; model.objective=links needs dataset=graph")
        require_choice("dataset.target", self.target, ("auto", *TARGETS))
        require_shares(self.train, self.valid, self)
        if self.labels and (self.label is not None or self.target not in ("auto", "labels")):
            raise InputError("dataset.labels makes a multi-label target, so leave dataset.label and dataset.target out")

    def _load_library_graphs(self, request: Request) -> Graphs:
        """Load a sequence of PyG or DGL graphs, by way of the three tables that would hold them."""
        if {"nodes", "edges"} & set(request.tables) or self.nodes or self.edges:
            raise InputError("PyG's and DGL's graphs have their own nodes and edges, so those cannot be given too")
        request.taken.update(("graphs", "split"))
        request.note_unused(["graph", "node", "src", "dst"], "on PyG's and DGL's graphs")
        converted = collection_as_tables(request.tables["graphs"], self.label, request.tables.get("split"), True)
        columns = {name: kind for name, kind in converted.kinds.items() if name not in self.ignore} | self.columns
        target = converted.target if self.target == "auto" else self.target
        source = replace(self, graph=None, node=None, src=None, dst=None, label=None, target=target, columns=columns)
        return source.load(replace(request, tables=converted.tables))

    def _column(self, table: str, role: str, request: Request) -> Column:
        """Describe a column of ids in the table "graphs", "nodes" or "edges". A refit prefers the earlier heading."""
        earlier = request.recipe.get("kinds", {}).get(table, request.recipe)
        headings = earlier.get("headings") or earlier.get("names", {})
        return Column(role, heading_or_position=getattr(self, role), preferred=headings.get(role))

    def _read_graph_table(self, source: TableSource, request: Request) -> Table:
        columns = [replace(self._column("graphs", "graph", request), aliases=("id",))]
        if not self.labels:
            label = self._column("graphs", "label", request)
            columns.append(replace(label, kind="text", setting="dataset.label, or several with dataset.labels"))
        columns.append(split_column(self.split, self))
        return read_table(source, columns, self, others=True)

    def _log_unused_columns(self, table: Table) -> None:
        label_headings = {find_heading(table, name) for name in self.labels}
        unused = [name for name in table.other_columns if name not in label_headings]
        if unused:
            log.info(f"The other columns of {table.path} are no features: {', '.join(unused[:MAX_LOGGED_COLUMNS])}")

    def _fit_columns(
        self, collection: Collection, target: Target, graphs: np.ndarray, request: Request
    ) -> dict[str, list[FittedColumn]]:
        """Fit the feature columns on the nodes and edges of these graphs. Return them under "nodes" and "edges"."""
        kinds = dict.fromkeys(self.ignore, "ignore") | self.columns
        for name, kind in kinds.items():
            if find_heading(collection.nodes, name) or find_heading(collection.edges, name):
                continue
            problem = f"neither {collection.nodes.path} nor {collection.edges.path} has a feature column {name!r}"
            if kind != "ignore":
                raise InputError(f"dataset.columns: {problem}")
            log.warning(f"{problem} to ignore")

        columns = {}
        for key, graph_of_row in (("nodes", collection.graph_of_node), ("edges", collection.graph_of_edge)):
            earlier = request.recipe.get("kinds", {}).get(key, {})
            columns[key] = fit_part_columns(
                getattr(collection, key), graph_of_row, target, graphs, kinds, self, earlier
            )
        if not any(column["kind"] == "date" for column in columns["nodes"] + columns["edges"]):
            request.note_unused(["time_format", "time_unit"], "without a column of dates")
        return columns
