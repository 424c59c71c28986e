"""Run PyTorch Geometric's layers on these kernels, with a plain `edge_index`: call `enable()`."""

from __future__ import annotations

import importlib

from ops_ascend.runtime.patches import Patches, require_targets

__all__ = ["disable", "enable"]
SUPPORTED = ("2.7.0", "2.8.1")
_patches = Patches()


def enable() -> None:
    """Take over PyG's message passing, in layers that exist already too. A second call does nothing."""
    if _patches.active:
        return
    try:
        pyg = importlib.import_module("torch_geometric")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}; install the extra `pyg`", name=error.name) from None
    from ops_ascend.pyg_bridge import graphs, layers, reductions

    require_targets("PyG", pyg, SUPPORTED, [*layers.HOOKS, *reductions.HOOKS, *graphs.HOOKS])
    _patches.replace_attributes(layers.HOOKS)
    _patches.replace_throughout("torch_geometric", reductions.HOOKS)
    _patches.replace_throughout("torch_geometric.nn.conv", graphs.HOOKS)


def disable() -> None:
    """Give PyG its own functions back. A second call does nothing."""
    _patches.undo()
