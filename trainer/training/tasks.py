"""From a config to its task, with the model built and placed."""

from __future__ import annotations

import inspect
from typing import cast

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import HistoryModel
from gnn_ascend.models.fusion import Walked
from gnn_ascend.models.lightgcn import LightGCN
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.preflight.layout import Sizes, choose_shard
from trainer.preflight.memory import LOADED_COPIES, TRAINING_COPIES
from trainer.tasks.base import Task, batch_size
from trainer.tasks.nodes.link_task import LinkPrediction
from trainer.tasks.nodes.task import Classification
from trainer.tasks.ranking.filtering import Filtering
from trainer.tasks.ranking.task import Ranking
from trainer.tasks.rating.task import Rating
from trainer.tasks.rows.task import Rows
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


def _takes_rows(config: Config, spec: ModelSpec, data: Data, world: World) -> bool:
    """A job that fits in neither layout is refused."""
    if spec.cls is not LightGCN or not isinstance(data, Interactions) or getattr(data, "relations", None):
        if config.train.shard == "rows":
            cause = (
                "relations join users of different ranks" if spec.cls is LightGCN else f"this is {spec.cls.__name__}"
            )
            raise InputError(f"train.shard=rows is for the plain LightGCN on users and items, but {cause}")
        return False
    given = {name: x.default for name, x in inspect.signature(LightGCN).parameters.items()} | spec.settings
    pairs, asked = len(data.train), config.train.shard
    shape = given["dim"], given["layers"], batch_size(config.train, pairs)
    sizes = Sizes(data.num_users, data.num_items, pairs, *shape, len(data.valid) > 0, given["loss"] == "bpr")
    return choose_shard(asked, sizes, world) == "rows"


def build_task(config: Config, data: Data, world: World, fresh: bool = True, warm: WarmStart | None = None) -> Task:
    """`fresh` says that no weights will be loaded."""
    spec = ModelSpec.of(config.model)
    kind = _kind_of(config)
    if _takes_rows(config, spec, data, world):
        rows = Rows(spec, cast(Interactions, data), config.train, world)
        if fresh:
            rows.initialise(config.seed)
        if warm:
            warm.apply_rows(rows.model.embedding, rows.sharing)
        return rows
    model = kind.evaluated_by.build_model(
        spec, data, config.seed, world, LOADED_COPIES if kind is Filtering else TRAINING_COPIES
    )
    if fresh:
        model.initialise()
    if warm:
        warm.apply(model)
    return kind(model, data, config.train, world)
