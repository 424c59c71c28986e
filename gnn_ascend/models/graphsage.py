"""GraphSAGE (Hamilton, Ying and Leskovec, NeurIPS 2017)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.layers.inputs import Features, Weighted, destinations, projected
from ops_ascend.runtime.transfer import upload

AGGREGATORS = ("mean", "gcn", "pool", "lstm")
GATHER_COST = 8  # multiply-adds of a dense product that take as long as one gathered element
POOL_COPIES = 3  # of a node's input, that a step keeps
LSTM_COPIES = 9  # of each neighbour's


class SAGEConv(nn.Module):
    """out[v] = W_self x[v] + W_neigh aggregate(x[u] for u -> v) + b; "gcn" averages v in and has no W_self.

    The destinations are the first sources. Parameters are named as in DGL's `SAGEConv`, so weights carry over.
    On a `Weighted` graph, the means are weighted.
    """

    def __init__(self, inputs: int, outputs: int, aggregator: str) -> None:
        super().__init__()
        self.aggregator = aggregator
        self.fc_neigh = nn.Linear(inputs, outputs, bias=False)
        if aggregator == "gcn":
            self.bias = nn.Parameter(torch.zeros(outputs))
        else:
            self.fc_self = nn.Linear(inputs, outputs)
        if aggregator == "pool":
            self.fc_pool = nn.Linear(inputs, inputs)
        for linear in self.children():
            nn.init.xavier_uniform_(linear.get_parameter("weight"), nn.init.calculate_gain("relu"))
        if aggregator == "lstm":
            self.lstm = nn.LSTM(inputs, inputs, batch_first=True)

    def forward(self, g: ops.Graph, x: Features) -> Tensor:
        if isinstance(x, ops.SparseRows):
            own = self.bias if self.aggregator == "gcn" else destinations(g, projected(self.fc_self, x))
            return self._average(g, projected(self.fc_neigh, x)) + own
        if self.aggregator == "pool":  # after the ReLU, 0 is the right maximum of no neighbours
            neighbours = self.fc_neigh(ops.gspmm(g, "copy_lhs", "max", F.relu(self.fc_pool(x))).clamp(min=0))
        elif self.aggregator == "lstm":
            neighbours = self.fc_neigh(self._last_states(g, x))
        elif self._project_first(g):
            neighbours = self._average(g, self.fc_neigh(x))
        else:
            neighbours = self.fc_neigh(self._average(g, x))
        return neighbours + (self.bias if self.aggregator == "gcn" else self.fc_self(destinations(g, x)))

    def _project_first(self, g: ops.Graph) -> bool:
        """Both orders give the same result. A block has far more sources than destinations, which favours the other."""
        outputs, inputs = self.fc_neigh.weight.shape
        return (g.num_src - g.num_dst) * inputs * outputs < GATHER_COST * g.num_edges * (inputs - outputs)

    def _average(self, g: ops.Graph, x: Tensor) -> Tensor:
        if isinstance(g, Weighted):
            sums, total = ops.gspmm(g, "mul", "sum", x, g.weights), ops.gspmm(g, "copy_rhs", "sum", None, g.weights)
            return (
                sums / total.clamp(min=1e-30)
                if self.aggregator == "mean"
                else (sums + destinations(g, x)) / (total + 1)
            )
        if self.aggregator == "mean":
            return ops.gspmm(g, "copy_lhs", "mean", x)
        return (ops.gspmm(g, "copy_lhs", "sum", x) + destinations(g, x)) / (g.in_degrees() + 1).unsqueeze(1)

    def _last_states(self, g: ops.Graph, x: Tensor) -> Tensor:
        """The LSTM's state after each node's neighbours, in edge order. Nodes of one degree run together.

        The host groups them, on its own copy of the graph.
        """
        neighbours, degrees, _ = ops.sample_neighbors(g.to("cpu"), torch.arange(g.num_dst), -1)
        nodes, starts = degrees.argsort(stable=True), degrees.cumsum(0) - degrees
        lengths, counts = (values.tolist() for values in degrees.unique(return_counts=True))
        if not g.num_edges:
            return x.new_zeros(g.num_dst, x.shape[1])
        places = [starts[group, None] + torch.arange(n) for group, n in zip(nodes.split(counts), lengths, strict=True)]
        inputs = x.index_select(0, upload(neighbours[torch.cat([group.view(-1) for group in places])], x.device))
        states = [
            self.lstm(rows.view(*group.shape, -1))[1][0][0] if len(rows) else x.new_zeros(len(group), x.shape[1])
            for group, rows in zip(places, inputs.split([group.numel() for group in places]), strict=True)
        ]
        return torch.cat(states).index_select(0, upload(nodes.argsort(), x.device))


class GraphSAGE(NodeModel):
    """GraphSAGE. Each layer adds a linear map of a node to a linear map of an aggregate of its neighbours.

    The other settings are those of `NodeModel`.

    Args:
        aggregator: how neighbours are aggregated: "mean", "gcn", "pool" or "lstm".
        inductive: train on the graph without the validation and test nodes.
    """

    operators = (*(f"gspmm copy_lhs {x}" for x in ("sum", "mean", "max")), "SparseRows", "sample_neighbors", "reindex")
    uses: tuple[str, ...] = ("any target", "blocks", "edge weights", "sparse features")
    residual_layers = 8

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        return set() if settings.get("aggregator") == "pool" else {"gspmm copy_lhs max"}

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
        if aggregator in ("pool", "lstm"):  # only a mean can be weighted, and can follow the first product
            self.uses = tuple(word for word in self.uses if word not in ("edge weights", "sparse features"))
        self.stack(lambda inputs, outputs, _: SAGEConv(inputs, outputs, aggregator))

    def activation_values(self, sizes: list[tuple[int, int]]) -> int:
        values = super().activation_values(sizes)
        convolutions = [module for module in self.layers.modules() if isinstance(module, SAGEConv)]
        for convolution, (nodes, edges) in zip(convolutions, sizes, strict=False):
            width = convolution.fc_neigh.in_features
            if convolution.aggregator == "pool":
                values += POOL_COPIES * nodes * width
            elif convolution.aggregator == "lstm":
                values += LSTM_COPIES * edges * width
        return values
