"""The YAML files that come with the package, read as plain settings."""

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


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a YAML file's content, with interpolations left as text. A missing file is empty."""
    if not path.is_file():
        return {}
    return yaml.safe_load(path.read_bytes()) or {}


def flat_settings(content: Mapping[str, Any], objective: object) -> dict[str, Any]:
    """Return what a model's or a tuned file sets, by full keys such as "model.dim", with that objective's recipe."""
    train_keys = [field.name for field in fields(Train)]
    recipe = content.get("recipes", {}).get(objective, {})
    settings = {f"{'train' if key in train_keys else 'model'}.{key}": value for key, value in recipe.items()}
    for section, group in (("model", "model"), ("train", "train"), ("eval", "eval"), ("tuned_dataset", "dataset")):
        settings |= {f"{group}.{key}": value for key, value in content.get(section, {}).items()}
    return settings


@cache
def _names_by_target() -> dict[str, str]:
    files = sorted((SHIPPED_FOLDER / "model").glob("*.yaml"))
    return {read_yaml(path)["model"]["_target_"]: path.stem for path in files}


def shipped_ancestor(cls: type) -> tuple[type, str] | None:
    """Return the nearest shipped model that a class is or subclasses, with its name under `model=`, or None."""
    for ancestor in cls.__mro__:
        name = _names_by_target().get(f"{ancestor.__module__}.{ancestor.__name__}")
        if name is not None:
            return ancestor, name
    return None
