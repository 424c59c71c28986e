"""The class that `model._target_` names, with its settings: checked before any data loads."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from gnn_ascend.errors import InputError
from gnn_ascend.models.base import CONTRACTS, Arguments, Model
from gnn_ascend.models.timing import KEYS as TIMING_KEYS
from gnn_ascend.models.timing import Timing
from trainer.config.typed import convert, keys_of, settings_for, target_of

THRESHOLD = "label_threshold"


def model_class(section: Mapping[str, Any]) -> type[Model]:
    target = target_of(section, "model")
    if not (isinstance(target, type) and issubclass(target, tuple(base for base, _ in CONTRACTS.values()))):
        raise InputError(f"model._target_={section['_target_']} must subclass a model of gnn_ascend.models.base")
    return cast(type[Model], target).variant(section)


@dataclass(frozen=True)
class ModelSpec:
    cls: type[Model]
    settings: dict[str, Any]
    timing: Timing  # the keys that the trainer applies to any recommender
    label_threshold: float | None = None  # the key that it applies to any node model

    @classmethod
    def of(cls, section: Mapping[str, Any]) -> ModelSpec:
        target = model_class(section)
        base, arguments = CONTRACTS[target.task]
        if lacking := " and ".join(f"{name}()" for name in sorted(target.__abstractmethods__)):
            raise InputError(f"{section['_target_']} must define {lacking}; see its base in {base.__module__}")
        settings = {key: value for key, value in section.items() if key not in ("_target_", "name")}
        keys, timing = keys_of(target, len(arguments._fields)), {}
        for key in TIMING_KEYS if target.task != "classification" else ():
            if key not in keys.kinds:
                timing[key] = settings.pop(key, "auto")
            elif not key.endswith(("half_life", "share")):  # the class has a setting of that name, and sees to it
                timing[key] = 0
        threshold = settings.pop(THRESHOLD, None) if target.task == "classification" else None
        if (
            threshold := convert(threshold, float | None, f"model.{THRESHOLD}")
        ) is not None and not 0 <= threshold <= 1:
            raise InputError(f"model.{THRESHOLD} must be a probability, from 0 to 1; got {threshold}")
        return cls(target, settings_for(keys, settings, "model"), convert(timing, Timing, "model"), threshold)

    def defaults(self) -> dict[str, Any]:
        """Those of its constructor, and of its bases'."""
        constructors = [
            vars(owner)["__init__"] for owner in reversed(self.cls.__mro__[:-1]) if "__init__" in vars(owner)
        ]
        found = {name: x.default for made in constructors for name, x in inspect.signature(made).parameters.items()}
        return vars(Timing()) | found

    def build(self, arguments: Arguments) -> Model:
        try:
            return self.cls(*arguments, **self.settings)
        except TypeError as error:
            # Only the call shows which keys a constructor with **kwargs takes for itself, and which it passes on.
            if (found := re.search(r"unexpected keyword argument '(\w+)'", str(error))) and found[1] in self.settings:
                raise InputError(f"unknown key model.{found[1]}; {self.cls.__name__} does not take it") from None
            if found := re.search(r"__init__\(\) missing \d+ required .*?'(\w+)'", str(error)):
                raise InputError(f"model.{found[1]} must be given ({error})") from None
            raise
