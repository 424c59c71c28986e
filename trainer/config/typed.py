"""Check plain settings against type annotations: those of a dataclass, or of any class's constructor."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from gnn_ascend.errors import InputError

_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list: "a list",
    dict: "a mapping",
}


def convert(value: Any, kind: Any, key: str) -> Any:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        options = [part for part in parts if part is not type(None)]
        if type(value) in parts:
            return value
        if isinstance(value, Mapping):  # its own error says more than that it is not text
            options.sort(key=dataclasses.is_dataclass, reverse=True)
        for option in options[1:]:
            with suppress(InputError):
                return convert(value, option, key)
        return convert(value, options[0], key)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**settings_for(kind, convert(value, dict, key), key))
    if origin is list and isinstance(value, list | tuple | int):
        items = [value] if isinstance(value, int) else value
        return [convert(item, parts[0] if parts else Any, key) for item in items]
    if origin is dict and isinstance(value, Mapping):
        return {str(name): convert(item, parts[1] if parts else Any, f"{key}.{name}") for name, item in value.items()}
    if origin not in _WORDS or (origin is bool and isinstance(value, bool)):
        return value
    if type(value) in {str: (str, int, float), int: (str, int), float: (str, int, float)}.get(origin, ()):
        with suppress(ValueError, OverflowError):
            if origin is not int or abs(int(value)) < 2**63:
                return origin(value)
    raise InputError(f"{key} must be {_WORDS[origin]}, got {value!r}")


def settings_for(target: Callable[..., Any], settings: Mapping[str, Any], key: str, given: int = 0) -> dict[str, Any]:
    """`settings` as keyword arguments for `target`, whose first `given` arguments come from elsewhere."""
    parameters = dict(list(inspect.signature(target).parameters.items())[given:])
    hints = typing.get_type_hints(target if dataclasses.is_dataclass(target) else target.__init__)
    named = {name: x for name, x in parameters.items() if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)}
    prefix = key and f"{key}."
    for name in settings:
        if name not in named and len(named) == len(parameters):
            raise InputError(f"unknown key {prefix}{name}; the keys are {', '.join(named)}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in settings:
            raise InputError(f"{prefix}{name} must be given")
    return {name: convert(value, hints.get(name, Any), prefix + name) for name, value in settings.items()}


def target_of(section: Mapping[str, Any], key: str) -> Any:
    """The class that `_target_` names."""
    module, _, name = str(section.get("_target_", "")).rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{key}._target_={section.get('_target_')} cannot be imported: {error}") from None
