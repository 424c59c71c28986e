"""GCN (Kipf and Welling, ICLR 2017)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import NodeModel, declares
from gnn_ascend.models.layer_inputs import Features, Weighted


class GCNLayer(nn.Module):
    """ÂxW + b. The last layer takes the log-softmax of each row in the same pass.

    On a `Weighted` graph, a degree is the sum of a node's incoming weights. With `given`, the weights are Â's entries.
    """

    weighs = True

    def __init__(self, inputs: int, outputs: int, last: bool, given: bool = False) -> None:
        super().__init__()
        self.given = given
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias, self.last = nn.Parameter(torch.zeros(outputs)), last

    @declares("sparse")
    def forward(self, g: ops.Graph, x: Features) -> Tensor:
        if isinstance(g, Weighted):
            if self.given:
                out = ops.gspmm(g, "mul", "sum", x @ self.weight, g.weights) + self.bias
            else:
                scale = ops.gspmm(g, "copy_rhs", "sum", None, g.weights).rsqrt()
                out = ops.gspmm(g, "mul", "sum", (x @ self.weight) * scale, g.weights) * scale + self.bias
            return out.log_softmax(1) if self.last else out
        if self.last:
            return ops.aggregate_log_softmax(g, x @ self.weight, self.bias)
        return ops.aggregate(g, x @ self.weight) + self.bias


class GCN(NodeModel):
    operators = ("aggregate", "aggregate_log_softmax", "gspmm mul sum", "sample_neighbors", "reindex")
    uses = ("any target",)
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
        self.stack(lambda inputs, outputs, last: GCNLayer(inputs, outputs, last, self.fanouts is not None))

    def edge_weights(
        self, edges: np.ndarray, weights: np.ndarray | None, types: np.ndarray | None
    ) -> np.ndarray | None:
        """A sampled block does not show its nodes' degrees, so it gets the whole graph's entries of Â."""
        if self.fanouts is None:
            return weights
        ins = np.bincount(edges[:, 1], weights)
        outs = np.bincount(edges[:, 0]) if weights is None else ins
        return (1 if weights is None else weights) / np.sqrt(outs[edges[:, 0]] * ins[edges[:, 1]])

    @declares("sparse", "normalised")
    def apply_layer(self, index: int, g: ops.Graph, x: Tensor) -> Tensor:
        """A last layer that was put in the place of a `GCNLayer` may give logits."""
        x, layer = super().apply_layer(index, g, x), self.layers[index]
        return x if self.raw or index < len(self.layers) - 1 or getattr(layer, "last", False) else x.log_softmax(1)

    def give_raw(self) -> None:
        super().give_raw()
        self.layers[-1].last = False  # type: ignore[assignment]
