"""Build a problem's training task, and initialise its model."""

from __future__ import annotations

from gnn_ascend.data.base import Data
from gnn_ascend.models.base import Model
from trainer.config.settings import Config
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World
from trainer.problems.problem import Problem
from trainer.problems.registry import problem_of
from trainer.problems.task import Task
from trainer.training.warm import WarmStart


def new_task(problem: Problem, data: Data, world: World, fresh: bool = True, warm: WarmStart | None = None) -> Task:
    """Build the problem's model on the data, and return the `Task` that trains it. The model is in evaluation mode.

    Args:
        fresh: whether to initialise the weights. That is wasted work if a checkpoint will be loaded.
        warm: the earlier run's weights to start from.
    """

    def initialise(model: Model, sharing: Sharing) -> None:
        if fresh:
            model.initialise()
        if warm:
            warm.apply(model, sharing)

    task = problem.task(data, world, initialise)
    task.model.eval()
    return task


def build_task(config: Config, data: Data, world: World) -> Task:
    """Build a config's model in training mode, and return its `Task`, for code that runs steps without the loop."""
    task = new_task(problem_of(config), data, world)
    task.model.train()
    return task
