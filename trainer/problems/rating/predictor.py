"""A rating model's lists and pairs. They show predicted ratings."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.models.base import RatingModel
from trainer.problems.ranking.predictor import Recommender
from trainer.problems.rating.evaluator import RatingEvaluator


class RatingPredictor(Recommender[RatingModel, Ratings]):
    value, reads_pairs = "rating", True
    evaluator: RatingEvaluator

    def _shown(self, users: np.ndarray, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        served = ~np.isnan(scores)
        scores[served] = self._pair_values(np.stack([users[served], items[served]], 1))
        return scores

    def _pair_values(self, pairs: np.ndarray) -> np.ndarray:
        with self.computing():
            return self.evaluator.ratings(pairs)
