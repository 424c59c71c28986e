"""Read the tables of many small graphs: find each node's graph, and each edge's nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from gnn_ascend.data.building.graphs.edges import ENDS
from gnn_ascend.data.building.graphs.node_features import TableSource
from gnn_ascend.data.building.graphs.node_table import ids_in_row_order
from gnn_ascend.data.building.graphs.transform import FittedColumn, feature_width, transform_columns
from gnn_ascend.data.labels import Labels, numeric_id_types
from gnn_ascend.data.pairs import contains, distinct_pairs, pack, pair_keys
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

# Takes a table's key ("nodes" or "edges") and a role, such as "graph" or "src", and says how to find that column.
ColumnFinder = Callable[[str, str], Column]


@dataclass(frozen=True)
class Collection:
    """The node table and the edge table of many graphs, matched with each other.

    Attributes:
        graph_ids: the id of each graph, by index.
        id_types: Arrow's name for the type of the "graph" ids, if those were given as numbers.
        nodes, edges: the two tables, whose `other_columns` may become features.
        graph_of_node: (rows of `nodes`,) the index of each node's graph.
        ends: (rows of `edges`, 2) the rows of `nodes` that hold each edge's source and destination.
    """

    graph_ids: list[str]
    id_types: dict[str, str]
    nodes: Table
    edges: Table
    graph_of_node: np.ndarray
    ends: np.ndarray

    @property
    def graph_of_edge(self) -> np.ndarray:
        """The index of each edge's graph, (rows of `edges`,)."""
        return self.graph_of_node[self.ends[:, 0]]

    def arrays(self, columns: dict[str, list[FittedColumn]], form: TextFormat, symmetric: bool) -> dict[str, Any]:
        """Return the "sizes", "features", "edges" and "edge_features" of `Graphs`.

        Args:
            columns: the fitted transforms of the feature columns, under "nodes" and under "edges".
            form: the settings for reading cells, such as the decimal mark.
            symmetric: whether to add the reverse of each edge that the table has in only one direction.
        """
        rows_by_graph = self.graph_of_node.argsort(kind="stable")
        node_of_row = rows_by_graph.argsort().astype(np.int32)
        features = transform_columns(self.nodes, columns["nodes"], form)

        edge_features = None
        if len(self.ends):
            edge_features = transform_columns(self.edges, columns["edges"], form)
        elif columns["edges"]:
            edge_features = np.zeros((0, sum(map(feature_width, columns["edges"]))), np.float32)
        edges = node_of_row[self.ends]
        rows = _rows_without_repeats(edges, edge_features)
        edges = edges[rows]
        needs_reverse = ~contains(distinct_pairs(edges), edges[:, ::-1]) & symmetric
        log.info(
            f"{len(self.ends):,} edges read, {len(self.ends) - len(rows):,} merged as repeats, "
            f"{needs_reverse.sum():,} reverse edges added"
        )
        return {
            "sizes": np.bincount(self.graph_of_node),
            "features": None if features is None else features[rows_by_graph],
            "edges": np.concatenate([edges, edges[needs_reverse, ::-1]]),
            "edge_features": None if edge_features is None else edge_features[np.append(rows, rows[needs_reverse])],
        }


def read_collection(
    graphs: Table | None, nodes: TableSource, edges: TableSource | None, column: ColumnFinder, form: TextFormat
) -> Collection:
    """Read a node table and an edge table that hold many graphs.

    Args:
        graphs: the table with a row for each graph, which gives their order. Graphs that only `nodes` names follow in
            the order of their first rows.
        nodes: the node table, with the columns "node" and "graph".
        edges: the edge table, with "src", "dst" and perhaps "graph". With None, the graphs have no edges.
        column: says how to find each of those columns.
        form: the settings for reading text, such as the separator, the header and the encoding.

    Raises:
        InputError: with the line, for a graph without nodes, a node that is listed twice, an edge with an unknown node,
            or an edge between two graphs.
    """
    node_columns = [replace(column("nodes", "node"), aliases=("atom id", "atom index")), column("nodes", "graph")]
    node_table = read_table(nodes, node_columns, form, others=True)
    graph_ids = _graph_ids(graphs, node_table)
    graph_of_node = node_table.columns["graph"].codes_among(graph_ids)

    if edges is None:
        edges = InMemory("edges", {role: [] for role in ENDS})
        edge_columns = [Column(role) for role in ENDS]
    else:
        edge_columns = [column("edges", role) for role in ENDS]
        edge_columns.append(column("edges", "graph").only_if_present())
    known_ids = frozenset(node_table.columns["node"].names)
    edge_table = read_table(edges, edge_columns, form, by_order=True, ids=known_ids, may_be_empty=True, others=True)

    id_types = numeric_id_types(graph=[(graphs or node_table).columns["graph"]])
    ends = _find_ends(node_table, edge_table, graph_ids, graph_of_node)
    return Collection(graph_ids, id_types, node_table, edge_table, graph_of_node, ends)


