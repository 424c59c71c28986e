"""Reversible replacement of another library's functions (monkey-patching), for the DGL and PyG bridges.

A *target* names what to replace, as "module:attribute" or "module:Class.attribute". A *hook* is a function that takes
the target's original value and returns its replacement.
"""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

Hooks = Mapping[str, Callable[[Any], Any]]  # target -> hook
_INHERITED = object()  # recorded as the original of an attribute that a class only inherits


def resolve_target(target: str) -> tuple[Any, str]:
    """Find the module or class that owns the attribute to be monkey-patched. Nothing is imported.

    Args:
        target: The attribute's full name, as "module:attribute" or "module:Class.attribute".

    Returns:
        The module or class, and the attribute's name in it. The first is None if the module is not loaded or lacks
        the class.
    """
    module_name, _, path = target.partition(":")
    class_name, _, attribute = path.rpartition(".")
    owner = sys.modules.get(module_name)
    if class_name:
        return getattr(owner, class_name, None), attribute
    return owner, attribute


def require_targets(title: str, library: ModuleType, supported: Collection[str], targets: Collection[str]) -> None:
    """Raise RuntimeError if a library lacks an attribute that is to be patched, and warn if its version is untested.

    Args:
        title: The library's name in messages, such as "DGL".
        library: Its top-level module.
        supported: The versions that are tested.
        targets: The attributes that must exist, each as "module:attribute" or "module:Class.attribute". Their modules
            must be imported already.
    """
    version = library.__version__
    missing = [target for target in targets if not hasattr(*resolve_target(target))]
    if missing:
        raise RuntimeError(
            f"{title} {version} lacks the hooks {', '.join(missing)}; use {title} {' or '.join(supported)}"
        )
    if version.partition("+")[0] not in supported:
        warnings.warn(
            f"{title} {version} has the bridge's hooks, but only {' and '.join(supported)} are tested", stacklevel=3
        )


def copy_function(function: Any) -> Any:
    """Return a new function that does the same as `function`, with the same name, signature and attributes.

    It has a code object of its own. `torch.compile` keeps its graphs by code object, and only a few for each.
    """
    copy = FunctionType(
        function.__code__.replace(), function.__globals__, None, function.__defaults__, function.__closure__
    )
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__", "__kwdefaults__"):
        setattr(copy, attribute, getattr(function, attribute))
    vars(copy).update(vars(function))
    return copy


def _replacement_name(function: Any) -> str:
    """Return the name under which a redirected function finds its replacement among its module's globals."""
    return f"_ops_ascend_replacement_{id(function)}"


def is_redirected(function: Any) -> bool:
    """Return whether calls of `function` go to a replacement, as `Patches.redirect` arranges."""
    return _replacement_name(function) in function.__globals__


def _forwarding_code(function: Any) -> CodeType:
    """Compile a body for `function` that passes all its arguments to its replacement.

    It has the function's own parameters, and not `*args`, since `torch.compile` remembers them for each function.
    """
    signature = inspect.signature(function, follow_wrapped=False)
    parameters = [p.replace(default=p.empty, annotation=p.empty) for p in signature.parameters.values()]
    arguments = [f"{p.name}={p.name}" if p.kind == p.KEYWORD_ONLY else str(p) for p in parameters]
    source = f"lambda {str(inspect.Signature(parameters))[1:-1]}: {_replacement_name(function)}({', '.join(arguments)})"
    code: CodeType = eval(source, {}).__code__
    # A traceback then shows the line on which the function is defined.
    old = function.__code__
    return code.replace(co_name=old.co_name, co_filename=old.co_filename, co_firstlineno=old.co_firstlineno)


class _Globals:
    """An object whose attributes are a function's global variables, even if its module is not in `sys.modules`."""

    def __init__(self, function: Any) -> None:
        self.__dict__ = function.__globals__


class Patches:
    """A reversible set of monkey-patches to another library. It starts empty.

    Its methods replace attributes or the code of functions, and record the originals, which `undo` restores.
    """

    def __init__(self) -> None:
        self._originals: list[tuple[Any, str, Any]] = []  # owner, attribute and original value, oldest first

    @property
    def active(self) -> bool:
        """Whether anything is replaced at present."""
        return bool(self._originals)

    def _replace(self, owner: Any, attribute: str, value: Any) -> None:
        if isinstance(owner, FunctionType):  # its code is not in its `vars`
            original = getattr(owner, attribute, _INHERITED)
        else:
            original = vars(owner).get(attribute, _INHERITED)
        self._originals.append((owner, attribute, original))
        setattr(owner, attribute, value)

    def replace_attributes(self, hooks: Hooks) -> None:
        """Monkey-patch attributes, each only in the module or class that its name gives. `undo` restores them.

        Args:
            hooks: Maps each name, "module:attribute" or "module:Class.attribute", to a function that takes the
                attribute's original value and returns its replacement.
        """
        for target, hook in hooks.items():
            owner, attribute = resolve_target(target)
            self._replace(owner, attribute, hook(getattr(owner, attribute)))

    def replace_throughout(self, package: str, hooks: Hooks) -> None:
        """Monkey-patch functions in every loaded module of a package that refers to them. `undo` restores them.

        This is for functions that the package's modules import by name, so that each has a reference of its own.

        Args:
            package: The name of the package, such as "dgl".
            hooks: Maps each name, "module:attribute" or "module:Class.attribute", to a function that takes the
                attribute's original value and returns its replacement.
        """
        replacements = {}  # by the original's id, since a module's other values may not be hashable
        for target, hook in hooks.items():
            original = getattr(*resolve_target(target))
            replacements[id(original)] = hook(original)
        modules = [module for name, module in sys.modules.items() if name == package or name.startswith(f"{package}.")]
        for module in modules:
            for attribute, value in list(vars(module).items()):
                if id(value) in replacements:
                    self._replace(module, attribute, replacements[id(value)])

    def redirect(self, function: Any, hook: Callable[[Any], Any]) -> None:
        """Make every call of a function run a replacement, by exchanging the function's code. `undo` restores it.

        The function stays the same object. So the patch reaches callers that have imported it by name, pickle still
        finds it, and TorchScript, which reads source and not code, compiles the original.

        Args:
            function: A Python function that has no closure.
            hook: Takes a copy of the function as it is now, and returns the replacement. That is called with every
                argument, by position where the function allows it.
        """
        original = copy_function(function)
        self._replace(_Globals(function), _replacement_name(function), hook(original))
        self._replace(function, "__code__", _forwarding_code(function))
        self._replace(function, "__wrapped__", original)  # where `inspect` looks for the source

    def redirect_functions(self, hooks: Hooks) -> None:
        """Apply `redirect` to each function that `hooks` names, as "module:function" or "module:Class.method"."""
        for target, hook in hooks.items():
            self.redirect(getattr(*resolve_target(target)), hook)

    def undo(self) -> None:
        """Restore every attribute that this object has monkey-patched, newest first, and forget the patches."""
        while self._originals:
            owner, attribute, original = self._originals.pop()
            if original is _INHERITED:
                delattr(owner, attribute)
            else:
                setattr(owner, attribute, original)
