"""What training and a loaded run both ask of a model with its data: metrics, a baseline's metrics, and vectors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.base import Data
from gnn_ascend.errors import require_choice
from gnn_ascend.models.base import Model
from ops_ascend.runtime.transfer import upload
from trainer.config.settings import Eval
from trainer.parallel.world import World

M = TypeVar("M", bound=Model)
D = TypeVar("D", bound=Data)


class Evaluation(NamedTuple):
    """A split's metrics, and anything else that measuring them gave, such as the predictions."""

    metrics: dict[str, float]
    details: Any = None


class Evaluator(ABC, Generic[M, D]):
    """Measures a model on its data. It changes neither, and keeps no result.

    The model must be on the world's device and in evaluation mode.

    Attributes:
        baseline_name: what the report calls the trivial model.
        selects: whether validation can tell a better epoch from a worse one. If not, the latest is kept.
    """

    baseline_name: str
    selects = True

    def __init__(self, model: M, data: D, world: World) -> None:
        self.model = model
        self.data = data
        self.world = world

    @staticmethod
    @abstractmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """Return the names of the validation metrics, the default first. `ks` is `eval.ks`.

        A lower value is better for "rmse", "mae" and names that end in "loss" or "error", and otherwise a higher one.
        """

    @classmethod
    def monitor(cls, settings: Eval) -> str:
        """Return the validation metric that chooses the best epoch and a sweep's best trial, before data is known."""
        names = cls.monitorable(settings.ks)
        monitor = names[0] if settings.monitor is None else settings.monitor
        require_choice("eval.monitor", monitor, names)
        return monitor

    def monitored(self, settings: Eval) -> str:
        """Return that metric for this data. It differs from `monitor` where the data's target decides it."""
        return self.monitor(settings)

    @abstractmethod
    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Return the model's results on the split "valid" or "test", which is not empty."""

    @abstractmethod
    def baseline(self, settings: Eval) -> dict[str, float]:
        """Return the trivial model's metrics on the test split."""

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return the ids and the (ids, dim) vectors of each kind of id that has vectors."""
        return {}

    @torch.no_grad()
    def evaluate(self, split: str, settings: Eval) -> Evaluation:
        """Return `measure`'s results, with metrics that are the same on every rank. An empty split has none."""
        if not len(getattr(self.data, split)):
            return Evaluation({})
        evaluation = self.measure(split, settings)
        return evaluation._replace(metrics=self.world.decide(evaluation.metrics))

    def metrics(self, split: str, settings: Eval) -> dict[str, float]:
        """Return only the metrics of `evaluate`."""
        return self.evaluate(split, settings).metrics

    def on_device(self, array: np.ndarray) -> Tensor:
        """Return the array as a tensor on the device. Integers become int64 there, so the copy is no larger."""
        tensor = upload(torch.from_numpy(np.ascontiguousarray(array)), self.world.device)
        return tensor if tensor.is_floating_point() else tensor.long()
