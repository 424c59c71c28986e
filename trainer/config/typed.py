"""Check plain settings against type annotations, with pydantic, and word its errors by the keys that users type."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import types
import typing
from collections.abc import Mapping
from functools import cache, cached_property
from inspect import Parameter
from typing import Annotated, Any, NoReturn, Union

import pydantic
from pydantic_core import ErrorDetails, PydanticCustomError
from typing_extensions import NotRequired, TypedDict

from gnn_ascend.errors import InputError

# YAML reads a name such as 2024 as a number, so a setting of text must accept numbers.
_PYDANTIC_CONFIG = pydantic.ConfigDict(coerce_numbers_to_str=True)
# What a message says that a value must be, by the first word of pydantic's error type, such as "int_parsing".
_EXPECTED_BY_ERROR = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "dict": "a mapping",
}


@dataclasses.dataclass(frozen=True)
class ConstructorKeys:
    """The settings that a class's constructor takes as keyword arguments.

    Attributes:
        annotations: The type annotation of each setting, by its name. It is `Any` where the constructor has none.
        required: The names of the settings that have no default.
        takes_others: Whether the constructor has `**kwargs`, so that other names cannot be refused in advance.
    """

    annotations: dict[str, Any]
    required: set[str]
    takes_others: bool

    @cached_property
    def adapter(self) -> pydantic.TypeAdapter:
        """The pydantic validator for a mapping of these settings."""
        return _new_adapter(_section_type(self))


@cache
def constructor_keys(target: type, num_leading: int = 0) -> ConstructorKeys:
    """Read the names, types and defaults of a class's settings from the signature of its constructor.

    A constructor with `**kwargs` also has the settings of the base class's constructor.

    Args:
        target: The class.
        num_leading: How many positional arguments come first that are no settings, because the trainer passes them.
    """
    hints_by_name: dict[str, Any] = {}
    required: set[str] = set()
    takes_others = False
    owners = [base for base in target.__mro__[:-1] if "__init__" in vars(base)]  # the last base is `object`
    for owner in owners:
        constructor = vars(owner)["__init__"]
        parameters = list(inspect.signature(constructor).parameters.values())[1:]  # without `self`
        # A field's annotation belongs to the module of the dataclass that declares it.
        hints = typing.get_type_hints(owner if dataclasses.is_dataclass(owner) else constructor)
        for parameter in _setting_parameters(parameters, num_leading):
            hints_by_name.setdefault(parameter.name, hints.get(parameter.name, Any))
            # What a base's constructor requires may be supplied by the subclass, so only the first one counts.
            if parameter.default is Parameter.empty and owner is owners[0]:
                required.add(parameter.name)
        if not any(parameter.kind == Parameter.VAR_KEYWORD for parameter in parameters):
            break
        takes_others = True
    return ConstructorKeys(hints_by_name, required, takes_others)


def _setting_parameters(parameters: list[Parameter], num_leading: int) -> list[Parameter]:
    """Return the parameters that can be passed by name, without the first `num_leading` positional ones."""
    positional_kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    keyword_kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    leading = [parameter for parameter in parameters if parameter.kind in positional_kinds][:num_leading]
    return [parameter for parameter in parameters if parameter.kind in keyword_kinds and parameter not in leading]


def _number_type(number_class: type) -> Any:
    """Return `int` or `float` as a pydantic type that refuses booleans, and integers that do not fit in 64 bits."""

    def require_number(value: Any) -> Any:
        is_too_large = number_class is int and isinstance(value, int) and abs(value) >= 2**63
        if isinstance(value, bool) or is_too_large:
            raise PydanticCustomError(f"{number_class.__name__}_type", "not a number")
        return value

    return Annotated[number_class, pydantic.BeforeValidator(require_number)]


def _section_type(keys: ConstructorKeys) -> Any:
    """Return the pydantic type of a mapping that holds a constructor's settings."""

    def require_known_keys(value: Any) -> Any:
        if isinstance(value, Mapping) and not keys.takes_others:
            for name in value:
                if name not in keys.annotations:
                    context = {"name": name, "keys": ", ".join(keys.annotations)}
                    raise PydanticCustomError("unknown", "unknown key", context)
        return value

    fields = {}
    for name, annotation in keys.annotations.items():
        field_type = _pydantic_type(annotation)
        fields[name] = field_type if name in keys.required else NotRequired[field_type]
    section = TypedDict("Section", fields)  # type: ignore[misc]
    # pydantic lets unknown keys pass, since `require_known_keys` refuses them with a message that lists the known ones.
    with_config = pydantic.with_config(_PYDANTIC_CONFIG | {"extra": "allow"})
    return Annotated[with_config(section), pydantic.BeforeValidator(require_known_keys)]


def _listed(value: Any) -> Any:
    """Let one number stand for a list of one, as in `eval.ks=10`."""
    return [value] if isinstance(value, int) else value


