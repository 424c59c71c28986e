"""Predictions for nodes, from all of their neighbours, beside the trivial one."""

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
from trainer.problems.nodes.targets import METRICS, Classes, Target, TwoClasses
from trainer.problems.shared.graphs.evaluator import GraphEvaluator
from trainer.problems.shared.graphs.inputs import GraphInputs


class NodeEvaluator(GraphEvaluator[Nodes]):
    def __init__(self, inputs: GraphInputs[Nodes], target: Target) -> None:
        """On a graph that the model was not trained on, `target` is that of its own."""
        super().__init__(inputs)
        data = self.data
        self.target, self.baseline_name = target, target.baseline_name
        self.selects = not (isinstance(target, TwoClasses) and target.rare) or target.has_both(data.labels[data.valid])

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return list(METRICS)

    def monitored(self, settings: Eval) -> str:
        target, names = self.target, self.target.metrics
        if isinstance(target, TwoClasses) and not target.has_both(self.data.labels[self.data.valid]):
            names = Classes.metrics
        if len(self.data.valid) and not self.selects:
            log.warning("the validation nodes are all of one class, so they choose no epoch, and the last is kept")
        require_choice("eval.monitor", monitor := settings.monitor or names[0], names)
        return monitor

    def predictions(self, nodes: np.ndarray) -> np.ndarray:
        """As `Target.decoded`."""
        out = self.outputs(nodes, len(self.model.layers), log_softmax=self.data.has_classes)
        require_finite(out.amax(1))
        return self.target.decoded(out.detach().float().cpu().numpy())

    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the split's metrics, with its nodes' `predictions` as the details."""
        nodes = getattr(self.data, split)
        predicted = self.predictions(nodes)
        return Evaluation(self.target.scores(self.target.truth(self.data)[nodes], predicted), predicted)

    def baseline(self, settings: Eval) -> dict[str, float]:
        test = self.data.test
        return self.target.scores(self.target.truth(self.data)[test], np.tile(self.target.trivial(), (len(test), 1)))

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """The last hidden layer, or the output where there is none."""
        everyone = np.arange(len(self.data.node_ids))
        hidden_layers = len(self.model.layers) - 1
        vectors = (
            self.outputs(everyone, hidden_layers)
            if hidden_layers > 0
            else self.outputs(everyone, 1, self.data.has_classes)
        )
        return {"node": (self.data.node_ids, vectors)}
