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
    """Return one relation of a DGL graph index as our `Graph` on `device`, converting it on first use."""
    entry = _cache_entry(graph_index, relation)
    if "graph" not in entry:
        entry.setdefault("graph", Graph._from_dgl_index(graph_index, relation))
    return entry["graph"].to(device)


def merged_graph(graph_index: Any, relations: list[int], side: str, device: torch.device) -> Graph:
    """Return one graph that groups the edges of several relations by their node on `side`, for a softmax across them.

    The relations must have the same node type on `side`, "src" or "dst". Those nodes are the result's destinations.
    Its edges follow each other relation by relation, and all leave one dummy source.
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
