"""Read a table of edges: look up their nodes, merge repeats, and add reverse edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnn_ascend.data.building.graphs.targets import warn_of_similar_names
from gnn_ascend.data.extremes import clip_and_count, usual_weights
from gnn_ascend.data.labels import Labels, unite
from gnn_ascend.data.nodes import tidy_edges
from gnn_ascend.data.pairs import contains, from_keys, pair_keys
from gnn_ascend.data.tables import Column, InMemory, Table, TextFormat, read_table
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

ENDS = ("src", "dst")  # the roles of an edge table's two columns of node ids
BIPARTITE_SIDES = ("left", "right")  # what the ids at those two ends are prefixed with in a bipartite graph
MAX_EDGE_TYPES = 4096
SMALLEST_WEIGHT = 1e-30  # of a scaled edge weight, which must stay above 0 as float32


class Edges(NamedTuple):
    """The edges of a graph, as read from a table.

    Attributes:
        ids: the id of each node, by index.
        pairs: (edges, 2) source and destination indices, sorted by edge type and then by destination.
        weights: (edges,) weights above 0, or None if the table has none.
        table: the table that the edges were read from.
        types: (edges,) indices into the names of the table's column "edge_type", or None without that column.
    """

    ids: list[str]
    pairs: np.ndarray
    weights: np.ndarray | None
    table: Table
    types: np.ndarray | None = None


def read_edges(
    path: str | InMemory,
    columns: Sequence[Column],
    text_format: TextFormat,
    ids: list[str] | None,
    node_table: object,
    symmetric: bool,
    may_be_empty: bool = False,
) -> Edges:
    """Read a table of edges. Repeats of an edge within one edge type are merged, and their weights add up.

    Args:
        path: a file, a folder of Parquet files, or a table in memory.
        columns: "src" and "dst", and perhaps "weight" and "edge_type".
        text_format: the settings for reading text, such as the separator, the header and the encoding.
        ids: the ids of the node table, which every edge must keep to. With None, the nodes are those that edges name.
        node_table: the path or name of the node table, only for error messages.
        symmetric: whether to add the reverse of each edge that the table has in only one direction.
        may_be_empty: whether a table with no rows is accepted.

    Returns:
        The node `ids`, the (edges, 2) source and destination indices as `pairs`, the (edges,) `weights` and `types`
        (None without those columns), and the `table` that was read.
    """
    table = read_table(path, columns, text_format, by_order=True, ids=frozenset(ids or ()), may_be_empty=may_be_empty)
    if table.two_sided:
        _prefix_bipartite_ids(table, path, ids, node_table)
    if ids is None:
        ids = unite([table.columns[role] for role in ENDS])[0]
    edges = node_indices(table, ids, node_table)

    weights = table.columns.get("weight") if len(edges) else None
    if weights is None:
        kept_rows = np.arange(len(edges))
    else:
        kept_rows = _rows_with_positive_weight(table, weights)
        weights = clip_and_count(weights, usual_weights(weights[kept_rows]), "weights of edges")

    has_types = "edge_type" in table.columns
    rows_by_type: Sequence[np.ndarray | slice]
    if has_types and len(edges):
        rows_by_type = _group_by_edge_type(table, path, kept_rows)
    elif weights is None:
        rows_by_type = [slice(None)]  # all rows, without a copy
    else:
        rows_by_type = [kept_rows]

    num_distinct = 0
    pairs_by_type = []
    weights_by_type = []
    for rows in rows_by_type:
        if weights is None:
            count, pairs = _merge_unweighted(edges[rows], symmetric)
        else:
            count, pairs, summed_weights = _merge_weighted(edges[rows], weights[rows], symmetric)
            weights_by_type.append(summed_weights)
        num_distinct += count
        pairs_by_type.append(pairs)

    all_pairs = np.concatenate(pairs_by_type) if len(pairs_by_type) > 1 else pairs_by_type[0]
    log.info(
        f"{len(kept_rows):,} edges read, {len(kept_rows) - num_distinct:,} merged as repeats, "
        f"{len(all_pairs) - num_distinct:,} reverse edges added"
    )
    all_weights = None if weights is None else np.concatenate(weights_by_type)
    types = edge_types_of(pairs_by_type) if has_types else None
    return Edges(ids, all_pairs, all_weights, table, types)


def edge_types_of(edges_by_type: Sequence[np.ndarray]) -> np.ndarray:
    """Return the type of each edge once these arrays of edges are concatenated: 0 for the first array's, and so on."""
    return np.arange(len(edges_by_type), dtype=np.int32).repeat([len(edges) for edges in edges_by_type])


