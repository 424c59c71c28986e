"""Measure a model's predictions for whole graphs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.graphs import Graphs
from gnn_ascend.models.core.graph_model import GraphBatch, GraphModel
from trainer.parallel.world import World
from trainer.problems.graphs.inputs import BatchMaker
from trainer.problems.shared.targets.evaluator import TargetEvaluator
from trainer.problems.shared.targets.kinds import TargetKind

NODES_PER_BATCH = 2**13  # about this many are evaluated at a time, so that a layer's output stays in a CPU's cache


class WholeGraphEvaluator(TargetEvaluator[GraphModel, Graphs]):
    """Measures graph classification or regression. A graph's prediction does not depend on the others in its batch.

    Attributes:
        batches: joins the data's graphs into batches on the device.
    """

    def __init__(self, model: GraphModel, data: Graphs, world: World, target: TargetKind) -> None:
        super().__init__(model, data, world)
        self.batches = BatchMaker(model.trained.node_model, data, world.device)
        self.set_target(target)

    def _in_batches(self, compute: Callable[[GraphBatch], Tensor], graphs: np.ndarray) -> Tensor:
        """Return the rows that `compute` gives for the graphs with these (n,) indices, a batch at a time."""
        batch_of_graph = self.data.sizes[graphs].cumsum() // NODES_PER_BATCH
        parts = np.split(graphs, np.flatnonzero(np.diff(batch_of_graph)) + 1)
        return torch.cat([compute(self.batches.batch(part)) for part in parts])

    def model_outputs(self, examples: np.ndarray) -> Tensor:
        """Run the model, and return the (graphs, outputs) outputs. For classes they are log-probabilities."""
        outputs = self._in_batches(self.model, examples)
        return outputs.log_softmax(1) if self.data.has_classes else outputs

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return, under "graph", the graphs' ids and the vectors that the readout pools from their nodes."""
        all_graphs = np.arange(len(self.data.graph_ids))
        return {"graph": (self.data.graph_ids, self._in_batches(self.model.averaged.pool, all_graphs))}
