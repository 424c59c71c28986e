"""The error that a user can mend, and the checks of settings that raise it."""

from __future__ import annotations

import math
from collections.abc import Collection
from pathlib import Path

from gnn_ascend.log import log


class InputError(ValueError):
    """A bad setting, file or install. The command line prints its message with no traceback."""


def no_effect(keys: Collection[str], reason: str) -> None:
    """For settings that a run can do without. They are not refused, since one command often serves several models."""
    if keys:
        verb = "has" if len(keys) == 1 else "have"
        log.warning(f"{', '.join(keys)} {verb} no effect {reason}")


def require_at_least(lowest: float, settings: dict[str, float | None]) -> None:
    for name, value in settings.items():
        if value is not None and not lowest <= value < math.inf:
            raise InputError(f"{name} must be at least {lowest} and finite, got {value}")


def require_at_most(highest: int, settings: dict[str, int]) -> None:
    for name, value in settings.items():
        if value > highest:
            raise InputError(f"{name} must be at most {highest}, got {value}")


def require_positive(settings: dict[str, float | None]) -> None:
    for name, value in settings.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be above 0 and finite, got {value}")


def require_share(settings: dict[str, float]) -> None:
    for name, value in settings.items():
        if not 0 <= value < 1:
            raise InputError(f"{name} must be at least 0 and below 1, got {value}")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def require_file(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"{path} {'is a folder, not a file' if path.is_dir() else 'does not exist, or is not a file'}")
    return path
