"""Hold many small graphs, and join any of them into one graph for a training step (a mini-batch)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.graph import Graph


class Joined(NamedTuple):
    """Some graphs of a collection, side by side in one graph.

    Attributes:
        graph: Their disjoint union, on the CPU. Moving it with `to` neither sorts nor waits for the device.
        nodes: (nodes,) the index in the collection of each of its nodes.
        edges: (edges,) the index in the collection of each of its edges.
    """

    graph: Graph
    nodes: np.ndarray
    edges: np.ndarray


class GraphCollection:
    """Many graphs whose edges are grouped by both of their ends once, so that a batch of them needs no sort.

    Args:
        sizes: (graphs,) each graph's number of nodes. The nodes are numbered through all graphs, graph after graph.
        edges: (edges, 2) the source and the destination of each edge, sorted by destination.

    Raises:
        ValueError: If the edges are not sorted, or an edge does not join two nodes of the same graph.
    """

    def __init__(self, sizes: np.ndarray, edges: np.ndarray) -> None:
        self._sizes = np.asarray(sizes, np.int64)
        self._src, self._dst = np.array(edges.T, np.int32, order="C")
        graph_of_node = np.arange(len(sizes)).repeat(sizes)
        num_nodes = len(graph_of_node)
        # Kernels check no bounds, and `join` checks nothing.
        if len(edges) and not 0 <= edges.min() <= edges.max() < num_nodes:
            raise ValueError(f"edges must hold node indices from 0 to {num_nodes - 1}")
        if (np.diff(self._dst) < 0).any() or (graph_of_node[self._src] != graph_of_node[self._dst]).any():
            raise ValueError("edges must be sorted by destination, and each must stay within one graph")

        self._edge_counts = np.bincount(graph_of_node[self._dst], minlength=len(sizes))
        self._first_nodes = self._sizes.cumsum() - self._sizes
        self._first_edges = self._edge_counts.cumsum() - self._edge_counts
        self._in_degrees = np.bincount(self._dst, minlength=num_nodes).astype(np.int32)
        self._out_degrees = np.bincount(self._src, minlength=num_nodes).astype(np.int32)
        # A graph's edges take the same range of positions in both orders, since its nodes are consecutive.
        self._edges_by_src = self._src.argsort(kind="stable")

    def join(self, graphs: np.ndarray) -> Joined:
        """Return the graphs with these (n,) indices as one graph, whose nodes come graph after graph."""
        sizes = self._sizes[graphs]
        edge_counts = self._edge_counts[graphs]
        # How far each graph's nodes and edges move from their place in the collection to that in the batch.
        node_shifts = sizes.cumsum() - sizes - self._first_nodes[graphs]
        edge_shifts = (edge_counts.cumsum() - edge_counts - self._first_edges[graphs]).repeat(edge_counts)
        nodes = np.arange(sizes.sum()) - node_shifts.repeat(sizes)
        edges = np.arange(len(edge_shifts)) - edge_shifts

        end_shifts = node_shifts.astype(np.int32).repeat(edge_counts)
        src = self._src[edges] + end_shifts
        dst = self._dst[edges] + end_shifts
        edges_by_src = (self._edges_by_src[edges] + edge_shifts).astype(np.int32)
        graph = _short_lived_graph(src, dst, self._in_degrees[nodes], self._out_degrees[nodes], edges_by_src)
        return Joined(graph, nodes, edges)


def graph_for_one_step(in_degrees: np.ndarray, src: np.ndarray) -> Graph:
    """Build a square graph on the CPU for one training step, several times as fast as `Graph.from_offsets` would.

    Args:
        in_degrees: (nodes,) the number of edges into each node.
        src: (edges,) the sources of the edges into node 0, then of those into node 1, and so on.

    Raises:
        ValueError: If a source is no node, or the degrees do not add up to the number of edges.
    """
    num_nodes = len(in_degrees)
    out_degrees = np.bincount(src, minlength=num_nodes)  # which refuses a negative id
    dst = np.arange(num_nodes, dtype=np.int32).repeat(in_degrees)
    if len(out_degrees) > num_nodes or len(dst) != len(src):
        raise ValueError(f"src must have a node below {num_nodes} for each of the {len(dst)} edges")
    # NumPy groups integers of 16 bits by counting them, in linear time.
    edges_by_src = src.astype(np.min_scalar_type(num_nodes)).argsort(kind="stable").astype(np.int32)
    return _short_lived_graph(src.astype(np.int32), dst, in_degrees, out_degrees, edges_by_src)


def _short_lived_graph(
    src: np.ndarray, dst: np.ndarray, in_degrees: np.ndarray, out_degrees: np.ndarray, edges_by_src: np.ndarray
) -> Graph:
    """Return a square graph of trusted int32 edges sorted by destination, given their order by source."""
    formats = {
        "dst": _adjacency(in_degrees, src, None),
        "src": _adjacency(out_degrees, dst[edges_by_src], edges_by_src),
    }
    ends = {"src": torch.from_numpy(src), "dst": torch.from_numpy(dst)}
    return object.__new__(Graph)._adopt(ends, dict.fromkeys(ends, len(in_degrees)), formats)


def _adjacency(degrees: np.ndarray, columns: np.ndarray, edge_ids: np.ndarray | None) -> Adjacency:
    """Return the CSR form of edges that are grouped into rows of these lengths, for one training step."""
    indptr = np.zeros(len(degrees) + 1, np.int32)
    degrees.cumsum(out=indptr[1:])
    ids = None if edge_ids is None else torch.from_numpy(edge_ids)
    return Adjacency(torch.from_numpy(indptr), torch.from_numpy(columns), ids, short_lived=True)
