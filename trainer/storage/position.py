"""The progress of a training run, which its checkpoint stores as a JSON note beside the tensors."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.storage.schema import Fields, Schema

# The fields of `Position` that a checkpoint stores. A change to them needs a migration in SCHEMA.
FIELDS = (
    "epoch",
    "step",
    "loss",
    "best_epoch",
    "best_valid",
    "stale",
    "seconds",
    "timed",
    "stages",
    "curve",
    "chosen",
    "clear_gain",
    "plateau_steps",
    "shortfall",
)


def _from_1(note: Fields) -> Fields:
    """Change nothing. Version 1 lacks `curve` and the fields after it, which get their defaults."""
    return note


SCHEMA = Schema("schema", {1: _from_1})


@dataclass
class Position:
    """How far a training run has come: all that resuming needs besides the weights and the optimiser's state.

    No random state is stored, since each epoch's randomness follows from the seed and the epoch's number.

    Attributes:
        epoch: The number of finished epochs.
        step: The number of optimiser steps taken.
        loss: The mean training loss of the last epoch.
        best_epoch: The epoch with the best validation value so far, counted from 1.
        best_valid: The validation metrics of that epoch.
        stale: The number of validations since the best one, for early stopping.
        seconds: The time spent so far in each phase of the run.
        timed: The seconds, steps, samples and edges from which the run's throughput is computed.
        stages: The throughput of each stage of the work before the first epoch, such as random walks.
        curve: For each validation, its epoch and the best value of the monitored metric up to then.
        chosen: In a second fit, which trains on the validation data too, the settings that the first fit chose.
        clear_gain: The step of the last validation that improved beyond its noise, and its monitored value, negated if
            lower is better.
        plateau_steps: The number of steps from that validation to the latest one.
        shortfall: The best monitored value so far minus that in `best_valid`. It is not 0 if a near tie has gone to the
            later epoch.
    """

    epoch: int = 0
    step: int = 0
    loss: float | None = None
    best_epoch: int | None = None
    best_valid: dict[str, float] = field(default_factory=dict)
    stale: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: {"load": 0.0, "train": 0.0, "eval": 0.0, "save": 0.0})
    timed: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("seconds", "steps", "samples", "edges"), 0.0)
    )
    stages: dict[str, float] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(default_factory=list)
    chosen: dict[str, Any] | None = None
    clear_gain: tuple[int, float] | None = None
    plateau_steps: int = 0
    shortfall: float = 0.0

    def note(self) -> Fields:
        """Return the fields with their schema's version, as the JSON note of a checkpoint."""
        return SCHEMA.add_version({name: getattr(self, name) for name in FIELDS})

    @classmethod
    def from_note(cls, note: Fields, path: Path) -> Position:
        """Rebuild the training progress from the JSON note of the checkpoint at `path`, whichever release wrote it."""
        return cls(**SCHEMA.migrate(note, path))
