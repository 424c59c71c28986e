"""Rank items for each user, from what users have had."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.log import log
from gnn_ascend.models.base import BlendedModel, Model, Ranker, RankingArguments, RankingModel
from gnn_ascend.models.fusion import MetapathModel
from gnn_ascend.models.lightgcn import LightGCN
from gnn_ascend.models.propagation import handed
from ops_ascend import devices
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Config
from trainer.parallel.row_propagation import ByRows
from trainer.parallel.rows import RowShards
from trainer.parallel.world import World
from trainer.preflight.memory import LOADED_COPIES
from trainer.problems.metapaths.task import WithMetapaths
from trainer.problems.predictor import Predictor
from trainer.problems.problem import Initialise, Problem, construct
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.layout import Sizes, choose_shard
from trainer.problems.ranking.predictor import Recommender
from trainer.problems.ranking.rows_task import RankingByRows
from trainer.problems.ranking.stored_vectors import StoredVectors
from trainer.problems.ranking.task import Fitting, Ranking
from trainer.problems.task import Task, batch_size
from trainer.run_folder import RunFolder

BLEND_VALIDATION = 0.05  # carved where a dataset has none


class _MetapathRanking(WithMetapaths, Ranking):
    pass


class RankingProblem(Problem):
    evaluator = RankingEvaluator

    @staticmethod
    def serves(model: type[Model], settings: dict[str, Any]) -> bool:
        return issubclass(model, Ranker)

    def validation_chooses(self) -> str | None:
        chosen = issubclass(self.config.model_class(), BlendedModel) and self.config.model.get("blend") is None
        return "model.blend" if chosen else None

    def resolved(self, tables: dict[str, Any]) -> Config:
        if (key := self.validation_chooses()) and self.config.dataset.get("valid") == 0:
            log.warning(f"{key} is chosen on validation, so dataset.valid is {BLEND_VALIDATION} and not 0")
            return replace(self.config, dataset=self.config.dataset | {"valid": BLEND_VALIDATION})
        return self.config

    def training_copies(self) -> int:
        return super().training_copies() if issubclass(self.config.model_class(), RankingModel) else LOADED_COPIES

    def _takes_rows(self, spec: ModelSpec, data: Interactions, world: World) -> bool:
        """A job that fits in neither layout is refused."""
        if not (issubclass(spec.cls, LightGCN) and "rows" in spec.cls.shards):
            return False
        given, users, pairs = spec.defaults() | spec.settings, data.num_users, len(data.train)
        shape = given["dim"], given["layers"], batch_size(self.config.train, pairs)
        if spec.cls.uses and isinstance(data, Network):
            users, pairs = sum(data.sizes.values()) - data.num_items, pairs + sum(map(len, data.relations.values()))
        sizes = Sizes(users, data.num_items, pairs, *shape, len(data.valid) > 0, given["loss"] == "bpr")
        return choose_shard(self.config.train.shard, sizes, world) == "rows"

    def task(self, data: Interactions, world: World, initialise: Initialise) -> Task:
        spec = ModelSpec.of(self.config.model)
        if data.has("times"):
            spec.timing.require_units(data.times_are_order)
        task: Any = (self._by_rows if self._takes_rows(spec, data, world) else super().task)(data, world, initialise)
        task.evaluator.timing = spec.timing
        return task

    def _by_rows(self, data: Interactions, world: World, initialise: Initialise) -> Task:
        propagation = ByRows(shards := RowShards(data, world), data)
        arguments = RankingArguments(data.num_users, data.num_items, *torch.from_numpy(data.train).unbind(1))
        devices.seed(world.device, self.config.seed)
        with handed(propagation):
            model = construct(ModelSpec.of(self.config.model), arguments, data)
        initialise(model, shards)
        return RankingByRows(model, data, self.config.train, shards)

    def _task(self, model: Ranker, data: Interactions, world: World) -> Task:
        if not isinstance(model, RankingModel):
            return Fitting(model, data, self.config.train, world)
        return (_MetapathRanking if isinstance(model, MetapathModel) else Ranking)(
            model, data, self.config.train, world
        )

    def predictor(self, folder: RunFolder, world: World, needs_model: bool = False) -> Predictor:
        if needs_model or not folder.vectors.exists():
            return super().predictor(folder, world)
        stored = StoredVectors(folder.vectors, self.config.model_class(), world.device)
        predictor = self._predictor(stored, folder.model_data(), world)
        predictor.has_model = False
        return predictor

    def _predictor(self, model: Ranker, data: Any, world: World) -> Recommender:
        evaluator = RankingEvaluator(model, data, world)
        evaluator.timing = ModelSpec.of(self.config.model).timing
        return Recommender(evaluator, self.config)
