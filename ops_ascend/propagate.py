"""LightGCN's propagation as one operator."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.autograd import dense
from ops_ascend.backends import Backend, backend_for
from ops_ascend.broadcast import flat
from ops_ascend.checks import as_count, as_features, as_ids, check_device, id_limit
from ops_ascend.graph import Graph, check_graph, opposite


def propagate(g: Graph, x: Tensor, layers: int, rows: Tensor | None = None) -> Tensor:
    """The mean of x, Âx, ..., Â^layers x (He et al., LightGCN, SIGIR 2020).

    Â[v, u] = 1 / sqrt(out_degree(u) * in_degree(v)) for each edge u -> v.

    Args:
        g: a graph with as many source as destination nodes.
        x: (nodes, ...) features.
        layers: the number of hops.
        rows: (n,) ids, which may repeat. The result is `propagate(g, x, layers)[rows]`, for less work.
    """
    check_graph(g)
    if g.num_src != g.num_dst:
        raise ValueError(f"g must have num_src == num_dst, got {g.num_src} and {g.num_dst}")
    x, layers = as_features("x", x, g.num_src, "node", g.device), as_count("layers", layers)
    if rows is not None:
        rows = as_ids("rows", rows).long().contiguous()
        check_device("rows", rows, g.device)
        # On an accelerator this would wait for the host. There `rows` reaches only torch's own checked indexing.
        if rows.device.type == "cpu":
            id_limit("rows", rows, g.num_dst)
    if layers == 0 or x.numel() == 0:
        return x.clone() if rows is None else x.index_select(0, rows)
    out = _Propagate.apply(backend_for(x), g, "dst", flat(x).squeeze(1), layers, None, rows)
    return out.reshape(out.shape[0], *x.shape[1:])


def _weights(g: Graph, side: str, dtype: torch.dtype) -> Tensor:
    """The entries of Â, in the order of one adjacency."""
    adjacency = g._adjacency(side)

    def build() -> Tensor:
        here, there = (g._adjacency(end).degrees().to(dtype).rsqrt() for end in (side, opposite(side)))
        return here.index_select(0, adjacency.rows()) * there.index_select(0, adjacency.columns)

    return adjacency.derived(("normalised", dtype), build)


class _Propagate(torch.autograd.Function):
    """Add x into `in_rows`, propagate, and read `out_rows`. Its gradient is itself, run the other way."""

    @staticmethod
    def forward(
        ctx: Any,
        backend: Backend,
        g: Graph,
        side: str,
        x: Tensor,
        layers: int,
        in_rows: Tensor | None,
        out_rows: Tensor | None,
    ) -> Tensor:
        ctx.call = backend, g, side, layers
        ctx.save_for_backward(in_rows, out_rows)
        weights = _weights(g, side, torch.promote_types(x.dtype, torch.float32))
        return backend.propagate(g._adjacency(side), weights, dense(x), layers, in_rows, out_rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, side, layers = ctx.call
        in_rows, out_rows = ctx.saved_tensors
        d_x = _Propagate.apply(backend, g, opposite(side), grad, layers, out_rows, in_rows)
        return None, None, None, d_x, None, None, None
