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
from ops_ascend.operators.transforms import uncompiled


@uncompiled
def random_walk(graphs: Graph | Sequence[Graph], starts: Any, length: int, seed: int = 0) -> Tensor:
    """From each start, `length` uniform steps along out-edges, as (n, length + 1) int64. A dead end is padded with -1.

    Step k walks `graphs[k % len(graphs)]`, so a meta-path that returns to its starting type may repeat.
    The result depends only on the arguments.
    """
    steps = [graphs] if isinstance(graphs, Graph) else graphs
    if not isinstance(steps, Sequence) or not steps or not all(isinstance(g, Graph) for g in steps):
        raise TypeError("graphs must be an ops_ascend.Graph, or a list with one for each step of a meta-path")
    length, device = as_count("length", length), steps[0].device
    if any(g.device != device for g in steps):
        raise ValueError(f"graphs must be on one device, got {[str(g.device) for g in steps]}")
    for k in range(1, min(length, len(steps) + 1)):
        before, after = steps[k - 1], steps[k % len(steps)]
        if before.num_dst != after.num_src:
            raise ValueError(
                f"graphs do not join: step {k} ends among {before.num_dst} nodes, "
                f"but step {k + 1} starts among {after.num_src}"
            )
    starts = as_ids_below("starts", starts, steps[0].num_src, device)
    adjacencies = [g._adjacency("src") for g in steps]
    if not len(starts):
        return torch.empty(0, length + 1, dtype=torch.int64, device=device)
    return backend_for(device).walk(adjacencies, starts, length, key_of(seed, "walks"))
