"""PyG's `scatter` and `softmax`, which its pooling and any layer's aggregation call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.checks import FLOAT_DTYPES
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.autocast import widest_dtype
from ops_ascend.operators.softmax import edge_softmax
from ops_ascend.operators.spmm import gspmm, zero_empty_rows
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.pyg_bridge.graphs import are_ids, groups_of, is_plain

REDUCERS = {"sum": "sum", "add": "sum", "mean": "mean", "max": "max", "amax": "max", "min": "min", "amin": "min"}


def are_floats(x: Any) -> bool:
    return is_plain(x) and x.dtype in FLOAT_DTYPES and x.dim() > 0


def reduced(g: Graph, reduce: str, nodes: Tensor | None, edges: Tensor | None) -> Tensor:
    """In the type that PyG's own products and sums give. A node with no edge gets 0."""
    op = "copy_rhs" if nodes is None else "copy_lhs" if edges is None else "mul"
    dtype = widest_dtype(*(x for x in (nodes, edges) if x is not None))
    with torch.autocast(g.device.type, enabled=False):
        out = gspmm(g, op, reduce, *(None if x is None else x.to(dtype) for x in (nodes, edges)))
    return zero_empty_rows(g, out) if reduce in ("max", "min") else out


def _suits(src: Any, index: Any, dim: int) -> bool:
    """Anything else, mistakes too, is PyG's to handle."""
    if not (are_floats(src) and are_ids(index, 1) and -src.dim() <= dim < src.dim()):
        return False
    return bool(src.shape[dim] == len(index) > 0 and src.device == index.device)


def _scatter(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @exclude_from_compile
    @functools.wraps(original)
    def scatter(src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum") -> Tensor:
        if reduce not in REDUCERS or not _suits(src, index, dim):
            return original(src, index, dim, dim_size, reduce)
        g = groups_of(index, None if dim_size is None else int(dim_size))
        return reduced(g, REDUCERS[reduce], None, src.movedim(dim, 0)).movedim(0, dim).contiguous()

    return scatter


def _softmax(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @exclude_from_compile
    @functools.wraps(original)
    def softmax(src: Tensor, index: Any = None, ptr: Any = None, num_nodes: int | None = None, dim: int = 0) -> Tensor:
        if not _suits(src, index, dim):
            return original(src, index, ptr, num_nodes, dim)
        g = groups_of(index, None if num_nodes is None else int(num_nodes))
        with torch.autocast("cpu", enabled=False):  # where PyG's keeps its input's type
            return edge_softmax(g, src.movedim(dim, 0)).movedim(0, dim).contiguous()

    return softmax


HOOKS = {"torch_geometric.utils:scatter": _scatter, "torch_geometric.utils:softmax": _softmax}
