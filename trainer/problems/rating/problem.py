"""Predict the rating that a user gives an item."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from gnn_ascend.data.own_events import OwnEvents
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.source import Request
from gnn_ascend.log import log
from gnn_ascend.models.base import RatingArguments, RatingModel
from gnn_ascend.models.herec import HERec
from gnn_ascend.models.layers.fusion import MetapathModel
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.problems.rating.evaluator import RatingEvaluator
from trainer.problems.rating.predictor import RatingPredictor
from trainer.problems.rating.task import Rating
from trainer.problems.shared.logs.problem import LogProblem
from trainer.problems.shared.metapaths.task import WithMetapaths


class _MetapathRating(WithMetapaths, Rating):
    pass


class RatingProblem(LogProblem):
    """Trains a `RatingModel` on ratings, and measures its errors on held-out ones."""

    model_base = RatingModel
    data_type = Ratings
    stored_types = {"ratings": Ratings}
    evaluator = RatingEvaluator

    def resolved(self, tables: dict[str, Any]) -> Config:
        """HERec's `model.objective=auto` predicts ratings where the data has them, and otherwise ranks."""
        config = self.config
        if config.model.get("objective") != "auto" or not issubclass(config.model_class(), HERec):
            return config
        rated = getattr(source := config.source(), "rated", lambda _: True)(Request("rating", tables=tables))
        if rated and type(source) is OwnEvents:
            log.info("The table has ratings, so they are predicted; model.objective=clicks ranks instead")
        return replace(config, model=config.model | {"objective": "ratings" if rated else "clicks"})

    def arguments(self, data: Ratings) -> RatingArguments:
        starts = [path[0] for path in data.metapaths]
        return RatingArguments(data.num_users, data.num_items, torch.tensor(data.values["train"]), starts)

    def new_task(self, model: RatingModel, data: Ratings, world: World) -> Rating:
        task = _MetapathRating if isinstance(model, MetapathModel) else Rating
        return task(RatingEvaluator(model, data, world), self.config.train)

    def new_predictor(self, model: RatingModel, data: Ratings, world: World) -> RatingPredictor:
        return RatingPredictor(RatingEvaluator(model, data, world), self.config)
