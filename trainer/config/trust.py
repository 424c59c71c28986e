"""A run folder may come from anyone. The classes that it names are imported, so they must be the user's own choice."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from gnn_ascend.errors import InputError
from trainer.config.typed import target_of


def _specs(module: str) -> Iterator[tuple[str, list[str]]]:
    """Each module that importing this one would run, with where it lies. Nothing is imported."""
    places: Any = None
    for depth, part in enumerate(parts := module.split("."), 1):
        if (name := ".".join(parts[:depth])) in sys.modules:
            places = getattr(sys.modules[name], "__path__", [])
            continue
        spec = PathFinder.find_spec(part, list(places)) if depth > 1 else importlib.util.find_spec(name)
        if spec is None:
            return
        places = [*(spec.submodule_search_locations or ())]
        yield name, [*places, *filter(None, [spec.origin])]


def _lies_in(place: str, folder: Path) -> bool:
    """By its own name or by where it leads, since a folder can hold links."""
    path = Path(place).absolute()
    return any(x.resolve().is_relative_to(folder.resolve()) for x in (path, *path.parents))


def require_importable(target: object, key: str, folder: Path) -> None:
    """For a `_target_` that is stored in that folder. A module that this process has already imported runs no more."""
    module = str(target).rpartition(".")[0]
    if not all(module.split(".")):
        return  # nothing can be imported by that name, which is said where it is needed
    for name, places in _specs(module):
        if any(_lies_in(place, folder) for place in places):
            problem = "lies inside that folder. If you trust it, move it out of there, or import it yourself first"
        elif name.rpartition(".")[2] == "__main__":
            problem = "would start a program"
        elif name in sys.stdlib_module_names:
            problem = "is a part of Python, not a model or a source"
        else:
            continue
        raise InputError(f"{folder} names {key}._target_={target}, but the module {name} {problem}")


def require_source(dataset: Mapping[str, Any]) -> None:
    """Before a stored one is built. Many installed classes have some `load`, so it must be one that takes a request."""
    load = getattr(target_of(dataset, "dataset"), "load", None)
    if inspect.isfunction(load):
        installed = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
        file, arguments = load.__code__.co_filename, list(inspect.signature(load).parameters.values())[1:2]
        own = not any(Path(file).is_relative_to(place) for place in installed) and "site-packages" not in file
        if (own and not file.startswith("<frozen")) or "request" in str(arguments).lower():
            return
    raise InputError(f"dataset._target_={dataset['_target_']} is no source: it needs a method load(request)")
