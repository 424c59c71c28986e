"""From a config to its task, with the model built and placed."""

from __future__ import annotations

from gnn_ascend.data.source import Data
from gnn_ascend.models.base import HistoryModel
from gnn_ascend.models.fusion import Walked
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.preflight.memory import LOADED_COPIES, TRAINING_COPIES
from trainer.tasks.base import Task
from trainer.tasks.nodes.link_task import LinkPrediction
from trainer.tasks.nodes.task import Classification
from trainer.tasks.ranking.filtering import Filtering
from trainer.tasks.ranking.task import Ranking
from trainer.tasks.rating.task import Rating
from trainer.tasks.walked import WalkedRanking, WalkedRating
from trainer.training.warm import WarmStart

TASKS: dict[str, type[Task]] = {"ranking": Ranking, "rating": Rating, "classification": Classification}


def _kind_of(config: Config) -> type[Task]:
    model = config.model_class()
    if config.learns_links():
        return LinkPrediction
    if issubclass(model, HistoryModel):
        return Filtering
    if issubclass(model, Walked):
        return WalkedRating if model.task == "rating" else WalkedRanking
    return TASKS[model.task]


def monitor_of(config: Config) -> str:
    return _kind_of(config).evaluated_by.monitor(config.eval)


def build_task(config: Config, data: Data, world: World, fresh: bool = True, warm: WarmStart | None = None) -> Task:
    """`fresh` says that no weights will be loaded."""
    spec = ModelSpec.of(config.model)
    kind = _kind_of(config)
    model = kind.evaluated_by.build_model(
        spec, data, config.seed, world, LOADED_COPIES if kind is Filtering else TRAINING_COPIES
    )
    if fresh:
        model.initialise()
    if warm:
        warm.apply(model)
    return kind(model, data, config.train, world)
