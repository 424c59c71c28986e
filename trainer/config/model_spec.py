"""The class that `model._target_` names, with its settings: checked before any data loads."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gnn_ascend.errors import InputError
from gnn_ascend.models.base import CONTRACTS, Arguments, HistoryModel, Model
from trainer.config.typed import keys_of, settings_for, target_of

# Keys that the shipped YAML files have gained, with their values there. A class that was written for one of those
# files before, and so does not know the key, is built without it.
LATER_KEYS = {
    "objective": ("auto", "ratings", "labels"), "l2_neighbours": (30.0,), "click_width": (64,),
    "click_temperature": (None,), "click_popularity": (0.8,), "relatives": (2.0,),
    "link_negatives": (5,), "link_temperature": (0.2,),
}  # fmt: skip


def model_class(section: Mapping[str, Any]) -> type[Model]:
    target = target_of(section, "model")
    if not (isinstance(target, type) and issubclass(target, Model) and getattr(target, "task", None) in CONTRACTS):
        raise InputError(f"model._target_={section['_target_']} must subclass a model of gnn_ascend.models.base")
    return target.variant(section)


@dataclass(frozen=True)
class ModelSpec:
    cls: type[Model]
    settings: dict[str, Any]

    @classmethod
    def of(cls, section: Mapping[str, Any]) -> ModelSpec:
        target = model_class(section)
        base, arguments = CONTRACTS[target.task]
        base = HistoryModel if issubclass(target, HistoryModel) else base
        lacking = {name for name in base.__abstractmethods__ if not hasattr(target, name)} | target.__abstractmethods__
        if lacking:
            names = " and ".join(f"{name}()" for name in sorted(lacking))
            raise InputError(f"{section['_target_']} must define {names}; see {base.__module__}.{base.__name__}")
        settings = {key: value for key, value in section.items() if key not in ("_target_", "name")}
        keys = keys_of(target, len(arguments._fields))
        settings = {key: x for key, x in settings.items() if key in keys.kinds or x not in LATER_KEYS.get(key, ())}
        return cls(target, settings_for(keys, settings, "model"))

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
