"""Train one run for each fold of `dataset.folds`, and report the mean and the deviation of their metrics.

The folds' runs lie in one folder, as `fold-0`, `fold-1` and so on. Each is a complete run. The folder's own
metrics.json has the summary.
"""

from __future__ import annotations

import json
import shlex
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnn_ascend.data.folds import Folds
from gnn_ascend.errors import InputError
from gnn_ascend.log import log, printed, printed_by_default
from trainer.config.settings import Config
from trainer.config.trust import require_source
from trainer.config.typed import import_target
from trainer.parallel.world import join
from trainer.problems.registry import problem_of
from trainer.reporting.report import COLUMN_WIDTH
from trainer.run_folder import RunFolder
from trainer.storage.files import fresh_folder, write_text
from trainer.storage.inputs import recorded_inputs, with_recorded_paths

Result = dict[str, Any]  # the content of a metrics.json, with its folder under "run_dir"
COLUMN_TITLES = {"features_baseline": "features alone", "propagation_baseline": "label propagation"}


def fold_folder(folder: str | Path, fold: int) -> RunFolder:
    """Return the run of one fold, counted from 0, in the folder of a run with `dataset.folds`."""
    return RunFolder(Path(folder, f"fold-{fold}"))


def holds_folds(folder: str | Path) -> bool:
    """Return whether the folder is that of a run with `dataset.folds`, whose first fold has begun."""
    return fold_folder(folder, 0).record_file.exists() and not RunFolder(folder).record_file.exists()


def folds_to_train(config: Config) -> int:
    """Return how many folds a config asks for, or 0 if it is for a single run, such as one `dataset.fold`."""
    source_class = import_target(config.dataset, "dataset")
    if not (isinstance(source_class, type) and issubclass(source_class, Folds)):
        return 0
    source: Any = config.source()
    count: int = source.num_folds()
    return count if source.fold is None else 0


def _fold_config(config: Config, folder: Path, fold: int) -> Config:
    return replace(config, dataset=config.dataset | {"fold": fold}, run_dir=str(fold_folder(folder, fold).path))


def train_folds(config: Config, train: Callable[[Config], Result]) -> Result:
    """Train each fold of a config in turn with `train`, and return the summary that `summarise` describes."""
    with join(config.device, config.backend) as world:
        folder = world.broadcast(world.run_or_fail_all(lambda: _claim_folder(config) if world.is_main else Path()))
    try:
        steps = [partial(train, _fold_config(config, folder, fold)) for fold in range(folds_to_train(config))]
        return _run_folds(steps, folder, world.is_main)
    finally:
        if world.is_main and not config.run_dir and not any(folder.iterdir()):  # bad input leaves nothing behind
            folder.rmdir()


def _claim_folder(config: Config) -> Path:
    """Return the folder for a new run with folds. Raises InputError if `run_dir` holds a run already."""
    if not config.run_dir:
        return fresh_folder(f"{config.model.get('name')}-{config.dataset.get('name')}-folds")
    folder = RunFolder(config.run_dir)
    folder.require_vacant()
    return folder.path


