"""The model that predicts for whole graphs: any node model, a readout that pools its nodes, and a perceptron."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.core.model import Model
from gnn_ascend.models.core.node_model import NodeModel
from gnn_ascend.models.layers.inputs import Features
from ops_ascend.runtime.transfer import upload

READOUTS = ("sum", "mean", "max")
# Step t enters the average with the weight AVERAGING / (t + AVERAGING). The average then spans about the last tenth
# of the steps so far, whatever the size of the data (polynomial-decay averaging; Shamir and Zhang, ICML 2013).
AVERAGING = 10


class GraphBatch(NamedTuple):
    """Several graphs, side by side in one graph.

    Attributes:
        graphs: for each layer their disjoint union, with any features or weights of the edges attached.
        features: (nodes, width) the nodes' features, graph after graph.
        nodes: (nodes,) the nodes' indices in the whole dataset.
        sizes: (graphs,) each graph's number of nodes, on the CPU.
        num_edges: the number of edges of all the graphs.
        expansions: None, unless equal nodes are merged. Then `graphs`, `features` and `nodes` have a row for each group
            of equal nodes, and this has for each layer the row of its output that each row of the next layer reads, or
            after the last layer each node.
    """

    graphs: list[ops.Graph]
    features: Features
    nodes: Tensor
    sizes: Tensor
    num_edges: int
    expansions: list[Tensor] | None = None


class PooledNetwork(nn.Module):
    """A node model whose outputs are pooled into a vector for each graph, with a perceptron on those vectors.

    Args:
        node_model: maps the nodes' features to vectors.
        num_outputs: the number of classes or labels, or 1 for regression.
        readout: the reductions over a graph's nodes, from `READOUTS`. Their results are put side by side.
        mean_size: the mean number of nodes in a training graph.
    """

    sum_scale: Tensor

    def __init__(self, node_model: NodeModel, num_outputs: int, readout: Sequence[str], mean_size: float) -> None:
        super().__init__()
        width = node_model.widths[-1]
        self.node_model = node_model
        self.readout = readout
        # A sum over a usual graph is scaled to the size of a mean, so that one learning rate suits graphs of any size.
        self.register_buffer("sum_scale", torch.tensor(1 / mean_size))
        self.head = nn.Sequential(nn.Linear(width * len(readout), width), nn.ReLU(), nn.Linear(width, num_outputs))

    def pool(self, batch: GraphBatch) -> Tensor:
        """Return a vector for each of the batch's graphs, (graphs, width * readouts)."""
        model = self.node_model
        x = model.inputs(batch.features, batch.nodes)  # type: ignore[arg-type]
        if batch.expansions is None:
            x = model(batch.graphs, x)
        else:
            for index, (graph, rows) in enumerate(zip(batch.graphs, batch.expansions, strict=True)):
                x = model.apply_layer(index, graph, x).index_select(0, rows)
        pooled = {}
        if "max" in self.readout:
            pooled["max"] = ops.segment_reduce(batch.sizes, x, "max")
        if set(self.readout) != {"max"}:  # one pass over the nodes serves the sum and the mean
            sums = ops.segment_reduce(batch.sizes, x, "sum")
            pooled["sum"] = sums * self.sum_scale
            pooled["mean"] = sums / upload(batch.sizes.float(), x.device).unsqueeze(1)
        return torch.cat([pooled[reducer] for reducer in self.readout], 1)

    def forward(self, batch: GraphBatch) -> Tensor:
        """Return the logits or the standardised value of each of the batch's graphs, (graphs, num_outputs)."""
        return self.head(self.pool(batch))


class GraphModel(Model):
    """Predicts for whole graphs. It trains one network, and answers with a running average of that network's weights.

    Small batches leave the weights noisy from step to step, and the average predicts better than any one step's.

    Attributes:
        trained: the network that the optimiser changes.
        averaged: the network with the averaged weights, which evaluation mode uses.
        epoch: the number of the epoch that is being trained, from 0.
    """

    def __init__(self, network: PooledNetwork) -> None:
        super().__init__()
        self.trained = network
        self.averaged = copy.deepcopy(network).requires_grad_(False)
        self.epoch = 0

    def forward(self, batch: GraphBatch) -> Tensor:
        """Return the logits or the standardised value of each of the batch's graphs, (graphs, outputs)."""
        network = self.trained if self.training else self.averaged
        return network(batch)

    @cached_property
    def _averaged_tensors(self) -> list[list[Tensor]]:
        """The float weights and buffers of `averaged`, and those of `trained`. Listing them at each step is slow."""
        states = [self.averaged.state_dict(), self.trained.state_dict()]
        return [[tensor for tensor in state.values() if tensor.is_floating_point()] for state in states]

    def update_average(self, step: int) -> None:
        """Move the averaged weights towards the trained ones, after the optimiser's step with this number from 0.

        The model must stay on one device from the first call on.
        """
        averaged, trained = self._averaged_tensors
        torch._foreach_lerp_(averaged, trained, AVERAGING / (step + AVERAGING))

    def initialise(self) -> None:
        """Do the node model's own set-up of its weights. The first step replaces the average."""
        self.trained.node_model.initialise()

    def start_epoch(self, epoch: int) -> None:
        """Prepare the node model of both networks for the epoch with this number, counted from 0."""
        self.epoch = epoch
        self.trained.node_model.start_epoch(epoch)
        self.averaged.node_model.start_epoch(epoch)

    def extra_losses(self) -> dict[str, Tensor]:
        """Return the named scalars that the node model adds to a step's loss."""
        return self.trained.node_model.extra_losses()

    def idle(self) -> dict[str, str]:
        """Map each of the node model's settings that has no effect to the reason."""
        return self.trained.node_model.idle()

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        """Say that no parameter has a row for each graph, so that a warm start copies them all as they are."""
        return {name: () for name, _ in self.named_parameters()}
