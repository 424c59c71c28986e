"""GCN (Kipf and Welling, ICLR 2017)."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import NodeModel


class GCNLayer(nn.Module):
    """ÂxW + b. The last layer takes the log-softmax of each row in the same pass."""

    def __init__(self, inputs: int, outputs: int, last: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias, self.last = nn.Parameter(torch.zeros(outputs)), last

    def forward(self, g: ops.Graph, x: Tensor) -> Tensor:
        if self.last:
            return ops.aggregate_log_softmax(g, x @ self.weight, self.bias)
        return ops.aggregate(g, x @ self.weight) + self.bias


class GCN(NodeModel):
    operators = ("aggregate", "aggregate_log_softmax")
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
    ) -> None:
        super().__init__(num_nodes, num_features, num_classes, dim, layers, dropout, input_dropout)
        for index, (inputs, outputs) in enumerate(itertools.pairwise(self.widths)):
            self.layers.append(GCNLayer(inputs, outputs, last=index == layers - 1))
