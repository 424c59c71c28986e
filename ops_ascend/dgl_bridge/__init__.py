"""Run unchanged DGL programs on these kernels: call `enable()`, and `g.to("npu")` works too."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Callable
from typing import Any

from ops_ascend.runtime.dgl_import import import_dgl

__all__ = ["disable", "enable"]
SUPPORTED = ("1.1.3", "2.1.0")
_originals: list[tuple[Any, str, Any]] = []


def enable() -> None:
    """Take over DGL's message passing, in modules that are already imported too. A second call does nothing."""
    if _originals:
        return
    dgl = import_dgl()
    importlib.import_module("dgl.nn.pytorch")
    from ops_ascend.dgl_bridge import conversions, kernels, npu_graphs

    hooks = (
        {name: _instead(function) for name, function in kernels.HOOKS.items()} | conversions.HOOKS | npu_graphs.HOOKS
    )
    places = {name: _place(name) for name in hooks}
    if missing := [name for name, (owner, attribute) in places.items() if not hasattr(owner, attribute)]:
        raise RuntimeError(
            f"DGL {dgl.__version__} lacks the hooks {', '.join(missing)}; use DGL {' or '.join(SUPPORTED)}"
        )
    if dgl.__version__.partition("+")[0] not in SUPPORTED:
        warnings.warn(f"DGL {dgl.__version__} has the bridge's hooks, but only {SUPPORTED} are tested", stacklevel=2)
    for name, (owner, attribute) in places.items():
        _replace(owner, attribute, hooks[name](getattr(owner, attribute)))
    # DGL's modules import these functions by name, so each module's own reference is replaced.
    wrapped = {name: (getattr(dgl, name), npu_graphs.on_host(getattr(dgl, name))) for name in npu_graphs.TRANSFORMS}
    for module in [module for name, module in sys.modules.items() if name.partition(".")[0] == "dgl"]:
        for name, (original, replacement) in wrapped.items():
            if vars(module).get(name) is original:
                _replace(module, name, replacement)


def disable() -> None:
    """Give DGL its own kernels back. A second call does nothing."""
    while _originals:
        setattr(*_originals.pop())


def _instead(function: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda original: function


def _place(name: str) -> tuple[Any, str]:
    """The owner and the attribute that "module:attribute" or "module:Class.attribute" names."""
    module, _, path = name.partition(":")
    owner, _, attribute = path.rpartition(".")
    return getattr(sys.modules.get(module), owner, None) if owner else sys.modules.get(module), attribute


def _replace(owner: Any, attribute: str, value: Any) -> None:
    _originals.append((owner, attribute, getattr(owner, attribute)))
    setattr(owner, attribute, value)
