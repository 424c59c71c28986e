"""A kind of problem, such as ranking. It owns all that differs between kinds, from its data to its predictor."""

from __future__ import annotations

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from gnn_ascend.data.base import Data
from gnn_ascend.data.checks import require_rows
from gnn_ascend.data.source import Request, Source
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Model, ModelData
from ops_ascend import devices
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Config, Eval
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World
from trainer.preflight.memory import (
    LARGE_SETTING,
    LOADED_COPIES,
    TRAINING_COPIES,
    MemoryBudget,
    check_size_without_allocating,
)
from trainer.problems.evaluator import Evaluation, Evaluator
from trainer.problems.predictor import Predictor
from trainer.problems.task import Task
from trainer.reporting.report import Baseline, Report
from trainer.run_folder import RunFolder
from trainer.storage.tensor_file import load_tensors, load_weights

if TYPE_CHECKING:  # importing TensorBoard would slow a loaded run's start
    from trainer.reporting.board import TensorBoardWriter

Initialise = Callable[[Model, Sharing], None]  # gives a new model its first weights, in that layout


@dataclass
class Choice:
    """The settings that were chosen on the validation split after the last epoch, with the metrics that they gave.

    Attributes:
        settings: the chosen values, by their keys under `model`. A second fit, a refit and a loaded run use them.
        valid: the validation metrics with those settings.
        shown: the chosen settings to print in the report, by key.
        details: more entries for metrics.json.
        curves: more groups of values for TensorBoard.
    """

    settings: dict[str, Any]
    valid: dict[str, float]
    shown: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, dict[str, float]] = field(default_factory=dict)


