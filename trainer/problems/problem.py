"""A kind of problem: which models it serves, and how their task and their predictor are built."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.network import Network
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Arguments, Model, NetworkEdges, NodeKinds, NodeModel, Ranker
from ops_ascend import devices
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Config
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World
from trainer.preflight.memory import LARGE_SETTING, LOADED_COPIES, TRAINING_COPIES, Budget, rehearse
from trainer.problems.evaluator import Evaluator
from trainer.problems.events import TrainingLog
from trainer.problems.predictor import Predictor
from trainer.problems.task import Task
from trainer.run_folder import RunFolder
from trainer.storage.tensor_file import load_tensors, load_weights

Initialise = Callable[[Model, Sharing], None]  # gives a new model its first weights, in that layout


def construct(spec: ModelSpec, arguments: Arguments, data: Data) -> Any:
    model = spec.build(arguments)
    if model.uses and isinstance(data, Network):
        pairs, relations = torch.from_numpy(data.train), torch.from_numpy(data.joined()).long()
        model.join(NetworkEdges(data.num_users, len(data.others()), pairs, relations, [x[0] for x in data.metapaths]))
    if isinstance(model, NodeModel) and isinstance(data, Nodes) and "types" in model.uses:
        others = data.num_nodes - len(data.node_ids)
        model.join_kinds(NodeKinds(len(data.relations) or 1, others, len(data.others()), data.features is not None))
    if isinstance(model, Ranker) and isinstance(data, Interactions):
        if "sequences" in model.uses and not data.has("times"):
            raise InputError(f"{type(model).__name__} needs a log with a column of times; name it with dataset.time")
        if data.has("weights"):
            model.weigh(torch.from_numpy(TrainingLog(data).counts()).float())
    return model


class Problem(ABC):
    """It is made for one config. Training and loading both find it with `registry.problem_of`."""

    evaluator: ClassVar[type[Evaluator]]
    holds_out_links = False  # whether a graph's edges are split, and not its labelled nodes

    def __init__(self, config: Config) -> None:
        self.config = config

    @staticmethod
    @abstractmethod
    def serves(model: type[Model], settings: dict[str, Any]) -> bool: ...

    @abstractmethod
    def _task(self, model: Any, data: Any, world: World) -> Task: ...

    @abstractmethod
    def _predictor(self, model: Any, data: Any, world: World) -> Predictor: ...

    def resolved(self, tables: dict[str, Any]) -> Config:
        """The config, with what it leaves to the data filled in. Another problem may serve the result."""
        return self.config

    def validation_chooses(self) -> str | None:
        """A setting that is left to validation."""
        return None

    def monitor(self) -> str:
        """The validation metric that chooses the best epoch, and a sweep's best trial."""
        return self.evaluator.monitor(self.config.eval)

    def training_copies(self) -> int:
        """How many times its weights' memory training takes."""
        return TRAINING_COPIES

    def _model(self, data: Data, world: World, copies: int) -> Any:
        """On the CPU, after seeding torch. It is refused if the device cannot hold that many copies of its weights."""
        spec, arguments = ModelSpec.of(self.config.model), self.evaluator.arguments(data)
        if any(isinstance(x, int) and x > LARGE_SETTING for x in spec.settings.values()):
            rehearse(lambda: construct(spec, arguments, data), world, copies)
        devices.seed(world.device, self.config.seed)
        with Budget(world, copies):
            return construct(spec, arguments, data)

    def task(self, data: Any, world: World, initialise: Initialise) -> Task:
        """With the model built and placed."""
        if self.config.train.shard == "rows":
            raise InputError(
                "train.shard=rows is for LightGCN, and its subclasses whose `shards` allow it, "
                f"but this is {self.config.model_class().__name__}"
            )
        initialise(model := self._model(data, world, self.training_copies()), Sharing(world))
        return self._task(model, data, world)

    def predictor(self, folder: RunFolder, world: World, needs_model: bool = False) -> Predictor:
        """Of a finished run. `needs_model` asks for the model itself, where what it computed would do."""
        data = folder.model_data()
        predictor = self._predictor(self._model(data, world, LOADED_COPIES), data, world)
        load_weights(predictor.model, load_tensors(folder.weights)[0], folder.weights)
        predictor.model.eval()
        return predictor
