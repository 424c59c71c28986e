"""Queries on a graph seen as a sparse matrix, with a row for each source node and a column for each destination node.

They run on the graph's device, and use only torch operators that are native on an NPU. Ids come back as int64.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.checks import as_count, as_ids, as_ids_below, as_lengths, check_device
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.graph.indexing import offsets_of, owners, stable_order


def to_csr(g: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """Return a graph's edges in compressed sparse rows (CSR), with a row for each source node.

    Args:
        g: The graph.

    Returns:
        Three int64 tensors, `(indptr, indices, edge_ids)`, of shapes (num_src + 1,), (num_edges,) and (num_edges,).
        Node u's edges go to the nodes `indices[indptr[u]:indptr[u + 1]]`, and the same slice of `edge_ids` has their
        ids, in rising order.
    """
    check_graph(g)
    adjacency = g._adjacency("src")
    indptr = adjacency.indptr.to(torch.int64, copy=True)
    indices = adjacency.columns.to(torch.int64, copy=True)
    return indptr, indices, adjacency.edge_ids_at(torch.arange(g.num_edges, device=g.device))


def from_csr(indptr: Any, indices: Any, edge_ids: Any = None, num_dst: int | None = None) -> Graph:
    """Build a graph from compressed sparse rows (CSR), with a row for each source node. It is the inverse of `to_csr`.

    Args:
        indptr: (num_src + 1,) offsets that rise from 0 to `len(indices)`.
        indices: (num_edges,) destination ids. Node u has an edge to each of `indices[indptr[u]:indptr[u + 1]]`.
        edge_ids: (num_edges,) the id of each entry of `indices`, a permutation of 0 to num_edges - 1. By default,
            edges are numbered in the order of `indices`.
        num_dst: The number of destination nodes. By default it is the largest id in `indices`, plus one.

    Returns:
        The graph, on the device of `indptr`.

    Raises:
        ValueError: If `indptr` does not rise from 0 to `len(indices)`, or `edge_ids` is not a permutation.
    """
    indptr = as_ids("indptr", indptr).long()
    dst = as_ids("indices", indices)
    check_device("indices", dst, indptr.device)
    num_edges = len(dst)
    bad_indptr = f"indptr must run from 0 to {num_edges}, the length of indices"
    if len(indptr) == 0 or int(indptr[0]) != 0:
        raise ValueError(bad_indptr)
    _, total = as_lengths("each step of indptr", indptr.diff())
    if total != num_edges:
        raise ValueError(bad_indptr)
    src = owners(indptr, num_edges)
    if edge_ids is not None:
        edge_ids = as_ids_below("edge_ids", edge_ids, num_edges, indptr.device)
        order = stable_order(edge_ids, num_edges)
        if not torch.equal(edge_ids.index_select(0, order), torch.arange(num_edges, device=indptr.device)):
            raise ValueError(f"edge_ids must hold each of 0 to {num_edges - 1} once")
        src = src.index_select(0, order)
        dst = dst.index_select(0, order)
    return Graph(src, dst, len(indptr) - 1, num_dst)


def row_nnz(g: Graph, rows: Any) -> Tensor:
    """Count the out-edges of some source nodes: the non-zeros in those rows of the graph's matrix.

    Args:
        g: The graph.
        rows: (n,) ids of source nodes.

    Returns:
        (n,) int64 counts.
    """
    check_graph(g)
    out_degrees = g._adjacency("src").degrees()
    rows = as_ids_below("rows", rows, g.num_src, g.device)
    return out_degrees.index_select(0, rows).long()


def row_neighbors(g: Graph, row: int) -> tuple[Tensor, Tensor]:
    """Return the out-edges of one source node: the entries in that row of the graph's matrix.

    Args:
        g: The graph.
        row: The id of a source node.

    Returns:
        The edges' destination nodes and their edge ids, each (out_degree,) int64, in order of edge id.
    """
    check_graph(g)
    rows = as_ids_below("row", [as_count("row", row)], g.num_src, g.device)
    _, dst, ids = _edges_at_nodes(g, "src", rows)
    return dst, ids


def edge_ids(g: Graph, rows: Any, columns: Any) -> Tensor:
    """Look up the id of each edge `rows[k] -> columns[k]`.

    Args:
        g: The graph.
        rows: (n,) ids of source nodes.
        columns: (n,) ids of destination nodes.

    Returns:
        (n,) int64 edge ids: the lowest among duplicate edges, or -1 where there is no such edge.
    """
    check_graph(g)
    rows = as_ids_below("rows", rows, g.num_src, g.device)
    columns = as_ids_below("columns", columns, g.num_dst, g.device)
    if rows.shape != columns.shape:
        raise ValueError(f"rows and columns must have the same length, got {len(rows)} and {len(columns)}")
    if g.num_edges == 0:
        return torch.full_like(rows, -1)
    sorted_keys, sorted_ids = g._adjacency("src").derived("sorted cells", lambda: _sort_edges_by_key(g))
    query_keys = rows * g.num_dst + columns
    candidates = torch.searchsorted(sorted_keys, query_keys).clamp(max=g.num_edges - 1)
    exists = sorted_keys.index_select(0, candidates) == query_keys
    return torch.where(exists, sorted_ids.index_select(0, candidates), -1)


def _sort_edges_by_key(g: Graph) -> tuple[Tensor, Tensor]:
    """Sort the edges by the key src * num_dst + dst, and duplicates by id. Return the sorted keys and the edge ids."""
    src, dst = g._end("src"), g._end("dst")
    # A stable sort by destination and then one by source give that order. Node ids are smaller than the keys, so an
    # NPU can more often sort them as floats.
    by_dst = stable_order(dst, g.num_dst)
    order = by_dst.index_select(0, stable_order(src.index_select(0, by_dst), g.num_src))
    keys = src.long() * g.num_dst + dst
    return keys.index_select(0, order), order


def slice_rows(g: Graph, rows: Any) -> tuple[Graph, Tensor]:
    """Extract the out-edges of some source nodes as a new graph, like `matrix[rows]`.

    Args:
        g: The graph.
        rows: (n,) ids of source nodes, which may repeat.

    Returns:
        A graph whose source node k is `rows[k]` and whose destinations are those of `g`; and for each of its edges,
        the int64 id of that edge in `g`.
    """
    check_graph(g)
    rows = as_ids_below("rows", rows, g.num_src, g.device)
    new_src, dst, ids = _edges_at_nodes(g, "src", rows)
    return Graph(new_src, dst, len(rows), g.num_dst), ids


def slice_matrix(g: Graph, rows: Any, columns: Any) -> tuple[Graph, Tensor]:
    """Extract the edges from some sources to some destinations as a new graph, like `matrix[rows][:, columns]`.

    Args:
        g: The graph.
        rows: (n,) ids of source nodes, which may repeat.
        columns: (m,) ids of destination nodes, which may repeat.

    Returns:
        A graph whose source node k is `rows[k]` and whose destination node k is `columns[k]`; and for each of its
        edges, the int64 id of that edge in `g`.
    """
    row_slice, ids_in_g = slice_rows(g, rows)
    columns = as_ids_below("columns", columns, g.num_dst, g.device)
    new_dst, new_src, ids_in_row_slice = _edges_at_nodes(row_slice, "dst", columns)
    return Graph(new_src, new_dst, row_slice.num_src, len(columns)), ids_in_g.index_select(0, ids_in_row_slice)


def _edges_at_nodes(g: Graph, side: str, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """List the edges whose `side` end is one of `nodes`, node after node.

    Returns:
        For each such edge: the index of its node in `nodes`, the node at its other end, and its edge id.
    """
    adjacency = g._adjacency(side)
    degrees = adjacency.degrees().index_select(0, nodes).long()
    max_degree = adjacency.longest or g.num_edges
    offsets = offsets_of(degrees, max_total=len(nodes) * max_degree)
    node_indices = owners(offsets, int(offsets[-1]))
    # A node's edges are consecutive both in the result and in the adjacency, so one shift for each node maps them.
    shifts = adjacency.indptr.index_select(0, nodes) - offsets[:-1]
    positions = shifts.index_select(0, node_indices) + torch.arange(len(node_indices), device=g.device)
    other_ends = adjacency.columns.index_select(0, positions).long()
    return node_indices, other_ends, adjacency.edge_ids_at(positions)
