"""Keep a run's folder from running code of its own.

A run's folder may come from anyone, and opening it imports the classes that its config names. These checks allow only
classes that the user has installed or written.
"""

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
from trainer.config.typed import import_target


def _modules_to_run(module: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the name and the paths of each module that importing `module` would run, its packages first.

    Nothing is imported. Modules that this process has already imported are left out, since they do not run again.
    """
    parts = module.split(".")
    package_folders: Any = []
    for depth, part in enumerate(parts, 1):
        name = ".".join(parts[:depth])
        if name in sys.modules:
            package_folders = getattr(sys.modules[name], "__path__", [])
            continue
        if depth == 1:
            spec = importlib.util.find_spec(name)
        else:  # `importlib.util.find_spec` would import the module's package
            spec = PathFinder.find_spec(part, list(package_folders))
        if spec is None:
            return
        package_folders = list(spec.submodule_search_locations or ())
        files = [spec.origin] if spec.origin else []
        yield name, package_folders + files


def _lies_in(path: str, folder: Path) -> bool:
    """Return whether `path` is in `folder`, or is reached through it: a link in the folder may lead out of it."""
    absolute = Path(path).absolute()
    return any(step.resolve().is_relative_to(folder.resolve()) for step in (absolute, *absolute.parents))


def require_importable(target: object, key: str, folder: Path) -> None:
    """Refuse a class path from a run's folder if importing it could run code that the user did not choose.

    Args:
        target: The stored `_target_`, such as "my_models.Mine".
        key: The name of its section, "model" or "dataset", for the message.
        folder: The folder of the run or sweep that names the class.

    Raises:
        InputError: If the import would run a module from inside `folder`, a package's `__main__`, or a module of
            Python's standard library. A module that this process has already imported is always allowed.
    """
    module = str(target).rpartition(".")[0]
    if not all(module.split(".")):
        return  # such a name cannot be imported, which is reported where the class is needed
    for name, paths in _modules_to_run(module):
        if any(_lies_in(path, folder) for path in paths):
            reason = "lies inside that folder. If you trust it, move it out of there, or import it yourself first"
        elif name.rpartition(".")[2] == "__main__":
            reason = "would start a program"
        elif name in sys.stdlib_module_names:
            reason = "is a part of Python, not a model or a source"
        else:
            continue
        raise InputError(f"{folder} names {key}._target_={target}, but the module {name} {reason}")


def _is_users_code(file: str) -> bool:
    """Return whether a source file belongs neither to Python nor to an installed package."""
    install_folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    if any(Path(file).is_relative_to(folder) for folder in install_folders):
        return False
    return "site-packages" not in file and not file.startswith("<frozen")


def require_source(dataset: Mapping[str, Any]) -> None:
    """Raise InputError unless the `_target_` of a stored `dataset` section is a data source, and so is safe to build.

    A source has a method `load`. Many unrelated installed classes have one too, so in an installed class its first
    parameter must have "request" in its name or annotation.
    """
    load = getattr(import_target(dataset, "dataset"), "load", None)
    if inspect.isfunction(load):
        first_after_self = list(inspect.signature(load).parameters.values())[1:2]
        if _is_users_code(load.__code__.co_filename) or "request" in str(first_after_self).lower():
            return
    raise InputError(f"dataset._target_={dataset['_target_']} is no source: it needs a method load(request)")
