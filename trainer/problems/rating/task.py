"""Batches of ratings, after the meta-paths are embedded."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from gnn_ascend.data.ratings import Ratings
from gnn_ascend.log import log
from gnn_ascend.models.base import RatingModel
from gnn_ascend.models.signals.timing import KEYS as TIMING_KEYS
from trainer.config.settings import Train
from trainer.problems.rating.evaluator import RatingEvaluator
from trainer.problems.shared.logs.negatives import ByWeight
from trainer.problems.task import Step, Task, batch_size, with_extra_losses


class Rating(Task[RatingModel, Ratings, tuple[Tensor, Tensor]]):
    def __init__(self, evaluator: RatingEvaluator, settings: Train) -> None:
        super().__init__(evaluator)
        data = self.data
        self.steps = -(-len(data.train) // batch_size(settings, len(data.train)))
        self._by_weight = ByWeight(data, False) if data.has("weights") else None
        if self.world.size > 1:
            log.info(
                "Ranks share the meta-paths and the evaluation. The rating model cannot gain from them: each repeats it"
            )

    def unused_settings(self) -> dict[str, str]:
        return super().unused_settings() | {f"model.{key}": "on ratings" for key in TIMING_KEYS}

    def batches(self, random: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        count = len(self.data.train)
        order = self._by_weight.epoch(random)(0, count)[0] if self._by_weight else random.permutation(count)
        pairs, values = map(self.evaluator.on_device, (self.data.train[order].T, self.data.values["train"][order]))
        return zip(pairs.tensor_split(self.steps, 1), values.tensor_split(self.steps), strict=True)

    def loss(self, batch: tuple[Tensor, Tensor]) -> Step:
        (users, items), values = batch
        loss = self.model.losses(self.model(users, items) - values).mean() + self.model.penalty() / len(self.data.train)
        return Step.of(with_extra_losses(loss, self.model.extra_losses()), len(values), len(values))
