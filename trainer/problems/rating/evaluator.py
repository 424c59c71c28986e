"""Errors of predicted ratings, beside those of plain biases."""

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
from trainer.problems.shared.logs.evaluator import ListEvaluator

CHUNK = 2**16  # pairs predicted at a time
RIDGE = 5  # of the biases that answer for an unknown side


class RatingEvaluator(ListEvaluator[RatingModel, Ratings]):
    baseline_name = "biases only"

    def __init__(self, model: RatingModel, data: Ratings, world: World) -> None:
        super().__init__(model, data, world)
        self.scale = float(data.values["train"].min()), float(data.values["train"].max())

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return ["rmse", "mae"]

    def described(self, kind: str) -> np.ndarray:
        """All of them: biases and relations say something even of one that has no rating."""
        return np.arange(self.data.num_users if kind == "user" else self.data.num_items)

    @cached_property
    def _biases(self) -> tuple[float, list[np.ndarray]]:
        sizes = np.array(self.data.sizes_with_later()) + 1  # the index -1 gets a bias of 0
        return bias_baseline.fit(self.data.train, self.data.values["train"], RIDGE, sizes)

    def ratings(self, pairs: np.ndarray) -> np.ndarray:
        """A pair with a side that the model lacks, or with the index -1, gets the mean plus the other side's bias."""
        known = ((pairs >= 0) & (pairs < [self.data.num_users, self.data.num_items])).all(1)
        ratings = np.empty(len(pairs), np.float32)
        if known.any():
            predicted = torch.cat([self.model(*part) for part in self.on_device(pairs[known].T).split(CHUNK, 1)])
            require_finite(predicted)
            ratings[known] = predicted.cpu().numpy()
        if not known.all():
            mean, (users, items) = self._biases
            ratings[~known] = mean + users[pairs[~known, 0]] + items[pairs[~known, 1]]
        return ratings.clip(*self.scale)

    def _errors(self, split: str, predicted: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import mean_absolute_error, root_mean_squared_error

        both = self.data.values[split].astype(np.float64), predicted.clip(*self.scale)
        return {"rmse": float(root_mean_squared_error(*both)), "mae": float(mean_absolute_error(*both))}

    def measure(self, split: str, settings: Eval) -> Evaluation:
        pairs = getattr(self.data, split)
        metrics = self._errors(
            split, np.concatenate(self.world.gather(self.ratings(pairs[self.world.share(len(pairs))])))
        )
        if split != "test":
            return Evaluation(metrics)
        (ranking,) = self.ranking_evaluations(self.model.scorer(), split, settings)
        return Evaluation(metrics | ranking.metrics, ranking.details)

    def baseline(self, settings: Eval) -> dict[str, float]:
        return self._errors("test", bias_baseline.predict_test(self.data))
