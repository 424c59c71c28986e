"""What training and a loaded run both ask of a model with its data: vectors, metrics and the baseline's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.source import Data
from gnn_ascend.errors import require_choice
from gnn_ascend.models.base import Arguments, Model
from ops_ascend.runtime.transfer import upload
from trainer.config.settings import Eval
from trainer.parallel.world import World

M = TypeVar("M", bound=Model)
D = TypeVar("D", bound=Data)


class Evaluator(ABC, Generic[M, D]):
    baseline_name: str
    selects = True  # whether validation can tell a better epoch from a worse; if not, the latest is kept

    def __init__(self, model: M, data: D, world: World) -> None:
        self.model, self.data, self.world = model.to(world.device), data, world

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
    def arguments(data: D) -> Arguments:
        """What a model is built from, before its settings."""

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

    def recent_baseline(self, settings: Eval) -> dict[str, float]:
        """As `baseline`, for the recently popular items, where the data has times."""
        return {}

    def features_baseline(self, settings: Eval) -> dict[str, float]:
        """As `baseline`, for a model that ignores the graph, where nodes have features."""
        return {}

    def about_test(self) -> dict[str, Any]:
        """Log what a reader should know of the test set, and give it as more entries of metrics.json."""
        return {}

    @torch.no_grad()
    def metrics(self, split: str, settings: Eval) -> dict[str, float]:
        """The same on every rank, to the last bit."""
        self.model.eval()
        return self.world.decide(self.measure(split, settings)) if len(getattr(self.data, split)) else {}

    def on_device(self, array: np.ndarray) -> Tensor:
        """Integers become int64, there and not before the copy."""
        tensor = upload(torch.from_numpy(np.ascontiguousarray(array)), self.world.device)
        return tensor if tensor.is_floating_point() else tensor.long()
