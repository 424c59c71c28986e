"""Predict the rating that a user gives an item."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gnn_ascend.data.own_events import OwnEvents
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.source import Request
from gnn_ascend.log import log
from gnn_ascend.models.base import Model, RatingModel
from gnn_ascend.models.fusion import MetapathModel
from gnn_ascend.models.herec import HERec
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.problems.metapaths.task import WithMetapaths
from trainer.problems.problem import Problem
from trainer.problems.rating.evaluator import RatingEvaluator
from trainer.problems.rating.predictor import RatingPredictor
from trainer.problems.rating.task import Rating


class _MetapathRating(WithMetapaths, Rating):
    pass


class RatingProblem(Problem):
    evaluator = RatingEvaluator

    @staticmethod
    def serves(model: type[Model], settings: dict[str, Any]) -> bool:
        return issubclass(model, RatingModel)

    def resolved(self, tables: dict[str, Any]) -> Config:
        """HERec's `model.objective=auto` predicts ratings where the data has them, and otherwise ranks."""
        config = self.config
        if config.model.get("objective") != "auto" or not issubclass(config.model_class(), HERec):
            return config
        rated = getattr(source := config.source(), "rated", lambda _: True)(Request("rating", tables=tables))
        if rated and type(source) is OwnEvents:
            log.info("The table has ratings, so they are predicted; model.objective=clicks ranks instead")
        return replace(config, model=config.model | {"objective": "ratings" if rated else "clicks"})

    def _task(self, model: RatingModel, data: Ratings, world: World) -> Rating:
        return (_MetapathRating if isinstance(model, MetapathModel) else Rating)(model, data, self.config.train, world)

    def _predictor(self, model: RatingModel, data: Ratings, world: World) -> RatingPredictor:
        return RatingPredictor(RatingEvaluator(model, data, world), self.config)
