"""Our graphs for DGL's. They live in the cache of DGL's graph index, which a mutation replaces or clears."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ops_ascend.graph.graph import Graph

KEY = "ops_ascend"


def _holder(index: Any, relation: int) -> dict[str, Graph]:
    holder: dict[str, Graph] = index._cache.setdefault((KEY, relation), {})
    return holder


def graph_of(index: Any, relation: int, device: torch.device) -> Graph:
    holder = _holder(index, relation)
    if "graph" not in holder:
        holder.setdefault("graph", Graph._from_dgl_index(index, relation))
    return holder["graph"].to(device)


def joined(index: Any, relations: list[int], side: str, device: torch.device) -> Graph:
    """The edges of several relations in turn, each into its `side` end, which has the same type in all."""
    key = KEY, side, *relations
    if key not in index._cache:
        parts = [Graph._from_dgl_index(index, relation) for relation in relations]
        ends = torch.cat([part._end(side) for part in parts])
        index._cache[key] = Graph(torch.zeros_like(ends), ends, 1, parts[0]._sizes[side])
    graph: Graph = index._cache[key]
    return graph.to(device)


def _sharing(get_relation_graph: Callable[[Any, int], Any]) -> Callable[[Any, int], Any]:
    """`update_all` makes a new index for the relation on every call. It gets its parent's conversion."""

    def shared(self: Any, etype: int) -> Any:
        child = get_relation_graph(self, etype)
        child._cache[KEY, 0] = _holder(self, etype)
        return child

    return shared


HOOKS = {"dgl.heterograph_index:HeteroGraphIndex.get_relation_graph": _sharing}
