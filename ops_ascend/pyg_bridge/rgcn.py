"""PyG's `RGCNConv` on `relational_aggregate`. PyG's own `forward` masks the edges anew for each type, on every call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, RGCNConv

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.operators.relational import TypedEdges, relational_aggregate
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.pyg_bridge.graphs import cache_for, cached, edge_index_graph
from ops_ascend.pyg_bridge.layers import function_of, fusable_reducer
from ops_ascend.pyg_bridge.tensors import is_float_tensor, is_id_tensor


def _has_standard_steps(layer: Any) -> bool:
    """Return whether the layer keeps RGCNConv's own `message`, `update` and direction of flow."""
    return (
        function_of(layer.message) is RGCNConv.message
        and function_of(layer.update) is MessagePassing.update
        and layer.flow == "source_to_target"
    )


def _has_unknown_types(edge_type: Tensor, num_types: int) -> bool:
    """Return whether an edge's type is outside [0, num_types). The answer is cached, since it waits for the device."""

    def check() -> bool:
        return bool(((edge_type < 0) | (edge_type >= num_types)).any())

    return cached(edge_type, ("has unknown types", num_types), check)


def _full_weight(layer: Any) -> Tensor:
    """Return the layer's (num_relations, in_channels, out_channels) matrices, expanding its bases or blocks."""
    weight: Tensor = layer.weight
    if layer.num_bases is not None:
        return torch.tensordot(layer.comp, weight, 1)
    if layer.num_blocks is not None:
        # `weight` is (relations, blocks, block_in, block_out). Spread it to (relations, blocks, block_in, blocks,
        # block_out) with zeros off the diagonal, then merge the input axes and the output axes.
        diagonal = torch.eye(layer.num_blocks, dtype=weight.dtype).to(weight.device)[:, None, :, None]
        return (weight.unsqueeze(3) * diagonal).flatten(3).flatten(1, 2)
    return weight


def _typed_edges(
    edge_index: Tensor, edge_type: Tensor, num_src: int, num_dst: int, num_types: int, dtype: torch.dtype
) -> tuple[TypedEdges, Tensor]:
    """Return the cached `TypedEdges`, and each edge's weight in the mean over its destination's edges of its type."""
    g = edge_index_graph(edge_index, False, num_src, num_dst)
    # The result depends on two tensors, but is cached with one. This token is a new object once the other changes.
    edge_type_token = cached(edge_type, "token", object)
    cache = cache_for(edge_index)
    key = ("typed edges", num_src, num_dst, num_types, dtype)
    cached_token, edges, mean_weights = cache.get(key, (None, None, None))
    if cached_token is not edge_type_token:
        with cacheable_tensors():
            type_and_dst = edge_type.cpu().long() * num_dst + edge_index[1].cpu()
            _, groups, group_sizes = type_and_dst.unique(sorted=False, return_inverse=True, return_counts=True)
            edges = TypedEdges(g, edge_type, num_types)
            mean_weights = (1 / group_sizes.double()[groups]).to(dtype).to(g.device)
        cache[key] = (edge_type_token, edges, mean_weights)
    return edges, mean_weights


def _wrap_forward(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make `RGCNConv.forward` use `relational_aggregate` for a sum or a mean of features. Other calls go to PyG."""

    @exclude_from_compile
    @functools.wraps(original)
    def forward(self: Any, x: Any, edge_index: Any, edge_type: Any = None) -> Tensor:
        x_src, x_dst = x if isinstance(x, tuple) else (x, x)
        reduce = fusable_reducer(self, edge_index)
        is_supported = (
            reduce in ("sum", "mean")
            and _has_standard_steps(self)
            and is_float_tensor(x_src)
            and is_float_tensor(x_dst)
            and is_id_tensor(edge_type, 1)
            and not _has_unknown_types(edge_type, self.num_relations)
        )
        if not is_supported:
            return original(self, x, edge_index, edge_type)

        weight = _full_weight(self)
        edges, mean_weights = _typed_edges(
            edge_index, edge_type, len(x_src), len(x_dst), self.num_relations, weight.dtype
        )
        norm = mean_weights if reduce == "mean" else None
        out = relational_aggregate(edges, x_src, weight, norm).to(weight.dtype)
        if self.root is not None:
            out = out + x_dst @ self.root
        if self.bias is not None:
            out = out + self.bias
        return out

    return forward


HOOKS: dict[str, Callable[[Any], Any]] = {"torch_geometric.nn:RGCNConv.forward": _wrap_forward}
