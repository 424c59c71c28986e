"""Errors of predicted ratings, beside those of plain biases."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.models.base import (
    RatingArguments,
    RatingModel,
)
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.tasks.evaluator import Evaluator, require_finite
from trainer.tasks.ranking.lists import rank_held_out
from trainer.tasks.rating import bias_baseline

CHUNK = 2**16  # pairs predicted at a time


class RatingEvaluator(Evaluator[RatingModel, Ratings]):
    baseline_name = "biases only"

    def __init__(self, model: RatingModel, data: Ratings, world: World) -> None:
        super().__init__(model, data, world)
        self.scale = float(data.values["train"].min()), float(data.values["train"].max())

    @staticmethod
    def arguments(data: Ratings) -> RatingArguments:
        starts = [path[0] for path in data.metapaths]
        return RatingArguments(data.num_users, data.num_items, torch.tensor(data.values["train"]), starts)

    @staticmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        return ["rmse", "mae"]

    def ratings(self, pairs: np.ndarray) -> np.ndarray:
        if not len(pairs):
            return np.empty(0, np.float32)
        predicted = torch.cat([self.model(*part) for part in self.on_device(pairs.T).split(CHUNK, 1)])
        require_finite(predicted)
        return predicted.cpu().numpy().clip(*self.scale)

    def _errors(self, split: str, predicted: np.ndarray) -> dict[str, float]:
        from sklearn.metrics import mean_absolute_error, root_mean_squared_error

        both = self.data.values[split].astype(np.float64), predicted.clip(*self.scale)
        return {"rmse": float(root_mean_squared_error(*both)), "mae": float(mean_absolute_error(*both))}

    def measure(self, split: str, settings: Eval) -> dict[str, float]:
        pairs = getattr(self.data, split)
        metrics = self._errors(
            split, np.concatenate(self.world.gather(self.ratings(pairs[self.world.share(len(pairs))])))
        )
        if split == "test":
            metrics |= rank_held_out(self.model.factors(), self.data, split, settings, self.world)
        return metrics

    def baseline(self, settings: Eval) -> dict[str, float]:
        return self._errors("test", bias_baseline.predict_test(self.data))

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        users, items, _ = self.model.factors()
        return {"user": (self.data.user_ids, users), "item": (self.data.item_ids, items)}
