"""The end of a run, after its last epoch: choose, fit again, test, save and report."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

import ops_ascend as ops
from ops_ascend import devices
from trainer.problems.problem import Choice, Problem
from trainer.problems.task import Task
from trainer.reporting.report import Report, log_summary
from trainer.run_folder import FORMAT, SAW_VALIDATION, Origin, RunFolder
from trainer.storage.files import write_text
from trainer.training.final_fit import fit_with_validation
from trainer.training.loop import Loop


def finish(problem: Problem, loop: Loop, origin: Origin | None, is_trial: bool) -> dict[str, Any]:
    """Finish the run that `loop` has trained. Return the content of metrics.json, with the folder under "run_dir"."""
    position = loop.state.position
    folder = loop.folder
    with loop.phase("eval"):
        choice = problem.choose(loop.task) or Choice({}, position.best_valid)

    # A sweep's trials are compared on validation alone, so they are spared the second fit.
    data = loop.task.data
    fits_again = not is_trial and len(data.valid) > 0 and problem.needs_second_fit(data, choice.settings)
    task = fit_with_validation(loop, choice.settings) if fits_again else loop.task
    trained_on = SAW_VALIDATION if fits_again else {}

    with loop.phase("eval"):
        test = task.evaluator.evaluate("test", loop.config.eval)
        report = problem.report(task, test, with_slow=not is_trial) if test.metrics else Report()

    with loop.phase("save"):
        problem.illustrate(task, test, loop.board, position.epoch)
        if origin and origin.parent:
            problem.finish_refit(task, RunFolder(origin.parent), folder)
        task.save(folder, {"chosen": choice.settings} | trained_on)

    result = _result(loop, task, choice, report) | trained_on
    if origin:
        result["measured_by"] = origin.measured_by
    if loop.simulation:
        result["simulation"] = loop.simulation.report()
    _show_in_tensorboard(loop, result, choice, report)
    if task.world.is_main:
        write_text(folder.metrics, json.dumps(result, indent=1))
    result["run_dir"] = str(folder.path)
    log_summary(result, report, choice.shown, None if is_trial else problem.next_command(folder))
    return result


def _result(loop: Loop, task: Task, choice: Choice, report: Report) -> dict[str, Any]:
    """Return the entries of metrics.json that every run has, and those that its problem adds."""
    config = loop.config
    position = loop.state.position
    device = task.world.device
    if not task.steps:
        position.timed = task.work_without_epochs(config.eval) | {"seconds": position.seconds["eval"]}
    throughput = loop.throughput(position.timed)
    result = {
        "format": FORMAT,
        "model": config.model.get("name"),
        "dataset": config.dataset.get("name"),
        "device": config.device if ":" in config.device else devices.label(device).partition(":")[0],
        "backend": ops.backend_name(device),
        "seed": config.seed,
        "ranks": task.world.size,
        "epochs": position.epoch,
        "best_epoch": position.best_epoch,
        "loss": position.loss,
        "valid": choice.valid,
        "test": report.test,
        "baseline": {},
        "throughput": None if throughput is None else throughput | position.stages,
        "seconds": {phase: round(seconds, 3) for phase, seconds in position.seconds.items()},
    }
    result |= {baseline.key: baseline.metrics for baseline in report.baselines}
    if choice.settings:
        result["chosen"] = choice.settings
    return result | choice.details | report.details


def _show_in_tensorboard(loop: Loop, result: dict[str, Any], choice: Choice, report: Report) -> None:
    config = loop.config
    position = loop.state.position
    groups = {"test": report.test} | {baseline.key: baseline.metrics for baseline in report.baselines}
    groups |= choice.curves
    groups["chosen"] = {name: value for name, value in choice.settings.items() if not isinstance(value, str)}
    if result["throughput"]:
        groups["throughput"] = position.stages
    for group, values in groups.items():
        loop.board.scalars(group, values, position.epoch)
    if choice.settings:
        loop.board.table("chosen", [["setting", "value"], *choice.settings.items()], position.epoch)
    sections = {"model": config.model, "dataset": config.dataset, "train": asdict(config.train)}
    loop.board.settings(sections | {"eval": asdict(config.eval)}, result)
