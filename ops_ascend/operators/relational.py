"""Message passing with a weight matrix for each edge type (Schlichtkrull et al., R-GCN, ESWC 2018).

A product for each edge would repeat work, and a product for each type would take a launch for each. So the products
are made on *slots*. A slot is a pair of an edge type and a node. Each type chooses the side with fewer distinct nodes:

- With a slot for each source, it copies the source's features in, multiplies, and sums over its edges afterwards.
- With a slot for each destination, it sums over its edges first, multiplies, and copies the result out.

One SpMM fills all slots, one batched product takes them in *tiles* that each hold a single type, and one SpMM sums them
into the destinations.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ops_ascend.checks import as_count, as_features, as_ids, check_id_range
from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.graph.graph import Graph, check_graph, index_dtype
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.spmm import gspmm
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.runtime.transfer import upload

TILES_PER_TYPE = 8  # on average. Only a type's last tile is padded, so padding adds about an eighth to the rows at most
TILE_MULTIPLE = 16  # a tile's number of rows is a multiple of this


class _Stage(NamedTuple):
    """One of the two SpMMs: from the sources into the slots, or from the slots into the destinations.

    Attributes:
        g: The stage's graph.
        edge_ids: (g.num_edges,) for each of its edges, the id of the original edge that it stands for. An edge that
            only copies has the id one past the last.
    """

    g: Graph
    edge_ids: Tensor

    def sum(self, x: Tensor, edge_weights: Tensor | None) -> Tensor:
        """Sum `x` along the stage's edges. `edge_weights` has an entry for each original edge, then a 1 for copies."""
        if edge_weights is None:
            return gspmm(self.g, "copy_lhs", "sum", x)
        return gspmm(self.g, "mul", "sum", x, edge_weights.index_select(0, self.edge_ids).unsqueeze(1))


