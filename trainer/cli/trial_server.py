"""What the server that forks a sweep's trials loads first. It touches no device."""

import gc
import importlib

from trainer.cli.command import import_torch

import_torch()
for name in ("trainer.training.run", "sklearn.metrics", "ops_ascend.backends.cpu"):
    importlib.import_module(name)
importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()  # as its first kernel would
gc.freeze()  # so that no trial copies these pages only to look for garbage
importlib.import_module("ops_ascend.runtime.forks").declare_no_threads_used()
