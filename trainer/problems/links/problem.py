"""Learn node vectors from a graph's own edges."""

from __future__ import annotations

from typing import Any

from gnn_ascend.data.graphs.links import Links
from gnn_ascend.models.base import Model, NodeModel
from trainer.parallel.world import World
from trainer.problems.graphs.memory import require_step_fits
from trainer.problems.graphs.task import SAMPLED_BATCH
from trainer.problems.links.evaluator import LinkEvaluator
from trainer.problems.links.predictor import LinkPredictor
from trainer.problems.links.task import WHOLE_STEPS, LinkPrediction
from trainer.problems.problem import Problem


class LinkProblem(Problem):
    evaluator = LinkEvaluator
    holds_out_links = True

    @staticmethod
    def serves(model: type[Model], settings: dict[str, Any]) -> bool:
        return issubclass(model, NodeModel) and settings.get("objective") == "links"

    def _task(self, model: NodeModel, data: Links, world: World) -> LinkPrediction:
        default_batch = len(data.train) // WHOLE_STEPS if model.fanouts is None else SAMPLED_BATCH
        require_step_fits(model, data, min(self.config.train.batch_size or default_batch, len(data.train)), world)
        return LinkPrediction(model, data, self.config.train, world)

    def _predictor(self, model: NodeModel, data: Links, world: World) -> LinkPredictor:
        return LinkPredictor(LinkEvaluator(model, data, world, self.config.train.on_device), self.config)
