"""How far a run has come: the note in its checkpoint."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.storage.schema import Fields, Schema

FIELDS: tuple[str, ...] = ("epoch", "step", "loss", "best_epoch", "best_valid", "stale", "seconds", "timed", "stages")
FIELDS += ("curve", "chosen")


def _from_1(note: Fields) -> Fields:
    """Version 1 had no `curve` and no `chosen`, which get their defaults."""
    return note


SCHEMA = Schema("schema", {1: _from_1})


@dataclass
class Position:
    """Samplers have no state: each epoch's randomness follows from the seed and its number."""

    epoch: int = 0  # finished
    step: int = 0
    loss: float | None = None
    best_epoch: int | None = None
    best_valid: dict[str, float] = field(default_factory=dict)
    stale: int = 0  # validations since the best
    seconds: dict[str, float] = field(default_factory=lambda: {"load": 0.0, "train": 0.0, "eval": 0.0, "save": 0.0})
    timed: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("seconds", "steps", "samples", "edges"), 0.0)
    )
    stages: dict[str, float] = field(default_factory=dict)  # throughput of the work before the first epoch
    curve: list[tuple[int, float]] = field(default_factory=list)  # each validation's epoch and best value so far
    chosen: dict[str, Any] | None = None  # in a second fit, the settings that the first one chose

    def note(self) -> Fields:
        return SCHEMA.stamped({name: getattr(self, name) for name in FIELDS})

    @classmethod
    def from_note(cls, note: Fields, path: Path) -> Position:
        return cls(**SCHEMA.current(note, path))
