"""A model that scores histories is fitted once, and has no batches."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.models.base import BlendedModel, HistoryModel
from trainer.config.settings import Eval, Train
from trainer.parallel.world import World
from trainer.reporting.progress import log
from trainer.tasks.base import Step, Task
from trainer.tasks.ranking.evaluator import RankingEvaluator
from trainer.tasks.ranking.top_k import users_per_batch


def fit_alike(model: HistoryModel | BlendedModel, world: World) -> None:
    """Each rank fits it, and all take the first one's result, which an accelerator might round differently."""
    model.fit()
    for buffer in model.buffers():
        world.copy_from_first(buffer)


class Filtering(Task[HistoryModel, Interactions, NoReturn]):
    evaluated_by = RankingEvaluator
    steps = 0

    def __init__(self, model: HistoryModel, data: Interactions, settings: Train, world: World) -> None:
        super().__init__(model, data, settings, world)
        self.evaluator = RankingEvaluator(model, data, world)  # type: ignore[assignment]

    def prepare(self, seed: int) -> dict[str, float]:
        log.info(f"{type(self.model).__name__} has no epochs. Its throughput is of ranking: a sample is a user")
        fit_alike(self.model, self.world)
        return {}

    def batches(self, random: np.random.Generator) -> Iterator[NoReturn]:
        return iter(())

    def loss(self, batch: NoReturn) -> Step:
        raise TypeError("this model has no loss")

    def first_epoch_edges(self) -> int:
        return (
            2 * math.ceil(self.data.num_users / users_per_batch(self.data.num_items, True)) * self.model.edges_per_step
        )

    def idle(self) -> dict[str, str]:
        keys = [f"train.{field.name}" for field in dataclasses.fields(Train)]
        return dict.fromkeys([*keys, "eval.every"], "on a model that has no epochs")

    def evaluated(self, settings: Eval) -> dict[str, float]:
        """The steps, samples and edges of ranking the validation and the test users."""
        size = settings.batch_size or users_per_batch(self.data.num_items, True)
        users = [len(np.unique(pairs[:, 0])) for pairs in (self.data.valid, self.data.test)]
        steps = sum(math.ceil(count / size) for count in users)
        return {"steps": steps, "samples": sum(users), "edges": steps * self.model.edges_per_step}
