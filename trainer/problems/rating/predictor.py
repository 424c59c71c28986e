"""Serve a rating model. Its recommendations and its scored pairs both show predicted ratings."""

from __future__ import annotations

import numpy as np

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import RatingModel
from gnn_ascend.models.core.histories import UserEvents
from trainer.problems.rating.evaluator import RatingEvaluator
from trainer.problems.shared.logs.predictor import Recommender


class RatingPredictor(Recommender[RatingModel, Ratings]):
    """Answers requests to a trained rating model, with predicted ratings in place of raw scores."""

    value_column = "rating"
    input_may_be_pairs = True
    evaluator: RatingEvaluator

    def _predict_ratings(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        with self.computing():
            return self.evaluator.predict_ratings(np.stack([users, items], 1))

    def _reported_scores(self, users: np.ndarray, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Overwrite the scores with predicted ratings. An item that was chosen only by popularity keeps its NaN."""
        has_score = ~np.isnan(scores)
        scores[has_score] = self._predict_ratings(users[has_score], items[has_score])
        return scores

    def _pair_values(
        self, users: np.ndarray, positions: np.ndarray, items: np.ndarray, added: UserEvents
    ) -> np.ndarray:
        if len(added.items):
            raise InputError("a rating model rates pairs for the users that it was trained on, so it takes no history")
        return self._predict_ratings(users[positions], items)
