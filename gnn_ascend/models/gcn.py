"""GCN (Kipf and Welling, ICLR 2017): each node takes a degree-normalised sum of itself and its neighbours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.layers.inputs import Features, Weighted
from gnn_ascend.models.layers.linear import linear


class GCNLayer(nn.Module):
    """A graph convolution that computes ÂxW + b, for the symmetrically normalised adjacency Â = D^-1/2 A D^-1/2.

    On a `Weighted` graph, a node's degree is the sum of its incoming weights.

    Args:
        inputs: the width of the input features.
        outputs: the width of the output features.
        is_normalised: whether a `Weighted` graph's weights are the entries of Â already.
    """

    def __init__(self, inputs: int, outputs: int, is_normalised: bool = False) -> None:
        super().__init__()
        self.is_normalised = is_normalised
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, g: ops.Graph, x: Features) -> Tensor:
        """Return the graph convolution ÂxW + b, (num_dst, outputs), of the (num_src, inputs) source features `x`."""
        projected = linear(x, self.weight.T) if isinstance(x, Tensor) else x @ self.weight
        if not isinstance(g, Weighted):
            return ops.aggregate(g, projected) + self.bias
        if self.is_normalised:
            return ops.gspmm(g, "mul", "sum", projected, g.weights) + self.bias
        scale = ops.gspmm(g, "copy_rhs", "sum", None, g.weights).rsqrt()  # D^-1/2
        return ops.gspmm(g, "mul", "sum", projected * scale, g.weights) * scale + self.bias


class GCN(NodeModel):
    """A graph convolutional network (Kipf and Welling, ICLR 2017), which maps node features to (nodes, outputs).

    Each layer computes H' = ÂHW + b, where Â is the symmetrically normalised adjacency with a loop on every node.
    The settings are those of `NodeModel`.
    """

    operators = ("aggregate", "aggregate_log_softmax", "gspmm mul sum", "sample_neighbors", "reindex")
    uses: tuple[str, ...] = ("any target", "edge weights", "sparse features")
    residual_layers = 8
    self_loops = True

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        """Return the operators that the model never calls: whole-graph ones with `fanouts`, else those that sample.

        Args:
            settings: the model's settings, which are the keys under `model` in the config.

        Returns:
            Names from the class's `operators`, the list of graph operators that are checked before a first run on an
            accelerator.
        """
        if settings.get("fanouts"):
            return {"aggregate", "aggregate_log_softmax"}
        return {"sample_neighbors", "reindex"}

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
        is_sampled = self.fanouts is not None  # then `edge_weights` does the normalisation
        self.stack(lambda inputs, outputs, _: GCNLayer(inputs, outputs, is_normalised=is_sampled))

    def edge_weights(
        self, edges: np.ndarray, weights: np.ndarray | None, types: np.ndarray | None
    ) -> np.ndarray | None:
        """Return the (edges,) weights for the layers: the data's own, or with sampling the normalised adjacency's.

        A sampled block does not show its nodes' true degrees, so the normalisation is done here, on the whole graph.

        Args:
            edges: (edges, 2) the sources and destinations of the whole graph.
            weights: the data's own weights, if it has any.
            types: not used, since a GCN has no edge types.
        """
        if self.fanouts is None:
            return weights
        src, dst = edges.T
        in_degrees = np.bincount(dst, weights)
        if weights is None:
            out_degrees = np.bincount(src)
            return 1 / np.sqrt(out_degrees[src] * in_degrees[dst])
        return weights / np.sqrt(in_degrees[src] * in_degrees[dst])

    def log_probabilities(self, graphs: list[ops.Graph], x: Tensor) -> Tensor:
        """Run the model, and return the (nodes, classes) log-probabilities of the last graph's destination nodes.

        If the last layer is a plain, unweighted `GCNLayer`, one kernel does its aggregation and the log-softmax.

        Args:
            graphs: one graph for each layer: the whole graph each time, or a sampled batch's blocks.
            x: (num_src, width) the features or embeddings of the first graph's source nodes.
        """
        last = len(self.layers) - 1
        layer = self.layers[last]
        is_overridden = self.overrides(GCN, "forward", "apply_layer")
        if type(layer) is not GCNLayer or is_overridden or isinstance(graphs[last], Weighted):
            return super().log_probabilities(graphs, x)
        hidden = self.apply_dropout(last, self(graphs[:last], x))
        return ops.aggregate_log_softmax(graphs[last], hidden @ layer.weight, layer.bias)
