"""GraphSAGE (Hamilton, Ying and Leskovec, NeurIPS 2017): each node combines itself with its aggregated neighbours."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.layers.inputs import Features, Weighted, apply_linear, destination_rows
from gnn_ascend.models.layers.linear import Linear
from ops_ascend.runtime.transfer import upload

AGGREGATORS = ("mean", "gcn", "pool", "lstm")
GATHER_COST = 8  # the multiply-adds of a dense product that take as long as gathering one float along an edge
POOL_COPIES = 3  # the copies of a node's input features that a training step keeps with "pool"
LSTM_COPIES = 9  # the copies of each neighbour's input features that it keeps with "lstm"


class SAGEConv(nn.Module):
    """A GraphSAGE layer (Hamilton et al., NeurIPS 2017).

        out[v] = W_self x[v] + W_neigh aggregate(x[u] over the edges u -> v) + b

    The graph's destination nodes must be its first source nodes. On a `Weighted` graph, the means are weighted.
    The parameters are named as in DGL's `SAGEConv`, so weights carry over.

    Args:
        inputs: the width of the input features.
        outputs: the width of the output features.
        aggregator: "mean" is the neighbours' mean. "gcn" includes v in that mean, and has no W_self. "pool" is the
            maximum of ReLU(W_pool x[u] + b_pool). "lstm" is an LSTM's last state over the neighbours.
    """

    def __init__(self, inputs: int, outputs: int, aggregator: str) -> None:
        super().__init__()
        self.aggregator = aggregator
        self.fc_neigh = Linear(inputs, outputs, bias=False)
        if aggregator == "gcn":
            self.bias = nn.Parameter(torch.zeros(outputs))
        else:
            self.fc_self = Linear(inputs, outputs)
        if aggregator == "pool":
            self.fc_pool = Linear(inputs, inputs)
        for linear in self.children():
            nn.init.xavier_uniform_(linear.get_parameter("weight"), nn.init.calculate_gain("relu"))
        if aggregator == "lstm":
            self.lstm = nn.LSTM(inputs, inputs, batch_first=True)

    def forward(self, g: ops.Graph, x: Features) -> Tensor:
        """Return the destination nodes' new features, (num_dst, outputs), from (num_src, inputs) source features.

        `x` may be `SparseRows` with the aggregators "mean" and "gcn".
        """
        if isinstance(x, ops.SparseRows):
            return self._forward_sparse(g, x)
        if self.aggregator == "pool":
            neighbour_term = self.fc_neigh(self._max_pool(g, x))
        elif self.aggregator == "lstm":
            neighbour_term = self.fc_neigh(self._lstm_states(g, x))
        elif self._is_cheaper_to_project_first(g, x):
            neighbour_term = self._average(g, self.fc_neigh(x))
        else:
            neighbour_term = self.fc_neigh(self._average(g, x))
        if self.aggregator == "gcn":
            return neighbour_term + self.bias
        out: Tensor = self.fc_self(destination_rows(g, x))
        return out.add_(neighbour_term)

    def _forward_sparse(self, g: ops.Graph, x: ops.SparseRows) -> Tensor:
        """Return `forward`'s result for sparse features. They are always projected first, which makes them dense."""
        self_term: Tensor
        if self.aggregator == "gcn":
            self_term = self.bias
        else:
            self_term = destination_rows(g, apply_linear(self.fc_self, x))
        return self._average(g, apply_linear(self.fc_neigh, x)) + self_term

    def _is_cheaper_to_project_first(self, g: ops.Graph, x: Tensor) -> bool:
        """Return whether to apply W_neigh before the mean. Both orders give the same result, since both are linear.

        Projecting first gathers narrower rows, but multiplies every source, and a sampled block has far more sources
        than destinations. At equal cost the backward pass decides. Projecting first spares it a copy of the means, but
        makes it sum over the edges, which it must do anyway only if `x` needs a gradient.
        """
        outputs, inputs = self.fc_neigh.weight.shape
        extra_products = (g.num_src - g.num_dst) * inputs * outputs
        saved_gathers = g.num_edges * (inputs - outputs)
        if extra_products == GATHER_COST * saved_gathers:
            return x.requires_grad
        return extra_products < GATHER_COST * saved_gathers

    def _average(self, g: ops.Graph, x: Tensor) -> Tensor:
        """Return the mean of each destination's neighbours. With "gcn" the node itself counts too, with weight 1."""
        if isinstance(g, Weighted):
            sums = ops.gspmm(g, "mul", "sum", x, g.weights)
            total_weights = ops.gspmm(g, "copy_rhs", "sum", None, g.weights)
            if self.aggregator == "mean":
                return sums / total_weights.clamp(min=1e-30)  # a node without neighbours gets 0
            return (sums + destination_rows(g, x)) / (total_weights + 1)
        if self.aggregator == "mean":
            return ops.gspmm(g, "copy_lhs", "mean", x)
        return (ops.gspmm(g, "copy_lhs", "sum", x) + destination_rows(g, x)) / (g.in_degrees() + 1).unsqueeze(1)

    def _max_pool(self, g: ops.Graph, x: Tensor) -> Tensor:
        """Return the maximum of ReLU(W_pool x + b_pool) over each destination's neighbours."""
        # After the ReLU nothing is negative, so 0 is the right maximum over no neighbours.
        return ops.gspmm(g, "copy_lhs", "max", F.relu(self.fc_pool(x))).clamp(min=0)

    def _lstm_states(self, g: ops.Graph, x: Tensor) -> Tensor:
        """Return the LSTM's last state over each destination's neighbours, in edge order, (num_dst, inputs).

        Nodes of the same degree make one batch for the LSTM. They are grouped on the host's copy of the graph.
        """
        width = x.shape[1]
        neighbours, degrees, _ = ops.sample_neighbors(g.to("cpu"), torch.arange(g.num_dst), -1)  # -1 takes all
        if not g.num_edges:
            return x.new_zeros(g.num_dst, width)
        first_edges = degrees.cumsum(0) - degrees
        nodes_by_degree = degrees.argsort(stable=True)
        group_degrees, group_sizes = degrees.unique(return_counts=True)
        group_edges = []  # for each group, the (nodes, degree) indices of its edges
        for nodes, degree in zip(nodes_by_degree.split(group_sizes.tolist()), group_degrees.tolist(), strict=True):
            group_edges.append(first_edges[nodes, None] + torch.arange(degree))

        # One upload and one gather serve all groups.
        sources = neighbours[torch.cat([edges.view(-1) for edges in group_edges])]
        group_inputs = x.index_select(0, upload(sources, x.device)).split([edges.numel() for edges in group_edges])
        states = []
        for edges, inputs in zip(group_edges, group_inputs, strict=True):
            num_nodes, degree = edges.shape
            if degree:
                last_hidden, _ = self.lstm(inputs.view(num_nodes, degree, -1))[1]
                states.append(last_hidden[0])
            else:
                states.append(x.new_zeros(num_nodes, width))
        return torch.cat(states).index_select(0, upload(nodes_by_degree.argsort(), x.device))


