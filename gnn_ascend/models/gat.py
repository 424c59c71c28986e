"""GAT (Veličković et al., ICLR 2018): each node weighs its neighbours by attention."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import require_at_least, require_share
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.layers.dropout import dropout
from gnn_ascend.models.layers.inputs import Features, Weighted, destinations, projected

SLOPE = 0.2
ATTENTION_COPIES = 3  # values that a step keeps for each edge and head


class GATConv(nn.Module):
    """out[v] = Σ softmax_u(LeakyReLU(a_l·Wx[u] + a_r·Wx[v])) Wx[u] + b over u -> v, as (nodes, heads, outputs).

    Parameters are named as in DGL's `GATConv`, so weights carry over. An edge's weight multiplies its attention.
    """

    def __init__(self, inputs: int, outputs: int, heads: int, attention_dropout: float = 0.0) -> None:
        super().__init__()
        self.attention_dropout, self.fc = attention_dropout, nn.Linear(inputs, heads * outputs, bias=False)
        self.attn_l, self.attn_r = (nn.Parameter(torch.empty(1, heads, outputs)) for _ in range(2))
        self.bias = nn.Parameter(torch.zeros(heads * outputs))
        for weight in (self.fc.weight, self.attn_l, self.attn_r):
            nn.init.xavier_normal_(weight, nn.init.calculate_gain("relu"))

    def forward(self, g: ops.Graph, x: Features) -> Tensor:
        h = projected(self.fc, x).unflatten(1, self.attn_l.shape[1:])
        logits = ops.gsddmm(g, "add", (h * self.attn_l).sum(2), (destinations(g, h) * self.attn_r).sum(2))
        logits = F.leaky_relu(logits, SLOPE, inplace=True)
        attention = ops.edge_softmax(g, logits + g.weights.log() if isinstance(g, Weighted) else logits)
        if self.training:
            attention = dropout(attention, self.attention_dropout)
        return ops.gspmm(g, "mul", "sum", h, attention.unsqueeze(2)) + self.bias.view(h.shape[1:])


class GAT(NodeModel):
    """GAT. Each layer takes a mean of a node and its neighbours, weighted by learned attention.

    The other settings are those of `NodeModel`.

    Args:
        heads: the number of attention heads.
        dim: the width of a head. Hidden layers put their `heads` side by side, and a plain last layer has one.
        attention_dropout: the share of the attention weights that a training step drops.
    """

    operators = ("gsddmm", "edge_softmax", "gspmm mul sum", "gspmm mul sum, 2 heads", "sample_neighbors", "reindex")
    uses: tuple[str, ...] = ("any target", "blocks", "edge weights", "sparse features", "prefers sparse features")
    residual_layers = 8
    self_loops = True

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_classes: int,
        dim: int = 8,
        heads: int = 8,
        layers: int = 2,
        fanouts: list[int] | None = None,
        dropout: float = 0.6,
        input_dropout: float | None = 0.0,
        attention_dropout: float = 0.6,
        **shared: Any,
    ) -> None:
        require_at_least(1, {"model.dim": dim, "model.heads": heads})
        require_share({"model.attention_dropout": attention_dropout})
        super().__init__(num_nodes, num_features, num_classes, dim * heads, layers, dropout, input_dropout, **shared)
        self.set_fanouts(fanouts)
        self.heads = heads
        self.stack(
            lambda inputs, outputs, last: GATConv(inputs, *((outputs, 1) if last else (dim, heads)), attention_dropout)
        )

    def activation_values(self, sizes: list[tuple[int, int]]) -> int:
        attention = ATTENTION_COPIES * self.heads * sum(edges for _, edges in sizes)
        return super().activation_values(sizes) + attention

    def activation(self, x: Tensor) -> Tensor:
        return F.elu(x)

    def apply_layer(self, index: int, g: ops.Graph, x: Tensor) -> Tensor:
        return super().apply_layer(index, g, x).flatten(1)  # the heads, side by side
