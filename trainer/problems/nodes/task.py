"""Train a node model on labelled nodes: all at once on the whole graph, or in batches with sampled neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

import ops_ascend as ops
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.models.layers.inputs import types_of, weights_of, with_edge_data
from trainer.config.settings import Train
from trainer.problems.nodes.evaluator import NodeEvaluator
from trainer.problems.shared.graphs.layerwise import ALL_NEIGHBOURS, blocks_with_edge_data, neighbour_loader
from trainer.problems.shared.graphs.task import GraphTask
from trainer.problems.task import Step

IGNORE_INDEX = -100  # the label that `nll_loss` leaves out
NodeBatch = tuple[ops.Batch, int]  # this rank's inputs, and the number of labelled nodes over all ranks


def _training_graph(evaluator: NodeEvaluator) -> ops.Graph:
    """Return the graph to train on. For an inductive model it has no edge of a validation or test node."""
    if not evaluator.model.inductive:
        return evaluator.inputs.graph
    data = evaluator.data
    is_held_out = np.zeros(data.num_nodes, bool)
    is_held_out[data.valid] = True
    is_held_out[data.test] = True
    return evaluator.inputs.build_graph(~is_held_out[data.edges].any(1))


class NodeTask(GraphTask[Nodes, NodeBatch]):
    """Trains a node model on the training nodes' targets: classes, several labels, or numbers.

    Attributes:
        on_blocks: whether a step computes only the nodes that its loss depends on, and not the whole graph.
        full_batch: without sampling, the inputs of an epoch's only step.
        labels: the loss's targets on the device: class indices, multi-label rows or standardised values.
    """

    evaluator: NodeEvaluator

    def __init__(self, evaluator: NodeEvaluator, settings: Train) -> None:
        super().__init__(evaluator, _training_graph(evaluator), settings)
        # Blocks help even without sampling in two cases. An inductive model's held-out nodes must not enter a norm's
        # statistics. And on a heterogeneous graph, the last layers need not compute the other node types.
        prefers_blocks = self.model.inductive or bool(self.data.other_ids)
        self.on_blocks = self.sampled or (prefers_blocks and "blocks" in self.model.uses)
        if not self.sampled:
            if self.on_blocks:
                self.full_batch = self._blocks_of_all_training_nodes()
            else:
                self.full_batch = self._whole_graph_inputs(self.graph)
        self.train_nodes = evaluator.on_device(self.data.train)
        self.labels = evaluator.on_device(self._loss_targets())

    def _loss_targets(self) -> np.ndarray:
        """Return the targets of all nodes, or only of the training nodes where `loss` selects those outputs."""
        data = self.data
        targets = self.evaluator.target.loss_targets(data)
        if data.target == "class":  # the other nodes are marked, so that `nll_loss` can take the whole graph's outputs
            marked = np.full(data.num_nodes, IGNORE_INDEX)
            marked[data.train] = targets[data.train]
            return marked
        if self.on_blocks:
            return targets
        return targets[data.train]

    def unused_settings(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason. Without sampling, `train.batch_size` is one of them."""
        reasons = super().unused_settings()
        if not self.sampled:
            reasons["train.batch_size"] = "without model.fanouts"
        return reasons

    def _blocks_of_all_training_nodes(self) -> ops.Batch:
        """Return one batch of all training nodes with all of their neighbours. The host finds the neighbours."""
        weights = weights_of(self.graph)
        types = types_of(self.graph)
        host_graph = with_edge_data(
            self.graph.to(torch.device("cpu")),
            None if weights is None else weights.cpu(),
            None if types is None else types.cpu(),
        )
        fanouts = [ALL_NEIGHBOURS] * len(self.model.layers)
        loader = neighbour_loader(host_graph, self.features, fanouts, self.world.device)
        (batch,) = loader.batches([torch.from_numpy(self.data.train)])
        # The weights and types are attached once here, so that each step reuses the same blocks.
        return replace(batch, blocks=blocks_with_edge_data(batch), weights=None, types=None)

    def batches(self, random: np.random.Generator) -> Iterator[NodeBatch]:
        """Return an epoch's batches, each as this rank's inputs and the batch's number of nodes over all ranks.

        Without sampling, there is one batch of all training nodes.
        """
        if not self.sampled:
            return iter([(self.full_batch, len(self.data.train))])
        node_batches = torch.from_numpy(random.permutation(self.data.train)).tensor_split(self.steps)
        local_nodes = (nodes[self.world.even_slice(len(nodes))] for nodes in node_batches)
        seed = int(random.integers(2**62)) + self.world.rank
        return zip(self.loader.batches(local_nodes, seed), map(len, node_batches), strict=True)

    def loss(self, batch: NodeBatch) -> Step:
        """Run the model on a batch, and return the target's loss as a mean over the batch's labelled nodes.

        Args:
            batch: this rank's graphs and features, and the number of labelled nodes in the batch over all ranks.
        """
        inputs, size = batch
        outputs = self._forward(inputs)
        labels = self.labels.index_select(0, inputs.nodes) if self.on_blocks else self.labels
        if self.data.target == "class" and self.data_parallel_ranks == 1:
            # This takes one operator, where the general way below takes three.
            return self._step(F.nll_loss(outputs, labels), inputs, size)
        if not self.on_blocks:
            outputs = outputs.index_select(0, self.train_nodes)
        summed_loss = self.evaluator.target.loss(outputs, labels)
        return self._step(summed_loss * (self.data_parallel_ranks / size), inputs, size)