def _graph_ids(graphs: Table | None, nodes: Table) -> list[str]:
    """Return the ids of the table `graphs`, followed by those that only the node table names."""
    column: Labels = nodes.columns["graph"]
    _, first_rows = np.unique(column.codes, return_index=True)
    first_row_by_id = {column.name_of(row): row for row in np.sort(first_rows).tolist()}
    if graphs is None:
        return list(first_row_by_id)

    listed = ids_in_row_order(graphs, "graph")
    for row, graph in enumerate(listed):
        if first_row_by_id.pop(graph, None) is None:
            raise InputError(f"{graphs.where(row)}: the graph {graph!r} has no node in {nodes.path}")
    if first_row_by_id:
        graph, row = next(iter(first_row_by_id.items()))
        log.warning(
            f"{nodes.where(row)}: {len(first_row_by_id):,} graphs, such as {graph!r}, are not in {graphs.path}, "
            "so they have no label"
        )
    return listed + list(first_row_by_id)


def _find_ends(nodes: Table, edges: Table, graph_ids: list[str], graph_of_node: np.ndarray) -> np.ndarray:
    """Return the (edges, 2) rows of the node table that hold each edge's source and destination."""
    node_column: Labels = nodes.columns["node"]
    # An id is looked up in a scope: its graph if edges name theirs, or else the whole table.
    has_scopes = "graph" in edges.columns or not len(edges.lines)
    keys = pack(graph_of_node if has_scopes else 0, node_column.codes)
    rows_by_key = keys.argsort(kind="stable")
    keys = keys[rows_by_key]
    repeats = np.flatnonzero(keys[1:] == keys[:-1])
    if len(repeats):
        first, second = rows_by_key[repeats[0] : repeats[0] + 2]
        message = f"{nodes.where(second)}: the node {node_column.name_of(second)!r} is listed twice, "
        message += f"first on {nodes.unit} {nodes.lines[first]}"
        if graph_of_node[first] != graph_of_node[second]:
            message += f". If each graph numbers its own nodes, {edges.path} needs a column that names the graph"
        raise InputError(message)

    scopes = np.zeros(len(edges.lines), np.int32)
    if "graph" in edges.columns:
        scopes = edges.columns["graph"].codes_among(graph_ids)
    # An unknown graph or node has the code -1, which packs into a negative key that no node has.
    wanted = np.stack([pack(scopes, edges.columns[role].codes_among(node_column.names)) for role in ENDS], 1)
    positions = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    is_unknown = keys[positions] != wanted
    if is_unknown.any():
        row, side = np.argwhere(is_unknown)[0]
        place = str(nodes.path)
        if "graph" in edges.columns:
            place = f"the graph {edges.columns['graph'].name_of(row)!r} of {place}"
        raise InputError(f"{edges.where(row)}: the node {edges.columns[ENDS[side]].name_of(row)!r} is not in {place}")

    ends = rows_by_key[positions]
    graphs = graph_of_node[ends]
    crosses = graphs[:, 0] != graphs[:, 1]
    if crosses.any():
        row = int(crosses.argmax())
        first, second = (graph_ids[graph] for graph in graphs[row])
        raise InputError(f"{edges.where(row)}: this edge joins two graphs, {first!r} and {second!r}")
    return ends


def _rows_without_repeats(edges: np.ndarray, features: Any) -> np.ndarray:
    """Return the rows of (edges, 2) `edges` to keep: the first of those with the same ends and the same features."""
    _, groups, counts = np.unique(pair_keys(edges), return_inverse=True, return_counts=True)
    is_kept = counts[groups] == 1
    candidates = np.flatnonzero(~is_kept)
    identities = groups[candidates, None].astype(np.float64)
    if features is not None:
        values = features[candidates]
        identities = np.hstack([identities, values.toarray() if scipy.sparse.issparse(values) else values])
    is_kept[candidates[np.unique(identities, axis=0, return_index=True)[1]]] = True
    return np.flatnonzero(is_kept)
