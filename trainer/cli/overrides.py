"""Parse overrides: the `key=value` arguments of every command.

Hydra's grammar reads them. It refuses many characters in a bare value, so paths and column names are first put in
quotes, and users need not quote them.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from gnn_ascend.errors import InputError
from trainer.config.typed import constructor_keys, convert

T = TypeVar("T")
# Matches an override whose value is free text, such as `sales (2).csv` or `用户`, and is not yet quoted.
_TEXT_OVERRIDE = re.compile(
    r"""
    \+*
    (?: run_dir | resume | refit | data_root | data_url | columns\.\w+
      | dataset\.
        (?: path | test_path | edges | nodes | features | separator | decimal
          | user | item | rating | time | time_format | cut | src | dst | node | label | split | weight
          | graphs | graph | negatives | link_split
          | edge_type | node_type | node_(?:tables|features)\.\w+ | relations\.[\w-]+(?:\.path)?
        )
    )
    =
    (?! ['"] | null$ | \d+$ | \$?\{ )  # Hydra reads quoted text, null, a column's position, a mapping and ${...}
    (?P<value> .+)
    """,
    re.VERBOSE,
)
# Users name the keys of these mappings themselves, so no key there is unknown.
_OPEN_MAPPINGS = (
    "dataset.relations",
    "dataset.columns",
    "dataset.events",
    "dataset.node_tables",
    "dataset.node_features",
)


def in_quotes(text: str) -> str:
    """Return `text` in single quotes, escaped as Hydra's grammar needs it."""
    return QuotedString(text, Quote.single).with_quotes()


def quote_text_value(override: str, is_sweep: bool = False) -> str:
    """Prepare a typed override for Hydra: put its value in quotes if that is a path or a column's name.

    A key that users name themselves, such as `dataset.relations.user-tag`, also gets the prefix "++", which lets Hydra
    add it. If `is_sweep`, a value with commas stays unquoted, since commas then separate the values to try.
    """
    if override.startswith(_OPEN_MAPPINGS):
        override = f"++{override}"
    match = _TEXT_OVERRIDE.fullmatch(override)
    if not match:
        return override
    value = match["value"]
    if is_sweep and "," in value.strip(","):  # a comma at either end is text, as in `dataset.separator=,`
        return override
    return override[: match.start("value")] + in_quotes(value.replace("${", "\\${"))


def unquote_text_value(override: str) -> str:
    """Return an override as the user would type it: without its quotes, if `quote_text_value` would restore them."""
    unquoted = re.sub(r"='(.*)'$", r"=\1", override)
    return unquoted if quote_text_value(unquoted) == override else override


def values_by_key(overrides: Iterable[str]) -> dict[str, str]:
    """Split each `key=value` override, and return the values, still as text, by their keys."""
    values = {}
    for override in overrides:
        key, _, value = override.partition("=")
        values[key] = value
    return values


def parse_override(override: str, is_text: bool = False) -> tuple[str, Any]:
    """Parse `key=value` with Hydra's grammar, and return the key and the value, such as ("eval.ks", [10, 20]).

    If `is_text`, a value that is not in quotes is returned exactly as it was typed.

    Raises:
        InputError: If the override has no "=", cannot be parsed, or lists several values as in a sweep.
    """
    key, equals, typed_value = override.partition("=")
    if not equals:
        raise InputError(f"expected key=value, got {override!r}; --help lists the keys")
    if is_text and not re.fullmatch(r"""(['"]).*\1""", typed_value):
        return key, typed_value
    try:
        (parsed,) = OverridesParser.create().parse_overrides([quote_text_value(override)])
    except HydraException as error:
        raise InputError(f"{override} cannot be read: {str(error).splitlines()[0]}") from None
    if parsed.is_sweep_override():
        raise InputError(f"{key} takes one value; write a list as {key}=[{typed_value}]")
    value = parsed.value()
    if isinstance(value, str):
        value = value.replace("\\${", "${")  # OmegaConf never sees this value, so it cannot undo the escape
    return key, value


def parse_command_line(kind: type[T], usage: str) -> T:
    """Parse the `key=value` arguments in `sys.argv` into a dataclass. With none, or with --help, print usage and exit.

    Args:
        kind: The dataclass, whose fields are the keys. A key `group.name` sets an entry of the field `group`. A field
            of text, such as a path, takes any characters without quotes.
        usage: The command's help.

    Raises:
        InputError: If a key is unknown or missing, or a value has the wrong type.
    """
    if len(sys.argv) < 2:
        print(usage)
        sys.exit(2)  # the usual code for a wrong command line
    if "-h" in sys.argv or "--help" in sys.argv:
        print(usage)
        sys.exit(0)
    field_types = constructor_keys(cast(type, kind)).annotations
    settings: dict[str, Any] = {}
    for override in sys.argv[1:]:
        key = override.partition("=")[0]
        group, _, name = key.rpartition(".")
        if group:
            section = settings.setdefault(group, {})
            if not isinstance(section, dict):
                raise InputError(f"{group} and {key} cannot both be given")
            is_text = False
        else:
            section = settings
            # An unknown key counts as text, so that the error is about the key and not about its value.
            is_text = field_types.get(key, str) in (str, str | None)
        _, section[name] = parse_override(override, is_text)
    result: T = convert(settings, kind, "")
    return result
