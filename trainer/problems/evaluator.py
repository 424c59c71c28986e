"""The base class that measures a model on its data, both in training and in a loaded run."""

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
    """The result of measuring a model on a split.

    Attributes:
        metrics: the metrics by name.
        details: anything else that measuring gave, such as the predictions.
        intervals: the two ends of the 95% interval of each metric that has one.
    """

    metrics: dict[str, float]
    details: Any = None
    intervals: dict[str, list[float]] = {}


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
        """Return the names of the validation metrics that can choose the best epoch, the default first.

        A lower value is better for "rmse", "mae" and names that end in "loss" or "error", and otherwise a higher one.

        Args:
            ks: `eval.ks`, the cutoffs of ranking metrics, such as the 20 of "recall@20".
        """

    @classmethod
    def monitor(cls, settings: Eval) -> str:
        """Return the name of the validation metric that chooses the best epoch and a sweep's best trial.

        It is `eval.monitor`, or else the first of `monitorable`. Any other name raises InputError.

        It needs no data.

        Args:
            settings: the config's `eval` section.
        """
        names = cls.monitorable(settings.ks)
        monitor = names[0] if settings.monitor is None else settings.monitor
        require_choice("eval.monitor", monitor, names)
        return monitor

    def monitored(self, settings: Eval) -> str:
        """Return the name of the validation metric that chooses the best epoch on this evaluator's data.

        It is `settings.monitor`, or else the evaluator's default. A subclass overrides this method where the data
        decides which metrics there are, as with node classes against node values.
        """
        return self.monitor(settings)

    @abstractmethod
    def measure(self, split: str, settings: Eval) -> Evaluation:
        """Compute the model's metrics on the split "valid" or "test", which is not empty. All ranks call it."""

    @abstractmethod
    def baseline(self, settings: Eval) -> dict[str, float]:
        """Return the test metrics of a trivial model to compare with, such as the most popular items."""

    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """Return the ids and their (ids, dim) vectors, for each kind of id that has vectors, such as "user"."""
        return {}

    @torch.no_grad()
    def evaluate(self, split: str, settings: Eval) -> Evaluation:
        """Measure the model on the split "valid" or "test", without gradients. An empty split gives no metrics.

        All ranks must call it, and all get the first rank's metrics.

        Returns:
            An `Evaluation`: `metrics` by name, and as `details` anything else that measuring gave, such as predictions.
        """
        if not len(getattr(self.data, split)):
            return Evaluation({})
        evaluation = self.measure(split, settings)
        metrics, intervals = self.world.broadcast((evaluation.metrics, evaluation.intervals))
        return evaluation._replace(metrics=metrics, intervals=intervals)

    def validate(self, settings: Eval) -> Evaluation:
        """Measure the model after an epoch: on the validation split, or a subclass's sample. All ranks must call it."""
        return self.evaluate("valid", settings)

    def metrics(self, split: str, settings: Eval) -> dict[str, float]:
        """Return the model's metrics by name on the split "valid" or "test". All ranks must call it."""
        return self.evaluate(split, settings).metrics

    def on_device(self, array: np.ndarray) -> Tensor:
        """Copy an array to the device as a tensor. Integers become int64 only there, so the transfer is no larger."""
        tensor = upload(torch.from_numpy(np.ascontiguousarray(array)), self.world.device)
        return tensor if tensor.is_floating_point() else tensor.long()
