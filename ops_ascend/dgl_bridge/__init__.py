"""A bridge that runs unchanged DGL programs on these kernels. After `enable()`, `g.to("npu")` works too."""

from __future__ import annotations

import importlib

from ops_ascend.runtime.dgl_import import import_dgl
from ops_ascend.runtime.patches import Hooks, Patches, require_targets

__all__ = ["disable", "enable"]
SUPPORTED_VERSIONS = ("1.1.3", "2.1.0")
_patches = Patches()


def collect_hooks() -> tuple[Hooks, Hooks]:
    """Import the parts of DGL that the bridge patches, and return the hooks that patch them.

    A hook takes one of DGL's functions and returns its replacement.

    Returns:
        Two dicts from a target, written "module:attribute", to its hook. A target in the first dict is replaced only in
        that place. A target in the second is replaced in every module of DGL that has imported it.
    """
    for module in ("dgl.nn.pytorch", "dgl.geometry", "dgl.dataloading", "dgl.data"):
        importlib.import_module(module)
    from ops_ascend.dgl_bridge import conversions, host_calls, kernels, loading, npu_graphs

    attribute_hooks = {**kernels.HOOKS, **conversions.HOOKS, **npu_graphs.HOOKS, **loading.HOOKS}
    return attribute_hooks, host_calls.collect_hooks()


def enable() -> None:
    """Make DGL pass messages with these kernels, and accept "npu" as a device. A second call does nothing.

    It patches DGL for the whole process, including the modules of DGL that are imported already. On a version of DGL
    that is not tested, it warns.

    Raises:
        RuntimeError: If this version of DGL lacks a function that the bridge replaces.
    """
    if _patches.active:
        return
    dgl = import_dgl()
    attribute_hooks, package_hooks = collect_hooks()
    require_targets("DGL", dgl, SUPPORTED_VERSIONS, [*attribute_hooks, *package_hooks])
    _patches.replace_attributes(attribute_hooks)
    _patches.replace_throughout("dgl", package_hooks)


def disable() -> None:
    """Undo `enable`, so that DGL uses its own kernels again. A second call does nothing."""
    _patches.undo()
