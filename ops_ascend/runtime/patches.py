"""Replace parts of another library, and put them back."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

# "module:attribute" or "module:Class.attribute" -> what makes its replacement from the original.
Hooks = Mapping[str, Callable[[Any], Any]]
_INHERITED = object()


def place_of(name: str) -> tuple[Any, str]:
    module, _, path = name.partition(":")
    owner, _, attribute = path.rpartition(".")
    return getattr(sys.modules.get(module), owner, None) if owner else sys.modules.get(module), attribute


def require_hooks(title: str, library: ModuleType, supported: Collection[str], names: Collection[str]) -> None:
    """Refuse a version that lacks one of those places, and warn of any other that is not `supported`."""
    version = library.__version__
    if missing := [name for name in names if not hasattr(*place_of(name))]:
        raise RuntimeError(
            f"{title} {version} lacks the hooks {', '.join(missing)}; use {title} {' or '.join(supported)}"
        )
    if version.partition("+")[0] not in supported:
        warnings.warn(
            f"{title} {version} has the bridge's hooks, but only {' and '.join(supported)} are tested", stacklevel=3
        )


class Patches:
    def __init__(self) -> None:
        self.originals: list[tuple[Any, str, Any]] = []

    def _replace(self, owner: Any, attribute: str, value: Any) -> None:
        self.originals.append((owner, attribute, vars(owner).get(attribute, _INHERITED)))
        setattr(owner, attribute, value)

    def in_place(self, hooks: Hooks) -> None:
        for name, hook in hooks.items():
            self._replace(*place_of(name), hook(getattr(*place_of(name))))

    def throughout(self, package: str, hooks: Hooks) -> None:
        """For functions that the package's modules import by name, so that each has a reference of its own."""
        found = {name: getattr(*place_of(name)) for name in hooks}
        replacements = {id(original): hooks[name](original) for name, original in found.items()}
        for module in [x for name, x in sys.modules.items() if f"{name}.".startswith(f"{package}.")]:
            for attribute, value in list(vars(module).items()):
                if id(value) in replacements:
                    self._replace(module, attribute, replacements[id(value)])

    def undo(self) -> None:
        while self.originals:
            owner, attribute, original = self.originals.pop()
            if original is _INHERITED:
                delattr(owner, attribute)
            else:
                setattr(owner, attribute, original)
