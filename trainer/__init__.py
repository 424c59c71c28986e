"""Train, resume and use models: from the command line, or with `configure`, `train`, `refit` and `load_run`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.cli.compose import configure
    from trainer.cli.refit import refit
    from trainer.config.settings import Config
    from trainer.trained import load_run
    from trainer.training.run import resume, train

__all__ = ["Config", "configure", "load_run", "refit", "resume", "train"]
_HOMES = {
    "Config": "config.settings",
    "configure": "cli.compose",
    "load_run": "trained",
    "refit": "cli.refit",
    "resume": "training.run",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    """Imported on first use: a command must decide how torch loads before anything imports it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'trainer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trainer.{_HOMES[name]}"), name)
