"""PyG's `RGCNConv` on cached graphs. PyG's own `forward` masks the edges anew for each type, on every call.

The layer takes one of two ways. PyG's is an SpMM and a matrix product for each edge type, over all nodes. If most nodes
lack most types, those products are mostly of zeros, and `relational_aggregate` multiplies only the other rows.
"""

from __future__ import annotations

from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch_geometric.nn import MessagePassing, RGCNConv

from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.autocast import is_autocasting
from ops_ascend.operators.relational import TILE_MULTIPLE, TypedEdges, relational_aggregate
from ops_ascend.pyg_bridge.arithmetic import reduce_like_pyg
from ops_ascend.pyg_bridge.graphs import cache_for, cached, edge_index_graph
from ops_ascend.pyg_bridge.handing_back import try_before_pyg
from ops_ascend.pyg_bridge.standard_steps import function_of, fusable_reducer, is_pyg_propagate
from ops_ascend.pyg_bridge.tensors import is_float_tensor, is_id_tensor

MIN_ROW_SAVING = 2  # on a CPU, `relational_aggregate` pays for its copies if it multiplies this many times fewer rows


class _Relations:
    """A graph's edges, arranged by their types for one of the two ways.

    Args:
        g: The graph.
        edge_type: (num_edges,) each edge's type on the CPU, in [0, num_types).
        num_types: The number of edge types.

    Attributes:
        largest: The number of edges of the most frequent type.
        graphs: For PyG's way, the graph of each type. Otherwise it is empty.
        typed_edges: For the other way, the argument of `relational_aggregate`.
        group_sizes: For the other way, (num_edges,) how many edges have the same type and destination as each edge.
    """

    def __init__(self, g: Graph, edge_type: Tensor, num_types: int) -> None:
        src, dst = g.to("cpu").edges()
        edges_per_type = edge_type.bincount(minlength=num_types)
        self.largest = int(edges_per_type.max())
        _, groups, group_sizes = (edge_type.long() * g.num_dst + dst).unique(return_inverse=True, return_counts=True)
        tiled_rows = len(group_sizes) + TILE_MULTIPLE * num_types  # each type's last tile is padded
        self.graphs: list[Graph] = []
        # An NPU always takes the other way, whose number of launches does not grow with the types.
        if g.device.type == "cpu" and num_types * g.num_dst < MIN_ROW_SAVING * tiled_rows:
            edges_by_type = edge_type.argsort(stable=True).split(edges_per_type.tolist())
            self.graphs = [Graph(src[edges], dst[edges], g.num_src, g.num_dst) for edges in edges_by_type]
        else:
            self.typed_edges = TypedEdges(g, edge_type, num_types)
            self.group_sizes = group_sizes[groups].float().to(g.device)


def _relations(edge_index: Tensor, edge_type: Tensor, num_src: int, num_dst: int, num_types: int) -> _Relations | None:
    """Return the cached `_Relations` of these edges, or None if a node or a type is out of range."""
    # The result depends on two tensors, but is cached with one. This token is a new object once the other changes.
    edge_type_token = cached(edge_type, "token", object)
    cache = cache_for(edge_index)
    key = ("relations", num_src, num_dst, num_types)
    cached_token, relations = cache.get(key, (None, None))
    if cached_token is not edge_type_token:
        g = edge_index_graph(edge_index, False, num_src, num_dst)
        with cacheable_tensors():
            types = edge_type.cpu()
            if g is None or types.min() < 0 or types.max() >= num_types:
                return None
            relations = _Relations(g, types, num_types)
        cache[key] = (edge_type_token, relations)
    return relations


def _sum_type_by_type(relations: _Relations, reduce: str, x: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """Add each type's reduced messages times its weight to `out`, with the operators and the rounding of PyG."""
    for g, type_weight in zip(relations.graphs, weight, strict=True):
        h = reduce_like_pyg(g, reduce, x, None)
        if type_weight.dim() == 2:
            out = out + h @ type_weight
        else:  # (blocks, block_in, block_out)
            blocks = h.view(len(h), *type_weight.shape[:2])
            out = out + torch.einsum("nbi,bio->nbo", blocks, type_weight).flatten(1)
    return out


def _sum_all_types(relations: _Relations, reduce: str, x: Tensor, weight: Tensor, out: Tensor) -> Tensor:
    """Add what `_sum_type_by_type` does to `out`, with `relational_aggregate`."""
    norm = None
    if reduce == "mean":
        norm = (1 / relations.group_sizes.to(torch.promote_types(x.dtype, torch.float32))).to(x.dtype)
    if weight.dim() == 3:
        return out + relational_aggregate(relations.typed_edges, x, weight, norm)
    blocks = zip(x.chunk(weight.shape[1], dim=1), weight.unbind(1), strict=True)
    parts = [relational_aggregate(relations.typed_edges, block, block_weight, norm) for block, block_weight in blocks]
    return out + torch.cat(parts, dim=1)


def _has_standard_steps(layer: Any) -> bool:
    """Return whether the layer keeps RGCNConv's own `propagate`, `message`, `update` and direction of flow."""
    return (
        is_pyg_propagate(function_of(layer.propagate))
        and function_of(layer.message) is RGCNConv.message
        and function_of(layer.update) is MessagePassing.update
        and layer.flow == "source_to_target"
    )


def _are_features(layer: Any, x: Any, device: torch.device) -> bool:
    """Return whether `x` is a matrix of floats on `device` that can be multiplied by the layer's weights."""
    if not is_float_tensor(x) or x.dim() != 2 or x.device != device:
        return False
    return x.dtype == layer.weight.dtype or is_autocasting(device.type)


def _forward(_original: Any, self: Any, x: Any, edge_index: Any, edge_type: Any) -> Tensor | None:
    """Compute `RGCNConv.forward` for a sum or a mean of features, or return None to leave the call to PyG."""
    reduce = fusable_reducer(self, edge_index)
    if reduce not in ("sum", "mean") or not _has_standard_steps(self):
        return None
    x_src, x_dst = x[:2] if isinstance(x, tuple) else (x, x)
    device = edge_index.device
    if not _are_features(self, x_src, device) or not _are_features(self, x_dst, device):
        return None
    if not is_id_tensor(edge_type, 1) or len(edge_type) != edge_index.shape[1] or x_src.shape[1] != self.in_channels_l:
        return None
    relations = _relations(edge_index, edge_type, len(x_src), len(x_dst), self.num_relations)
    if relations is None:
        return None

    weight = self.weight
    if self.num_bases is not None:
        weight = (self.comp @ weight.flatten(1)).view(self.num_relations, *weight.shape[1:])
    if self.num_blocks is None and torch_geometric.backend.use_segment_matmul is None:
        # PyG's `forward` creates this attribute, and TorchScript refuses a layer that lacks it.
        self._use_segment_matmul_heuristic_output = torch_geometric.backend.use_segment_matmul_heuristic(
            self.num_relations, relations.largest, *weight.shape[1:]
        )
    out = torch.zeros(len(x_dst), self.out_channels, device=device)
    add_messages = _sum_type_by_type if relations.graphs else _sum_all_types
    out = add_messages(relations, reduce, x_src, weight, out)
    if self.root is not None:
        out = out + x_dst @ self.root
    if self.bias is not None:
        out = out + self.bias
    return out


HOOKS = {"torch_geometric.nn:RGCNConv.forward": try_before_pyg(_forward)}
