"""Build the Triton kernels that a run will launch, side by side, before it starts. Triton would build one at a time.

Which kernels those are follows from the model's code and from the graph. So a throwaway copy of the model takes a dry
run, in which no kernel is launched. The run's own model could keep something of that run's meaningless values.
"""

from __future__ import annotations

import contextvars
import gc
import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.data.base import Data
from gnn_ascend.log import printed
from ops_ascend import devices, npu
from ops_ascend.backends import shapes
from ops_ascend.verify import selfcheck
from trainer.parallel.world import World
from trainer.preflight.readiness import show_build_progress
from trainer.problems.problem import Problem
from trainer.problems.task import Task
from trainer.training.building import new_task


def precompile_kernels(problem: Problem, data: Data, world: World) -> None:
    """Compile the kernels of a run's steps and of its evaluation in parallel. All ranks must call it.

    It does nothing where no kernels are compiled, or if a run of this shape has left them in Triton's cache. A kernel
    that the dry run misses is compiled at its first launch.
    """
    if not selfcheck.compiles_kernels(world.device):
        return
    marker = _marker(problem, data, world)
    if all(world.all_gather(marker.exists())):
        return
    with devices.private_random(world.device):
        # An empty context keeps the copy's messages out of the run's log, which will get them from the real model.
        task = contextvars.Context().run(_throwaway_task, problem, data, world)
        selfcheck.build_kernels(_kernel_work(task, problem.config.train.epochs), world.device, show_build_progress)
    del task
    gc.collect()  # the real model needs the memory
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def _marker(problem: Problem, data: Data, world: World) -> Path:
    """Return the path of the empty file that says that Triton's cache has the kernels for a run of this shape."""
    config = problem.config
    # Settings that are floats, such as a rate of dropout, choose no kernel. So the trials of a sweep share a marker.
    settings = {key: value for key, value in config.model.items() if not isinstance(value, float)}
    layout = (config.train.batch_size, config.train.shard, config.train.on_device, world.rank, world.size)
    kernels = (shapes.fingerprint(world.device), shapes.order_on(world.device))
    key = json.dumps([kernels, settings, layout, data.describe()], default=str)
    return npu.triton_cache() / "ops_ascend" / f"built-{hashlib.sha256(key.encode()).hexdigest()[:24]}"


def _throwaway_task(problem: Problem, data: Data, world: World) -> Task:
    with printed(False), ops.use_backend(problem.config.backend):
        return new_task(problem, data, world, fresh=False)


def _kernel_work(task: Task, epochs: int) -> list[Callable[[], Any]]:
    """List calls that launch the kernels of a task's run, in the order of a run."""
    model = task.model

    def step() -> None:
        model.train()
        model.start_epoch(0)
        batch = next(iter(task.batches(np.random.default_rng(0))))
        task.loss(batch).loss.backward()

    def evaluate() -> None:
        model.eval()
        with torch.no_grad():
            task.evaluator.embeddings()

    if not task.steps:
        return [evaluate]
    later_epochs = [partial(model.start_epoch, 1)] if epochs > 1 else []
    return [step, *later_epochs, evaluate, task.curves]
