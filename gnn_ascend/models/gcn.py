"""GCN (Kipf and Welling, ICLR 2017)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.layers.inputs import Features, Weighted


class GCNLayer(nn.Module):
    """Computes ÂxW + b, for the symmetrically normalised adjacency Â.

    On a `Weighted` graph, a node's degree is the sum of its incoming weights.

    Args:
        is_normalised: whether a `Weighted` graph's weights are the entries of Â already.
    """

    def __init__(self, inputs: int, outputs: int, is_normalised: bool = False) -> None:
        super().__init__()
        self.is_normalised = is_normalised
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, g: ops.Graph, x: Features) -> Tensor:
        if not isinstance(g, Weighted):
            return ops.aggregate(g, x @ self.weight) + self.bias
        if self.is_normalised:
            return ops.gspmm(g, "mul", "sum", x @ self.weight, g.weights) + self.bias
        scale = ops.gspmm(g, "copy_rhs", "sum", None, g.weights).rsqrt()
        return ops.gspmm(g, "mul", "sum", (x @ self.weight) * scale, g.weights) * scale + self.bias


class GCN(NodeModel):
    """GCN. Each layer takes a degree-normalised sum of a node and its neighbours. Its settings are `NodeModel`'s."""

    operators = ("aggregate", "aggregate_log_softmax", "gspmm mul sum", "sample_neighbors", "reindex")
    uses: tuple[str, ...] = ("any target", "edge weights", "sparse features")
    residual_layers = 8
    self_loops = True

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        return {"aggregate", "aggregate_log_softmax"} if settings.get("fanouts") else {"sample_neighbors", "reindex"}

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_classes: int,
        dim: int = 64,
        layers: int = 2,
        dropout: float = 0.5,
        input_dropout: float | None = 0.0,
        **shared: Any,
    ) -> None:
        super().__init__(num_nodes, num_features, num_classes, dim, layers, dropout, input_dropout, **shared)
        self.stack(lambda inputs, outputs, _: GCNLayer(inputs, outputs, self.fanouts is not None))

    def edge_weights(
        self, edges: np.ndarray, weights: np.ndarray | None, types: np.ndarray | None
    ) -> np.ndarray | None:
        """A sampled block does not show its nodes' degrees, so it gets the whole graph's entries of Â."""
        if self.fanouts is None:
            return weights
        ins = np.bincount(edges[:, 1], weights)
        outs = np.bincount(edges[:, 0]) if weights is None else ins
        return (1 if weights is None else weights) / np.sqrt(outs[edges[:, 0]] * ins[edges[:, 1]])

    def log_probabilities(self, graphs: list[ops.Graph], x: Tensor) -> Tensor:
        """Return the log-softmax of `forward`. A plain last layer aggregates and takes it in one kernel."""
        last = len(self.layers) - 1
        layer = self.layers[last]
        is_changed = self.overrides(GCN, "forward", "apply_layer")
        if type(layer) is not GCNLayer or is_changed or isinstance(graphs[last], Weighted):
            return super().log_probabilities(graphs, x)
        hidden = self.dropped(last, self(graphs[:last], x))
        return ops.aggregate_log_softmax(graphs[last], hidden @ layer.weight, layer.bias)
