"""A rating model's lists and pairs. They show predicted ratings."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import RatingModel
from gnn_ascend.models.core.histories import Events
from trainer.problems.rating.evaluator import RatingEvaluator
from trainer.problems.shared.logs.predictor import Recommender


class RatingPredictor(Recommender[RatingModel, Ratings]):
    value, reads_pairs = "rating", True
    evaluator: RatingEvaluator

    def _shown(self, users: np.ndarray, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        served = ~np.isnan(scores)
        scores[served] = self._rated(users[served], items[served])
        return scores

    def _rated(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        with self.computing():
            return self.evaluator.ratings(np.stack([users, items], 1))

    def _pair_values(self, users: np.ndarray, places: np.ndarray, items: np.ndarray, added: Events) -> np.ndarray:
        if len(added.items):
            raise InputError("a rating model rates pairs for the users that it was trained on, so it takes no history")
        return self._rated(users[places], items)
