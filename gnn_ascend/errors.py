"""The error for mistakes that a user can correct, and the checks of settings that raise it.

The checks take settings by their full names, such as `{"model.dim": 64}`, so that a message says what to change.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from pathlib import Path

from gnn_ascend.log import log


class InputError(ValueError):
    """Raised for a bad setting, file or installation. The command line prints its message with no traceback."""


def warn_of_no_effect(keys: Collection[str], reason: str) -> None:
    """Warn that the settings named in `keys`, if there are any, have no effect on this run.

    This is not an error, since one command often serves several models.

    Args:
        keys: the settings' full names, such as "model.dim".
        reason: the end of the sentence "... has no effect", such as "on a model that has no epochs".
    """
    if keys:
        verb = "has" if len(keys) == 1 else "have"
        log.warning(f"{', '.join(keys)} {verb} no effect {reason}")


def require_at_least(lowest: float, settings: dict[str, float | None]) -> None:
    """Raise InputError if a value in `settings` (name -> value) is below `lowest`, infinite or NaN. None passes."""
    for name, value in settings.items():
        if value is not None and not lowest <= value < math.inf:
            raise InputError(f"{name} must be at least {lowest} and finite, got {value}")


def require_at_most(highest: int, settings: dict[str, int]) -> None:
    """Raise InputError if a value in `settings` (name -> value) is above `highest`."""
    for name, value in settings.items():
        if value > highest:
            raise InputError(f"{name} must be at most {highest}, got {value}")


def require_positive(settings: dict[str, float | None]) -> None:
    """Raise InputError unless each value in `settings` (name -> value) is finite and above 0. None passes."""
    for name, value in settings.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be above 0 and finite, got {value}")


def require_fraction(settings: dict[str, float]) -> None:
    """Raise InputError unless each value in `settings` (name -> value) is a fraction: at least 0 and below 1."""
    for name, value in settings.items():
        if not 0 <= value < 1:
            raise InputError(f"{name} must be at least 0 and below 1, got {value}")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise InputError, listing the `choices`, unless `value` is one of them. `name` is the setting's name."""
    if value not in list(choices):  # in a set or a dict, looking up an unhashable value would raise TypeError
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def require_file(name: str | Path) -> Path:
    """Return the path with ~ expanded, or raise InputError if it is not an existing file."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a file")
    raise InputError(f"{path} does not exist, or is not a file")
