"""`refit=RUN`. Its settings are the run's, so Hydra composes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.cli.overrides import parsed


def refit(run: str | Path, *overrides: str, tables: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Train that run's settings on every row, as `python -m trainer refit=RUN <overrides>` does. Return as `train`."""
    from trainer.training.refit import refit as train_again

    return train_again(run, dict(parsed(word.lstrip("+")) for word in overrides), tables)
