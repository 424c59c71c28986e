"""A bridge that runs PyTorch Geometric's layers and loaders on these kernels. Call `enable()`.

It has one rule: a call gives the same result as in stock PyG, or else it runs PyG's own code.
"""

from __future__ import annotations

import importlib

from ops_ascend.runtime.patches import Patches, require_targets

__all__ = ["disable", "enable"]
SUPPORTED_VERSIONS = ("2.7.0", "2.8.1")
_patches = Patches()


def enable() -> None:
    """Make PyG pass messages with these kernels, on the CPU and on an NPU. A second call does nothing.

    It patches PyG for the whole process, including layers that exist and functions that are imported already. Where
    PyG's optional libraries are missing, it also supplies neighbour sampling, `knn_graph` and `radius_graph`. On a
    version of PyG that is not tested, it warns.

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
    from ops_ascend.pyg_bridge import features, layers, proximity, reductions, rgcn, sampler, self_loops

    function_hooks = {
        **reductions.HOOKS,
        **rgcn.HOOKS,
        **self_loops.HOOKS,
        **features.HOOKS,
        **sampler.collect_hooks(),
        **proximity.collect_hooks(),
    }
    targets = [*function_hooks, *layers.TARGETS]
    require_targets("PyG", pyg, SUPPORTED_VERSIONS, targets)
    _patches.redirect_functions(function_hooks)
    layers.fuse_all_layers(_patches)


def disable() -> None:
    """Undo `enable`, so that PyG uses its own functions again. A second call does nothing."""
    _patches.undo()
