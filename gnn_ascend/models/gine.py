"""GINE (Hu et al., ICLR 2020): a graph isomorphism network whose messages carry the edges' features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.layers.inputs import Attributed, Weighted, destination_rows


class GINEConv(nn.Module):
    """A GIN layer with edge features (Hu et al., ICLR 2020), or without them a GIN layer (Xu et al., ICLR 2019).

        out[v] = MLP(x[v] + Σ ReLU(x[u] + W e + b)) over the edges u -> v with the features e
        out[v] = MLP(x[v] + Σ x[u]) without edge features

    It equals PyG's `GINEConv` with `edge_dim`, or its `GINConv`, whose parameters have the same names. On a `Weighted`
    graph, an edge's weight multiplies its message.

    Args:
        inputs: the width of the input features.
        hidden: the width between the MLP's two linear layers.
        outputs: the width of the output features.
        edge_inputs: the width of the edges' features, or 0 if they have none.
    """

    def __init__(self, inputs: int, hidden: int, outputs: int, edge_inputs: int = 0) -> None:
        super().__init__()
        self.nn = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs))
        self.lin = nn.Linear(edge_inputs, inputs) if edge_inputs else None

    def forward(self, g: ops.Graph, x: Tensor) -> Tensor:
        """Return the destination nodes' new features, (num_dst, outputs), from (num_src, inputs) source features.

        Args:
            g: an `Attributed` graph, which has the edges' features, if the layer was built for some.
        """
        if self.lin is not None:
            assert isinstance(g, Attributed)
            messages = ops.gsddmm(g, "add", x, self.lin(g.edge_features), "u", "e").relu()
            sums = ops.gspmm(g, "copy_rhs", "sum", None, messages)
        elif isinstance(g, Weighted):
            sums = ops.gspmm(g, "mul", "sum", x, g.weights)
        else:
            sums = ops.gspmm(g, "copy_lhs", "sum", x)
        return self.nn(sums + destination_rows(g, x))


class GINE(NodeModel):
    """A graph isomorphism network with edge features (Hu et al., ICLR 2020), made for whole graphs such as molecules.

    Each layer applies a perceptron to the sum of a node and of its neighbours' messages:

        h'[v] = MLP(h[v] + Σ ReLU(h[u] + W e[u, v] + b) over v's neighbours u)

    Where edges have no features, the message is h[u], as in GIN. The settings are those of `NodeModel`.
    """

    operators = ("gspmm", "gsddmm", "segment_reduce", "SparseRows", "sample_neighbors", "reindex")
    uses: tuple[str, ...] = ("any target", "blocks", "edge weights", "edge features", "merged nodes")
    residual_layers = 3

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        """Return the names in `operators` that the model never calls: those that sample, unless `fanouts` is set.

        Args:
            settings: the model's settings, which are the keys under `model` in the config.
        """
        if settings.get("fanouts"):
            return set()
        return {"sample_neighbors", "reindex"}

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_classes: int,
        dim: int = 64,
        layers: int = 3,
        dropout: float = 0.0,
        input_dropout: float | None = 0.0,
        **shared: Any,
    ) -> None:
        super().__init__(num_nodes, num_features, num_classes, dim, layers, dropout, input_dropout, **shared)
        edge_inputs = self.model_data.num_edge_features
        self.stack(lambda inputs, outputs, _: GINEConv(inputs, dim, outputs, edge_inputs))
