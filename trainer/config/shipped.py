"""Read the YAML files that ship with the package as plain settings, without Hydra."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import yaml

import gnn_ascend.conf
from trainer.config.settings import Train

SHIPPED_FOLDER = Path(gnn_ascend.conf.__file__).parent
# Each section of a model's or a tuned YAML file, and the section of the config that it sets.
_CONFIG_SECTIONS = {"model": "model", "train": "train", "eval": "eval", "tuned_dataset": "dataset"}


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a YAML file's content, with interpolations left as text. A missing file gives an empty dict."""
    if not path.is_file():
        return {}
    return yaml.safe_load(path.read_bytes()) or {}


def flat_settings(content: Mapping[str, Any], objective: object) -> dict[str, Any]:
    """Return the values that a model's YAML file, or a file of tuned defaults, sets, by full keys such as "model.dim".

    Args:
        content: The file's content.
        objective: The value of `model.objective`. If the file has defaults for that objective under `recipes`, they
            are included.
    """
    train_keys = [field.name for field in fields(Train)]
    settings = {}
    for key, value in content.get("recipes", {}).get(objective, {}).items():
        section = "train" if key in train_keys else "model"  # a recipe mixes the keys of both sections
        settings[f"{section}.{key}"] = value
    for file_section, section in _CONFIG_SECTIONS.items():
        for key, value in content.get(file_section, {}).items():
            settings[f"{section}.{key}"] = value
    return settings


@cache
def _names_by_target() -> dict[str, str]:
    """Map the import path of each shipped model's class to the model's name, such as "lightgcn"."""
    files = sorted((SHIPPED_FOLDER / "model").glob("*.yaml"))
    return {read_yaml(path)["model"]["_target_"]: path.stem for path in files}


def shipped_ancestor(cls: type) -> tuple[type, str] | None:
    """Find the nearest shipped model that a class is or subclasses.

    Returns:
        That model's class and the name that selects it in `model=NAME`, or None if there is no such model.
    """
    for ancestor in cls.__mro__:
        name = _names_by_target().get(f"{ancestor.__module__}.{ancestor.__name__}")
        if name is not None:
            return ancestor, name
    return None
