"""The `key=value` words of every command. Hydra's grammar reads them, once paths and names are in quotes."""

from __future__ import annotations

import re
import sys
from typing import Any, TypeVar, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from gnn_ascend.errors import InputError
from trainer.config.typed import convert, keys_of

T = TypeVar("T")
# Their values are names that users did not choose for Hydra's grammar, such as `sales (2).csv` or `用户`.
_TEXT_KEYS = re.compile(
    r"\+*(run_dir|resume|refit|data_root|data_url|columns\.\w+|dataset\.(path|test_path|edges|nodes|features|separator|decimal"
    r"|user|item|rating|time|time_format|cut|src|dst|node|label|split|weight|edge_type|node_type|node_(?:tables|features)\.\w+|relations\.[\w-]+(?:\.path)?))=(?!['\"]|null$|\d+$|\$?\{)(.+)"
)


def in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def quoted(override: str, sweep: bool = False) -> str:
    """The override with a path or a column's name in quotes. In a sweep, commas still separate values."""
    if override.startswith(
        ("dataset.relations", "dataset.columns", "dataset.events", "dataset.node_tables", "dataset.node_features")
    ):  # users name its keys, so none can be unknown
        override = f"++{override}"
    match = _TEXT_KEYS.fullmatch(override)
    if not match or (sweep and "," in match[3].strip(",")):
        return override
    return override[: match.start(3)] + in_quotes(match[3].replace("${", "\\${"))


def as_typed(override: str) -> str:
    """Undo `quoted`."""
    plain = re.sub(r"='(.*)'$", r"=\1", override)
    return plain if quoted(plain) == override else override


def parsed(word: str, is_text: bool = False) -> tuple[str, Any]:
    key, equals, value = word.partition("=")
    if not equals:
        raise InputError(f"expected key=value, got {word!r}; --help lists the keys")
    if is_text and not re.fullmatch(r"""(['"]).*\1""", value):
        return key, value
    try:
        (override,) = OverridesParser.create().parse_overrides([quoted(word)])
    except HydraException as error:
        raise InputError(f"{word} cannot be read: {str(error).splitlines()[0]}") from None
    if override.is_sweep_override():
        raise InputError(f"{key} takes one value; write a list as {key}=[{value}]")
    result = override.value()
    return key, result.replace("\\${", "${") if isinstance(result, str) else result  # nothing interpolates here


def arguments(kind: type[T], usage: str) -> T:
    """The command line's words as a dataclass. A field of text, such as a path, may hold any character."""
    if len(sys.argv) < 2 or {"-h", "--help"} & set(sys.argv):
        print(usage)
        sys.exit(0 if len(sys.argv) > 1 else 2)
    kinds = keys_of(cast(type, kind)).kinds
    settings: dict[str, Any] = {}
    for word in sys.argv[1:]:
        key = word.partition("=")[0]
        group, _, name = key.rpartition(".")
        section = settings.setdefault(group, {}) if group else settings
        if not isinstance(section, dict):
            raise InputError(f"{group} and {key} cannot both be given")
        section[name] = parsed(word, kinds.get(key, str if not group else None) in (str, str | None))[1]
    result: T = convert(settings, kind, "")
    return result
