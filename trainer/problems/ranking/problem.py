"""Top-k recommendation: rank items for each user, from the users' past interactions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.log import log
from gnn_ascend.models.base import BlendedModel, Ranker, RankingArguments, RankingModel
from gnn_ascend.models.ease import EASE
from gnn_ascend.models.layers.fusion import MetapathModel
from gnn_ascend.models.lightgcn import LightGCN
from ops_ascend import devices
from trainer.config.settings import Config, Eval
from trainer.parallel.row_propagation import ByRows
from trainer.parallel.rows import RowShards
from trainer.parallel.world import World
from trainer.preflight.memory import LOADED_COPIES
from trainer.problems.evaluator import Evaluation
from trainer.problems.predictor import Predictor
from trainer.problems.problem import Choice, Initialise
from trainer.problems.ranking.choosing import choose_signals
from trainer.problems.ranking.evaluator import RankingEvaluator
from trainer.problems.ranking.layout import JobSizes, choose_shard
from trainer.problems.ranking.predictor import RankingPredictor
from trainer.problems.ranking.ridge import choose_ridge
from trainer.problems.ranking.rows_task import RankingByRows, RowShardedEvaluator
from trainer.problems.ranking.stored_vectors import StoredVectors
from trainer.problems.ranking.task import FitOnceTask, RankingTask
from trainer.problems.shared.logs.problem import LogProblem
from trainer.problems.shared.metapaths.task import WithMetapaths
from trainer.problems.task import Task, batch_size
from trainer.reporting.report import Baseline, Report
from trainer.run_folder import RunFolder

BLEND_VALIDATION = 0.05  # the share that validates a blend where the dataset has no validation split
MANY_REPEATS = 0.1  # if this fraction of the test rows repeat an earlier pair, the report suggests dataset.repeats


class _MetapathRankingTask(WithMetapaths, RankingTask):
    """Trains a ranking model that embeds meta-paths before its first epoch."""


class RankingProblem(LogProblem):
    """Top-k recommendation: trains a `Ranker` on interactions, and measures it on held-out user-item pairs."""

    model_base = Ranker
    data_type = Interactions
    stored_types = {"interactions": Interactions, "network": Network}
    evaluator = RankingEvaluator

    def validation_chooses(self) -> str | None:
        """Return "model.blend" if that weight of a graph filter's score is left to validation, and otherwise None."""
        if issubclass(self.config.model_class(), BlendedModel) and self.config.model.get("blend") is None:
            return "model.blend"
        return None

    def resolved(self, tables: dict[str, Any]) -> Config:
        """Return the config, with `dataset.valid` raised from 0 to 0.05 if validation must choose `model.blend`.

        `model.blend` is the weight of a graph filter's score. `tables`, the caller's in-memory tables, is not used.
        """
        key = self.validation_chooses()
        if key and self.config.dataset.get("valid") == 0:
            log.warning(f"{key} is chosen on validation, so dataset.valid is {BLEND_VALIDATION} and not 0")
            return replace(self.config, dataset=self.config.dataset | {"valid": BLEND_VALIDATION})
        return self.config

    def arguments(self, data: Interactions) -> RankingArguments:
        """Return the numbers of users and items, and the training pairs' (pairs,) users and items."""
        users, items = torch.tensor(data.train).long().unbind(1)
        return RankingArguments(data.num_users, data.num_items, users, items)

    def training_copies(self) -> int:
        """Return how many times the weights' memory training takes, for the check that the model fits.

        A model without a loss has no gradients or optimiser state, so it takes only as much as a loaded model.
        """
        if issubclass(self.spec.cls, RankingModel):
            return super().training_copies()
        return LOADED_COPIES

    def task(self, data: Interactions, world: World, initialise: Initialise) -> Task:
        """Build the ranking model, give it its first weights, and return the task that trains it.

        A LightGCN is built with only this rank's rows if `train.shard` is "rows", or if "auto" chooses that layout.

        Args:
            world: this process's device and its group of ranks.
            initialise: is called as `initialise(model, sharing)` to give the new model its first weights, where
                `sharing` says how the ranks shard them.
        """
        if data.has_column("times"):
            self.spec.options.require_units(data.times_are_order)
        if self._shards_rows(data, world):
            return self._task_by_rows(data, world, initialise)
        return super().task(data, world, initialise)

    def _shards_rows(self, data: Interactions, world: World) -> bool:
        """Return whether the ranks shard the model row-wise. A job that fits in neither layout is refused."""
        model = self.spec.cls
        if not (issubclass(model, LightGCN) and "rows" in model.shards):
            return False
        settings = self.spec.defaults() | self.spec.settings
        users = data.num_users
        pairs = len(data.train)
        batch = batch_size(self.config.train, pairs)
        if model.uses and isinstance(data, Network):  # other nodes cost as users do, and relations as pairs
            users = sum(data.sizes.values()) - data.num_items
            pairs += sum(map(len, data.relations.values()))
        validates = len(data.valid) > 0
        negatives = settings["loss"] == "bpr"
        sizes = JobSizes(users, data.num_items, pairs, settings["dim"], settings["layers"], batch, validates, negatives)
        return choose_shard(self.config.train.shard, sizes, world) == "rows"

    def _task_by_rows(self, data: Interactions, world: World, initialise: Initialise) -> Task:
        """Build a model that holds only this rank's rows, and return its task."""
        shards = RowShards(data, world)
        model_data = replace(self.model_data(data), propagation=ByRows(shards, data))
        # Unlike `arguments`, this copies nothing, so the pairs stay on disk.
        arguments = RankingArguments(data.num_users, data.num_items, *torch.from_numpy(data.train).unbind(1))
        devices.seed(world.device, self.config.seed)
        model = self.spec.build(arguments, model_data)
        initialise(model, shards)
        evaluator = RowShardedEvaluator(model, data, world, self.spec.options)
        return RankingByRows(evaluator, self.config.train, shards)

    def new_task(self, model: Ranker, data: Interactions, world: World) -> Task:
        """Return the task that trains the model: by gradient descent, or by a single fit if it has no loss."""
        evaluator = RankingEvaluator(model, data, world, self.spec.options)
        if not isinstance(model, RankingModel):
            return FitOnceTask(evaluator)
        if isinstance(model, MetapathModel):
            return _MetapathRankingTask(evaluator, self.config.train)
        return RankingTask(evaluator, self.config.train)

    @torch.no_grad()
    def choose(self, task: FitOnceTask) -> Choice | None:
        """Choose, on validation after training, the settings that the user left open, and apply them to the task.

        They are the strengths and half-lives of the signals that add to the model's score, such as recency and content,
        and EASE's penalty.

        Returns:
            The chosen settings with their validation metrics, or None if there was nothing to choose.
        """
        model = task.model
        if not (isinstance(model, EASE) and model.chooses_ridge and len(task.data.valid)):
            return choose_signals(task.evaluator, self.config.eval)
        ridge = choose_ridge(task.evaluator, model, self.config.eval)
        choice = choose_signals(task.evaluator, self.config.eval) or ridge
        return replace(choice, settings=ridge.settings | choice.settings, shown=ridge.shown | choice.shown)

    def needs_second_fit(self, data: Interactions, chosen: dict[str, Any]) -> bool:
        """Return True: once validation has chosen, the model trains again with the validation pairs included."""
        return True

    def baselines(self, evaluator: RankingEvaluator, settings: Eval, with_slow: bool) -> list[Baseline]:
        """Return the test metrics of the most popular items, and for data with times of the recently popular ones.

        `with_slow`, which allows baselines that need training, makes no difference here.
        """
        baselines = super().baselines(evaluator, settings, with_slow)
        if evaluator.data.has_column("times"):
            baselines.append(Baseline("recent_baseline", "recently popular", evaluator.recent_baseline(settings)))
        return baselines

    def report(self, task: Task, test: Evaluation, with_slow: bool) -> Report:
        """Return the test metrics beside the baselines', with notes and warnings.

        It warns if 10% of the test rows or more were left out because they repeat an earlier user-item pair.

        Args:
            test: the model's metrics on the test split, with any predictions as `details`.
            with_slow: whether to include the baselines that must be trained first.
        """
        report = super().report(task, test, with_slow)
        rows = task.data.test_rows
        if rows and not task.data.repeats and rows["repeats"] >= MANY_REPEATS * rows["rows"]:
            report.warnings.append(
                f"{rows['repeats'] / rows['rows']:.0%} of the test rows repeat an earlier pair, and are left out. "
                "If users should be offered what they have had, set dataset.repeats=true"
            )
        return report

    def predictor(self, folder: RunFolder, world: World, needs_model: bool = False) -> Predictor:
        """Load a finished ranking run from its folder, and return the predictor that recommends with it.

        Args:
            needs_model: whether to build the model itself. Otherwise a run that stored its final vectors, as a
                row-sharded run does, serves from those.
        """
        if needs_model or not folder.vectors.exists():
            return super().predictor(folder, world)
        stored = StoredVectors(folder.vectors, self.spec.cls, world.device)
        predictor = self.new_predictor(stored, folder.model_data(), world)
        predictor.has_model = False
        return predictor

    def new_predictor(self, model: Ranker, data: Any, world: World) -> RankingPredictor:
        """Return the predictor that recommends items and scores pairs with the trained model."""
        return RankingPredictor(RankingEvaluator(model, data, world, self.spec.options), self.config)