class GraphSAGE(NodeModel):
    """GraphSAGE (Hamilton, Ying and Leskovec, NeurIPS 2017), which maps node features to (nodes, outputs).

    Each layer adds a linear map of a node to a linear map of an aggregate of its neighbours:

        h'[v] = W_self h[v] + W_neigh aggregate(h[u] over v's neighbours u) + b

    The other settings are those of `NodeModel`.

    Args:
        aggregator: how neighbours are aggregated. "mean" is their mean, and "gcn" the mean of the node and its
            neighbours. "pool" is the maximum after a linear layer and a ReLU. "lstm" is an LSTM's last state. Only
            "mean" and "gcn" use edge weights.
        inductive: whether to train on the graph without the validation and test nodes. It needs node features.
    """

    operators = (
        "gspmm copy_lhs sum", "gspmm copy_lhs mean", "gspmm copy_lhs max", "SparseRows", "sample_neighbors", "reindex",
    )  # fmt: skip
    uses: tuple[str, ...] = ("any target", "blocks", "edge weights", "sparse features")
    residual_layers = 8

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        """Return the operators that the model never calls: max aggregation, unless the aggregator is "pool".

        Args:
            settings: the model's settings, which are the keys under `model` in the config.

        Returns:
            Names from the class's `operators`, the list of graph operators that are checked before a first run on an
            accelerator.
        """
        if settings.get("aggregator") == "pool":
            return set()
        return {"gspmm copy_lhs max"}

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_classes: int,
        dim: int = 128,
        layers: int = 2,
        aggregator: str = "mean",
        fanouts: list[int] | None = None,
        inductive: bool = False,
        dropout: float = 0.5,
        input_dropout: float | None = 0.0,
        **shared: Any,
    ) -> None:
        super().__init__(num_nodes, num_features, num_classes, dim, layers, dropout, input_dropout, **shared)
        require_choice("model.aggregator", aggregator, AGGREGATORS)
        self.set_fanouts(fanouts)
        if inductive and not num_features:
            raise InputError("model.inductive needs features: a node that training never sees has no learned embedding")
        self.inductive = inductive
        if aggregator in ("pool", "lstm"):
            # Only a mean can be weighted, and only a mean can come after the projection that sparse features need.
            self.uses = tuple(ability for ability in self.uses if ability not in ("edge weights", "sparse features"))
        self.stack(lambda inputs, outputs, _: SAGEConv(inputs, outputs, aggregator))

    def activation_values(self, sizes: list[tuple[int, int]]) -> int:
        """Return about how many floats a training step holds at its peak, with a "pool" or "lstm" aggregator's.

        Args:
            sizes: a (nodes computed, edges read) pair of counts for each layer, input layer first.
        """
        values = super().activation_values(sizes)
        convolutions = [module for module in self.layers.modules() if isinstance(module, SAGEConv)]
        for convolution, (nodes, edges) in zip(convolutions, sizes, strict=False):
            width = convolution.fc_neigh.in_features
            if convolution.aggregator == "pool":
                values += POOL_COPIES * nodes * width
            elif convolution.aggregator == "lstm":
                values += LSTM_COPIES * edges * width
        return values
