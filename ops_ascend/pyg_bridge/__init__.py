"""A bridge that runs PyTorch Geometric's layers on these kernels, with a plain `edge_index`. Call `enable()`."""

from __future__ import annotations

import importlib

from ops_ascend.runtime.patches import Patches, require_targets

__all__ = ["disable", "enable"]
SUPPORTED_VERSIONS = ("2.7.0", "2.8.1")
_patches = Patches()


def enable() -> None:
    """Make PyG pass messages with these kernels, on the CPU and on an NPU. A second call does nothing.

    It patches PyG for the whole process, including layers that exist already. On a version of PyG that is not tested,
    it warns.

    Raises:
        ModuleNotFoundError: If PyG is not installed.
        RuntimeError: If this version of PyG lacks a function that the bridge replaces.
    """
    if _patches.active:
        return
    try:
        pyg = importlib.import_module("torch_geometric")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}; install the extra `pyg`", name=error.name) from None
    from ops_ascend.pyg_bridge import layers, reductions, rgcn, self_loops

    method_hooks = {**layers.HOOKS, **rgcn.HOOKS}
    require_targets("PyG", pyg, SUPPORTED_VERSIONS, [*method_hooks, *reductions.HOOKS, *self_loops.HOOKS])
    _patches.replace_attributes(method_hooks)
    _patches.replace_throughout("torch_geometric", reductions.HOOKS)
    _patches.replace_throughout("torch_geometric.nn.conv", self_loops.HOOKS)


def disable() -> None:
    """Undo `enable`, so that PyG uses its own functions again. A second call does nothing."""
    _patches.undo()
