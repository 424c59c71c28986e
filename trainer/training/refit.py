"""Refit a run: train its settings again on every row of its data, or of newer data, with nothing held out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gnn_ascend.data.base import Data
from gnn_ascend.data.source import sha256
from gnn_ascend.errors import InputError, warn_of_no_effect
from gnn_ascend.log import log
from trainer.config.settings import Config
from trainer.config.trust import require_source
from trainer.config.typed import convert
from trainer.problems.problem import Problem
from trainer.problems.registry import problem_of
from trainer.reporting.run_log import run_log
from trainer.run_folder import Origin, RunFolder
from trainer.storage.inputs import (
    Inputs,
    describe_inputs,
    flatten_tables,
    input_paths,
    recorded_inputs,
    typed_paths,
    with_recorded_paths,
)
from trainer.training.prepared import load_data, load_unsplit_data
from trainer.training.run import Job, run_job
from trainer.training.turnover import check_turnover
from trainer.training.warm import warm_epochs

# The settings that a refit may be given beside the dataset's, with their types.
_ALLOWED_KEYS = {
    "warm": bool,
    "force": bool,
    "run_dir": str,
    "device": str,
    "backend": str,
    "data_root": str,
    "seed": int,
    "profile": bool,
    "train.epochs": int,
    "train.shard": str,
}
_SPLIT_KEYS = ("dataset.train", "dataset.valid", "dataset.split", "dataset.cut", "dataset.folds", "dataset.fold")


def refit(run: str | Path, changes: Mapping[str, Any], tables: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Train a finished run's settings again with nothing held out, and write a new run folder.

    Args:
        run: the finished run's folder.
        changes: settings by their command-line keys, such as {"warm": True, "dataset.path": "new.csv"}.
        tables: tables in memory that replace the dataset's files, as in `train`.

    Returns:
        The content of the new metrics.json, with the new folder under "run_dir".
    """
    with run_log() as log_file:
        return run_job(_refit_job(RunFolder(run), changes, tables), log_file)


def _refit_job(old_run: RunFolder, changes: Mapping[str, Any], tables: Mapping[str, Any] | None) -> Job:
    """Return the job that refits `old_run`: on its stored data if that is whole and current, or else on new data."""
    config = old_run.config()
    file_keys = problem_of(config).file_keys
    tables_by_key = flatten_tables(tables, file_keys)
    inputs = recorded_inputs(old_run.record(), config.dataset, file_keys)
    dataset, settings = _apply_changes(with_recorded_paths(config.dataset, inputs), changes)
    force = settings.pop("force", False)
    config, origin = _refit_config(replace(config, dataset=dataset), old_run, settings)
    problem = problem_of(config)

    changes_dataset = any(key.startswith("dataset.") or key == "data_root" for key in changes)
    if not (tables_by_key or changes_dataset or _must_read_again(old_run, inputs, problem)):
        log.info(f"Refitting on the data that {old_run.path} holds, so no id is lost or gained")
        return Job(config, partial(load_unsplit_data, old_run), describe_inputs=lambda _: inputs, origin=origin)

    available = {*tables_by_key, *typed_paths(dataset, file_keys)}
    for key, old_input in inputs.items():
        if old_input["path"] is None and key not in available and f"dataset.{key}" not in changes:
            raise InputError(
                f"{old_run.path} was given a table for dataset.{key}, or a link that it did not record; "
                "a refit on new data needs a table or a file for it"
            )
    load = partial(_load_new_data, old_run, problem, tables_by_key, warm=origin.warm_from is not None, force=force)
    describe = partial(describe_inputs, input_paths(dataset, file_keys, tables_by_key))
    return Job(config, load, describe_inputs=describe, origin=origin)


def _with_value(section: dict[str, Any], path: list[str], value: Any) -> dict[str, Any]:
    """Return a copy of nested settings with the value at that path of keys."""
    key, *inner_path = path
    if inner_path:
        inner = section.get(key) or {}
        if isinstance(inner, str):  # a relation that was only a path may be given its parts
            inner = {"path": inner}
        value = _with_value(inner, inner_path, value)
    return {**section, key: value}


def _apply_changes(dataset: dict[str, Any], changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the dataset's settings with their changes applied, and the other changes. Refuse any other key."""
    settings = {}
    for key, value in changes.items():
        if key in _SPLIT_KEYS:
            raise InputError(f"a refit holds nothing out, so {key} has no meaning")
        if key.startswith("dataset."):
            dataset = _with_value(dataset, key.split(".")[1:], value)
        elif key in _ALLOWED_KEYS:
            settings[key] = convert(value, _ALLOWED_KEYS[key], key)
        else:
            raise InputError(
                f"a refit keeps the settings that were measured, so {key} cannot be given; "
                f"only {', '.join(_ALLOWED_KEYS)} and the dataset's keys can"
            )
    return dataset, settings


def _refit_config(config: Config, old_run: RunFolder, settings: dict[str, Any]) -> tuple[Config, Origin]:
    """Return the refit's config, which is the old one with what validation chose and `settings`, and its origin."""
    results = old_run.results()
    best_epochs = results["best_epoch"] or results["epochs"]
    if not best_epochs:
        warn_of_no_effect(
            [key for key in ("warm", "train.epochs") if settings.get(key)], "on a model that has no epochs"
        )
    warm = settings.pop("warm", False) and best_epochs > 0
    parent = str(old_run.path.resolve())
    origin = old_run.origin()  # a refit of a refit keeps the run that was measured, and its epochs
    if origin is None:
        origin = Origin(parent, best_epochs, None)
    origin = origin._replace(warm_from=parent if warm else None, parent=parent)

    default_epochs = warm_epochs(origin.epochs) if warm else max(1, origin.epochs)
    epochs = settings.pop("train.epochs", default_epochs)
    shard = settings.pop("train.shard", config.train.shard)
    config = replace(
        config,
        model=config.model | results.get("chosen", {}),
        train=replace(config.train, epochs=epochs, patience=None, shard=shard),
        eval=replace(config.eval, monitor=None),
        **{"run_dir": None, "profile": False, **settings},
    )
    return config, origin


def _must_read_again(old_run: RunFolder, inputs: Inputs, problem: Problem) -> bool:
    """Return whether the run's files have changed, or have rows that the run's own copy of its data lacks."""
    if inputs:
        digests = {entry["path"]: entry["sha256"] for entry in inputs.values() if entry["path"]}
    else:
        digests = old_run.record()["sources"]
    existing_files = [name for name in digests if Path(name).exists()]
    for name in existing_files:
        if sha256(Path(name)) != digests[name]:
            log.info(f"{name} has changed since that run, so it is read again")
            return True
    if problem.stored_data_is_whole(old_run.data()):
        return False
    num_inputs = len(inputs) if inputs else len(digests)  # an input that was a table in memory has no digest
    if existing_files and len(existing_files) == num_inputs:
        return True
    log.warning(f"{old_run.path} holds only the rows that its split kept; give its data again to train on all of them")
    return False


def _load_new_data(old_run: RunFolder, problem: Problem, tables: dict[str, Any], warm: bool, force: bool) -> Data:
    """Load all rows of the new data in the way that the old run read its data. Refuse data that looks broken."""
    require_source(problem.config.dataset)
    before = old_run.data()
    data = load_data(problem.config, tables, whole=True, **problem.refit_fields(before, warm))
    problem.check_refit(before, data)
    check_turnover(before, data, old_run.path, force)
    return data
