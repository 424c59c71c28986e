"""One run, from its config to its metrics."""

from __future__ import annotations

import json
import os
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import ops_ascend as ops
from gnn_ascend.data.source import Data
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend import devices, npu, simulator
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import LOWER_IS_BETTER, Config
from trainer.parallel.world import World, join
from trainer.preflight.readiness import announce, check_kernels
from trainer.preflight.simulation import Simulation
from trainer.problems.registry import problem_of
from trainer.reporting import report
from trainer.reporting.board import Board
from trainer.reporting.run_log import RunLog, run_log
from trainer.run_folder import FORMAT, SAW_VALIDATION, Origin, RunFolder
from trainer.storage.files import fresh_folder, write_text
from trainer.storage.inputs import BY_KIND, Inputs, described, named_in
from trainer.training import hosts
from trainer.training.alignment import align_vectors
from trainer.training.building import build_task
from trainer.training.final_fit import fit_with_validation, needs_validation_rows
from trainer.training.loop import Loop, Watch
from trainer.training.prepared import load_data
from trainer.training.settings import require_validation, warn_idle
from trainer.training.state import State
from trainer.training.warm import WarmStart


@dataclass(frozen=True)
class Job:
    config: Config
    data: Callable[[], Data]
    resumed: RunFolder | None = None
    in_a_sweep: bool = False
    inputs: Callable[[Data], Inputs] | None = None  # where that data came from, for a new folder's record
    origin: Origin | None = None  # of a refit
    watch: Watch | None = None


def table_keys(tables: Mapping[str, Any] | None) -> dict[str, Any]:
    """By their keys under `dataset`. Relations, and the tables of kinds, may come as one mapping."""
    if not isinstance(tables, Mapping | None):
        raise InputError(
            f'tables must map dataset keys to tables, as in tables={{"path": frame}}; got {type(tables).__name__}'
        )
    flat = {str(key).removeprefix("dataset."): table for key, table in (tables or {}).items()}
    for group in (key for key in ("relations", *BY_KIND) if isinstance(flat.get(key), Mapping)):
        flat |= {f"{group}.{name}": table for name, table in flat.pop(group).items()}
    return flat


def train(
    config: Config, tables: Mapping[str, Any] | None = None, *, in_a_sweep: bool = False, watch: Watch | None = None
) -> dict[str, Any]:
    """Train and evaluate. Return the content of metrics.json, with the folder under "run_dir".

    `tables` take the place of files, each under the dataset key that would name its file: `{"path": frame}`.
    """
    given = table_keys(tables)
    with run_log() as log_file:
        config = problem_of(config).resolved(given)
        inputs = partial(described, named_in(config.dataset, given))
        return run_job(Job(config, partial(load_data, config, given), None, in_a_sweep, inputs, watch=watch), log_file)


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
    """Continue from the last checkpoint, to the same bits as an unbroken run. A larger `epochs` extends it."""
    folder = RunFolder(run)
    if os.environ.get("GROUP_RANK", "0") != "0" and not folder.record_file.exists():
        raise InputError(f"this host sees no run in {folder.path}. {hosts.SHARED}")
    config = folder.config()
    folder.require_same_sources(None if data_root is None else Path(data_root, str(config.dataset.get("name"))))
    schedule = replace(
        config.train, epochs=config.train.epochs if epochs is None else epochs, shard=shard or config.train.shard
    )
    config = replace(config, train=schedule, device=device or config.device, backend=backend or config.backend)
    with run_log() as log_file:
        return run_job(
            Job(config, folder.data, folder, folder.record().get("trial", False), origin=folder.origin(), watch=watch),
            log_file,
        )


def _claim(resumed: RunFolder | None, run_dir: str | None, stack: ExitStack) -> None:
    if resumed:
        stack.enter_context(resumed.locked())
    elif run_dir:
        RunFolder(run_dir).require_vacant()


