"""Read the command line of a script whose options all have defaults."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import TypeVar

from gnn_ascend.errors import require_choice
from trainer.cli.overrides import parse_command_line

T = TypeVar("T")


def read_options(kind: type[T], usage: str) -> T:
    """Parse the command line's `key=value` arguments into the dataclass `kind`. With none, return its defaults.

    Args:
        usage: the text that --help prints.
    """
    if not sys.argv[1:]:
        return kind()
    return parse_command_line(kind, usage)


def chosen_names(key: str, value: str, choices: Collection[str]) -> list[str]:
    """Split the comma-separated `value` of the option `key` into names, as in `only=gowalla,lastfm`.

    Raises:
        InputError: if a name is not one of `choices`.
    """
    names = value.split(",")
    for name in names:
        require_choice(key, name, choices)
    return names
