"""Tell the user which of a run's settings were tuned for its dataset, which cannot work, and which have no effect."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from gnn_ascend.errors import InputError, warn_of_no_effect
from gnn_ascend.log import log
from trainer.config.model_spec import constructor_defaults
from trainer.config.settings import Config, Eval, Train
from trainer.config.shipped import SHIPPED_FOLDER, flat_settings, read_yaml, shipped_ancestor
from trainer.config.typed import import_target
from trainer.problems.problem import Problem
from trainer.problems.task import Task


def _setting(config: Config, key: str) -> Any:
    """Return the value of a key such as "train.lr", or None if the config lacks it."""
    group, name = key.split(".")
    section = getattr(config, group)
    if not isinstance(section, dict):
        section = asdict(section)
    return section.get(name)


def announce_tuned(config: Config) -> None:
    """Log the settings that each file of `conf/tuned/` has changed, without those that the user overrode."""
    for file, settings in config.tuned.items():
        in_force = [f"{key}={value}" for key, value in settings.items() if _setting(config, key) == value]
        if in_force:
            log.info(f"Defaults tuned for this dataset, from {file}: {' '.join(in_force)}")


def require_validation(problem: Problem, in_a_sweep: bool) -> None:
    """Raise InputError if a sweep or any setting needs validation data. Call this for a run that has none."""
    if in_a_sweep or problem.config.eval.monitor:
        raise InputError("a sweep or eval.monitor needs validation data, and this split has none; set dataset.valid")
    key = problem.validation_chooses()
    if key:
        raise InputError(f"{key} is chosen on validation data, and this split has none; set it, or dataset.valid")


def _default_values(problem: Problem, key: str) -> Iterator[Any]:
    """Yield the values that a setting may have without the user's doing, the cheapest to find first."""
    config = problem.config
    group, name = key.split(".")
    yield None
    for settings in config.tuned.values():
        yield settings.get(key)
    if group == "dataset":
        source = import_target(config.dataset, "dataset")
        yield constructor_defaults(source).get(name)
        yield read_yaml(SHIPPED_FOLDER / "dataset" / f"{config.dataset.get('name')}.yaml").get(name)
        return
    class_defaults = {"train": asdict(Train()), "eval": asdict(Eval()), "model": problem.spec.defaults()}
    yield class_defaults[group].get(name)
    model_names = [config.model.get("name")]
    ancestor = shipped_ancestor(problem.spec.cls)
    if ancestor:  # a subclass inherits the defaults of the shipped model
        _, ancestor_name = ancestor
        model_names.append(ancestor_name)
    for model_name in model_names:
        content = read_yaml(SHIPPED_FOLDER / "model" / f"{model_name}.yaml")
        yield flat_settings(content, config.model.get("objective")).get(key)


def warn_of_unused(problem: Problem, reasons: Mapping[str, str]) -> None:
    """Warn of each setting that has no effect and that the user has changed.

    `reasons` maps the key of each setting that has no effect, such as "train.lr", to the reason.
    """
    keys_by_reason = defaultdict(list)
    for key, reason in reasons.items():
        value = _setting(problem.config, key)
        if value not in ([], {}) and value not in _default_values(problem, key):
            keys_by_reason[reason].append(key)
    for reason, keys in keys_by_reason.items():
        warn_of_no_effect(keys, reason)


def unused_in_training(problem: Problem, task: Task) -> dict[str, str]:
    """Map the key of each setting that has no effect on this task and its model, such as "eval.every", to why."""
    reasons = task.unused_settings()
    if task.steps and problem.needs_second_fit(task.data, {}):
        reasons.pop("train.second_fit", None)
    reasons |= {f"model.{key}": reason for key, reason in task.model.idle().items()}
    reasons |= {f"model.{key}": f"on {problem.spec.cls.__name__}, which sets it itself" for key in problem.spec.fixed}
    if not len(task.data.valid):
        for key in ("eval.every", "eval.sample", "train.patience", "train.second_fit"):
            reasons.setdefault(key, "without validation data")
    return reasons
