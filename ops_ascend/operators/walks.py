"""Random walks, along one graph or along a meta-path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.counter import key_of
from ops_ascend.checks import as_count, as_ids_below
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.transforms import exclude_from_compile


@exclude_from_compile
def random_walk(graphs: Graph | Sequence[Graph], starts: Any, length: int, seed: int = 0) -> Tensor:
    """Walk from each start node, taking one of the current node's out-edges uniformly at random at each step.

    The result depends only on the arguments, and is the same on every back end.

    Args:
        graphs: One graph, or a meta-path: a list with a graph for each step, such as user -> item and item -> user.
            Step k follows `graphs[k % len(graphs)]`, so a meta-path that returns to its first node type may repeat.
        starts: (n,) ids of source nodes of the first graph.
        length: The number of steps.
        seed: The random seed.

    Returns:
        (n, length + 1) int64 node ids, beginning with `starts`. After a node with no out-edges, a walk holds -1.

    Raises:
        ValueError: If a step ends among another number of nodes than the next starts among, the graphs are on
            different devices, or a start is out of range.
    """
    meta_path = [graphs] if isinstance(graphs, Graph) else graphs
    if not isinstance(meta_path, Sequence) or not meta_path or not all(isinstance(g, Graph) for g in meta_path):
        raise TypeError("graphs must be an ops_ascend.Graph, or a list with one for each step of a meta-path")
    length = as_count("length", length)
    device = meta_path[0].device
    if any(g.device != device for g in meta_path):
        raise ValueError(f"graphs must be on one device, got {[str(g.device) for g in meta_path]}")
    # Check each join that a walk crosses. The one from the last graph back to the first matters only if it repeats.
    for step in range(1, min(length, len(meta_path) + 1)):
        previous = meta_path[step - 1]
        following = meta_path[step % len(meta_path)]
        if previous.num_dst != following.num_src:
            raise ValueError(
                f"graphs do not join: step {step} ends among {previous.num_dst} nodes, "
                f"but step {step + 1} starts among {following.num_src}"
            )
    starts = as_ids_below("starts", starts, meta_path[0].num_src, device)
    adjacencies = [g._adjacency("src") for g in meta_path]
    if len(starts) == 0:
        return torch.empty(0, length + 1, dtype=torch.int64, device=device)
    return backend_for(device).walk(adjacencies, starts, length, key_of(seed, "walks"))