class Problem(ABC):
    """One kind of problem, for one config. Training calls its steps in the order in which they stand here.

    A subclass sets the attributes, defines `arguments`, `new_task` and `new_predictor`, and is marked with
    `trainer.problems.registry.register`.

    Attributes:
        model_base: it serves the subclasses of this.
        data_type: what its sources must return.
        stored_types: the classes whose fields a run may store, by their stored names. By default only `data_type`.
        file_keys: the keys under `dataset` that name files, or tables in memory. "relations.*" stands for a mapping.
        evaluator: the class that names its validation metrics.
        options: a dataclass of the keys under `model` that the problem applies itself, if there are any.
    """

    model_base: ClassVar[type[Model]]
    data_type: ClassVar[type[Data]]
    stored_types: ClassVar[dict[str, type[Data]]] = {}
    file_keys: ClassVar[tuple[str, ...]] = ()
    evaluator: ClassVar[type[Evaluator]]
    options: ClassVar[type | None] = None

    def __init__(self, config: Config) -> None:
        self.config = config

    @classmethod
    def serves(cls, model: type[Model], settings: dict[str, Any]) -> bool:
        """Return whether this is the problem for that model class, with those keys under `model`."""
        return issubclass(model, cls.model_base)

    @cached_property
    def spec(self) -> ModelSpec:
        """The model's class with its checked settings, and the `options`."""
        return ModelSpec.of(self.config.model, self.options)

    def resolved(self, tables: dict[str, Any]) -> Config:
        """Return the config with what it leaves to the data filled in. Another problem may serve the result."""
        return self.config

    def monitor(self) -> str:
        """Return the validation metric that chooses the best epoch, and a sweep's best trial."""
        return self.evaluator.monitor(self.config.eval)

    def validation_chooses(self) -> str | None:
        """Return the key of a setting that the run cannot have without validation data, if there is one."""
        return None

    # Its data

    def request_fields(self) -> dict[str, Any]:
        """Return what it asks of a source beyond the usual, as fields of `Request`."""
        return {}

    def load(self, source: Source, request: Request) -> Data:
        """Load a dataset from its source, check it, and return it ready to train on.

        Args:
            source: the dataset source that the config names.
            request: what the source is asked for, such as the task, any in-memory tables and the seed. If its `whole`
                is set, all rows train and none is held out.
        """
        data = source.load(request)
        if not isinstance(data, self.data_type):
            raise InputError(
                f"{type(source).__name__}.load must return {self.data_type.__name__} for {request.task}, "
                f"not {type(data).__name__}"
            )
        unread = sorted(set(request.tables) - request.taken)
        if unread:
            raise InputError(
                f"this dataset and model read no table {unread[0]!r}. A dataset of your own files, such as "
                f"dataset=interactions or dataset=graph, is needed. The keys are then {', '.join(self.file_keys)}"
            )
        data = self.prepare(data.checked(), source, request)
        require_rows(train=data.train)
        if request.whole:
            return data.whole(request.scratch)
        require_rows(test=data.test)
        return data

    def prepare(self, data: Any, source: Source, request: Request) -> Data:
        """Return checked data in the form that this problem trains on. It may refuse the data."""
        return data

    # Its model

    @abstractmethod
    def arguments(self, data: Any) -> Sequence[Any]:
        """Return the model constructor's first `num_arguments` arguments, which come from the data."""

    def model_data(self, data: Any) -> ModelData:
        """Return what the model is given beyond those arguments."""
        return ModelData()

    def training_copies(self) -> int:
        """Return how many times its weights' memory training takes."""
        return TRAINING_COPIES

    def _new_model(self, data: Data, world: World, copies: int) -> Any:
        """Seed torch and build the model on the CPU. It is refused if the device cannot hold that many copies."""
        arguments = self.arguments(data)
        model_data = self.model_data(data)
        if any(isinstance(value, int) and value > LARGE_SETTING for value in self.spec.settings.values()):
            check_size_without_allocating(lambda: self.spec.build(arguments, model_data), world, copies)
        devices.seed(world.device, self.config.seed)
        with MemoryBudget(world, copies):
            return self.spec.build(arguments, model_data)

    # Its training

    def suited_to(self, data: Any, world: World) -> Config:
        """Return a new run's config, with what it leaves to the size of the data and of the device filled in."""
        return self.config

    def task(self, data: Any, world: World, initialise: Initialise) -> Task:
        """Build the model, give it its first weights with `initialise`, and return the task that trains it.

        Args:
            data: the problem's dataset.
            world: this process's device and its group of ranks.
            initialise: is called as `initialise(model, sharing)` to give the new model its first weights, where
                `sharing` says how the ranks shard them.

        Raises:
            InputError: if the model does not fit on the device, or cannot be sharded as `train.shard` asks.
        """
        if self.config.train.shard == "rows":
            raise InputError(
                "train.shard=rows is for LightGCN, and its subclasses whose `shards` allow it, "
                f"but this is {self.spec.cls.__name__}"
            )
        model = self._new_model(data, world, self.training_copies())
        initialise(model, Sharing(world))
        return self.new_task(model, data, world)

    @abstractmethod
    def new_task(self, model: Any, data: Any, world: World) -> Task:
        """Return the task that trains this model, which is still on the CPU."""

    def choose(self, task: Any) -> Choice | None:
        """Choose the settings that were left to validation, after the last epoch, and apply them to the task."""
        return None

    def needs_second_fit(self, data: Any, chosen: dict[str, Any]) -> bool:
        """Return whether the stored model must be trained anew, on the training and the validation examples."""
        return False

    # Its report

    def baselines(self, evaluator: Any, settings: Eval, with_slow: bool) -> list[Baseline]:
        """Return the test metrics of the simple models to beat. `with_slow` allows those that need training."""
        return [Baseline("baseline", evaluator.baseline_name, evaluator.baseline(settings))]

    def report(self, task: Any, test: Evaluation, with_slow: bool) -> Report:
        """Return the run's report: the `test` metrics beside the baselines'. `with_slow` allows trained baselines."""
        return Report(
            test.metrics, self.baselines(task.evaluator, self.config.eval, with_slow), intervals=test.intervals
        )

    @torch.no_grad()
    def illustrate(self, task: Any, test: Evaluation, board: TensorBoardWriter, epoch: int) -> None:
        """Write the trained model's embeddings to TensorBoard. A subclass may add plots of its test results.

        Args:
            task: holds the trained model and its data.
            test: the model's metrics on the test split, with any predictions as `details`. It is empty if no data was
                held out.
            epoch: the step at which TensorBoard shows such plots.
        """
        for kind, (ids, vectors) in task.evaluator.embeddings().items():
            board.embeddings(kind, ids, vectors)

    def next_command(self, folder: RunFolder) -> str:
        """Return the command that uses the finished run."""
        return f"python -m trainer.predict {shlex.quote(f'run={folder.path}')} out=predictions.csv"

    # Its refits

    def refit_fields(self, before: Any, warm: bool) -> dict[str, Any]:
        """Return the fields of `Request` by which a refit reads new data as the old run read `before`."""
        return {}

    def check_refit(self, before: Any, data: Any) -> None:
        """Refuse new data that lacks something that the old run used."""

    def check_warm_start(self, before: Any, data: Any, old_run: RunFolder) -> None:
        """Raise InputError if an old run's weights cannot start training on new data: by default, if no id is shared.

        Args:
            before: the old run's data.
            data: the new data.
            old_run: the old run's folder, which the error names.
        """
        old_ids = before.ids()
        new_ids = data.ids()
        if all(set(old_ids[kind]).isdisjoint(names) for kind, names in new_ids.items()):
            kind = next(iter(new_ids))
            raise InputError(
                f"warm=true finds no {' and no '.join(new_ids)} in common: the data has the {kind} "
                f"{new_ids[kind][0]!r}, and {old_run.path} has {old_ids[kind][0]!r}. Refit without it"
            )

    def stored_data_is_whole(self, data: Any) -> bool:
        """Return whether a run's stored data has every row that its files would give with nothing held out."""
        return True

    def finish_refit(self, task: Any, old_run: RunFolder, new_run: RunFolder) -> None:
        """Store what relates a refit to the run that it came from. All ranks call it."""

    # Its loaded runs

    def predictor(self, folder: RunFolder, world: World, needs_model: bool = False) -> Predictor:
        """Load a finished run from its folder, and return its predictor.

        Args:
            world: this process's device and its group of ranks.
            needs_model: whether to build the model itself, even where its stored vectors could answer requests.
        """
        data = folder.model_data()
        model = self._new_model(data, world, LOADED_COPIES).to(world.device)
        load_weights(model, load_tensors(folder.weights)[0], folder.weights)
        return self.new_predictor(model.eval(), data, world)

    @abstractmethod
    def new_predictor(self, model: Any, data: Any, world: World) -> Predictor:
        """Return the predictor that answers requests with this trained model, which is on the device."""
