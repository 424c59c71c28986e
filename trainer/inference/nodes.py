"""Classes of nodes."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.models.base import NodeModel
from trainer.inference.predictor import Chunks, Predictor, parts
from trainer.reporting.progress import warn
from trainer.tasks.nodes.evaluator import NodeEvaluator


class NodePredictor(Predictor[NodeModel, Nodes]):
    alike = "node"
    evaluator: NodeEvaluator

    def _names(self) -> dict[str, list[str]]:
        return {"node": self.data.node_ids}

    def classify(self, names: list[str] | None) -> Chunks:
        ids = self.ids["node"]
        names = ids.names if names is None else names
        nodes, shown = ids.find(names), ids.typed(names)
        classes, probabilities = np.full(len(nodes), self.evaluator.majority()), np.full(len(nodes), np.nan, np.float32)
        if (known := nodes >= 0).any():
            classes[known], probabilities[known] = self.evaluator.classify(nodes[known])
        if not known.all():
            warn(f"{(~known).sum():,} unknown nodes, such as {names[int(known.argmin())]!r}, get the majority class")
        labels = np.array(self.data.classes, object)[classes]
        for part in parts(len(nodes)):
            yield {"node": shown[part], "label": labels[part], "probability": probabilities[part]}
