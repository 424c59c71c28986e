"""Run unchanged DGL programs on these kernels: call `enable()`, and `g.to("npu")` works too."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from ops_ascend.runtime.dgl_import import import_dgl
from ops_ascend.runtime.patches import Hooks, Patches, require_targets

__all__ = ["disable", "enable"]
SUPPORTED = ("1.1.3", "2.1.0")
_patches = Patches()


def hooks() -> tuple[Hooks, Hooks]:
    """Those that replace one attribute, and those that replace a function in all of DGL's modules."""
    for module in ("dgl.nn.pytorch", "dgl.geometry", "dgl.dataloading", "dgl.data"):
        importlib.import_module(module)
    from ops_ascend.dgl_bridge import conversions, kernels, loading, npu_graphs, on_the_host

    def instead(function: Callable[..., Any]) -> Callable[[Any], Any]:
        return lambda original: function

    single = {name: instead(function) for name, function in kernels.HOOKS.items()}
    return single | conversions.HOOKS | npu_graphs.HOOKS | loading.HOOKS, on_the_host.hooks()


def enable() -> None:
    """Take over DGL's message passing, in modules that are already imported too. A second call does nothing."""
    if _patches.active:
        return
    dgl = import_dgl()
    single, everywhere = hooks()
    require_targets("DGL", dgl, SUPPORTED, [*single, *everywhere])
    _patches.replace_attributes(single)
    _patches.replace_throughout("dgl", everywhere)


def disable() -> None:
    """Give DGL its own kernels back. A second call does nothing."""
    _patches.undo()
