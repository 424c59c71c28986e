"""Predict a label or a value for each node."""

from __future__ import annotations

from typing import Any

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.models.base import Model, NodeModel
from trainer.config.model_spec import ModelSpec
from trainer.parallel.world import World
from trainer.problems.graphs.memory import require_step_fits
from trainer.problems.graphs.task import SAMPLED_BATCH
from trainer.problems.nodes.evaluator import NodeEvaluator
from trainer.problems.nodes.predictor import NodePredictor
from trainer.problems.nodes.targets import target_of
from trainer.problems.nodes.task import Classification
from trainer.problems.problem import Problem


class NodeProblem(Problem):
    evaluator = NodeEvaluator

    @staticmethod
    def serves(model: type[Model], settings: dict[str, Any]) -> bool:
        return issubclass(model, NodeModel)

    def _evaluator(self, model: NodeModel, data: Nodes, world: World) -> NodeEvaluator:
        target = target_of(data, ModelSpec.of(self.config.model).label_threshold)
        return NodeEvaluator(model, data, world, self.config.train.on_device, target)

    def _task(self, model: NodeModel, data: Nodes, world: World) -> Classification:
        require_step_fits(model, data, self.config.train.batch_size or SAMPLED_BATCH, world)
        return Classification(self._evaluator(model, data, world), self.config.train)

    def _predictor(self, model: NodeModel, data: Nodes, world: World) -> NodePredictor:
        return NodePredictor(self._evaluator(model, data, world), self.config)
