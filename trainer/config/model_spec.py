"""The class that `model._target_` names, with its settings. Both are checked before any data loads."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gnn_ascend.errors import InputError
from gnn_ascend.models.base import Model, ModelData
from trainer.config.typed import check_settings, constructor_keys, convert, import_target


def model_class(section: Mapping[str, Any]) -> type[Model]:
    """Import and return the model class that `_target_` names in the config's section `model`.

    That class may name another for these settings, as `HERec` names `HERecRanker` for `model.objective=clicks`.

    Raises:
        InputError: If the class cannot be imported, or does not subclass one of the models' base classes.
    """
    target = import_target(section, "model")
    if not (isinstance(target, type) and issubclass(target, Model) and hasattr(target, "num_arguments")):
        raise InputError(f"model._target_={section['_target_']} must subclass a model of gnn_ascend.models.base")
    return target.variant(section)


def constructor_defaults(cls: type, below: type = object) -> dict[str, Any]:
    """Return the default value of each parameter of a class's constructor and of its bases' constructors, by name.

    A subclass's default replaces a base's. The constructors of the class `below`, and of its bases, are left out.
    """
    defaults = {}
    for owner in reversed(cls.__mro__):
        if "__init__" in vars(owner) and owner not in below.__mro__:
            for name, parameter in inspect.signature(vars(owner)["__init__"]).parameters.items():
                if parameter.default is not parameter.empty:
                    defaults[name] = parameter.default
    return defaults


@dataclass(frozen=True)
class ModelSpec:
    """A model's class with its checked settings: all that is needed to build the model once the data is loaded.

    Attributes:
        cls: The model's class.
        settings: The keyword arguments of its constructor.
        options: The keys under `model` that the problem applies, and not the model, as an instance of the dataclass
            `Problem.options`. None if the problem has no such keys.
        fixed: The names of the settings that the class passes to its base class itself, so that the user's values
            have no effect. `build` discovers them.
    """

    cls: type[Model]
    settings: dict[str, Any]
    options: Any
    fixed: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, section: Mapping[str, Any], options: type | None) -> ModelSpec:
        """Check the config's section `model`, and split it into the constructor's settings and the problem's options.

        If the constructor has a setting with the name of an option, the constructor gets the value. The option then
        takes the value under "off" in its field's metadata, or else its default.

        Args:
            section: The keys and values under `model`.
            options: The dataclass of the keys that the problem applies itself, or None if there are none.

        Raises:
            InputError: If the class lacks a required method, or a setting is unknown, missing or of the wrong type.
        """
        target = model_class(section)
        missing_methods = " and ".join(f"{name}()" for name in sorted(target.__abstractmethods__))
        if missing_methods:
            raise InputError(
                f"{section['_target_']} must define {missing_methods}; see its base in gnn_ascend.models.base"
            )
        settings = {key: value for key, value in section.items() if key not in ("_target_", "name")}
        keys = constructor_keys(target, target.num_arguments)
        if options is None:
            return cls(target, check_settings(keys, settings, "model"), None)
        option_values = {}
        for option in dataclasses.fields(options):
            if option.name in keys.annotations:
                option_values[option.name] = option.metadata.get("off", option.default)
            elif option.name in settings:
                option_values[option.name] = settings.pop(option.name)
        return cls(target, check_settings(keys, settings, "model"), convert(option_values, options, "model"))

    def defaults(self) -> dict[str, Any]:
        """Return the default of each key under `model`, from the model's constructor and the problem's options."""
        option_defaults = {} if self.options is None else constructor_defaults(type(self.options))
        return option_defaults | constructor_defaults(self.cls)

    def build(self, arguments: Sequence[Any], model_data: ModelData) -> Any:
        """Construct and return the model.

        Args:
            arguments: The constructor's leading positional arguments, such as the numbers of users and items.
            model_data: The data that the model gets beyond those arguments.

        Raises:
            InputError: If the constructor does not take one of the settings, or needs one that is not given.
        """
        settings = {key: value for key, value in self.settings.items() if key not in self.fixed}
        try:
            return self.cls.build(model_data, *arguments, **settings)
        except TypeError as error:
            # Only the call shows which keys a constructor with **kwargs takes, and which it passes on itself.
            passed_twice = re.search(r"multiple values for (?:keyword )?argument '(\w+)'", str(error))
            if passed_twice and passed_twice[1] in settings:
                self.fixed.add(passed_twice[1])
                return self.build(arguments, model_data)
            unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if unknown and unknown[1] in settings:
                raise InputError(f"unknown key model.{unknown[1]}; {self.cls.__name__} does not take it") from None
            missing = re.search(r"__init__\(\) missing \d+ required .*?'(\w+)'", str(error))
            if missing:
                raise InputError(f"model.{missing[1]} must be given ({error})") from None
            raise
