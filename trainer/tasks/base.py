"""What the loop and the commands ask of a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.tables import Column, Table
from gnn_ascend.errors import InputError
from ops_ascend.runtime.transfer import upload
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.preflight.memory import TRAINING_COPIES, Budget
from trainer.reporting.board import Board

STEPS_PER_EPOCH = 100  # at the default batch size, so that an epoch's cost grows with the data and no faster
SMALLEST_BATCH = 256


class Step(NamedTuple):
    loss: Tensor  # to differentiate
    weight: float  # loss * weight is this rank's part of the sum of the samples' losses
    samples: int  # on all ranks
    edges: int  # messages of the forward pass, on all ranks


class Task(ABC):
    baseline_name: ClassVar[str]
    given: ClassVar[int]  # the leading arguments of a model that the task supplies
    input_columns: ClassVar[tuple[Column, ...]]  # of `predict`
    output_columns: ClassVar[dict[str, str]]  # name -> Parquet type
    steps: int  # in an epoch
    shares_loss = False  # whether ranks compute different parts of the loss; otherwise they repeat each other
    seed_offset = 0  # for ranks that need different dropout

    def __init__(self, config: Config, data: Any, world: World, training: bool, fresh: bool) -> None:
        """Build the model on the CPU and move it. `fresh` says that no weights will be loaded."""
        self.config, self.data, self.world = config, data, world
        arguments = self.model_arguments()
        torch.manual_seed(config.seed)
        with Budget(world, TRAINING_COPIES if training else 3):
            self.model = config.model_class()(*arguments, **config.model_settings(self.given))
        if fresh:
            self.model.initialise()
        self.set_up()

    @staticmethod
    @abstractmethod
    def monitorable(ks: Sequence[int]) -> list[str]:
        """The names of the validation metrics, the default first."""

    @abstractmethod
    def model_arguments(self) -> tuple: ...

    @abstractmethod
    def set_up(self) -> None:
        """Place the model and the data, and set `steps`."""

    @abstractmethod
    def batches(self, random: np.random.Generator) -> Iterator[Any]:
        """An epoch's batches, on the device. Every rank gets the same `random`."""

    @abstractmethod
    def loss(self, batch: Any) -> Step: ...

    @abstractmethod
    def evaluate(self, split: str) -> dict[str, float]: ...

    @abstractmethod
    def baseline(self) -> dict[str, float]:
        """The trivial model's metrics on the test set."""

    @abstractmethod
    def predict(self, table: Table | None, k: int) -> Iterator[Sequence[Sequence[Any]]]:
        """Chunks of `output_columns`, for the rows of `table` or for everyone."""

    @abstractmethod
    def embeddings(self) -> dict[str, tuple[list[str], Tensor]]:
        """The ids and the vectors of each kind of node."""

    @abstractmethod
    def first_epoch_edges(self) -> int:
        """About how many edges and rows the kernels visit until the first epoch ends."""

    def prepare(self) -> dict[str, float]:
        """Stages before the first epoch, and their throughput."""
        return {}

    def curves(self) -> dict[str, dict[str, float]]:
        """More values to log after each epoch, by group."""
        return {}

    def frozen(self, name: str) -> bool:
        """Whether no epoch changes this entry of the model's state."""
        return False

    def whole(self, tensor: Tensor) -> Tensor:
        """A tensor of the model or the optimiser, with the other ranks' parts."""
        return tensor

    def part(self, tensor: Tensor) -> Tensor:
        return tensor

    def total(self, loss: Tensor) -> Tensor:
        return self.world.sum(loss) if self.shares_loss else loss

    @torch.no_grad()
    def metrics(self, split: str) -> dict[str, float]:
        self.model.eval()
        return self.evaluate(split)

    @torch.no_grad()
    def illustrate(self, board: Board, epoch: int) -> None:
        for kind, (ids, vectors) in self.embeddings().items():
            board.embeddings(kind, ids, vectors)

    def load_weights(self, weights: dict[str, Tensor], path: Path) -> None:
        try:
            self.model.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"{path} does not fit the run's config: {' '.join(str(error).split())}") from None

    def batch_size(self, samples: int) -> int:
        return self.config.train.batch_size or max(SMALLEST_BATCH, -(-samples // STEPS_PER_EPOCH))

    def on_device(self, array: np.ndarray) -> Tensor:
        """Integers become int64, there and not before the copy."""
        tensor = upload(torch.from_numpy(np.ascontiguousarray(array)), self.world.device)
        return tensor if tensor.is_floating_point() else tensor.long()


def require_finite(*tensors: Tensor) -> None:
    """NaN would otherwise rank, or be classified, as something."""
    if not all(bool(x.sum().isfinite()) for x in tensors):
        raise InputError("the model's outputs have become NaN or infinite; lower train.lr")