def run_job(job: Job, log_file: RunLog) -> dict[str, Any]:
    config, resumed, origin = job.config, job.resumed, job.origin
    with ExitStack() as stack:
        world = stack.enter_context(join(config.device, config.backend))
        stack.enter_context(ops.use_backend(config.backend))
        stack.enter_context(devices.private_random(world.device))
        facts, spec = announce(config.device, config.backend, world), ModelSpec.of(config.model)
        problem_of(config).monitor()
        hosts.require_shared((resumed or RunFolder(config.run_dir or "outputs")).path, world)
        marks, load = hosts.launch_marks(world), job.data
        if not resumed and (begun := world.decide(world.is_main and hosts.interrupted(config, marks))):
            resumed = RunFolder(begun)
            load = resumed.data
        world.together(lambda: _claim(resumed, config.run_dir, stack) if world.is_main else None)
        check_kernels(spec, world, stored=bool(resumed or origin))

        start = time.perf_counter()
        data = hosts.same_on_all(load, world)
        log.info(f"{config.dataset.get('name')}: {data.describe()}")
        if not len(data.valid):
            require_validation(config, job.in_a_sweep)
        simulation = Simulation() if npu.is_simulated(world.device) else None
        if simulation:
            stack.enter_context(simulator.watch(simulation.run))
        fresh = not (resumed and resumed.checkpoint.exists())
        warm = WarmStart(RunFolder(origin.warm_from), data) if fresh and origin and origin.warm_from else None
        state = State(build_task(config, data, world, fresh, warm), config.train)
        if not origin:
            warn_idle(config, state.task)

        # Only now that all input is known to be good is anything written.
        name = f"{config.model.get('name')}-{config.dataset.get('name')}"
        folder = resumed or RunFolder(world.decide(config.run_dir or (world.is_main and fresh_folder(name))) or "")
        if not fresh:
            state.load(folder.checkpoint)
            if state.position.epoch > config.train.epochs:
                raise InputError(
                    f"the run has already trained {state.position.epoch} epochs; train.epochs cannot be lower"
                )
        if world.is_main and resumed:
            folder.write_config(config)
        elif world.is_main:
            stack.enter_context(folder.locked())
            facts |= {
                "inputs": job.inputs and job.inputs(data),
                "refit": origin and origin._asdict(),
                "trial": job.in_a_sweep,
            }
            folder.create(config, data, facts | {"launch": marks})
        log_file.path = folder.log if world.is_main else None
        log.info(
            f"{'Resuming after epoch ' + str(state.position.epoch) + ' in' if resumed else 'Writing to'} {folder.path}"
        )
        state.position.seconds["load"] += time.perf_counter() - start
        board = stack.enter_context(closing(Board(folder.board if world.is_main else None, state.position.epoch + 1)))
        loop = Loop(config, state, folder, board, simulation)
        loop.watch = job.watch
        try:
            return _train(loop, fresh, warm, origin, job.in_a_sweep)
        except (KeyboardInterrupt, OSError):
            log_file.path = None
            log.info(f"Continue with: python -m trainer {shlex.quote(f'resume={folder.path}')}")
            raise


def _train(loop: Loop, fresh: bool, warm: WarmStart | None, origin: Origin | None, trial: bool) -> dict[str, Any]:
    config, position, folder, data = loop.config, loop.state.position, loop.folder, loop.task.data
    if loop.simulation:
        loop.simulation.forecast(loop.task.first_epoch_edges())
    if fresh:
        loop.prepare()
    if fresh and warm:
        loop.task.align(warm.matched)
    loop.fit()
    with loop.phase("eval"):
        chosen, valid, without_time = loop.task.choose(config.eval) or ({}, position.best_valid, {})
    # A sweep's trials are compared on validation alone, so they are spared the second fit.
    again = not trial and needs_validation_rows(data, chosen)
    task = fit_with_validation(loop, chosen) if again else loop.task
    with loop.phase("eval"):
        test = task.evaluator.metrics("test", config.eval)
        baseline = task.evaluator.baseline(config.eval) if test else {}
        recent = task.evaluator.recent_baseline(config.eval) if test else {}
        alone = task.evaluator.features_baseline(config.eval) if test and not trial else {}
    with loop.phase("save"):
        task.illustrate(loop.board, position.epoch)
        if origin and origin.parent:
            align_vectors(task, RunFolder(origin.parent), folder)
        task.save(folder, {"chosen": chosen} | (SAW_VALIDATION if again else {}))
    if not task.steps:
        position.timed = task.work_without_epochs(config.eval) | {"seconds": position.seconds["eval"]}
    throughput = loop.throughput(position.timed)
    result = {
        **_identity(config, task.world),
        "epochs": position.epoch,
        "best_epoch": position.best_epoch,
        "loss": position.loss,
        "valid": valid,
        "test": test,
        "baseline": baseline,
        "throughput": throughput and throughput | position.stages,
        "seconds": {phase: round(seconds, 3) for phase, seconds in position.seconds.items()},
    }
    result |= SAW_VALIDATION if again else {}
    more = {"chosen": chosen, "valid_without_time": without_time, "recent_baseline": recent, "features_baseline": alone}
    result |= {name: x for name, x in more.items() if x}
    if origin:
        result["measured_by"] = origin.measured_by
        log.info(
            f"Nothing was held out, so this run has no metrics. Its settings were measured by {origin.measured_by}"
        )
    else:
        report.log_metrics(result, task.evaluator.baseline_name)
    result |= task.evaluator.about_test() if test else {}
    report.warn_if_poor(result, task.evaluator.baseline_name, LOWER_IS_BETTER)
    report.log_speed(result)
    if loop.simulation:
        result["simulation"] = loop.simulation.report()
    for group, values in (
        ("test", test),
        ("baseline", baseline),
        ("recent_baseline", recent),
        ("features_baseline", alone),
        ("valid_with_time", valid if without_time else {}),
        ("valid_without_time", without_time),
        ("chosen", {name: x for name, x in chosen.items() if not isinstance(x, str)}),
        ("throughput", position.stages if throughput else {}),
    ):
        loop.board.scalars(group, values, position.epoch)
    if chosen:
        loop.board.table("chosen", [["setting", "value"], *chosen.items()], position.epoch)
    loop.board.settings({name: x for name, x in asdict(config).items() if isinstance(x, dict)}, result)
    if task.world.is_main:
        write_text(folder.metrics, json.dumps(result, indent=1))
    return result | {"run_dir": str(folder.path)}


def _identity(config: Config, world: World) -> dict[str, Any]:
    device = world.device
    return {
        "format": FORMAT,
        "model": config.model.get("name"),
        "dataset": config.dataset.get("name"),
        "device": devices.label(device).partition(":")[0] if ":" not in config.device else config.device,
        "backend": ops.backend_name(device),
        "seed": config.seed,
        "ranks": world.size,
    }
