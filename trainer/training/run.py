"""One run, from its config to its metrics. `run_job` has its steps in order; the problem fills each of them."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ops_ascend as ops
from gnn_ascend.data.base import Data
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend import devices, npu, simulator
from trainer.config.settings import Config
from trainer.parallel.world import World, join
from trainer.preflight.readiness import announce, check_kernels
from trainer.preflight.simulation import Simulation
from trainer.problems.problem import Problem
from trainer.problems.registry import problem_of
from trainer.reporting.board import Board
from trainer.reporting.run_log import RunLog, run_log
from trainer.run_folder import Origin, RunFolder
from trainer.storage.files import fresh_folder
from trainer.storage.inputs import Inputs, described, named_in, table_keys
from trainer.training import hosts
from trainer.training.building import new_task
from trainer.training.finish import finish
from trainer.training.loop import Loop, Watch
from trainer.training.prepared import load_data
from trainer.training.settings import announce_tuned, require_validation, unused_in_training, warn_of_unused
from trainer.training.state import State
from trainer.training.warm import WarmStart


@dataclass(frozen=True)
class Job:
    """A new run, a resumed run or a refit.

    Attributes:
        data: loads its data.
        resumed: the folder to continue, if any.
        in_a_sweep: whether it is a trial, which is compared on validation alone.
        inputs: says which files that data came from, for a new folder's record.
        origin: where a refit comes from.
        watch: sees each validation, and may stop the run by raising.
    """

    config: Config
    data: Callable[[], Data]
    resumed: RunFolder | None = None
    in_a_sweep: bool = False
    inputs: Callable[[Data], Inputs] | None = None
    origin: Origin | None = None
    watch: Watch | None = None


def train(
    config: Config, tables: Mapping[str, Any] | None = None, *, in_a_sweep: bool = False, watch: Watch | None = None
) -> dict[str, Any]:
    """Train and evaluate a model, and write its run folder.

    Args:
        config: from `trainer.configure`.
        tables: tables in memory that take the place of files, each under the `dataset` key that would name its
            file, as in `{"path": frame}`.
        in_a_sweep: whether the run is a sweep's trial, which skips the second fit and the slow baselines.
        watch: is called after each validation, and may stop the run by raising.

    Returns:
        The content of metrics.json, with the run's folder under "run_dir".
    """
    with run_log() as log_file:
        problem = problem_of(config)
        tables_by_key = table_keys(tables, problem.file_keys)
        config = problem.resolved(tables_by_key)
        inputs = partial(described, named_in(config.dataset, problem.file_keys, tables_by_key))
        job = Job(config, partial(load_data, config, tables_by_key), None, in_a_sweep, inputs, watch=watch)
        return run_job(job, log_file)


def resume(
    run: str | Path,
    epochs: int | None = None,
    device: str | None = None,
    backend: str | None = None,
    data_root: str | None = None,
    shard: str | None = None,
    *,
    watch: Watch | None = None,
) -> dict[str, Any]:
    """Continue a run from its last checkpoint, to the same bits as an unbroken run, and return what `train` does.

    Args:
        run: the run's folder.
        epochs: a new `train.epochs`. A larger one extends a finished run.
        device: another `device`.
        backend: another `backend`.
        data_root: where a public dataset's files lie now, if they have moved.
        shard: another `train.shard`.
        watch: as in `train`.
    """
    folder = RunFolder(run)
    if os.environ.get("GROUP_RANK", "0") != "0" and not folder.record_file.exists():
        raise InputError(f"this host sees no run in {folder.path}. {hosts.SHARED}")
    config = folder.config()
    folder.require_same_sources(None if data_root is None else Path(data_root, str(config.dataset.get("name"))))
    epochs = config.train.epochs if epochs is None else epochs
    schedule = replace(config.train, epochs=epochs, shard=shard or config.train.shard)
    config = replace(config, train=schedule, device=device or config.device, backend=backend or config.backend)
    is_trial = folder.record().get("trial", False)
    with run_log() as log_file:
        return run_job(Job(config, folder.data, folder, is_trial, origin=folder.origin(), watch=watch), log_file)


def run_job(job: Job, log_file: RunLog) -> dict[str, Any]:
    """Run a job on this rank, and return what `train` does. Nothing is written until all input is known to be good."""
    config = job.config
    with ExitStack() as stack:
        world = stack.enter_context(join(config.device, config.backend))
        stack.enter_context(ops.use_backend(config.backend))
        stack.enter_context(devices.private_random(world.device))
        facts = announce(config.device, config.backend, world)
        problem = problem_of(config)
        spec = problem.spec  # which checks the model's settings
        problem.monitor()  # and this checks eval.monitor

        hosts.require_shared((job.resumed or RunFolder(config.run_dir or "outputs")).path, world)
        facts["launch"] = hosts.launch_marks(world)
        job = _after_restart(job, facts["launch"], world)
        world.together(lambda: _claim_folder(job, stack) if world.is_main else None)
        check_kernels(spec, world, stored=bool(job.resumed or job.origin))

        start = time.perf_counter()
        data = hosts.same_on_all(job.data, world)
        log.info(f"{config.dataset.get('name')}: {data.describe()}")
        if not len(data.valid):
            require_validation(problem, job.in_a_sweep)

        simulation = Simulation() if npu.is_simulated(world.device) else None
        if simulation:
            stack.enter_context(simulator.watch(simulation.run))
        checkpoint = job.resumed.checkpoint if job.resumed and job.resumed.checkpoint.exists() else None
        warm = None if checkpoint else _warm_start(job.origin, problem, data)
        state = _starting_state(job, problem, data, world, checkpoint, warm)

        folder = _open_folder(job, data, facts, world, stack)
        log_file.path = folder.log if world.is_main else None
        if job.resumed:
            log.info(f"Resuming after epoch {state.position.epoch} in {folder.path}")
        else:
            log.info(f"Writing to {folder.path}")
        state.position.seconds["load"] += time.perf_counter() - start
        board = stack.enter_context(closing(Board(folder.board if world.is_main else None, state.position.epoch + 1)))

        loop = Loop(config, state, folder, board, simulation)
        loop.watch = job.watch
        try:
            if simulation:
                simulation.forecast(loop.task.first_epoch_edges())
            if not checkpoint:
                loop.prepare()
            if warm:
                loop.task.align(warm.matched)
            loop.fit()
            return finish(problem, loop, job.origin, job.in_a_sweep)
        except (KeyboardInterrupt, OSError):
            log_file.path = None  # the disk may be full
            log.info(f"Continue with: python -m trainer {shlex.quote(f'resume={folder.path}')}")
            raise


def _after_restart(job: Job, launch_marks: list[str], world: World) -> Job:
    """Return the job as one that resumes, if torchrun has restarted it and it had begun a run."""
    if job.resumed:
        return job
    begun = world.decide(hosts.interrupted(job.config, launch_marks) if world.is_main else None)
    if begun is None:
        return job
    folder = RunFolder(begun)
    return replace(job, resumed=folder, data=folder.data)


def _claim_folder(job: Job, stack: ExitStack) -> None:
    """Lock a resumed run's folder until the stack closes, or refuse a `run_dir` that is in use."""
    if job.resumed:
        stack.enter_context(job.resumed.locked())
    elif job.config.run_dir:
        RunFolder(job.config.run_dir).require_vacant()


