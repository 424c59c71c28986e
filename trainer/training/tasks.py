"""From a config to its task, with the model built and placed."""

from __future__ import annotations

from gnn_ascend.data.source import Data
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.preflight.memory import TRAINING_COPIES
from trainer.tasks.base import Task
from trainer.tasks.nodes.task import Classification
from trainer.tasks.ranking.task import Ranking
from trainer.tasks.rating.task import Rating
from trainer.training.warm import WarmStart

TASKS: dict[str, type[Task]] = {"ranking": Ranking, "rating": Rating, "classification": Classification}


def monitor_of(config: Config) -> str:
    return TASKS[config.model_class().task].evaluated_by.monitor(config.eval)


def build_task(config: Config, data: Data, world: World, fresh: bool = True, warm: WarmStart | None = None) -> Task:
    """`fresh` says that no weights will be loaded."""
    spec = ModelSpec.of(config.model)
    kind = TASKS[spec.cls.task]
    model = kind.evaluated_by.build_model(spec, data, config.seed, world, TRAINING_COPIES)
    if fresh:
        model.initialise()
    if warm:
        warm.apply(model)
    return kind(model, data, config.train, world)