def resume_folds(folder: Path, train: Callable[..., Result], resume: Callable[..., Result], **changes: Any) -> Result:
    """Continue a run with folds: resume each fold that has begun, train the others, and return the summary.

    Args:
        train, resume: `trainer.train` and `trainer.resume`.
        changes: the arguments of `resume` that change a setting, such as `epochs`. None keeps the run's value.
    """
    first = fold_folder(folder, 0)
    record = first.record()
    config = first.config()
    require_source(config.dataset)
    inputs = recorded_inputs(record, config.dataset, problem_of(config).file_keys)
    new_values = {name: value for name, value in changes.items() if value is not None}
    schedule = replace(
        config.train, **{name: new_values.pop(name) for name in ("epochs", "shard") if name in new_values}
    )
    dataset = with_recorded_paths(config.dataset, inputs) | {"fold": None}
    config = replace(config, dataset=dataset, train=schedule, **new_values)
    with join(config.device, config.backend) as world:  # a rank must not see a fold that a faster rank has just begun
        has_begun = world.broadcast(
            [fold_folder(folder, fold).record_file.exists() for fold in range(folds_to_train(config))]
        )
    if not all(has_begun) and any(entry["path"] is None for entry in inputs.values()):
        fold = has_begun.index(False)
        raise InputError(
            f"{folder} was given tables in memory, which the folds that have not begun need. Train each of those with "
            f"the same tables, as in dataset.fold={fold} run_dir={fold_folder(folder, fold).path}, and resume again"
        )

    steps: list[Callable[[], Result]] = []
    for fold, is_resumed in enumerate(has_begun):
        if is_resumed:
            steps.append(partial(resume, fold_folder(folder, fold).path, **changes))
        else:
            steps.append(partial(train, _fold_config(config, folder, fold), in_a_sweep=record.get("trial", False)))
    return _run_folds(steps, folder, world.is_main)


def _run_folds(steps: Sequence[Callable[[], Result]], folder: Path, is_main: bool) -> Result:
    """Call each fold's function, then write and log the summary. `is_main` says whether this is the first rank."""
    results = []
    with printed_by_default() if is_main else printed(False):
        try:
            for fold, step in enumerate(steps):
                log.info(f"\nFold {fold} (of 0 to {len(steps) - 1})")
                results.append(step())
        except KeyboardInterrupt:
            if holds_folds(folder):
                log.info(f"Continue all folds with: python -m trainer {shlex.quote(f'resume={folder}')}")
            raise
        summary = summarise(results)
        if is_main:
            write_text(RunFolder(folder).metrics, json.dumps(summary, indent=1))
            _log_summary(summary, folder)
    return summary | {"run_dir": str(folder)}


def _metric_groups(result: Mapping[str, Any]) -> list[str]:
    """Return the keys of a run's result that hold metrics: the two splits, and the baselines."""
    return [key for key in result if key in ("valid", "test") or key.endswith("baseline")]


def summarise(results: Sequence[Result]) -> Result:
    """Return the summary of the folds' results.

    Returns:
        Under "valid", "test" and each baseline's key, the mean of each metric that every fold has. Under "std", the
        same keys with the sample standard deviations. Under "epochs" and "loss" their means, and under "folds" the
        results themselves.
    """
    summary: Result = {key: results[0][key] for key in ("format", "model", "dataset", "device", "backend", "seed")}
    summary["epochs"] = statistics.mean(result["epochs"] for result in results)
    summary["loss"] = statistics.mean(result["loss"] for result in results)
    deviations = {}
    for group in _metric_groups(results[0]):
        by_fold = [result.get(group, {}) for result in results]
        names = [name for name in by_fold[0] if all(name in metrics for metrics in by_fold)]
        summary[group] = {name: statistics.mean(metrics[name] for metrics in by_fold) for name in names}
        deviations[group] = {name: statistics.stdev(metrics[name] for metrics in by_fold) for name in names}
    return summary | {"std": deviations, "folds": list(results)}


def _log_summary(summary: Result, folder: Path) -> None:
    groups = [group for group in _metric_groups(summary) if summary[group]]
    lines = [f"{'':16}" + "".join(f"{COLUMN_TITLES.get(group, group):>{COLUMN_WIDTH}}" for group in groups)]
    for name in summary["test"]:
        cells = [
            f"{summary[group][name]:.4f} ± {summary['std'][group][name]:.4f}" if name in summary[group] else ""
            for group in groups
        ]
        lines.append(f"{name:16}" + "".join(f"{cell:>{COLUMN_WIDTH}}" for cell in cells))
    log.info(f"\nMean ± standard deviation over {len(summary['folds'])} folds:\n" + "\n".join(lines) + "\n")
    log.info(f"Folder: {folder} (each fold's run is in it, such as {fold_folder(folder, 0).path})")
