"""Warm up the fork server from which a sweep's trials start. The server imports this module once.

What is loaded here, no trial has to load again. Nothing here may touch a device or start threads, since neither
survives a fork.
"""

import importlib

from trainer.cli.command import import_torch, importing_libraries

with importing_libraries():
    import_torch()
    for name in ("trainer.training.run", "sklearn.metrics", "ops_ascend.backends.cpu"):
        importlib.import_module(name)
    # Numba would otherwise load its compiler's tables in each trial, at the first kernel.
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
importlib.import_module("ops_ascend.runtime.forks").declare_no_threads_used()
