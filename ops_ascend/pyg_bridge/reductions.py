"""PyG's `scatter`, `softmax` and gather on our operators, for its pooling and for the layers that are not fused."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.graph.graph import Graph
from ops_ascend.operators.broadcast import without_base
from ops_ascend.pyg_bridge.arithmetic import gather_like_pyg, reduce_like_pyg, softmax_like_pyg
from ops_ascend.pyg_bridge.graphs import grouping_graph
from ops_ascend.pyg_bridge.handing_back import try_before_pyg
from ops_ascend.pyg_bridge.tensors import is_float_tensor, is_id_tensor

# PyG's names for a reduction, and ours.
REDUCERS = {"sum": "sum", "add": "sum", "mean": "mean", "max": "max", "amax": "max", "min": "min", "amin": "min"}


def _groups(src: Any, index: Any, dim: Any, num_groups: Any) -> Graph | None:
    """Return the graph that groups `src` by `index` along `dim`, or None if the bridge does not take these."""
    if not is_float_tensor(src) or not is_id_tensor(index, 1) or src.device != index.device:
        return None
    if not isinstance(dim, int) or not -src.dim() <= dim < src.dim():
        return None
    if len(index) == 0 or src.shape[dim] != len(index):
        return None
    return grouping_graph(index, num_groups)


def _scatter(_original: Any, src: Any, index: Any, dim: Any, dim_size: Any, reduce: Any) -> Tensor | None:
    """Compute PyG's `scatter`, whose arguments it takes, or return None to leave that to PyG."""
    if not isinstance(reduce, str) or reduce not in REDUCERS:
        return None
    g = _groups(src, index, dim, dim_size)
    if g is None:
        return None
    out = reduce_like_pyg(g, REDUCERS[reduce], None, src.movedim(dim, 0))
    return without_base(out.movedim(0, dim))


def _softmax(_original: Any, src: Any, index: Any, ptr: Any, num_nodes: Any, dim: Any) -> Tensor | None:
    """Compute PyG's `softmax`, whose arguments it takes, or return None to leave that to PyG."""
    if ptr is not None:  # PyG then takes the groups from `ptr`, whatever `index` says
        return None
    # PyG's result keeps the memory layout of `src`, on which a later `view` and the mask of a dropout depend.
    if is_float_tensor(src) and not src.is_contiguous():
        return None
    g = _groups(src, index, dim, num_nodes)
    if g is None:
        return None
    return without_base(softmax_like_pyg(g, src.movedim(dim, 0)).movedim(0, dim))


def _gather(_original: Any, self: Any, src: Any, index: Any) -> Tensor | None:
    """Gather a layer's features for each edge, such as `x_j`, or return None to leave that to PyG.

    The gain is in the gradient, which is a scatter. So features that need none are left to PyG.
    """
    if not is_float_tensor(src) or not src.requires_grad or not torch.is_grad_enabled():
        return None
    dim = self.node_dim
    if not is_id_tensor(index, 1) or len(index) == 0 or src.device != index.device or not -src.dim() <= dim < src.dim():
        return None
    g = grouping_graph(index, src.shape[dim])
    if g is None:
        return None
    return without_base(gather_like_pyg(g, src.movedim(dim, 0)).movedim(0, dim))


HOOKS = {
    "torch_geometric.nn:MessagePassing._index_select_safe": try_before_pyg(_gather),
    "torch_geometric.utils:scatter": try_before_pyg(_scatter),
    "torch_geometric.utils:softmax": try_before_pyg(_softmax),
}
