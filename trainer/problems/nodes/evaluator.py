"""Measure a model's predictions for nodes, with or without the help of the known labels."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from torch import Tensor

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.models.base import NodeModel
from trainer.problems.nodes.propagation import LabelPropagation, blend
from trainer.problems.shared.graphs.evaluator import GraphEvaluator
from trainer.problems.shared.graphs.inputs import GraphInputs
from trainer.problems.shared.targets.evaluator import TargetEvaluator
from trainer.problems.shared.targets.kinds import TargetKind


class NodeEvaluator(GraphEvaluator[Nodes], TargetEvaluator[NodeModel, Nodes]):
    """Measures node classification or regression. Predictions use all neighbours, even if training sampled them.

    Args:
        inputs: holds the model, and the graph and features to measure it on.
        target: defines the predictions and the metrics. It comes from the graph that the model was trained on, even
            if `inputs` has another graph.
        propagation_weights: how the propagated labels of the graph's training nodes are blended with the model's
            outputs, as in `model.propagation_weights`. With None, or without training nodes, the model answers alone.
    """

    def __init__(
        self, inputs: GraphInputs[Nodes], target: TargetKind, propagation_weights: dict[str, float] | None = None
    ) -> None:
        super().__init__(inputs)
        self.propagation_weights = propagation_weights
        self.set_target(target)

    @cached_property
    def propagation(self) -> LabelPropagation:
        """Spreads the training nodes' labels over this evaluator's graph."""
        return LabelPropagation(self.data, self.target)

    def model_outputs(self, examples: np.ndarray) -> Tensor:
        """Run the model, and return the (nodes, outputs) outputs. For classes they are log-probabilities."""
        return self.outputs(examples, len(self.model.layers), log_softmax=self.data.has_classes)

    def final_outputs(self, examples: np.ndarray) -> np.ndarray:
        """Return the (nodes, outputs) outputs that predictions are made from: calibrated, or blended with labels."""
        if self.propagation_weights is None or not len(self.data.train):
            return super().final_outputs(examples)
        terms = self.propagation.terms(self.plain_outputs(np.arange(len(self.data.node_ids))))
        return blend(terms[:, examples], self.propagation_weights, self.target)

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return, under "node", the nodes' ids and their last hidden layer, or the output of a one-layer model."""
        all_nodes = np.arange(len(self.data.node_ids))
        hidden_layers = len(self.model.layers) - 1
        if hidden_layers > 0:
            vectors = self.outputs(all_nodes, hidden_layers)
        else:
            vectors = self.outputs(all_nodes, 1, log_softmax=self.data.has_classes)
        return {"node": (self.data.node_ids, vectors)}
