"""Edge weights, prepared for sampling."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ops_ascend.checks import check_device
from ops_ascend.graph.graph import Graph
from ops_ascend.graph.indexing import offsets_of
from ops_ascend.runtime.transfer import upload

UNITS = 2**23  # that a node's weights are rounded to in all. Whole numbers give every back end the same picks


class SamplingWeights(NamedTuple):
    ends: Tensor  # by position: the running sum of the units in its row
    weights: Tensor  # by position, as given, in float32
    sums: Tensor  # of each row's weights

    @classmethod
    def of(cls, g: Graph, weights: Any) -> SamplingWeights:
        """The host computes them once. Every edge gets at least one unit."""
        if isinstance(weights, Tensor) and weights.device.type != "cpu":
            check_device("weights", weights, g.device)
        values, adjacency = torch.as_tensor(weights).detach().cpu().double(), g.to("cpu")._adjacency("dst")
        if values.shape != (g.num_edges,):
            raise ValueError(f"weights must have the shape ({g.num_edges},), one per edge; got {tuple(values.shape)}")
        if not bool(((values > 0) & (values < 1e38)).all()):
            raise ValueError("weights must be above 0 and finite")
        if g.num_edges and int(adjacency.degrees().max()) >= UNITS:
            raise ValueError(f"weighted sampling takes nodes with fewer than {UNITS:,} in-edges")
        values, rows = values[adjacency.edge_ids_at(torch.arange(g.num_edges))], adjacency.rows()
        sums = values.new_zeros(g.num_dst).index_add_(0, rows, values)
        running = offsets_of((values / sums[rows] * UNITS).long().clamp_(min=1))
        ends = (running[1:] - running[adjacency.indptr[rows]]).int()
        return cls(*(upload(x, g.device) for x in (ends, values.float(), sums.float())))
