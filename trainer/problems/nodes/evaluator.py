"""Predictions for nodes, from all of their neighbours, beside the trivial one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.errors import require_choice
from gnn_ascend.models.base import NodeModel
from gnn_ascend.models.scorers import require_finite
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.graphs.evaluator import GraphEvaluator
from trainer.problems.nodes.targets import TARGETS, Target


class NodeEvaluator(GraphEvaluator[Nodes]):
    def __init__(
        self, model: NodeModel, data: Nodes, world: World, on_device: str, target: Target | None = None
    ) -> None:
        """On a graph that the model was not trained on, `target` is that of its own."""
        super().__init__(model, data, world, on_device)
        self.target = target or TARGETS[data.target](data)
        self.baseline_name = self.target.baseline_name

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return list(dict.fromkeys(name for target in TARGETS.values() for name in target.metrics))

    def monitored(self, settings: Eval) -> str:
        require_choice("eval.monitor", monitor := settings.monitor or self.target.metrics[0], self.target.metrics)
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

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """The last hidden layer, or the output where there is none."""
        everyone = np.arange(len(self.data.node_ids))
        return {"node": (self.data.node_ids, self.outputs(everyone, max(1, len(self.model.layers) - 1)))}
