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
from trainer.problems.rating.task import RatingTask
from trainer.problems.shared.logs.problem import LogProblem
from trainer.problems.shared.metapaths.task import WithMetapaths


class _MetapathRatingTask(WithMetapaths, RatingTask):
    """Trains a rating model that embeds meta-paths before its first epoch."""


class RatingProblem(LogProblem):
    """Rating prediction: trains a `RatingModel` on ratings, and measures its errors on held-out ones."""

    model_base = RatingModel
    data_type = Ratings
    stored_types = {"ratings": Ratings}
    evaluator = RatingEvaluator

    def resolved(self, tables: dict[str, Any]) -> Config:
        """Return the config with HERec's `model.objective=auto` decided: "ratings" if the data has any, else "clicks".

        Args:
            tables: the caller's in-memory tables, which stand in for files.
        """
        config = self.config
        if config.model.get("objective") != "auto" or not issubclass(config.model_class(), HERec):
            return config
        source = config.source()
        has_ratings = True  # unless the source can tell otherwise
        if hasattr(source, "rated"):
            has_ratings = source.rated(Request("rating", tables=tables))
        if has_ratings and type(source) is OwnEvents:
            log.info("The table has ratings, so they are predicted; model.objective=clicks ranks instead")
        objective = "ratings" if has_ratings else "clicks"
        return replace(config, model=config.model | {"objective": objective})

    def arguments(self, data: Ratings) -> RatingArguments:
        """Return the numbers of users and items, the training ratings, and the node type that starts each meta-path."""
        starts = [path[0] for path in data.metapaths]
        return RatingArguments(data.num_users, data.num_items, torch.tensor(data.values["train"]), starts)

    def new_task(self, model: RatingModel, data: Ratings, world: World) -> RatingTask:
        """Return the task that trains the model on ratings, after embedding its meta-paths if it has any."""
        task_class = _MetapathRatingTask if isinstance(model, MetapathModel) else RatingTask
        return task_class(RatingEvaluator(model, data, world), self.config.train)

    def new_predictor(self, model: RatingModel, data: Ratings, world: World) -> RatingPredictor:
        """Return the predictor that rates pairs and recommends items with the trained model."""
        return RatingPredictor(RatingEvaluator(model, data, world), self.config)
