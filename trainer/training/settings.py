"""Which of a config's settings turn out to be impossible, or to have no effect, once the data is known."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import asdict
from importlib import resources
from typing import Any

import yaml

from gnn_ascend.errors import InputError, no_effect
from gnn_ascend.log import log
from trainer.config.model_spec import ModelSpec
from trainer.config.settings import Config, Eval, Train
from trainer.problems.registry import problem_of
from trainer.problems.task import Task


def require_validation(config: Config, in_a_sweep: bool) -> None:
    """For data that has none."""
    if in_a_sweep or config.eval.monitor:
        raise InputError("a sweep or eval.monitor needs validation data, and this split has none; set dataset.valid")
    if key := problem_of(config).validation_chooses():
        raise InputError(f"{key} is chosen on validation data, and this split has none; set it, or dataset.valid")


def _tuned(config: Config) -> list[dict[str, Any]]:
    """The defaults that the shipped models have for this dataset."""
    files = (x / f"{config.dataset.get('name')}.yaml" for x in (resources.files("gnn_ascend.conf") / "tuned").iterdir())
    return [yaml.safe_load(file.read_bytes()) for file in files if file.is_file()]


def warn_idle(config: Config, task: Task) -> None:
    """Of each setting that was changed from its default and has no effect."""
    idle = task.idle() | {f"model.{key}": reason for key, reason in task.model.idle().items()}
    if not len(task.data.valid):
        idle.setdefault("eval.every", "without validation data")
        if config.train.patience and task.steps:
            log.info("Nothing validates, so train.patience stops nothing")
    defaults = {"train": asdict(Train()), "eval": asdict(Eval()), "model": ModelSpec.of(config.model).defaults()}
    given, tuned, changed = asdict(config), _tuned(config), defaultdict(list)
    for key, reason in idle.items():
        group, name = key.split(".")
        if given[group].get(name) not in (
            defaults[group].get(name),
            None,
            *(x.get(group, {}).get(name) for x in tuned),
        ):
            changed[reason].append(key)
    for reason, keys in changed.items():
        no_effect(keys, reason)
