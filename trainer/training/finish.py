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
    """Finish a trained run: choose settings on validation, fit again if needed, test, save the model, and report.

    Args:
        loop: the loop that has trained the run.
        origin: the runs that a refit comes from; None for any other run.
        is_trial: whether the run is a sweep's trial, which skips the second fit and the slow baselines.

    Returns:
        The content of metrics.json, with the run's folder under "run_dir".
    """
    position = loop.state.position
    folder = loop.folder
    with loop.phase("eval"):
        choice = problem.choose(loop.task)
        if choice is None:
            is_of_sample = loop.config.eval.sample is not None
            valid = loop.task.evaluator.metrics("valid", loop.config.eval) if is_of_sample else position.best_valid
            choice = Choice(settings={}, valid=valid)

    # A sweep's trials are compared on validation alone, so they are spared the second fit.
    data = loop.task.data
    fits_again = not is_trial and len(data.valid) > 0 and problem.needs_second_fit(data, choice.settings)
    if fits_again:
        task = fit_with_validation(loop, choice.settings)
    else:
        task = loop.task
    second_fit_note = SAW_VALIDATION if fits_again else {}

    with loop.phase("eval"):
        test = task.evaluator.evaluate("test", loop.config.eval)
        report = problem.report(task, test, with_slow=not is_trial) if test.metrics else Report()

    with loop.phase("save"):
        problem.illustrate(task, test, loop.board, position.epoch)
        if origin and origin.parent:
            problem.finish_refit(task, RunFolder(origin.parent), folder)
        task.save(folder, {"chosen": choice.settings} | second_fit_note)

    result = _collect_result(loop, task, choice, report) | second_fit_note
    if origin:
        result["measured_by"] = origin.measured_by
    if loop.simulation:
        result["simulation"] = loop.simulation.report()
    _show_in_tensorboard(loop, result, choice, report)
    if task.world.is_main:
        write_text(folder.metrics, json.dumps(result, indent=1))
    result["run_dir"] = str(folder.path)
    next_command = None if is_trial else problem.next_command(folder)
    log_summary(result, report, choice.shown, next_command)
    return result


def _collect_result(loop: Loop, task: Task, choice: Choice, report: Report) -> dict[str, Any]:
    """Return the entries of metrics.json that every run has, and those that its problem adds."""
    config = loop.config
    position = loop.state.position
    device = task.world.device
    if not task.steps:  # a model without epochs reports the throughput of its evaluation
        position.timed = task.work_without_epochs(config.eval) | {"seconds": position.seconds["eval"]}
    throughput = loop.throughput(position.timed)
    if throughput is not None:
        throughput |= position.stages
    # The device's index is recorded only if the user asked for that index.
    device_name = config.device if ":" in config.device else devices.label(device).partition(":")[0]
    result = {
        "format": FORMAT,
        "model": config.model.get("name"),
        "dataset": config.dataset.get("name"),
        "device": device_name,
        "backend": ops.backend_name(device),
        "seed": config.seed,
        "ranks": task.world.size,
        "epochs": position.epoch,
        "best_epoch": position.best_epoch,
        "loss": position.loss,
        "valid": choice.valid,
        "test": report.test,
        "baseline": {},
        "throughput": throughput,
        "seconds": {phase: round(seconds, 3) for phase, seconds in position.seconds.items()},
    }
    result |= {baseline.key: baseline.metrics for baseline in report.baselines}
    if report.intervals:
        result["test_interval"] = report.intervals
    if choice.settings:
        result["chosen"] = choice.settings
    return result | choice.details | report.details


def _show_in_tensorboard(loop: Loop, result: dict[str, Any], choice: Choice, report: Report) -> None:
    """Write the test metrics, the baselines, the chosen settings and the run's config to TensorBoard."""
    config = loop.config
    position = loop.state.position
    groups = {"test": report.test} | {baseline.key: baseline.metrics for baseline in report.baselines}
    groups |= choice.curves
    groups["chosen"] = {name: value for name, value in choice.settings.items() if isinstance(value, int | float)}
    if result["throughput"]:
        groups["throughput"] = position.stages
    for group, values in groups.items():
        loop.board.scalars(group, values, position.epoch)
    if choice.settings:
        loop.board.table("chosen", [["setting", "value"], *choice.settings.items()], position.epoch)
    sections = {"model": config.model, "dataset": config.dataset, "train": asdict(config.train)}
    loop.board.settings(sections | {"eval": asdict(config.eval)}, result)
