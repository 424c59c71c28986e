"""Predictions for nodes, from all of their neighbours, beside the trivial one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.errors import require_choice
from gnn_ascend.log import log
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.scorers import require_finite
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.graphs.evaluator import GraphEvaluator
from trainer.problems.nodes.features_alone import features_alone
from trainer.problems.nodes.targets import METRICS, Classes, Target, TwoClasses


class NodeEvaluator(GraphEvaluator[Nodes]):
    def __init__(self, model: NodeModel, data: Nodes, world: World, on_device: str, target: Target) -> None:
        """On a graph that the model was not trained on, `target` is that of its own."""
        super().__init__(model, data, world, on_device)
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
        out = self.model.normalised(self.outputs(nodes, len(self.model.layers)))
        require_finite(out.amax(1))
        return self.target.decoded(out.detach().float().cpu().numpy())

    def measure(self, split: str, settings: Eval) -> dict[str, float]:
        nodes = getattr(self.data, split)
        self.predicted = self.predictions(nodes)  # kept for the confusion matrix
        return self.target.scores(self.target.truth(self.data)[nodes], self.predicted)

    def baseline(self, settings: Eval) -> dict[str, float]:
        test = self.data.test
        return self.target.scores(self.target.truth(self.data)[test], np.tile(self.target.trivial(), (len(test), 1)))

    def features_baseline(self, settings: Eval) -> dict[str, float]:
        return self.world.decide(features_alone(self.data, self.target) if self.world.is_main else {})

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """The last hidden layer, or the output where there is none."""
        everyone = np.arange(len(self.data.node_ids))
        return {"node": (self.data.node_ids, self.outputs(everyone, max(1, len(self.model.layers) - 1)))}
