"""What training and a loaded run both ask of a model with its data: vectors, metrics and the baseline's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.network import Network
from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.models.base import Arguments, Joined, Model
from ops_ascend.runtime import devices
from ops_ascend.runtime.transfer import upload
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Eval
from trainer.parallel.world import World
from trainer.preflight.memory import LARGE_SETTING, Budget, rehearse

M = TypeVar("M", bound=Model)
D = TypeVar("D", bound=Data)


class Evaluator(ABC, Generic[M, D]):
    baseline_name: str

    def __init__(self, model: M, data: D, world: World) -> None:
        self.model, self.data, self.world = model.to(world.device), data, world

    @classmethod
    def build_model(cls, spec: ModelSpec, data: D, seed: int, world: World, copies: int) -> M:
        """On the CPU, after seeding torch. It is refused if the device cannot hold that many copies of its weights."""
        arguments = cls.arguments(data)
        if any(isinstance(x, int) and x > LARGE_SETTING for x in spec.settings.values()):
            rehearse(lambda: cls._built(spec, arguments, data), world, copies)
        devices.seed(world.device, seed)
        with Budget(world, copies):
            return cast(M, cls._built(spec, arguments, data))

    @staticmethod
    def _built(spec: ModelSpec, arguments: Arguments, data: Data) -> Model:
        model = spec.build(arguments)
        if model.uses and isinstance(data, Network):
            pairs = (torch.from_numpy(x).long() for x in (data.train + [0, data.num_users], data.joined()))
            model.join(Joined(len(data.others()), next(pairs), next(pairs), [path[0] for path in data.metapaths]))
        return model

    @classmethod
    def monitor(cls, settings: Eval) -> str:
        """The validation metric that chooses the best epoch, and a sweep's best trial."""
        names = cls.monitorable(settings.ks)
        monitor = names[0] if settings.monitor is None else settings.monitor
        require_choice("eval.monitor", monitor, names)
        return monitor

    def monitored(self, settings: Eval) -> str:
        """The same, where it depends on the data."""
        return self.monitor(settings)

    @staticmethod
    @abstractmethod
    def arguments(data: D) -> Arguments: ...

    @staticmethod
    @abstractmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """The names of the validation metrics, the default first."""

    @abstractmethod
    def measure(self, split: str, settings: Eval) -> dict[str, float]: ...

    @abstractmethod
    def baseline(self, settings: Eval) -> dict[str, float]:
        """The trivial model's metrics on the test set."""

    @abstractmethod
    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """The ids and the vectors of each kind of node."""

    @torch.no_grad()
    def metrics(self, split: str, settings: Eval) -> dict[str, float]:
        """The same on every rank, to the last bit."""
        self.model.eval()
        return self.world.decide(self.measure(split, settings)) if len(getattr(self.data, split)) else {}

    def on_device(self, array: np.ndarray) -> Tensor:
        """Integers become int64, there and not before the copy."""
        tensor = upload(torch.from_numpy(np.ascontiguousarray(array)), self.world.device)
        return tensor if tensor.is_floating_point() else tensor.long()


def require_finite(*tensors: Tensor) -> None:
    """NaN would otherwise rank, or be classified, as something."""
    if not all(bool(x.sum().isfinite()) for x in tensors):
        raise InputError("the model's outputs have become NaN or infinite; lower train.lr")


def require_no_nan(scores: np.ndarray) -> None:
    """Of lists, in which -inf is padding."""
    if not (scores < np.inf).all():
        raise InputError("the model's scores have become NaN or infinite; lower train.lr")
