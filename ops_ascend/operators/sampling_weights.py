"""Edge weights, converted to the whole numbers that weighted neighbour sampling draws from."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ops_ascend.checks import check_device
from ops_ascend.graph.graph import Graph
from ops_ascend.graph.indexing import offsets_of
from ops_ascend.runtime.transfer import upload

# A node's in-edges share about this many whole units, in proportion to their weights. With whole numbers every back
# end samples the same edges.
UNITS_PER_NODE = 2**23
MAX_WEIGHT = 1e38  # weights are kept in float32, which ends at 3.4e38


class SamplingWeights(NamedTuple):
    """A graph's edge weights, prepared for weighted neighbour sampling. Edges are sorted by destination node.

    Each weight is also rounded to whole *units*, so that every back end samples the same edges. A node's in-edges share
    about `UNITS_PER_NODE` (2^23) units in proportion to their weights, and each edge has at least one.

    Attributes:
        cumulative_units: (num_edges,) int32, the running sum of the units, which starts again at each node.
        edge_weights: (num_edges,) the weights as given, in float32.
        node_totals: (num_dst,) the sum of each node's in-edge weights, in float32.
    """

    cumulative_units: Tensor
    edge_weights: Tensor
    node_totals: Tensor

    @classmethod
    def from_edge_weights(cls, g: Graph, weights: Any) -> SamplingWeights:
        """Prepare the edge weights of the graph `g` for weighted neighbour sampling.

        `weights`, a tensor, an array or a list, has a positive and finite number for each edge in edge-id order. Other
        values raise ValueError. The work is done on the CPU, and the result is on the graph's device.
        """
        if isinstance(weights, Tensor) and weights.device.type != "cpu":
            check_device("weights", weights, g.device)
        values = torch.as_tensor(weights).detach().cpu().double()
        adjacency = g.to("cpu")._adjacency("dst")
        if values.shape != (g.num_edges,):
            raise ValueError(f"weights must have the shape ({g.num_edges},), one per edge; got {tuple(values.shape)}")
        if not bool(((values > 0) & (values < MAX_WEIGHT)).all()):
            raise ValueError("weights must be above 0 and finite")
        # Every edge gets at least one unit. This limit keeps a node's units below 2^24, as the back ends need.
        if g.num_edges > 0 and int(adjacency.degrees().max()) >= UNITS_PER_NODE:
            raise ValueError(f"weighted sampling takes nodes with fewer than {UNITS_PER_NODE:,} in-edges")

        values = values[adjacency.edge_ids_at(torch.arange(g.num_edges))]
        dst = adjacency.rows()
        node_totals = values.new_zeros(g.num_dst).index_add_(0, dst, values)
        units_before = offsets_of((values / node_totals[dst] * UNITS_PER_NODE).long().clamp_(min=1))
        # Subtracting the units before a node's first edge makes the running sum start again there.
        cumulative_units = (units_before[1:] - units_before[adjacency.indptr[dst]]).int()
        on_host = (cumulative_units, values.float(), node_totals.float())
        return cls(*(upload(tensor, g.device) for tensor in on_host))
