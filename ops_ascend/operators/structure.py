"""Queries on a graph seen as a sparse matrix: a row per source node, a column per destination node.

They run on the graph's device, from torch operators that are native on an NPU. Ids come back as int64.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.checks import as_count, as_ids, as_ids_below, as_lengths, check_device
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.graph.indexing import offsets_of, owners, stable_order


def to_csr(g: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """indptr, column indices and edge ids. Within a row, edges are in order of id."""
    check_graph(g)
    adjacency = g._adjacency("src")
    indptr, columns = (x.to(torch.int64, copy=True) for x in (adjacency.indptr, adjacency.columns))
    return indptr, columns, adjacency.edge_ids_at(torch.arange(g.num_edges, device=g.device))


def from_csr(indptr: Any, indices: Any, edge_ids: Any = None, num_dst: int | None = None) -> Graph:
    """The inverse of `to_csr`. Without `edge_ids`, edges are numbered as they are stored."""
    indptr, indices = as_ids("indptr", indptr).long(), as_ids("indices", indices)
    check_device("indices", indices, indptr.device)
    if not len(indptr) or int(indptr[0]) or as_lengths("each step of indptr", indptr.diff())[1] != len(indices):
        raise ValueError(f"indptr must run from 0 to {len(indices)}, the length of indices")
    rows = owners(indptr, len(indices))
    if edge_ids is not None:
        edge_ids = as_ids_below("edge_ids", edge_ids, len(indices), indptr.device)
        order = stable_order(edge_ids, len(indices))
        if not torch.equal(edge_ids.index_select(0, order), torch.arange(len(indices), device=indptr.device)):
            raise ValueError(f"edge_ids must hold each of 0 to {len(indices) - 1} once")
        rows, indices = rows.index_select(0, order), indices.index_select(0, order)
    return Graph(rows, indices, len(indptr) - 1, num_dst)


def row_nnz(g: Graph, rows: Any) -> Tensor:
    """The number of edges in each of `rows`."""
    check_graph(g)
    return g._adjacency("src").degrees().index_select(0, as_ids_below("rows", rows, g.num_src, g.device)).long()


def row_neighbors(g: Graph, row: int) -> tuple[Tensor, Tensor]:
    """The columns and the ids of one row's edges."""
    check_graph(g)
    return _expand(g, "src", as_ids_below("row", [as_count("row", row)], g.num_src, g.device))[1:]


def edge_ids(g: Graph, rows: Any, columns: Any) -> Tensor:
    """The id of the edge at each (row, column): the lowest among duplicates, or -1 where there is none."""
    check_graph(g)
    rows, columns = (
        as_ids_below("rows", rows, g.num_src, g.device),
        as_ids_below("columns", columns, g.num_dst, g.device),
    )
    if rows.shape != columns.shape:
        raise ValueError(f"rows and columns must have the same length, got {len(rows)} and {len(columns)}")
    if not g.num_edges:
        return torch.full_like(rows, -1)

    def build() -> tuple[Tensor, Tensor]:
        by_column = stable_order(g._end("dst"), g.num_dst)
        order = by_column.index_select(0, stable_order(g._end("src").index_select(0, by_column), g.num_src))
        return (g._end("src").long() * g.num_dst + g._end("dst")).index_select(0, order), order

    keys, order = g._adjacency("src").derived("sorted cells", build)
    wanted = rows * g.num_dst + columns
    places = torch.searchsorted(keys, wanted).clamp(max=g.num_edges - 1)
    return torch.where(keys.index_select(0, places) == wanted, order.index_select(0, places), -1)


def slice_rows(g: Graph, rows: Any) -> tuple[Graph, Tensor]:
    """The graph whose row k is `rows[k]`, and each of its edges' id in g. Rows may repeat."""
    check_graph(g)
    rows = as_ids_below("rows", rows, g.num_src, g.device)
    places, columns, ids = _expand(g, "src", rows)
    return Graph(places, columns, len(rows), g.num_dst), ids


def slice_matrix(g: Graph, rows: Any, columns: Any) -> tuple[Graph, Tensor]:
    """`slice_rows`, with column k being `columns[k]` too."""
    part, part_ids = slice_rows(g, rows)
    columns = as_ids_below("columns", columns, g.num_dst, g.device)
    places, sources, ids = _expand(part, "dst", columns)
    return Graph(sources, places, part.num_src, len(columns)), part_ids.index_select(0, ids)


def _expand(g: Graph, side: str, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each edge at one of `nodes`: that node's place in `nodes`, the other end, and the edge id."""
    adjacency = g._adjacency(side)
    offsets = offsets_of(
        adjacency.degrees().index_select(0, nodes).long(), len(nodes) * (adjacency.longest or g.num_edges)
    )
    places = owners(offsets, int(offsets[-1]))
    shifts = adjacency.indptr.index_select(0, nodes) - offsets[:-1]
    positions = shifts.index_select(0, places) + torch.arange(len(places), device=g.device)
    return places, adjacency.columns.index_select(0, positions).long(), adjacency.edge_ids_at(positions)
