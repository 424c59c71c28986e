"""Predict a label or a value for each node."""

from __future__ import annotations

from typing import Any

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.models.base import Model, NodeModel
from trainer.parallel.world import World
from trainer.problems.nodes.evaluator import NodeEvaluator
from trainer.problems.nodes.predictor import NodePredictor
from trainer.problems.nodes.task import Classification
from trainer.problems.problem import Problem


class NodeProblem(Problem):
    evaluator = NodeEvaluator

    @staticmethod
    def serves(model: type[Model], settings: dict[str, Any]) -> bool:
        return issubclass(model, NodeModel)

    def _task(self, model: NodeModel, data: Nodes, world: World) -> Classification:
        return Classification(model, data, self.config.train, world)

    def _predictor(self, model: NodeModel, data: Nodes, world: World) -> NodePredictor:
        return NodePredictor(NodeEvaluator(model, data, world, self.config.train.on_device), self.config)
