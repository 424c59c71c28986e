"""Train a rating model on batches of observed ratings."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.log import log
from gnn_ascend.models.base import RatingModel
from gnn_ascend.models.signals.settings import KEYS as SIGNAL_KEYS
from trainer.config.settings import Train
from trainer.problems.rating.evaluator import RatingEvaluator
from trainer.problems.shared.logs.negatives import WeightedPairSampler
from trainer.problems.task import Step, Task, batch_size, with_extra_losses

RatingBatch = tuple[Tensor, Tensor]  # the (2, batch) users and items, and their (batch,) ratings


class RatingTask(Task[RatingModel, Ratings, RatingBatch]):
    """Trains a rating model by gradient descent on its errors. With several ranks, each repeats the same steps."""

    def __init__(self, evaluator: RatingEvaluator, settings: Train) -> None:
        super().__init__(evaluator)
        num_ratings = len(self.data.train)
        self.steps = math.ceil(num_ratings / batch_size(settings, num_ratings))
        self._weighted_sampler = None
        if self.data.has_column("weights"):
            self._weighted_sampler = WeightedPairSampler(self.data, with_negatives=False)
        if self.world.size > 1:
            log.info(
                "Ranks share the meta-paths and the evaluation. The rating model cannot gain from them: each repeats it"
            )

    def unused_settings(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason. The signals of a ranking score never apply to ratings."""
        return super().unused_settings() | {f"model.{key}": "on ratings" for key in SIGNAL_KEYS}

    def batches(self, random: np.random.Generator) -> Iterator[RatingBatch]:
        """Return an epoch's batches of (2, batch) users and items with their (batch,) ratings, on the device.

        Each rating comes once, in random order. If the data has weights, ratings are drawn in proportion to them.
        """
        num_ratings = len(self.data.train)
        if self._weighted_sampler is None:
            order = random.permutation(num_ratings)
        else:
            order = self._weighted_sampler.epoch(random)(0, num_ratings)[0]
        pairs = self.evaluator.on_device(self.data.train[order].T)
        ratings = self.evaluator.on_device(self.data.values["train"][order])
        return zip(pairs.tensor_split(self.steps, 1), ratings.tensor_split(self.steps), strict=True)

    def loss(self, batch: RatingBatch) -> Step:
        """Return the batch's mean rating loss, plus the model's penalty divided by the number of training ratings.

        Args:
            batch: the (2, batch) user and item indices, and their (batch,) true ratings.
        """
        (users, items), ratings = batch
        errors = self.model(users, items) - ratings
        loss = self.model.losses(errors).mean() + self.model.penalty() / len(self.data.train)
        return Step.of(with_extra_losses(loss, self.model.extra_losses()), samples=len(ratings), edges=len(ratings))
