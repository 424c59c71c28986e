"""GAT (Veličković et al., ICLR 2018): each node weighs its neighbours by attention."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import require_at_least, require_fraction
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.layers.dropout import dropout
from gnn_ascend.models.layers.inputs import Features, Weighted, apply_linear, destination_rows
from gnn_ascend.models.layers.linear import Linear

NEGATIVE_SLOPE = 0.2  # of the LeakyReLU, as in the paper
ATTENTION_COPIES = 3  # the floats that a training step keeps for each edge and head


class GATConv(nn.Module):
    """A graph attention layer (Veličković et al., ICLR 2018). Each head computes:

        out[v] = Σ attention(u, v) Wx[u] + b over the edges u -> v
        attention(u, v) = softmax over u of LeakyReLU(attn_l·Wx[u] + attn_r·Wx[v])

    On a `Weighted` graph, an edge's weight multiplies its term of the softmax. The parameters are named as in DGL's
    `GATConv`, so weights carry over.

    Args:
        inputs: the width of the input features.
        outputs: the width of each head's output.
        heads: the number of attention heads.
        attention_dropout: the share of the attention weights that a training step drops.
    """

    def __init__(self, inputs: int, outputs: int, heads: int, attention_dropout: float = 0.0) -> None:
        super().__init__()
        self.attention_dropout = attention_dropout
        self.fc = Linear(inputs, heads * outputs, bias=False)
        self.attn_l = nn.Parameter(torch.empty(1, heads, outputs))
        self.attn_r = nn.Parameter(torch.empty(1, heads, outputs))
        self.bias = nn.Parameter(torch.zeros(heads * outputs))
        for weight in (self.fc.weight, self.attn_l, self.attn_r):
            nn.init.xavier_normal_(weight, nn.init.calculate_gain("relu"))

    def forward(self, g: ops.Graph, x: Features) -> Tensor:
        """Return the attention-weighted sums, (num_dst, heads, outputs), from (num_src, inputs) source features."""
        _, heads, outputs = self.attn_l.shape
        messages = apply_linear(self.fc, x).unflatten(1, (heads, outputs))
        attention = self._attention(g, messages)
        if self.training:
            attention = dropout(attention, self.attention_dropout)
        return ops.gspmm(g, "mul", "sum", messages, attention.unsqueeze(2)) + self.bias.view(heads, outputs)

    def _attention(self, g: ops.Graph, messages: Tensor) -> Tensor:
        """Return the (edges, heads) attention weights, from the sources' (num_src, heads, outputs) messages Wx."""
        source_logits = (messages * self.attn_l).sum(2)
        destination_logits = (destination_rows(g, messages) * self.attn_r).sum(2)
        logits = ops.gsddmm(g, "add", source_logits, destination_logits)
        del source_logits, destination_logits  # so that inference on a large graph can free them
        logits = F.leaky_relu(logits, NEGATIVE_SLOPE, inplace=True)
        if isinstance(g, Weighted):
            logits = logits + g.weights.log()
        return ops.edge_softmax(g, logits)


class GAT(NodeModel):
    """A graph attention network (Veličković et al., ICLR 2018), which maps node features to (nodes, outputs).

    Each layer takes a mean over a node and its neighbours, weighted by learned attention:

        h'[v] = Σ softmax_u(LeakyReLU(a_l·Wh[u] + a_r·Wh[v])) Wh[u] + b

    The other settings are those of `NodeModel`.

    Args:
        heads: the number of attention heads, from 1. Hidden layers put their heads side by side. Without `residual`
            and `norm`, the last layer has one head.
        dim: the width of one head, so that a hidden layer is `dim * heads` wide.
        attention_dropout: the share of the attention weights that a training step drops, from 0 to below 1.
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
        require_fraction({"model.attention_dropout": attention_dropout})
        super().__init__(num_nodes, num_features, num_classes, dim * heads, layers, dropout, input_dropout, **shared)
        self.set_fanouts(fanouts)
        self.heads = heads

        def make_convolution(inputs: int, outputs: int, is_last: bool) -> GATConv:
            if is_last:
                return GATConv(inputs, outputs, 1, attention_dropout)
            return GATConv(inputs, dim, heads, attention_dropout)

        self.stack(make_convolution)

    def activation_values(self, sizes: list[tuple[int, int]]) -> int:
        """Return about how many floats a training step holds at its peak, including the edges' attention weights.

        Args:
            sizes: a (nodes computed, edges read) pair of counts for each layer, input layer first.
        """
        attention = ATTENTION_COPIES * self.heads * sum(edges for _, edges in sizes)
        return super().activation_values(sizes) + attention

    def activation(self, x: Tensor) -> Tensor:
        """Return ELU(x), the paper's nonlinearity between layers."""
        return F.elu(x)

    def apply_layer(self, index: int, g: ops.Graph, x: Tensor) -> Tensor:
        """Apply layer `index` to the sources' features `x`, and return (num_dst, width), heads side by side."""
        return super().apply_layer(index, g, x).flatten(1)
