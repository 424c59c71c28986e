"""A rating model's lists and pairs. They show predicted ratings."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.models.base import RatingModel
from trainer.problems.ranking.predictor import Recommender
from trainer.problems.rating import bias_baseline
from trainer.problems.rating.evaluator import RatingEvaluator

RIDGE = 5  # of the biases that answer for an unknown side


class RatingPredictor(Recommender[RatingModel, Ratings]):
    value, reads_pairs = "rating", True
    evaluator: RatingEvaluator

    def _rated(self, pairs: np.ndarray) -> np.ndarray:
        with self.computing():
            return self.evaluator.ratings(pairs)

    def _shown(self, users: np.ndarray, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        served = ~np.isnan(scores)
        scores[served] = self._rated(np.stack([users[served], items[served]], 1))
        return scores

    def _pair_values(self, pairs: np.ndarray) -> np.ndarray:
        data, unknown, ratings = self.data, (pairs < 0).any(1), np.empty(len(pairs), np.float32)
        if unknown.any():
            sizes = np.array([data.num_users, data.num_items]) + 1  # the index -1 gets a bias of 0
            mean, (users, items) = self.once(
                "biases", lambda: bias_baseline.fit(data.train, data.values["train"], RIDGE, sizes)
            )
            ratings[unknown] = (mean + users[pairs[unknown, 0]] + items[pairs[unknown, 1]]).clip(*self.evaluator.scale)
        ratings[~unknown] = self._rated(pairs[~unknown])
        return ratings