def scaled_weights(weights: np.ndarray, training_mean: float) -> np.ndarray:
    """Divide (edges,) weights by the mean edge weight of the training graph, keeping each above 0."""
    return (weights / training_mean).clip(min=SMALLEST_WEIGHT)


def _prefix_bipartite_ids(table: Table, path: object, ids: list[str] | None, node_table: object) -> None:
    """Rename the table's ids to left:ID and right:ID, since each side of a bipartite graph numbers its own nodes."""
    for role, side in zip(ENDS, BIPARTITE_SIDES, strict=True):
        column = table.columns[role]
        table.columns[role] = Labels([f"{side}:{name}" for name in column.names], column.codes)
    if ids is not None and set(table.columns["src"].names).isdisjoint(ids):
        raise InputError(f"{path} is bipartite, so the nodes in {node_table} must be called left:ID and right:ID")
    log.info(f"{path} is bipartite, so its nodes are called left:ID and right:ID")


def node_indices(table: Table, ids: list[str], node_table: object) -> np.ndarray:
    """Return the (rows, 2) positions in `ids` of each row's source and destination, or raise InputError.

    Args:
        table: a table with the columns "src" and "dst".
        node_table: what the message about an unknown node calls the place that `ids` come from.
    """
    ends = [table.columns[role] for role in ENDS]
    edges = np.stack([end.codes_among(ids) for end in ends], 1)
    if edges.min(initial=0) < 0:
        row, side = np.argwhere(edges < 0)[0]
        raise InputError(f"{table.where(row)}: the node {ends[side].name_of(row)!r} is not in {node_table}")
    return edges


def _rows_with_positive_weight(table: Table, weights: np.ndarray) -> np.ndarray:
    """Return the indices of the rows whose weight is above 0. A negative weight, or only zeros, are refused."""
    if weights.min() < 0 or not weights.any():
        row = int((weights < 0).argmax())
        raise InputError(
            f"{table.where(row)}: the column {table.names['weight']!r} must be above 0, found {weights[row]:g}"
        )
    num_zeros = (weights == 0).sum()
    if num_zeros:
        log.warning(f"{num_zeros:,} edges have the weight 0, and are left out")
    return np.flatnonzero(weights)


def _group_by_edge_type(table: Table, path: object, rows: np.ndarray) -> list[np.ndarray]:
    """Split the indices `rows` into one array for each name in the table's column "edge_type"."""
    types = table.columns["edge_type"]
    if len(types.names) > MAX_EDGE_TYPES:
        raise InputError(
            f"{path}: {table.names['edge_type']!r} has {len(types.names):,} types; the limit is {MAX_EDGE_TYPES:,}"
        )
    warn_of_similar_names(types.names, "types of edge")
    counts = np.bincount(types.codes[rows], minlength=len(types.names))
    return np.split(rows[types.codes[rows].argsort(kind="stable")], counts.cumsum()[:-1])


def _merge_unweighted(edges: np.ndarray, symmetric: bool) -> tuple[int, np.ndarray]:
    """Return the number of distinct edges, and those edges, with their reverses if `symmetric`."""
    distinct = tidy_edges(edges, False)
    if symmetric:
        return len(distinct), tidy_edges(distinct, True)
    return len(distinct), distinct


def _merge_weighted(edges: np.ndarray, weights: np.ndarray, symmetric: bool) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the number of distinct edges; those edges, with their reverses if `symmetric`; and their weights.

    An added reverse edge copies its weight. An edge that the table has in both directions keeps both weights.
    """
    distinct, weights = _sum_repeats(edges, weights)
    needs_reverse = ~contains(distinct[:, ::-1], distinct) & symmetric
    with_reverses = np.concatenate([distinct, distinct[needs_reverse, ::-1]])
    # Nothing is left to add up, so this call only sorts.
    sorted_edges, sorted_weights = _sum_repeats(with_reverses, np.append(weights, weights[needs_reverse]))
    return len(distinct), sorted_edges, sorted_weights


def _sum_repeats(edges: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct edges sorted by destination, and the sum of each one's weights."""
    keys, edge_of_row = np.unique(pair_keys(edges[:, ::-1]), return_inverse=True)
    return np.ascontiguousarray(from_keys(keys)[:, ::-1]), np.bincount(edge_of_row, weights)
