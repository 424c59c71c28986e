"""GCN (Kipf and Welling, ICLR 2017)."""

from __future__ import annotations

import itertools
from typing import Any

import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import NodeModel, declares
from gnn_ascend.models.layer_inputs import Features, Weighted


class GCNLayer(nn.Module):
    """ÂxW + b. The last layer takes the log-softmax of each row in the same pass.

    On a `Weighted` graph, a degree is the sum of a node's incoming weights.
    """

    weighs = True

    def __init__(self, inputs: int, outputs: int, last: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias, self.last = nn.Parameter(torch.zeros(outputs)), last

    @declares("sparse")
    def forward(self, g: ops.Graph, x: Features) -> Tensor:
        if isinstance(g, Weighted):
            ins = ops.gspmm(g, "copy_rhs", "sum", None, g.weights)
            out = ops.gspmm(g, "mul", "sum", (x @ self.weight) * ins.rsqrt(), g.weights) * ins.rsqrt() + self.bias
            return out.log_softmax(1) if self.last else out
        if self.last:
            return ops.aggregate_log_softmax(g, x @ self.weight, self.bias)
        return ops.aggregate(g, x @ self.weight) + self.bias


class GCN(NodeModel):
    operators = ("aggregate", "aggregate_log_softmax", "gspmm mul sum")
    uses = ("any target",)
    self_loops = True

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_classes: int,
        dim: int = 64,
        layers: int = 2,
        dropout: float = 0.5,
        input_dropout: float = 0.0,
        **for_links: Any,
    ) -> None:
        super().__init__(num_nodes, num_features, num_classes, dim, layers, dropout, input_dropout, **for_links)
        for index, (inputs, outputs) in enumerate(itertools.pairwise(self.widths)):
            self.layers.append(GCNLayer(inputs, outputs, last=index == layers - 1))

    @declares("sparse", "normalised")
    def apply_layer(self, index: int, g: ops.Graph, x: Tensor) -> Tensor:
        """A last layer that was put in the place of a `GCNLayer` may give logits."""
        x, layer = super().apply_layer(index, g, x), self.layers[index]
        return x if self.raw or index < len(self.layers) - 1 or getattr(layer, "last", False) else x.log_softmax(1)

    def give_raw(self) -> None:
        super().give_raw()
        self.layers[-1].last = False  # type: ignore[assignment]
