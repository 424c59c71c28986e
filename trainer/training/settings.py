"""What a run says of its settings: which were tuned for its dataset, which cannot work, and which have no effect."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from gnn_ascend.errors import InputError, no_effect
from gnn_ascend.log import log
from trainer.config.model_spec import constructor_defaults
from trainer.config.settings import Config, Eval, Train
from trainer.config.shipped import SHIPPED_FOLDER, flat_settings, read_yaml, shipped_ancestor
from trainer.config.typed import target_of
from trainer.problems.problem import Problem
from trainer.problems.task import Task


def _value(config: Config, key: str) -> Any:
    group, name = key.split(".")
    section = getattr(config, group)
    return (section if isinstance(section, dict) else asdict(section)).get(name)


def announce_tuned(config: Config) -> None:
    """Log the settings that each file of `conf/tuned/` has changed, without those that the user overrode."""
    for file, settings in config.tuned.items():
        in_force = [f"{key}={value}" for key, value in settings.items() if _value(config, key) == value]
        if in_force:
            log.info(f"Defaults tuned for this dataset, from {file}: {' '.join(in_force)}")


def require_validation(problem: Problem, in_a_sweep: bool) -> None:
    """Refuse the settings that need validation data, for a run that has none."""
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
        source = target_of(config.dataset, "dataset")
        yield constructor_defaults(source).get(name)
        yield read_yaml(SHIPPED_FOLDER / "dataset" / f"{config.dataset.get('name')}.yaml").get(name)
        return
    yield {"train": asdict(Train()), "eval": asdict(Eval()), "model": problem.spec.defaults()}[group].get(name)
    ancestor = shipped_ancestor(problem.spec.cls)
    for model in (config.model.get("name"), ancestor and ancestor[1]):
        content = read_yaml(SHIPPED_FOLDER / "model" / f"{model}.yaml")
        yield flat_settings(content, config.model.get("objective")).get(key)


def warn_of_unused(problem: Problem, reasons: Mapping[str, str]) -> None:
    """Warn of each setting that has no effect and that the user has changed.

    Sources, models and tasks only say which settings have no effect, in `reasons`, by keys such as "train.lr".
    """
    changed = defaultdict(list)
    for key, reason in reasons.items():
        value = _value(problem.config, key)
        if value not in ([], {}) and value not in _default_values(problem, key):
            changed[reason].append(key)
    for reason, keys in changed.items():
        no_effect(keys, reason)


def unused_in_training(problem: Problem, task: Task) -> dict[str, str]:
    """Return the settings that have no effect on this task and its model, each with the reason."""
    reasons = task.unused_settings()
    reasons |= {f"model.{key}": reason for key, reason in task.model.idle().items()}
    reasons |= {f"model.{key}": f"on {problem.spec.cls.__name__}, which sets it itself" for key in problem.spec.fixed}
    if not len(task.data.valid):
        reasons.setdefault("eval.every", "without validation data")
        reasons.setdefault("train.patience", "without validation data")
    return reasons
