"""The base class that gives the training loop its batches and their loss."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from gnn_ascend.models.base import Losses
from trainer.config.settings import Eval, Train
from trainer.parallel.sharing import Sharing
from trainer.problems.evaluator import D, Evaluator, M
from trainer.run_folder import RunFolder

STEPS_PER_EPOCH = 100  # at the default batch size, so that an epoch's cost grows with the data and no faster
SMALLEST_BATCH = 256
B = TypeVar("B")
# In a warm start, looks up a tensor of the earlier run. It takes the tensor's name, and the kinds of id along its rows.
# It returns the new model's rows for the ids that both runs have, and the earlier run's values for those ids.
Earlier = Callable[[str, tuple[str, ...]], tuple[Tensor, Tensor]]


class Step(NamedTuple):
    """A training step's loss, and its size.

    Attributes:
        loss: the scalar to differentiate.
        weight: `loss * weight` is this rank's part of the sum of the samples' losses.
        samples: the number of samples in the batch, over all ranks.
        edges: the number of messages in the forward pass, over all ranks.
        terms: the named scalars that `loss` is the sum of, if the model named any.
    """

    loss: Tensor
    weight: float
    samples: int
    edges: int
    terms: dict[str, Tensor]

    @classmethod
    def of(cls, losses: Losses, samples: int, edges: int = 0, weight: float | None = None) -> Step:
        """Build a training step from a batch's mean loss, or from a dict of named terms, which are summed.

        Args:
            samples: the batch's size, over all ranks.
            edges: the number of messages in the forward pass, for the throughput that is reported.
            weight: how many samples this rank's loss stands for in the epoch's mean. By default, `samples`.
        """
        if weight is None:
            weight = samples
        if not isinstance(losses, dict):
            return cls(losses, weight, samples, edges, {})
        first, *others = losses.values()
        return cls(sum(others, first), weight, samples, edges, losses)


def with_extra_losses(loss: Tensor, extra: dict[str, Tensor]) -> Losses:
    """Return a problem's own loss, named "main", beside a model's `extra_losses`, or alone if there are none."""
    return {"main": loss, **extra} if extra else loss


class Task(ABC, Generic[M, D, B]):
    """Makes a model's training batches, and computes their loss. The constructor moves the model to its device.

    Attributes:
        evaluator: measures the same model.
        steps: the number of batches in an epoch. A subclass sets it; 0 means that the model has no epochs.
        sharing: how ranks share the job. By default each repeats all of it.
    """

    steps: int

    def __init__(self, evaluator: Evaluator[M, D]) -> None:
        self.evaluator = evaluator
        self.data = evaluator.data
        self.world = evaluator.world
        self.model = evaluator.model.to(self.world.device)
        self.sharing = Sharing(self.world)

    @abstractmethod
    def batches(self, random: np.random.Generator) -> Iterator[B]:
        """Return an epoch's batches, on the device. Every rank gets the same `random`."""

    @abstractmethod
    def loss(self, batch: B) -> Step:
        """Run the model on one of the `batches`, and return its loss and size, which `Step.of` puts together."""

    def first_epoch_edges(self) -> int:
        """Return about how many edges and rows the kernels visit in the first epoch, to forecast a simulated run."""
        return 0

    def prepare(self, seed: int) -> dict[str, float]:
        """Run the stages that come before the first epoch, and return their throughput by name."""
        return {}

    def align(self, earlier: Earlier) -> None:
        """Adapt what was computed before the first epoch, such as meta-path embeddings, to an earlier run's weights.

        It is called in a warm start, which continues from those weights. By default it does nothing.

        Args:
            earlier: is called as `earlier(tensor's name, types of id along its rows)`. It returns the new model's row
                indices of the ids that both runs have, and the earlier run's values for those ids.
        """

    def unused_settings(self) -> dict[str, str]:
        """Map the full key of each setting that has no effect on this task to the reason."""
        return {
            "train.on_device": "on a model that samples no neighbours",
            "train.shard": "unless several ranks share a LightGCN",
            "train.second_fit": "on a model that is not trained on its validation data",
            "eval.sample": "on a model that is not validated by ranking",
        }

    def frozen(self, name: str) -> bool:
        """Return whether no epoch changes this entry of the model's state, so that the best epoch needs no copy."""
        return False

    def curves(self) -> dict[str, dict[str, float]]:
        """Return more values for TensorBoard after each epoch, by group and name."""
        return {}

    def work_without_epochs(self, settings: Eval) -> dict[str, float]:
        """Return the "steps", "samples" and "edges" of the evaluation, as the throughput of a model with no epochs."""
        return {}

    def save(self, folder: RunFolder, note: Any) -> None:
        """Write the trained weights into the run's folder. All ranks must call it.

        Args:
            note: a JSON value that is stored as the weight file's metadata, such as the settings that validation chose.
        """
        if self.world.is_main:
            folder.vectors.unlink(missing_ok=True)  # vectors from an earlier save would no longer match
        self.sharing.save(folder.weights, self.model.state_dict(), note)


def batch_size(settings: Train, samples: int) -> int:
    """Return `train.batch_size`. By default it is a hundredth of the training `samples`, and at least 256."""
    return settings.batch_size or max(SMALLEST_BATCH, math.ceil(samples / STEPS_PER_EPOCH))