def _pydantic_type(annotation: Any) -> Any:
    """Return the type by which pydantic checks a setting with this annotation.

    A type that YAML cannot hold becomes `Any`, and is left for the constructor to check.
    """
    origin = typing.get_origin(annotation) or annotation
    inner_types = tuple(map(_pydantic_type, typing.get_args(annotation)))
    if origin in (Union, types.UnionType):
        return Union[inner_types]  # noqa: UP007  # `|` cannot join a tuple of types
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        build = pydantic.AfterValidator(lambda fields: annotation(**fields))
        return Annotated[_section_type(constructor_keys(annotation)), build]
    if origin is list:
        list_type = types.GenericAlias(list, inner_types or Any)
        return Annotated[list_type, pydantic.BeforeValidator(_listed)]
    if origin is dict:
        value_type = inner_types[1] if inner_types else Any
        return types.GenericAlias(dict, (str, value_type))
    if origin in (int, float):
        return _number_type(origin)
    if origin in (str, bool, type(None), typing.Literal):
        return annotation
    return Any


def _new_adapter(pydantic_type: Any) -> pydantic.TypeAdapter:
    """Return a validator for a list of that type. pydantic takes a config for a list, but not for a TypedDict."""
    return pydantic.TypeAdapter(list[pydantic_type], config=_PYDANTIC_CONFIG)


@cache
def _adapter_for(annotation: Any) -> pydantic.TypeAdapter:
    return _new_adapter(_pydantic_type(annotation))


def _full_key(error: ErrorDetails, value: Any, key: str) -> str:
    """Return the dotted key, such as "train.lr", at which pydantic found an error in the `value` given for `key`.

    pydantic's location also has positions in lists and the members of unions. Those are left out.
    """
    for part in error["loc"]:
        is_the_missing_key = error["type"] == "missing" and part == error["loc"][-1]
        if isinstance(value, Mapping) and (part in value or is_the_missing_key):
            key = f"{key}.{part}"
            value = value.get(part)
    return key.removeprefix(".")


def _most_specific_error(errors: list[ErrorDetails], value: Any, key: str) -> ErrorDetails:
    """Choose the error to report for the first bad setting.

    Each member of a union reports an error of its own. The member that got deepest into the value says the most, and
    one that accepted the value's type says more than one that did not.
    """
    first_key = _full_key(errors[0], value, key)
    related = [error for error in errors if f"{_full_key(error, value, key)}.".startswith(f"{first_key}.")]
    return max(related, key=lambda error: (len(_full_key(error, value, key)), not error["type"].endswith("_type")))


def _raise_input_error(error: ErrorDetails, key: str) -> NoReturn:
    """Raise pydantic's error as an InputError about the setting with the dotted `key`."""
    context = error.get("ctx", {})
    if isinstance(context.get("error"), InputError):  # from a dataclass's own checks
        raise context["error"] from None
    if error["type"] == "unknown":
        prefix = f"{key}." if key else ""
        raise InputError(f"unknown key {prefix}{context['name']}; the keys are {context['keys']}")
    if error["type"] == "missing":
        raise InputError(f"{key} must be given")
    first_word = error["type"].partition("_")[0]
    expected = _EXPECTED_BY_ERROR.get(first_word, error["msg"].removeprefix("Input should be "))
    raise InputError(f"{key} must be {expected}, got {error['input']!r}".lstrip())


def _validate(value: Any, adapter: pydantic.TypeAdapter, key: str) -> Any:
    try:
        return adapter.validate_python([value])[0]
    except pydantic.ValidationError as failure:
        errors = failure.errors()
    error = _most_specific_error(errors, value, key)
    _raise_input_error(error, _full_key(error, value, key))


def convert(value: Any, kind: Any, key: str) -> Any:
    """Check a plain value from YAML or the command line against a type, and return it as that type.

    Args:
        value: A scalar, a list or a mapping.
        kind: The type annotation, such as `int | None`. If it is a dataclass, a mapping becomes an instance.
        key: The setting's dotted name for error messages, such as "train.lr", or "" for the whole config.

    Raises:
        InputError: If the value has the wrong type, or a mapping has an unknown key or lacks a required one.
    """
    return _validate(value, _adapter_for(kind), key)


def check_settings(keys: ConstructorKeys, settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Check `settings` against a constructor's `keys`, and return them as keyword arguments of the annotated types.

    `key` is the name of the settings' section, such as "model", for the message of an InputError.
    """
    return dict(_validate(settings, keys.adapter, key))


def import_target(section: Mapping[str, Any], key: str) -> Any:
    """Import and return the class whose dotted path a config's section holds under `_target_`.

    `key` is the section's name, such as "model", for the message of an InputError.
    """
    module, _, name = str(section.get("_target_", "")).rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"{key}._target_={section.get('_target_')} cannot be imported: {error}") from None
