"""PyG's `scatter` and `softmax` on our operators. Its pooling calls them, and so does any layer that is not fused."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.graph.graph import Graph
from ops_ascend.operators.autocast import widest_dtype
from ops_ascend.operators.softmax import edge_softmax
from ops_ascend.operators.spmm import gspmm, zero_empty_rows
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.pyg_bridge.graphs import grouping_graph
from ops_ascend.pyg_bridge.tensors import is_float_tensor, is_id_tensor

# PyG's names for a reduction, and those of `gspmm`.
REDUCERS = {"sum": "sum", "add": "sum", "mean": "mean", "max": "max", "amax": "max", "min": "min", "amin": "min"}


def reduce_like_pyg(g: Graph, reduce: str, nodes: Tensor | None, edges: Tensor | None) -> Tensor:
    """Reduce nodes[u] * edges[e] over the edges e: u -> v into each node v, with PyG's conventions.

    The result has the wider of the operands' dtypes, even under autocast. A node with no in-edges gets 0.

    Args:
        g: The graph.
        reduce: "sum", "mean", "max" or "min".
        nodes: (num_src, ...) node features, or None to reduce `edges` alone.
        edges: (num_edges, ...) edge features, or None to reduce `nodes` alone.

    Returns:
        (num_dst, ...) the reduced features.
    """
    if nodes is None:
        op = "copy_rhs"
    elif edges is None:
        op = "copy_lhs"
    else:
        op = "mul"
    dtype = widest_dtype(*(x for x in (nodes, edges) if x is not None))
    with torch.autocast(g.device.type, enabled=False):
        nodes = None if nodes is None else nodes.to(dtype)
        edges = None if edges is None else edges.to(dtype)
        out = gspmm(g, op, reduce, nodes, edges)
    if reduce in ("max", "min"):
        return zero_empty_rows(g, out)
    return out


def _is_supported(src: Any, index: Any, dim: int) -> bool:
    """Return whether the bridge can group `src` by `index` along `dim`. Other calls, mistaken ones too, go to PyG."""
    if not is_float_tensor(src) or not is_id_tensor(index, 1) or not -src.dim() <= dim < src.dim():
        return False
    return bool(len(index) > 0 and src.shape[dim] == len(index) and src.device == index.device)


def _wrap_scatter(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @exclude_from_compile
    @functools.wraps(original)
    def scatter(src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum") -> Tensor:
        if reduce not in REDUCERS or not _is_supported(src, index, dim):
            return original(src, index, dim, dim_size, reduce)
        g = grouping_graph(index, None if dim_size is None else int(dim_size))
        out = reduce_like_pyg(g, REDUCERS[reduce], None, src.movedim(dim, 0))
        return out.movedim(0, dim).contiguous()

    return scatter


def _wrap_softmax(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @exclude_from_compile
    @functools.wraps(original)
    def softmax(src: Tensor, index: Any = None, ptr: Any = None, num_nodes: int | None = None, dim: int = 0) -> Tensor:
        if not _is_supported(src, index, dim):
            return original(src, index, ptr, num_nodes, dim)
        g = grouping_graph(index, None if num_nodes is None else int(num_nodes))
        with torch.autocast("cpu", enabled=False):  # on a CPU, PyG's softmax keeps its input's dtype under autocast
            return edge_softmax(g, src.movedim(dim, 0)).movedim(0, dim).contiguous()

    return softmax


HOOKS = {"torch_geometric.utils:scatter": _wrap_scatter, "torch_geometric.utils:softmax": _wrap_softmax}
