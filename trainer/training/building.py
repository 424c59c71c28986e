"""A config's task, with its model's first weights."""

from __future__ import annotations

from gnn_ascend.data.source import Data
from gnn_ascend.models.base import Model
from trainer.config.settings import Config
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World
from trainer.problems.registry import problem_of
from trainer.problems.task import Task
from trainer.training.warm import WarmStart


def build_task(config: Config, data: Data, world: World, fresh: bool = True, warm: WarmStart | None = None) -> Task:
    """`fresh` says that no checkpoint will be loaded."""

    def initialise(model: Model, sharing: Sharing) -> None:
        if fresh:
            model.initialise()
        if warm:
            warm.apply(model, sharing)

    return problem_of(config).task(data, world, initialise)
