"""One run, from its config to its metrics. `run_job` has its steps in order; the problem fills each of them."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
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
from trainer.preflight.device_check import checking_device
from trainer.preflight.readiness import announce_device, check_model
from trainer.preflight.simulation import Simulation
from trainer.problems.problem import Problem
from trainer.problems.registry import problem_of
from trainer.reporting.board import TensorBoardWriter
from trainer.reporting.run_log import RunLog, run_log
from trainer.run_folder import Origin, RunFolder
from trainer.storage.files import fresh_folder
from trainer.storage.inputs import Inputs, describe_inputs, flatten_tables, input_paths
from trainer.training import folds, hosts
from trainer.training.building import new_task
from trainer.training.finish import finish
from trainer.training.loop import Loop, Watch
from trainer.training.precompile import precompile_kernels
from trainer.training.prepared import load_data
from trainer.training.settings import announce_tuned, require_validation, unused_in_training, warn_of_unused
from trainer.training.state import State
from trainer.training.warm import WarmStart


@dataclass(frozen=True)
class Job:
    """Describes what `run_job` is to train: a new run, a resumed run or a refit.

    Attributes:
        load_data: returns the run's data.
        resumed: the run folder to continue, if any.
        in_a_sweep: whether the run is a sweep's trial, which is compared on validation alone.
        describe_inputs: takes the loaded data, and returns the paths and hashes of its files for run.json.
        origin: for a refit, the folders of the runs that it comes from.
        watch: is called after each validation with the run's position, the monitored metric's name, and whether
            training is over. It may stop the run by raising.
    """

    config: Config
    load_data: Callable[[], Data]
    resumed: RunFolder | None = None
    in_a_sweep: bool = False
    describe_inputs: Callable[[Data], Inputs] | None = None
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
        watch: is called after each validation with the run's position, the monitored metric's name, and whether
            training is over. It may stop the run by raising.

    Returns:
        The content of metrics.json, with the run's folder under "run_dir". With `dataset.folds`, its metrics are the
        means over the folds, "std" has their deviations, and "folds" has each fold's own result.
    """
    if folds.folds_to_train(config):
        return folds.train_folds(config, partial(train, tables=tables, in_a_sweep=in_a_sweep))
    with run_log() as log_file:
        problem = problem_of(config)
        tables_by_key = flatten_tables(tables, problem.file_keys)
        config = problem.resolved(tables_by_key)
        job = Job(
            config,
            load_data=partial(load_data, config, tables_by_key),
            in_a_sweep=in_a_sweep,
            describe_inputs=partial(describe_inputs, input_paths(config.dataset, problem.file_keys, tables_by_key)),
            watch=watch,
        )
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
    if folds.holds_folds(folder.path):
        return folds.resume_folds(
            folder.path, train, resume, epochs=epochs, device=device, backend=backend, data_root=data_root, shard=shard
        )
    on_first_host = os.environ.get("GROUP_RANK", "0") == "0"
    if not on_first_host and not folder.record_file.exists():
        raise InputError(f"this host sees no run in {folder.path}. {hosts.SHARED_DISK_ADVICE}")
    config = folder.config()
    moved_to = None if data_root is None else Path(data_root, str(config.dataset.get("name")))
    folder.require_same_sources(moved_to)
    if epochs is None:
        epochs = config.train.epochs
    schedule = replace(config.train, epochs=epochs, shard=shard or config.train.shard)
    config = replace(config, train=schedule, device=device or config.device, backend=backend or config.backend)
    is_trial = folder.record().get("trial", False)
    with run_log() as log_file:
        job = Job(config, folder.data, resumed=folder, in_a_sweep=is_trial, origin=folder.origin(), watch=watch)
        return run_job(job, log_file)


