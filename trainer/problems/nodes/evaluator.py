"""Measure a model's predictions for nodes, and compare them with a constant prediction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.errors import require_choice
from gnn_ascend.log import log
from gnn_ascend.models.scorers import require_finite
from trainer.config.settings import Eval
from trainer.problems.evaluator import Evaluation
from trainer.problems.nodes.targets import ALL_METRICS, BinaryTarget, MulticlassTarget, NodeTarget
from trainer.problems.shared.graphs.evaluator import GraphEvaluator
from trainer.problems.shared.graphs.inputs import GraphInputs


class NodeEvaluator(GraphEvaluator[Nodes]):
    """Measures node classification or regression. Predictions use all neighbours, even if training sampled them.

    Args:
        target: defines the predictions and the metrics. It comes from the graph that the model was trained on, even
            if `inputs` has another graph.
        inputs: holds the model, and the graph and features to measure it on.
    """

    def __init__(self, inputs: GraphInputs[Nodes], target: NodeTarget) -> None:
        super().__init__(inputs)
        self.target = target
        self.baseline_name = target.baseline_name
        if isinstance(target, BinaryTarget) and target.is_rare:
            # Without a node of the rare class, validation would prefer a model that never predicts that class.
            self.selects = target.has_both_classes(self.data.labels[self.data.valid])

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """Return the metrics of every type of target, since the data's type is not known yet. `ks` is not used."""
        return list(ALL_METRICS)

    def monitored(self, settings: Eval) -> str:
        """Return the validation metric that chooses the best epoch: `eval.monitor`, or the target's first metric.

        Raises:
            InputError: if `eval.monitor` cannot be computed for this target and these validation nodes.
        """
        target = self.target
        names = target.metric_names
        if isinstance(target, BinaryTarget) and not target.has_both_classes(self.data.labels[self.data.valid]):
            names = MulticlassTarget.metric_names  # AUROC and AUPRC need both classes
        if len(self.data.valid) and not self.selects:
            log.warning("the validation nodes are all of one class, so they choose no epoch, and the last is kept")
        monitor = settings.monitor or names[0]
        require_choice("eval.monitor", monitor, names)
        return monitor

    def predictions(self, nodes: np.ndarray) -> np.ndarray:
        """Run the model, and return a row of predictions for each of the (nodes,) node indices.

        Returns:
            For classes, (nodes, 2): the class's index and its probability; two classes add a third column, the positive
            class's probability. For multi-label targets, (nodes, labels) probabilities. For regression, (nodes, 1)
            values.
        """
        outputs = self.outputs(nodes, len(self.model.layers), log_softmax=self.data.has_classes)
        require_finite(outputs.amax(1))  # only the largest, since a log-probability may rightly be -inf
        return self.target.decode(outputs.detach().float().cpu().numpy())

    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the metrics of the split "valid" or "test", with a row of predictions for each node as `details`.

        The metrics are accuracy and F1 for classes (with AUROC and AUPRC for two), micro and macro F1 for multi-label
        targets, and R², RMSE and MAE for regression. `settings` is not used.
        """
        nodes = getattr(self.data, split)
        predictions = self.predictions(nodes)
        truth = self.target.truth(self.data)[nodes]
        return Evaluation(self.target.metrics(truth, predictions), predictions)

    def baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test metrics of one prediction for all nodes: the majority class, commonest label or mean."""
        truth = self.target.truth(self.data)[self.data.test]
        predictions = np.tile(self.target.baseline_prediction(), (len(truth), 1))
        return self.target.metrics(truth, predictions)

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return, under "node", the nodes' ids and their last hidden layer, or the output of a one-layer model."""
        all_nodes = np.arange(len(self.data.node_ids))
        hidden_layers = len(self.model.layers) - 1
        if hidden_layers > 0:
            vectors = self.outputs(all_nodes, hidden_layers)
        else:
            vectors = self.outputs(all_nodes, 1, log_softmax=self.data.has_classes)
        return {"node": (self.data.node_ids, vectors)}
