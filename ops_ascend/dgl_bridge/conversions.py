"""Cached conversions of DGL's graphs to ours.

DGL keeps a graph's structure in a *graph index*, `g._graph`. Conversions are stored in that index's own cache, which
DGL replaces or clears when the graph changes, so they never go stale. A *relation* is DGL's number for an edge type.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ops_ascend.graph.graph import Graph

CACHE_KEY = "ops_ascend"  # starts each of our keys in DGL's cache


def _cache_entry(graph_index: Any, relation: int) -> dict[str, Graph]:
    """Return the dict that holds a relation's conversion under "graph". It can be shared before it is filled."""
    entry: dict[str, Graph] = graph_index._cache.setdefault((CACHE_KEY, relation), {})
    return entry


def relation_graph(graph_index: Any, relation: int, device: torch.device) -> Graph:
    """Return the edges of one edge type of a DGL graph as an `ops_ascend.Graph`. The conversion is cached.

    Args:
        graph_index: The object that holds a DGL graph's structure, `g._graph`.
        relation: DGL's number for the edge type, 0 in a homogeneous graph.
        device: The device of the result.
    """
    entry = _cache_entry(graph_index, relation)
    if "graph" not in entry:
        entry.setdefault("graph", Graph._from_dgl_index(graph_index, relation))
    return entry["graph"].to(device)


def merged_graph(graph_index: Any, relations: list[int], side: str, device: torch.device) -> Graph:
    """Return one cached graph with the edges of several edge types of a DGL graph, for a softmax across them.

    Args:
        graph_index: The object that holds a DGL graph's structure, `g._graph`.
        relations: DGL's numbers for the edge types, which must all have the same node type on `side`.
        side: "src" or "dst", the end by which edges are grouped.
        device: The device of the result.

    Returns:
        A graph with the edges of `relations[0]`, then those of `relations[1]`, and so on. Each edge goes from one dummy
        source to the node that it had on `side`.
    """
    key = (CACHE_KEY, side, *relations)
    if key not in graph_index._cache:
        parts = [Graph._from_dgl_index(graph_index, relation) for relation in relations]
        nodes = torch.cat([part._end(side) for part in parts])
        graph_index._cache[key] = Graph(torch.zeros_like(nodes), nodes, 1, parts[0]._sizes[side])
    graph: Graph = graph_index._cache[key]
    return graph.to(device)


def _wrap_get_relation_graph(original: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
    """Make the index of a single relation share its parent's conversion. `update_all` makes a new one on every call."""

    def get_relation_graph(self: Any, etype: int) -> Any:
        child = original(self, etype)
        child._cache[CACHE_KEY, 0] = _cache_entry(self, etype)
        return child

    return get_relation_graph


HOOKS = {"dgl.heterograph_index:HeteroGraphIndex.get_relation_graph": _wrap_get_relation_graph}