class TypedEdges:
    """A graph's edges with their types, arranged for `relational_aggregate`.

    The arranging runs on the CPU and sorts the edges, so build this once for a graph and reuse it.

    Args:
        g: The graph, on the device where the features will be.
        types: (num_edges,) each edge's type in edge-id order, an integer in [0, num_types).
        num_types: The number of edge types.
    """

    def __init__(self, g: Graph, types: Any, num_types: int) -> None:
        check_graph(g)
        types = as_ids("types", types).cpu()
        if len(types) != g.num_edges:
            raise ValueError(f"types must have {g.num_edges} entries, one per edge; got {len(types)}")
        self.g = g
        self.num_types = check_id_range("types", types, as_count("num_types", num_types))
        with cacheable_tensors():
            src, dst = g.to("cpu").edges()
            types = types.long()
            self._arrange(src.numpy(), dst.numpy(), types.numpy())

    def _arrange(self, src: np.ndarray, dst: np.ndarray, types: np.ndarray) -> None:
        """Choose the slots and lay them out in tiles. Set `tile_rows`, `tile_types`, `gather` and `scatter`."""
        g = self.g
        # A pair of a type and a node is packed into one key, type * stride + node, so that keys sort by type first.
        stride = max(g.num_src, g.num_dst, 1)

        def distinct_nodes_per_type(nodes: np.ndarray) -> np.ndarray:
            return np.bincount(np.unique(types * stride + nodes) // stride, minlength=self.num_types)

        num_sources = distinct_nodes_per_type(src)
        num_destinations = distinct_nodes_per_type(dst)
        slots_per_type = np.minimum(num_sources, num_destinations)
        type_uses_sources = num_sources < num_destinations
        edge_uses_source = type_uses_sources[types]
        slot_keys, edge_slots = np.unique(types * stride + np.where(edge_uses_source, src, dst), return_inverse=True)
        slot_types, slot_nodes = np.divmod(slot_keys, stride)
        slot_is_source = type_uses_sources[slot_types]

        # Each slot gets a row of the batched product. Each type is padded to a whole number of tiles.
        num_slots = len(slot_keys)
        num_used_types = max(1, int(np.count_nonzero(slots_per_type)))
        self.tile_rows = TILE_MULTIPLE * (1 + num_slots // (TILE_MULTIPLE * TILES_PER_TYPE * num_used_types))
        tiles_per_type = -(-slots_per_type // self.tile_rows)  # rounds up
        padding = tiles_per_type * self.tile_rows - slots_per_type
        padding_before_type = padding.cumsum() - padding
        slot_rows = np.arange(num_slots) + padding_before_type[slot_types]
        num_rows = int(tiles_per_type.sum()) * self.tile_rows
        self.tile_types = upload(torch.from_numpy(np.arange(self.num_types).repeat(tiles_per_type)), g.device)

        # Into the slots: a destination's slot sums its edges, and a source's slot copies the source.
        summed_edges = np.flatnonzero(~edge_uses_source)
        self.gather = self._build_stage(
            src=np.concatenate([src[summed_edges], slot_nodes[slot_is_source]]),
            dst=np.concatenate([slot_rows[edge_slots[summed_edges]], slot_rows[slot_is_source]]),
            summed_edges=summed_edges,
            num_src=g.num_src,
            num_dst=num_rows,
        )
        # Out of the slots: a source's slot is sent along its edges, and a destination's slot is copied there.
        summed_edges = np.flatnonzero(edge_uses_source)
        self.scatter = self._build_stage(
            src=np.concatenate([slot_rows[edge_slots[summed_edges]], slot_rows[~slot_is_source]]),
            dst=np.concatenate([dst[summed_edges], slot_nodes[~slot_is_source]]),
            summed_edges=summed_edges,
            num_src=num_rows,
            num_dst=g.num_dst,
        )

    def _build_stage(
        self, src: np.ndarray, dst: np.ndarray, summed_edges: np.ndarray, num_src: int, num_dst: int
    ) -> _Stage:
        """Build the stage with the edges src[k] -> dst[k]. The first stand for `summed_edges`, and the rest copy."""
        order = dst.argsort(kind="stable")
        dtype = index_dtype(num_src, num_dst, len(dst))
        in_degrees = np.bincount(dst, minlength=num_dst)
        offsets = torch.from_numpy(np.append(0, in_degrees.cumsum())).to(dtype)
        sorted_src = torch.from_numpy(src[order]).to(dtype)
        if self.g._adjacency("dst").short_lived:  # the stages of a sampled block get no work plan either
            graph = Graph._from_offsets(offsets, sorted_src, num_src)
        else:
            graph = Graph.from_offsets(offsets, sorted_src, num_src)
        num_copies = len(dst) - len(summed_edges)
        edge_ids = np.append(summed_edges, np.full(num_copies, self.g.num_edges))[order]
        return _Stage(graph.to(self.g.device), upload(torch.from_numpy(edge_ids), self.g.device))


@exclude_from_compile
@follows_autocast("lower")
def relational_aggregate(edges: TypedEdges, x: Tensor, weight: Tensor, norm: Tensor | None = None) -> Tensor:
    """Sum messages that are transformed by a matrix for each edge type, as an R-GCN layer does.

        out[v] = Σ norm[e] * x[u] @ weight[type of e] over the edges e: u -> v

    It takes two SpMMs and one batched matrix product, however many types there are.

    Args:
        edges: The graph with its edge types.
        x: (num_src, in_features) features of the source nodes.
        weight: (num_types, in_features, out_features) a matrix for each edge type.
        norm: (num_edges,) or (num_edges, 1), a factor for each edge in edge-id order. None stands for ones.

    Returns:
        (num_dst, out_features) features. A node with no in-edges gets 0.
    """
    g = edges.g
    x = as_features("x", x, g.num_src, "source node", g.device)
    weight = as_features("weight", weight, edges.num_types, "type", g.device)
    if x.dim() != 2 or weight.dim() != 3 or weight.shape[1] != x.shape[1]:
        raise ValueError(
            f"x must be (nodes, in) and weight (types, in, out); got {tuple(x.shape)}, {tuple(weight.shape)}"
        )
    if norm is not None:
        norm = as_features("norm", norm, g.num_edges, "edge", g.device)
        if norm.numel() != g.num_edges:
            raise ValueError(f"norm must have one number per edge, got the shape {tuple(norm.shape)}")
        norm = torch.cat([norm.reshape(-1), norm.new_ones(1)])  # the extra 1 is for the edges that only copy
    tiles = edges.gather.sum(x, norm).view(len(edges.tile_types), edges.tile_rows, x.shape[1])
    transformed = torch.bmm(tiles, weight.index_select(0, edges.tile_types))
    return edges.scatter.sum(transformed.flatten(0, 1), norm)
