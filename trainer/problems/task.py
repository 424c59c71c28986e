"""What the training loop asks of a task: batches and their loss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from trainer.config.settings import Eval, Train
from trainer.parallel.sharing import Sharing
from trainer.parallel.world import World
from trainer.problems.evaluator import D, Evaluator, M
from trainer.run_folder import RunFolder

if TYPE_CHECKING:  # importing TensorBoard would slow a loaded run's start
    from trainer.reporting.board import Board

STEPS_PER_EPOCH = 100  # at the default batch size, so that an epoch's cost grows with the data and no faster
SMALLEST_BATCH = 256
IDLE_SHARD = {"train.shard": "unless several ranks share a LightGCN"}
B = TypeVar("B")
# (a tensor's name, the kinds of node in its rows) -> the rows that an earlier run had too, and its values for them.
Earlier = Callable[[str, tuple[str, ...]], tuple[Tensor, Tensor]]


class Step(NamedTuple):
    loss: Tensor  # to differentiate
    weight: float  # loss * weight is this rank's part of the sum of the samples' losses
    samples: int  # on all ranks
    edges: int  # messages of the forward pass, on all ranks


class Choice(NamedTuple):
    settings: dict[str, Any]
    valid: dict[str, float]  # the metrics with them
    without_time: dict[str, float]  # those with all of `Timing` off, if any of it was chosen


class Task(ABC, Generic[M, D, B]):
    """A subclass's constructor shares the model among the ranks, and sets `evaluator` and `steps`."""

    evaluator: Evaluator[M, D]
    steps: int  # in an epoch; 0 for a model that has none

    def __init__(self, model: M, data: D, settings: Train, world: World) -> None:
        self.model, self.data, self.world, self.sharing = model, data, world, Sharing(world)

    @abstractmethod
    def batches(self, random: np.random.Generator) -> Iterator[B]:
        """An epoch's batches, on the device. Every rank gets the same `random`."""

    @abstractmethod
    def loss(self, batch: B) -> Step: ...

    @abstractmethod
    def first_epoch_edges(self) -> int:
        """About how many edges and rows the kernels visit until the first epoch ends."""

    def prepare(self, seed: int) -> dict[str, float]:
        """Stages before the first epoch, and their throughput."""
        return {}

    def align(self, earlier: Earlier) -> None:
        """After `prepare` in a warm start: make what it computed suit the weights that were taken over."""

    def choose(self, settings: Eval) -> Choice | None:
        """After the last epoch: the model settings that were left to validation."""
        return None

    def idle(self) -> dict[str, str]:
        """The keys under `train` and `eval` that have no effect here, with the reasons."""
        return {"train.on_device": "on a model that samples no neighbours", **IDLE_SHARD}

    def frozen(self, name: str) -> bool:
        """Whether no epoch changes this entry of the model's state."""
        return False

    def curves(self) -> dict[str, dict[str, float]]:
        """More values to log after each epoch, by group."""
        return {}

    def work_without_epochs(self, settings: Eval) -> dict[str, float]:
        """For the throughput of a model that has no epochs: the steps, samples and edges of its evaluation."""
        return {}

    def save(self, folder: RunFolder, note: Any) -> None:
        """The finished model. All ranks call it."""
        if self.world.is_main:
            folder.vectors.unlink(missing_ok=True)
        self.sharing.save(folder.weights, self.model.state_dict(), note)

    @torch.no_grad()
    def illustrate(self, board: Board, epoch: int) -> None:
        for kind, (ids, vectors) in self.evaluator.embeddings().items():
            board.embeddings(kind, ids, vectors)


def batch_size(settings: Train, samples: int) -> int:
    return settings.batch_size or max(SMALLEST_BATCH, -(-samples // STEPS_PER_EPOCH))
