"""What a config leaves to its data, and which of its settings turn out to have no effect."""

from __future__ import annotations

import inspect
from collections import defaultdict
from dataclasses import asdict, replace
from importlib import resources
from typing import Any

import yaml

from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError, no_effect
from gnn_ascend.models.base import BlendedModel
from gnn_ascend.models.herec import HERec
from trainer.config.settings import Config, Eval, Train
from trainer.reporting.progress import log
from trainer.tasks.base import Task

BLEND_VALIDATION = 0.05  # carved where a dataset has none


def with_objective(config: Config, tables: dict[str, Any]) -> Config:
    """`model.objective=auto` predicts ratings where the data has them, and otherwise ranks."""
    if config.model.get("objective") != "auto" or not issubclass(config.model_class(), HERec):
        return config
    rated = getattr(config.source(), "rated", lambda _: True)(Request("rating", tables=tables))
    if rated and config.dataset.get("name") == "interactions":
        log.info("The table has ratings, so they are predicted; model.objective=clicks ranks instead")
    return replace(config, model=config.model | {"objective": "ratings" if rated else "clicks"})


def _chooses_blend(config: Config) -> bool:
    return issubclass(config.model_class(), BlendedModel) and config.model.get("blend") is None


def settled(config: Config, tables: dict[str, Any]) -> Config:
    config = with_objective(config, tables)
    if _chooses_blend(config) and config.dataset.get("valid") == 0:
        log.warning(f"model.blend is chosen on validation, so dataset.valid is {BLEND_VALIDATION} and not 0")
        return replace(config, dataset=config.dataset | {"valid": BLEND_VALIDATION})
    return config


def require_validation(config: Config, in_a_sweep: bool) -> None:
    """For data that has none."""
    if in_a_sweep or config.eval.monitor:
        raise InputError("a sweep or eval.monitor needs validation data, and this split has none; set dataset.valid")
    if _chooses_blend(config):
        raise InputError("model.blend is chosen on validation data, and this split has none; set it, or dataset.valid")


def _model_defaults(model: type) -> dict[str, Any]:
    constructors = [vars(owner)["__init__"] for owner in reversed(model.__mro__[:-1]) if "__init__" in vars(owner)]
    return {name: x.default for made in constructors for name, x in inspect.signature(made).parameters.items()}


def _shipped(config: Config) -> dict[str, Any]:
    """The defaults that this pair of model and dataset has of its own."""
    file = (
        resources.files("gnn_ascend.conf") / "tuned" / f"{config.model.get('name')}_{config.dataset.get('name')}.yaml"
    )
    return yaml.safe_load(file.read_bytes()) if file.is_file() else {}


def warn_idle(config: Config, task: Task) -> None:
    """Of each setting that was changed from its default and has no effect."""
    idle = task.idle() | {f"model.{key}": reason for key, reason in task.model.idle().items()}
    if not len(task.data.valid):
        idle.setdefault("eval.every", "without validation data")
        if config.train.patience and task.steps:
            log.info("Nothing validates, so train.patience stops nothing")
    defaults = {"train": asdict(Train()), "eval": asdict(Eval()), "model": _model_defaults(config.model_class())}
    given, shipped, changed = asdict(config), _shipped(config), defaultdict(list)
    for key, reason in idle.items():
        group, name = key.split(".")
        if given[group].get(name) not in (defaults[group].get(name), shipped.get(group, {}).get(name), None):
            changed[reason].append(key)
    for reason, keys in changed.items():
        no_effect(keys, reason)
