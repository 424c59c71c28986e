"""Train, resume and use models: from the command line, or with `configure`, `train`, `resume` and `load_run`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.compose import configure
    from trainer.config import Config
    from trainer.run import resume, train
    from trainer.trained import load_run

__all__ = ["Config", "configure", "load_run", "resume", "train"]
_HOMES = {"Config": "config", "configure": "compose", "load_run": "trained", "resume": "run", "train": "run"}


def __getattr__(name: str) -> Any:
    """Imported on first use: a command must decide how torch loads before anything imports it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'trainer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trainer.{_HOMES[name]}"), name)
