"""Measure the errors of predicted ratings, and compare them with those of user and item biases alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.models.base import RatingModel
from gnn_ascend.models.scorers import require_finite
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluation
from trainer.problems.rating import bias_baseline
from trainer.problems.shared.logs.evaluator import ListEvaluator, Measurement
from trainer.problems.shared.logs.user_means import UserMeans, UserSums

CHUNK = 2**16  # pairs predicted at a time


class RatingEvaluator(ListEvaluator[RatingModel, Ratings]):
    """Measures a rating model's RMSE and MAE, and on the test split its top-k recommendations too.

    Attributes:
        scale: the lowest and the highest training rating. Predictions are clipped to this range.
    """

    baseline_name = "biases only"

    def __init__(self, model: RatingModel, data: Ratings, world: World) -> None:
        super().__init__(model, data, world)
        train_ratings = data.values["train"]
        self.scale = (float(train_ratings.min()), float(train_ratings.max()))

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """Return the names of the validation metrics, "rmse" (the default) and "mae". `ks` is not used."""
        return ["rmse", "mae"]

    def known_without_pairs(self, kind: str) -> np.ndarray:
        """Return all users or all items, by `kind`: biases and relations give a prediction even with no rating."""
        return np.arange(self.data.num_users if kind == "user" else self.data.num_items)

    @cached_property
    def _cold_start_model(self) -> bias_baseline.BiasModel:
        """The biases that predict for a pair whose user or item the model lacks."""
        data = self.data
        num_users, num_items = data.sizes_with_later()
        # One more user and item have no ratings, so that the index -1 gets a bias of 0.
        return bias_baseline.fit(
            data.train, data.values["train"], bias_baseline.DEFAULT_RIDGE, num_users + 1, num_items + 1
        )

    def predict_ratings(self, pairs: np.ndarray) -> np.ndarray:
        """Return the predicted rating of each of the (pairs, 2) user-item pairs, clipped to the training range.

        If the model lacks the user or the item, or its index is -1, the pair gets the mean plus the other's bias.
        """
        is_known = ((pairs >= 0) & (pairs < [self.data.num_users, self.data.num_items])).all(1)
        ratings = np.empty(len(pairs), np.float32)
        if is_known.any():
            chunks = self.on_device(pairs[is_known].T).split(CHUNK, 1)
            predicted = torch.cat([self.model(users, items) for users, items in chunks])
            require_finite(predicted)
            ratings[is_known] = predicted.cpu().numpy()
        if not is_known.all():
            ratings[~is_known] = self._cold_start_model.predict(pairs[~is_known])
        return ratings.clip(*self.scale)

    def _errors(self, split: str, predicted: np.ndarray) -> dict[str, float]:
        """Return the RMSE and the MAE of predictions for all pairs of a split."""
        from sklearn.metrics import mean_absolute_error, root_mean_squared_error

        truth = self.data.values[split].astype(np.float64)
        predicted = predicted.clip(*self.scale)
        return {
            "rmse": float(root_mean_squared_error(truth, predicted)),
            "mae": float(mean_absolute_error(truth, predicted)),
        }

    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the "rmse" and "mae" of the split "valid" or "test". All ranks must call it, and share the work.

        The test split adds ranking metrics, such as "recall@20", at the cutoffs `settings.ks`.
        """
        pairs = getattr(self.data, split)
        local_predictions = self.predict_ratings(pairs[self.world.even_slice(len(pairs))])
        predicted = np.concatenate(self.world.all_gather(local_predictions))
        metrics = self._errors(split, predicted)
        if split != "test":
            return Evaluation(metrics)
        ranking = self.evaluate_scorer(self.model.scorer(), split, settings)
        errors = self._errors_by_user(split, predicted)
        largest = self._largest_error()
        squared, absolute = UserMeans(2).add(errors.counts, errors.sums).intervals().clip(0, [[largest**2], [largest]])
        intervals = {"rmse": np.sqrt(squared).tolist(), "mae": absolute.tolist()} | ranking.intervals
        return Evaluation(metrics | ranking.metrics, ranking.details, intervals)

    def _largest_error(self) -> float:
        """Return the width of the range that holds all predictions and test ratings, which no error can exceed."""
        return float(np.ptp([*self.scale, self.data.values["test"].min(), self.data.values["test"].max()]))

    def _errors_by_user(self, split: str, predicted: np.ndarray) -> UserSums:
        """Return each user's sums of squared errors and of absolute errors, from predictions for a split's pairs."""
        errors = predicted - self.data.values[split].astype(np.float64)
        return UserSums.of_cases(getattr(self.data, split)[:, 0], np.stack([errors**2, np.abs(errors)], 1))

    def test_by_user(self, settings: Eval) -> list[Measurement]:
        """Return each test user's squared and absolute errors, as "mse" and "mae", and their ranking metrics."""
        predicted = self.predict_ratings(self.data.test)
        errors = Measurement(self._errors("test", predicted), ["mse", "mae"], self._errors_by_user("test", predicted))
        return [errors, *super().test_by_user(settings)]

    def baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test RMSE and MAE of predicting the mean rating plus a user's and an item's bias."""
        return self._errors("test", bias_baseline.predict_test(self.data))
