"""Train a model on batches of whole graphs, on one rank or several."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from gnn_ascend.data.graphs import Graphs
from gnn_ascend.errors import InputError
from gnn_ascend.models.core.graph_model import GraphBatch, GraphModel
from trainer.config.settings import Train
from trainer.parallel.batches import DataParallelSharing
from trainer.problems.graphs.equal_nodes import MergingBatchMaker, has_many_equal_rows
from trainer.problems.graphs.evaluator import WholeGraphEvaluator
from trainer.problems.graphs.inputs import BatchMaker
from trainer.problems.shared.targets.choosing import unused_target_settings
from trainer.problems.task import Step, Task, with_extra_losses

# By default a rank's batch has up to the largest size. On little data it is smaller, so that an epoch has some steps.
LARGEST_BATCH = 512
SMALLEST_BATCH = 16
FEWEST_STEPS = 8
MOST_NODES = 2**16  # in a default batch, on average, which bounds its memory where graphs are large


def graphs_per_batch(settings: Train, data: Graphs, ranks: int = 1) -> int:
    """Return `train.batch_size`. By default it is an eighth of a rank's training graphs, from 16 to 512.

    The default is lower where that many graphs would have over 65,536 nodes.
    """
    if settings.batch_size:
        return settings.batch_size
    size = max(math.ceil(len(data.train) / (ranks * FEWEST_STEPS)), SMALLEST_BATCH)
    return min(size, LARGEST_BATCH, math.ceil(MOST_NODES / data.sizes[data.train].mean()))


class LabelledBatch(NamedTuple):
    """One rank's graphs with their targets, and as `size` the number of graphs in the batch over all ranks."""

    graphs: GraphBatch
    targets: Tensor
    size: int


class WholeGraphTask(Task[GraphModel, Graphs, LabelledBatch]):
    """Trains on the training graphs' targets. Each rank takes a part of each batch, and the gradients are averaged.

    Args:
        l2: the strength of the L2 penalty on the weights, for the summed loss of all training graphs.
    """

    evaluator: WholeGraphEvaluator

    def __init__(self, evaluator: WholeGraphEvaluator, settings: Train, l2: float) -> None:
        super().__init__(evaluator)
        num_graphs = len(self.data.train)
        ranks = self.world.size
        if num_graphs < ranks:
            raise InputError(f"{ranks} ranks need at least as many training graphs, but there are {num_graphs}")
        batch_size = ranks * graphs_per_batch(settings, self.data, ranks)
        self.steps = min(math.ceil(num_graphs / batch_size), num_graphs // ranks)  # no rank's part may be empty
        self._l2_per_graph = l2 / num_graphs
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._targets = evaluator.target.loss_targets(self.data)
        self._num_layers = evaluator.batches.num_layers
        self._maker = self._batch_maker()
        sharing = DataParallelSharing(self.world)
        self.sharing = sharing
        self._module = sharing.synchronised(self.model)

    def _batch_maker(self) -> BatchMaker | MergingBatchMaker:
        """Return what makes the training batches. Merging equal nodes saves a CPU work, but adds to an NPU's host's."""
        plain = self.evaluator.batches
        can_merge = self.model.trained.node_model.merges_equal_nodes() and not scipy.sparse.issparse(
            self.data.edge_features
        )
        if self.world.device.type == "cpu" and can_merge and has_many_equal_rows(plain.features):
            return MergingBatchMaker(self.data, plain.features, plain.num_layers)
        return plain

    def batches(self, random: np.random.Generator) -> Iterator[LabelledBatch]:
        """Yield an epoch's batches of shuffled graphs. After each one's step, update the model's averaged weights."""
        first_step = self.model.epoch * self.steps
        for step, graphs in enumerate(np.array_split(random.permutation(self.data.train), self.steps), first_step):
            own_graphs = graphs[self.world.even_slice(len(graphs))]
            targets = self.evaluator.on_device(self._targets[own_graphs])
            yield LabelledBatch(self._maker.batch(own_graphs), targets, len(graphs))
            self.model.update_average(step)

    def loss(self, batch: LabelledBatch) -> Step:
        """Run the model on a batch, and return the target's loss as a mean over the batch's graphs."""
        ranks = self.world.size
        outputs = self._module(batch.graphs)
        if self.data.has_classes:
            outputs = outputs.log_softmax(1)
        loss = self.evaluator.target.loss(outputs, batch.targets) * (ranks / batch.size)
        edges = ranks * self._num_layers * batch.graphs.num_edges  # the other ranks have about as many
        extra_losses = self.model.extra_losses()
        if self._l2_per_graph:
            weights = torch.cat([weight.reshape(-1) for weight in self._weights])
            extra_losses = extra_losses | {"l2": (weights * weights).sum() * (self._l2_per_graph / 2)}
        return Step.of(with_extra_losses(loss, extra_losses), batch.size, edges, weight=batch.size / ranks)

    def unused_settings(self) -> dict[str, str]:
        """Map the full key of each setting that has no effect on whole graphs to the reason."""
        reasons = super().unused_settings() | unused_target_settings(self.data)
        reasons |= dict.fromkeys(
            ("model.label_propagation", "model.propagation_weights", "model.inductive"), "on whole graphs"
        )
        return reasons | dict.fromkeys(("eval.ks", "eval.batch_size"), "on a model that ranks nothing")

    def first_epoch_edges(self) -> int:
        """Estimate the edges and nodes that kernels visit in an epoch: a forward and a backward pass over all."""
        return 2 * self._num_layers * (len(self.data.edges) + self.data.num_nodes)
