"""Check plain settings against type annotations, with pydantic, and word its errors by the keys that users type."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import types
import typing
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Annotated, Any, Union

import pydantic
from pydantic_core import ErrorDetails, PydanticCustomError
from typing_extensions import NotRequired, TypedDict

from gnn_ascend.errors import InputError

_CONFIG = pydantic.ConfigDict(coerce_numbers_to_str=True)
# By the first word of pydantic's type of error.
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "dict": "a mapping",
}


@dataclasses.dataclass(frozen=True)
class Keys:
    """The settings that a constructor takes."""

    kinds: dict[str, Any]
    required: set[str]
    open: bool  # whether it takes others too

    @cached_property
    def checker(self) -> pydantic.TypeAdapter:
        return _checker(_section(self))


@cache
def keys_of(target: type, leading: int = 0) -> Keys:
    """Those after its `leading` arguments. A constructor with `**kwargs` also has the keys of the one it extends."""
    kinds: dict[str, Any] = {}
    required: set[str] = set()
    takes_others = False
    for depth, owner in enumerate(x for x in target.__mro__[:-1] if "__init__" in vars(x)):
        constructor = vars(owner)["__init__"]
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
        # A field's annotation belongs to the module of the dataclass that declares it.
        hints = typing.get_type_hints(owner if dataclasses.is_dataclass(owner) else constructor)
        positional = [x for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD][:leading]
        named = [x for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY) and x not in positional]
        kinds |= {x.name: hints.get(x.name, Any) for x in named if x.name not in kinds}
        required |= {x.name for x in named if x.default is x.empty and not depth}  # a subclass may supply the others
        if not any(x.kind == x.VAR_KEYWORD for x in parameters):
            break
        takes_others = True
    return Keys(kinds, required, takes_others)


def _number(kind: type) -> Any:
    def plausible(value: Any) -> Any:
        if isinstance(value, bool) or (kind is int and isinstance(value, int) and abs(value) >= 2**63):
            raise PydanticCustomError(f"{kind.__name__}_type", "not a number")
        return value

    return Annotated[kind, pydantic.BeforeValidator(plausible)]


def _section(keys: Keys) -> Any:
    def known(value: Any) -> Any:
        for name in value if isinstance(value, Mapping) and not keys.open else ():
            if name not in keys.kinds:
                raise PydanticCustomError("unknown", "unknown key", {"name": name, "keys": ", ".join(keys.kinds)})
        return value

    fields = {name: _rule(x) if name in keys.required else NotRequired[_rule(x)] for name, x in keys.kinds.items()}
    section = pydantic.with_config(_CONFIG | {"extra": "allow"})(TypedDict("Section", fields))  # type: ignore[operator]
    return Annotated[section, pydantic.BeforeValidator(known)]


def _rule(kind: Any) -> Any:
    """The annotation as pydantic must see it. A type that YAML cannot hold is the constructor's to check."""
    origin, parts = typing.get_origin(kind) or kind, tuple(map(_rule, typing.get_args(kind)))
    if origin in (Union, types.UnionType):
        return Union[parts]  # noqa: UP007  # of a tuple
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return Annotated[_section(keys_of(kind)), pydantic.AfterValidator(lambda fields: kind(**fields))]
    if origin is list:  # one number stands for a list of one
        items = types.GenericAlias(list, parts or Any)
        return Annotated[items, pydantic.BeforeValidator(lambda x: [x] if isinstance(x, int) else x)]
    if origin is dict:
        return types.GenericAlias(dict, (str, parts[1] if parts else Any))
    if origin in (int, float):
        return _number(origin)
    return kind if origin in (str, bool, type(None), typing.Literal) else Any


def _key_of(error: ErrorDetails, value: Any, key: str) -> str:
    """pydantic's location, less the places in lists and the members of unions."""
    for part in error["loc"]:
        if isinstance(value, Mapping) and (part in value or (error["type"] == "missing" and part == error["loc"][-1])):
            key, value = f"{key}.{part}", value.get(part)
    return key.removeprefix(".")


def _checker(rule: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(list[rule], config=_CONFIG)


@cache
def _checker_of(kind: Any) -> pydantic.TypeAdapter:
    return _checker(_rule(kind))


def _validated(value: Any, checker: pydantic.TypeAdapter, key: str) -> Any:
    try:
        return checker.validate_python([value])[0]
    except pydantic.ValidationError as failure:
        errors = failure.errors()
    # Each member of a union objects. The one that got furthest says the most.
    first = _key_of(errors[0], value, key)
    errors = [x for x in errors if f"{_key_of(x, value, key)}.".startswith(f"{first}.")]
    error = max(errors, key=lambda x: (len(_key_of(x, value, key)), not x["type"].endswith("_type")))
    key, facts = _key_of(error, value, key), error.get("ctx", {})
    if isinstance(facts.get("error"), InputError):
        raise facts["error"] from None
    if error["type"] == "unknown":
        raise InputError(f"unknown key {key and f'{key}.'}{facts['name']}; the keys are {facts['keys']}")
    if error["type"] == "missing":
        raise InputError(f"{key} must be given")
    wanted = _WANTED.get(error["type"].partition("_")[0]) or error["msg"].removeprefix("Input should be ")
    raise InputError(f"{key} must be {wanted}, got {error['input']!r}".lstrip())


def convert(value: Any, kind: Any, key: str) -> Any:
    return _validated(value, _checker_of(kind), key)


def settings_for(keys: Keys, settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    """`settings` as keyword arguments."""
    return dict(_validated(settings, keys.checker, key))


def target_of(section: Mapping[str, Any], key: str) -> Any:
    """The class that `_target_` names."""
    module, _, name = str(section.get("_target_", "")).rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{key}._target_={section.get('_target_')} cannot be imported: {error}") from None
