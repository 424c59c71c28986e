"""Train, resume and use models, from the command line (`python -m trainer`) or from Python.

- `configure` builds a `Config` from overrides such as "model=lightgcn".
- `train` runs a config, and writes the run to a folder.
- `resume` continues a run that was stopped, or extends it.
- `refit` trains a run's settings again on every row, with nothing held out.
- `load_run` opens a finished run, to recommend, predict, evaluate or export.
- `compare_runs` tells whether one recommender beats another by more than chance.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.cli.compose import configure
    from trainer.cli.refit import refit
    from trainer.comparison import compare_runs
    from trainer.config.settings import Config
    from trainer.trained import load_run
    from trainer.training.run import resume, train

__all__ = ["Config", "compare_runs", "configure", "load_run", "refit", "resume", "train"]
_MODULE_BY_NAME = {
    "Config": "config.settings",
    "compare_runs": "comparison",
    "configure": "cli.compose",
    "load_run": "trained",
    "refit": "cli.refit",
    "resume": "training.run",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    """Import a public name on its first use, since a command must decide how torch loads before anything imports it."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'trainer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trainer.{_MODULE_BY_NAME[name]}"), name)
