"""The class that `model._target_` names, with its settings: checked before any data loads."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Model, ModelData
from trainer.config.typed import convert, keys_of, settings_for, target_of


def model_class(section: Mapping[str, Any]) -> type[Model]:
    """Return the class to build for the config's section `model`."""
    target = target_of(section, "model")
    if not (isinstance(target, type) and issubclass(target, Model) and hasattr(target, "num_arguments")):
        raise InputError(f"model._target_={section['_target_']} must subclass a model of gnn_ascend.models.base")
    return target.variant(section)


def constructor_defaults(cls: type, below: type = object) -> dict[str, Any]:
    """Return the default of each parameter of a class's constructor, and of its bases' down to those of `below`."""
    defaults = {}
    for owner in reversed(cls.__mro__):
        if "__init__" in vars(owner) and owner not in below.__mro__:
            for name, parameter in inspect.signature(vars(owner)["__init__"]).parameters.items():
                if parameter.default is not parameter.empty:
                    defaults[name] = parameter.default
    return defaults


@dataclass(frozen=True)
class ModelSpec:
    """A model's class and settings.

    Attributes:
        settings: the keyword arguments of its constructor.
        options: the keys under `model` that its problem applies, as an instance of `Problem.options`.
        fixed: the settings that `build` found the class to set itself.
    """

    cls: type[Model]
    settings: dict[str, Any]
    options: Any
    fixed: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, section: Mapping[str, Any], options: type | None) -> ModelSpec:
        """Check the config's section `model`, and part it into the constructor's settings and the problem's options.

        A constructor that has a setting with an option's name gets it. The option then takes the value under "off" in
        its field's metadata, or else its default.
        """
        target = model_class(section)
        lacking = " and ".join(f"{name}()" for name in sorted(target.__abstractmethods__))
        if lacking:
            raise InputError(f"{section['_target_']} must define {lacking}; see its base in gnn_ascend.models.base")
        settings = {key: value for key, value in section.items() if key not in ("_target_", "name")}
        keys = keys_of(target, target.num_arguments)
        if options is None:
            return cls(target, settings_for(keys, settings, "model"), None)
        values = {}
        for option in dataclasses.fields(options):
            if option.name in keys.kinds:
                values[option.name] = option.metadata.get("off", option.default)
            elif option.name in settings:
                values[option.name] = settings.pop(option.name)
        return cls(target, settings_for(keys, settings, "model"), convert(values, options, "model"))

    def defaults(self) -> dict[str, Any]:
        """Return the defaults of the constructor's settings, and of the options."""
        options = {} if self.options is None else constructor_defaults(type(self.options))
        return options | constructor_defaults(self.cls)

    def build(self, arguments: Sequence[Any], model_data: ModelData) -> Any:
        """Return the model. Only the call shows which keys a constructor with **kwargs takes, or sets itself."""
        settings = {key: value for key, value in self.settings.items() if key not in self.fixed}
        try:
            return self.cls.build(model_data, *arguments, **settings)
        except TypeError as error:
            twice = re.search(r"multiple values for (?:keyword )?argument '(\w+)'", str(error))
            if twice and twice[1] in settings:
                self.fixed.add(twice[1])
                return self.build(arguments, model_data)
            unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if unknown and unknown[1] in settings:
                raise InputError(f"unknown key model.{unknown[1]}; {self.cls.__name__} does not take it") from None
            missing = re.search(r"__init__\(\) missing \d+ required .*?'(\w+)'", str(error))
            if missing:
                raise InputError(f"model.{missing[1]} must be given ({error})") from None
            raise