def run_job(job: Job, log_file: RunLog) -> dict[str, Any]:
    """Carry out a training job on this rank: check its settings, load its data, train, test, and write the run folder.

    Nothing is written until all input is known to be good. `log_file` gets its path once the folder exists.

    Returns:
        The content of metrics.json, with the run's folder under "run_dir".
    """
    config = job.config
    with ExitStack() as stack:
        world = stack.enter_context(join(config.device, config.backend))
        stack.enter_context(ops.use_backend(config.backend))
        stack.enter_context(devices.private_random(world.device))
        environment = announce_device(config.device, config.backend, world)
        problem = problem_of(config)
        spec = problem.spec  # which checks the model's settings
        problem.monitor()  # which checks eval.monitor

        destination = job.resumed if job.resumed else RunFolder(config.run_dir or "outputs")
        hosts.require_shared_folder(destination.path, world)
        environment["launch"] = hosts.launch_ids(config, world)
        job = _resume_if_restarted(job, environment["launch"], world)
        if job.config is not config:
            config = job.config
            problem = problem_of(config)
        world.run_or_fail_all(lambda: _claim_folder(job, stack) if world.is_main else None)
        check_model(spec, world, stored=bool(job.resumed or job.origin))

        start = time.perf_counter()
        data = hosts.load_on_all_ranks(job.load_data, world)
        log.info(f"{config.dataset.get('name')}: {data.describe()}")
        if not len(data.valid):
            require_validation(problem, job.in_a_sweep)

        if not (job.resumed or job.origin):  # those keep the settings that their run began with
            config = problem.suited_to(data, world)
            job = replace(job, config=config)
            problem = problem_of(config)

        precompile_kernels(problem, data, world)
        check = stack.enter_context(checking_device(world))
        simulation = Simulation() if npu.is_simulated(world.device) else None
        if simulation:
            stack.enter_context(simulator.watch(simulation.run))
        checkpoint = None
        if job.resumed and job.resumed.checkpoint.exists():  # a run may have stopped before its first checkpoint
            checkpoint = job.resumed.checkpoint
        warm = None if checkpoint else _warm_start(job.origin, problem, data)
        state = _starting_state(job, problem, data, world, checkpoint, warm)

        folder = _open_folder(job, data, environment, world, stack)
        log_file.path = folder.log if world.is_main else None
        if job.resumed:
            log.info(f"Resuming after epoch {state.position.epoch} in {folder.path}")
        else:
            log.info(f"Writing to {folder.path}")
        state.position.seconds["load"] += time.perf_counter() - start
        board = TensorBoardWriter(folder.board if world.is_main else None, first_epoch=state.position.epoch + 1)
        stack.callback(board.close)

        loop = Loop(config, state, folder, board, simulation)
        loop.watch = job.watch
        loop.check = check
        try:
            if simulation:
                simulation.warn_if_slow(loop.task.first_epoch_edges())
            if not checkpoint:
                loop.prepare()
            if warm:
                loop.task.align(warm.matched_rows)
            loop.fit()
            return finish(problem, loop, job.origin, job.in_a_sweep)
        except (KeyboardInterrupt, OSError):
            log_file.path = None  # the disk may be full
            log.info(f"Continue with: python -m trainer {shlex.quote(f'resume={folder.path}')}")
            raise


def _resume_if_restarted(job: Job, launch_ids: list[str], world: World) -> Job:
    """Return a job that resumes the run which `job` began before torchrun restarted it, or else `job` itself."""
    if job.resumed:
        return job
    interrupted = world.broadcast(hosts.find_interrupted_run(job.config, launch_ids) if world.is_main else None)
    if interrupted is None:
        return job
    folder = RunFolder(interrupted)
    return replace(job, config=folder.config(), resumed=folder, load_data=folder.data)


def _claim_folder(job: Job, stack: ExitStack) -> None:
    """Lock a resumed run's folder until the stack closes, or refuse a `run_dir` that is in use."""
    if job.resumed:
        stack.enter_context(job.resumed.locked())
    elif job.config.run_dir:
        RunFolder(job.config.run_dir).require_vacant()


def _warm_start(origin: Origin | None, problem: Problem, data: Data) -> WarmStart | None:
    """Return the warm start of a refit with `warm=true`, or None for any other job."""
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
    state = State(new_task(problem, data, world, fresh=checkpoint is None, warm=warm), job.config.train)
    if not job.origin:  # a refit's settings come from a run that has already logged these messages
        announce_tuned(job.config)
        warn_of_unused(problem, unused_in_training(problem, state.task))
    if checkpoint:
        state.load(checkpoint)
        if state.position.epoch > job.config.train.epochs:
            raise InputError(f"the run has already trained {state.position.epoch} epochs; train.epochs cannot be lower")
    return state


def _open_folder(job: Job, data: Data, environment: dict[str, Any], world: World, stack: ExitStack) -> RunFolder:
    """Return the run's folder. For a new run, rank 0 creates it with the config, the data and the `environment`."""
    config = job.config
    if job.resumed:
        if world.is_main:
            job.resumed.write_config(config)
        return job.resumed
    path: str | Path | None = config.run_dir
    if not path and world.is_main:
        path = fresh_folder(f"{config.model.get('name')}-{config.dataset.get('name')}")
    folder = RunFolder(world.broadcast(path) or "")
    if world.is_main:
        stack.enter_context(folder.locked())
        inputs = job.describe_inputs(data) if job.describe_inputs else None
        origin = job.origin._asdict() if job.origin else None
        folder.create(config, data, environment | {"inputs": inputs, "refit": origin, "trial": job.in_a_sweep})
    return folder