def _warm_start(origin: Origin | None, problem: Problem, data: Data) -> WarmStart | None:
    if origin is None or origin.warm_from is None:
        return None
    old_run = RunFolder(origin.warm_from)
    before = old_run.data()
    problem.check_warm_start(before, data, old_run)
    return WarmStart(old_run.weights, before, data)


def _starting_state(
    job: Job, problem: Problem, data: Data, world: World, checkpoint: Path | None, warm: WarmStart | None
) -> State:
    """Return the model and its optimiser, new or as the checkpoint has them."""
    state = State(new_task(problem, data, world, checkpoint is None, warm), job.config.train)
    if not job.origin:  # a refit's settings are those of a run that has said all this
        announce_tuned(job.config)
        warn_of_unused(problem, unused_in_training(problem, state.task))
    if checkpoint:
        state.load(checkpoint)
        if state.position.epoch > job.config.train.epochs:
            raise InputError(f"the run has already trained {state.position.epoch} epochs; train.epochs cannot be lower")
    return state


def _open_folder(job: Job, data: Data, facts: dict[str, Any], world: World, stack: ExitStack) -> RunFolder:
    """Return the run's folder. The first rank creates a new one, with the config, the data and those `facts`."""
    config = job.config
    if job.resumed:
        if world.is_main:
            job.resumed.write_config(config)
        return job.resumed
    path: str | Path | None = config.run_dir
    if not path and world.is_main:
        path = fresh_folder(f"{config.model.get('name')}-{config.dataset.get('name')}")
    folder = RunFolder(world.decide(path) or "")
    if world.is_main:
        stack.enter_context(folder.locked())
        inputs = job.inputs(data) if job.inputs else None
        origin = job.origin._asdict() if job.origin else None
        folder.create(config, data, facts | {"inputs": inputs, "refit": origin, "trial": job.in_a_sweep})
    return folder
