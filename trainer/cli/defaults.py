"""Defaults that depend on more than the YAML files: those that a subclass inherits, and those tuned for a dataset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf

from gnn_ascend.errors import InputError
from trainer.config.shipped import SHIPPED_FOLDER, flat_settings, read_yaml, shipped_ancestor
from trainer.config.typed import keys_of, target_of

DATASET_KIND = "dataset_kind@_global_"  # Hydra's name for the choice by which tuned files are picked


def _tuned_choices(hydra: HydraConf) -> dict[str, Any]:
    """Return the dataset kind under each "tuned/MODEL". Every shipped model's YAML makes such a choice."""
    return {group: kind for group, kind in hydra.runtime.choices.items() if group.startswith("tuned/")}


def tuned_settings(hydra: HydraConf, objective: object) -> dict[str, dict[str, Any]]:
    """Return what each file of `conf/tuned/` that Hydra has loaded sets, by the file's name and then by full key."""
    folders = [Path(source.path) for source in hydra.runtime.config_sources if source.schema == "file"]
    tuned = {}
    for group, kind in _tuned_choices(hydra).items():
        name = f"{group}/{kind}.yaml"
        files = [folder / name for folder in (*folders, SHIPPED_FOLDER) if (folder / name).is_file()]
        if files:
            tuned[f"conf/{name}"] = flat_settings(read_yaml(files[0]), objective)
    return tuned


def inherit_defaults(
    settings: dict[str, Any],
    composed: DictConfig,
    hydra: HydraConf,
    compose: Callable[[Sequence[str]], dict[str, Any]],
) -> None:
    """Give a subclass of a shipped model that model's values for the settings that its own YAML leaves out.

    Args:
        settings: those of `composed`, which are changed in place.
        compose: returns the settings for some overrides, from the shipped files alone.
    """
    if _tuned_choices(hydra):  # the YAML is a shipped model's, or builds on one
        return
    from trainer.config.model_spec import constructor_defaults

    cls = None
    with suppress(InputError):  # a class that cannot be imported is reported where it is needed
        cls = target_of(settings["model"], "model")
    ancestry = shipped_ancestor(cls) if isinstance(cls, type) else None
    if cls is None or ancestry is None:
        return
    ancestor, name = ancestry
    own_defaults = constructor_defaults(cls, below=ancestor)
    overrides = [f"model={name}", f"{DATASET_KIND}={hydra.runtime.choices[DATASET_KIND]}"]
    objective = settings["model"].get("objective", own_defaults.get("objective"))
    if objective is not None:
        overrides.append(f"++model.objective={objective}")
    inherited = compose(overrides)

    keys = keys_of(cls, cls.num_arguments)
    deleted = {word[1:].partition("=")[0] for word in hydra.overrides.task if word.startswith("~")}
    for key, value in inherited["model"].items():
        if key in keys.kinds and key not in own_defaults and f"model.{key}" not in deleted:
            settings["model"].setdefault(key, value)
    for key in composed.general_train:
        if key in composed.train and OmegaConf.is_interpolation(composed.train, key):
            settings["train"][key] = inherited["train"][key]
    settings["tuned"] |= inherited["tuned"]
