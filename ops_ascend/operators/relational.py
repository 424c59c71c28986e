"""Message passing with a matrix for each type of edge (Schlichtkrull et al., R-GCN, ESWC 2018)."""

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
from ops_ascend.operators.transforms import uncompiled
from ops_ascend.runtime.transfer import upload

TILES_A_TYPE = 8  # on average, so that padding adds at most an eighth to the rows
TILE_UNIT = 16  # rows


class _Stage(NamedTuple):
    g: Graph
    edge_ids: Tensor  # for each of its edges, the one that it stands for. One past the last stands for a plain copy

    def sum(self, x: Tensor, factors: Tensor | None) -> Tensor:
        if factors is None:
            return gspmm(self.g, "copy_lhs", "sum", x)
        return gspmm(self.g, "mul", "sum", x, factors.index_select(0, self.edge_ids).unsqueeze(1))


class TypedEdges:
    """A graph's edges with their `types`, below `num_types`, arranged for `relational_aggregate`. The host does it.

    Each type gets a row for each of its distinct sources, or destinations, whichever are fewer. One SpMM fills the
    rows, one batched product takes them in tiles of a single type, and one SpMM sums them into the destinations.
    """

    def __init__(self, g: Graph, types: Any, num_types: int) -> None:
        check_graph(g)
        types = as_ids("types", types).cpu()
        if len(types) != g.num_edges:
            raise ValueError(f"types must have {g.num_edges} entries, one per edge; got {len(types)}")
        self.g, self.num_types = g, check_id_range("types", types, as_count("num_types", num_types))
        with cacheable_tensors():
            self._arrange(*(x.numpy() for x in (*g.to("cpu").edges(), types.long())))

    def _arrange(self, src: np.ndarray, dst: np.ndarray, types: np.ndarray) -> None:
        g, span = self.g, max(self.g.num_src, self.g.num_dst, 1)
        sources, destinations = (
            np.bincount(np.unique(types * span + end) // span, minlength=self.num_types) for end in (src, dst)
        )
        by_source, counts = sources < destinations, np.minimum(sources, destinations)
        keys, pair_of = np.unique(types * span + np.where(by_source[types], src, dst), return_inverse=True)
        pair_types, nodes = np.divmod(keys, span)
        self.tile = TILE_UNIT * (1 + len(keys) // (TILE_UNIT * TILES_A_TYPE * max(1, int(np.count_nonzero(counts)))))
        tiles = -(-counts // self.tile)
        padding = tiles * self.tile - counts
        rows, total = np.arange(len(keys)) + (padding.cumsum() - padding)[pair_types], int(tiles.sum()) * self.tile
        self.tile_types = upload(torch.from_numpy(np.arange(self.num_types).repeat(tiles)), g.device)

        def stage(late: bool, num_src: int, num_dst: int) -> _Stage:
            """The edges of the types that sum in this stage, and a copy for each row of the other types."""
            edges, copied = np.flatnonzero(by_source[types] == late), by_source[pair_types] != late
            inner = np.append(rows[pair_of[edges]], rows[copied])
            outer = np.append((dst if late else src)[edges], nodes[copied])
            starts, ends = (inner, outer) if late else (outer, inner)
            order, index = ends.argsort(kind="stable"), index_dtype(num_src, num_dst, len(ends))
            offsets = np.append(0, np.bincount(ends, minlength=num_dst).cumsum())
            build = Graph._from_offsets if g._adjacency("dst").short_lived else Graph.from_offsets
            graph = build(torch.from_numpy(offsets).to(index), torch.from_numpy(starts[order]).to(index), num_src)
            ids = np.append(edges, np.full(np.count_nonzero(copied), len(types)))[order]
            return _Stage(graph.to(g.device), upload(torch.from_numpy(ids), g.device))

        self.gather, self.scatter = stage(False, g.num_src, total), stage(True, total, g.num_dst)


@uncompiled
@follows_autocast("lower")
def relational_aggregate(edges: TypedEdges, x: Tensor, weight: Tensor, norm: Tensor | None = None) -> Tensor:
    """out[v] = Σ norm[e] x[u] @ weight[type of e] over the edges e: u -> v. Its launches do not grow with the types.

    Args:
        edges: the graph with its types.
        x: (num_src, inputs).
        weight: (num_types, inputs, outputs).
        norm: (num_edges,) or (num_edges, 1).
    """
    g = edges.g
    x = as_features("x", x, g.num_src, "source node", g.device)
    weight = as_features("weight", weight, edges.num_types, "type", g.device)
    if x.dim() != 2 or weight.dim() != 3 or weight.shape[1] != x.shape[1]:
        raise ValueError(
            f"x must be (nodes, in) and weight (types, in, out); got {tuple(x.shape)}, {tuple(weight.shape)}"
        )
    if norm is not None:
        if as_features("norm", norm, g.num_edges, "edge", g.device).numel() != g.num_edges:
            raise ValueError(f"norm must have one number per edge, got the shape {tuple(norm.shape)}")
        norm = torch.cat([norm.reshape(-1), norm.new_ones(1)])
    rows = edges.gather.sum(x, norm).view(len(edges.tile_types), edges.tile, x.shape[1])
    return edges.scatter.sum(torch.bmm(rows, weight.index_select(0, edges.tile_types)).flatten(0, 1), norm)
