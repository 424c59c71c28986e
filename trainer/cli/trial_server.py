"""What the server that forks a sweep's trials imports first. It touches no device."""

import importlib

from trainer.cli.command import import_torch

import_torch()
for name in ("trainer.training.run", "sklearn.metrics", "numba"):
    importlib.import_module(name)
