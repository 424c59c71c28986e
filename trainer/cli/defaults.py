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
from trainer.config.typed import constructor_keys, import_target

# Hydra's name for the config group that a dataset's YAML sets, and by which a model picks its file in conf/tuned/.
DATASET_KIND = "dataset_kind@_global_"


def _tuned_choices(hydra: HydraConf) -> dict[str, Any]:
    """Return the dataset kind that Hydra chose in each config group "tuned/MODEL". Every shipped model has a group."""
    return {group: kind for group, kind in hydra.runtime.choices.items() if group.startswith("tuned/")}


def tuned_settings(hydra: HydraConf, objective: object) -> dict[str, dict[str, Any]]:
    """Return the defaults that Hydra has loaded from `conf/tuned/` for this model and dataset.

    Args:
        hydra: Hydra's own config for the job.
        objective: The value of `model.objective`, for a file that has defaults for each objective.

    Returns:
        For each loaded file's name, the values that the file sets by their full keys, such as "train.lr".
    """
    # A file in one of the user's folders hides the shipped file of the same name.
    folders = [Path(source.path) for source in hydra.runtime.config_sources if source.schema == "file"]
    folders.append(SHIPPED_FOLDER)
    tuned = {}
    for group, kind in _tuned_choices(hydra).items():
        name = f"{group}/{kind}.yaml"
        files = [folder / name for folder in folders if (folder / name).is_file()]
        if files:
            tuned[f"conf/{name}"] = flat_settings(read_yaml(files[0]), objective)
    return tuned


def inherit_defaults(
    settings: dict[str, Any],
    composed: DictConfig,
    hydra: HydraConf,
    compose: Callable[[Sequence[str]], dict[str, Any]],
) -> None:
    """Fill in the settings that a user's model leaves out, from the shipped model that its class subclasses.

    Args:
        settings: The job's settings as plain dicts. They are changed in place.
        composed: The same settings as Hydra composed them, which shows those that are still the general defaults.
        hydra: Hydra's own config for the job.
        compose: Returns the settings for a list of overrides, from the shipped files alone.
    """
    if _tuned_choices(hydra):  # the YAML is a shipped model's, or builds on one
        return
    from trainer.config.model_spec import constructor_defaults  # imports torch

    model_class = None
    with suppress(InputError):  # a class that cannot be imported is reported where it is needed
        model_class = import_target(settings["model"], "model")
    ancestry = shipped_ancestor(model_class) if isinstance(model_class, type) else None
    if model_class is None or ancestry is None:
        return
    ancestor, ancestor_name = ancestry
    subclass_defaults = constructor_defaults(model_class, below=ancestor)

    # Compose the settings that the ancestor would get for the same kind of dataset and the same objective.
    overrides = [f"model={ancestor_name}", f"{DATASET_KIND}={hydra.runtime.choices[DATASET_KIND]}"]
    objective = settings["model"].get("objective", subclass_defaults.get("objective"))
    if objective is not None:
        overrides.append(f"++model.objective={objective}")
    inherited = compose(overrides)

    taken_keys = constructor_keys(model_class, model_class.num_arguments).annotations
    deleted_keys = {override[1:].partition("=")[0] for override in hydra.overrides.task if override.startswith("~")}
    for key, value in inherited["model"].items():
        if key in taken_keys and key not in subclass_defaults and f"model.{key}" not in deleted_keys:
            settings["model"].setdefault(key, value)
    for key in composed.general_train:
        # A key that nobody has set is still an interpolation, which refers to `general_train`.
        if key in composed.train and OmegaConf.is_interpolation(composed.train, key):
            settings["train"][key] = inherited["train"][key]
    settings["tuned"] |= inherited["tuned"]
