"""Classes of nodes, from all of their neighbours, beside the majority class."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import (
    NodeArguments,
    NodeModel,
)
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.tasks.evaluator import Evaluator, require_finite
from trainer.tasks.nodes import layerwise


class NodeEvaluator(Evaluator[NodeModel, Nodes]):
    baseline_name = "majority class"

    def __init__(self, model: NodeModel, data: Nodes, world: World, on_device: str) -> None:
        """`on_device` is the setting of that name. A model that does not sample needs all there."""
        super().__init__(model, data, world)
        if not model.layers and type(model).forward is NodeModel.forward:
            raise InputError(f"{type(model).__name__} must fill self.layers in its constructor")
        on_device, host = "all" if model.fanouts is None else on_device, torch.device("cpu")
        self.feature_home = host if on_device == "nothing" else world.device
        self.features = None if data.features is None else torch.from_numpy(data.features).to(self.feature_home)
        self._graph_home = world.device if on_device == "all" else host
        self.graph = self.graph_of(data.edges)

    @staticmethod
    def arguments(data: Nodes) -> NodeArguments:
        return NodeArguments(
            len(data.node_ids), 0 if data.features is None else data.features.shape[1], len(data.classes)
        )

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return ["accuracy", "macro_f1"]

    def graph_of(self, edges: np.ndarray) -> ops.Graph:
        count = len(self.data.node_ids)
        if self.model.self_loops:
            edges = np.concatenate([edges[edges[:, 0] != edges[:, 1]], np.arange(count).repeat(2).reshape(-1, 2)])
        return ops.Graph(torch.from_numpy(edges[:, 0]), torch.from_numpy(edges[:, 1]), count, count).to(
            self._graph_home
        )

    def outputs(self, nodes: np.ndarray, layers: int) -> Tensor:
        """After that many layers, with all neighbours."""
        if self.model.fanouts is not None:
            wanted = torch.tensor(nodes)
            return layerwise.infer(self.model, self.graph, self.features, wanted, layers, self.feature_home, self.world)
        everyone = torch.arange(self.graph.num_src, device=self.world.device)
        x = self.model([self.graph] * layers, self.model.inputs(self.features, everyone))
        return x.index_select(0, self.on_device(nodes))

    def classify(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's class, and its probability."""
        best = self.outputs(nodes, len(self.model.layers)).max(1)
        require_finite(best.values)
        return best.indices.cpu().numpy(), best.values.exp().cpu().numpy()

    def _scores(self, nodes: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import accuracy_score, f1_score

        truth = self.data.labels[nodes]
        macro_f1 = f1_score(truth, predicted, average="macro", zero_division=0)
        return {"accuracy": float(accuracy_score(truth, predicted)), "macro_f1": float(macro_f1)}

    def measure(self, split: str, settings: Eval) -> dict[str, float]:
        nodes = getattr(self.data, split)
        self.predicted = self.classify(nodes)[0]  # kept for the confusion matrix
        return self._scores(nodes, self.predicted)

    def baseline(self, settings: Eval) -> dict[str, float]:
        return self._scores(self.data.test, np.full(len(self.data.test), self.majority()))

    def majority(self) -> int:
        return int(np.bincount(self.data.labels[self.data.train]).argmax())

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """The last hidden layer, or the output where there is none."""
        everyone = np.arange(len(self.data.node_ids))
        return {"node": (self.data.node_ids, self.outputs(everyone, max(1, len(self.model.layers) - 1)))}
