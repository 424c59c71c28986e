"""Generalised sparse-dense matrix product: compute a message on each edge and reduce it at the destination."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from ops_ascend.autograd import NodeSum
from ops_ascend.backends import backend_for
from ops_ascend.broadcast import broadcast, flat
from ops_ascend.checks import as_features, check_choice
from ops_ascend.graph import Graph, check_graph

OPS = ("copy_lhs", "mul")
REDUCERS = ("sum", "mean")


def gspmm(g: Graph, op: str, reduce: str, lhs: Tensor | None, rhs: Tensor | None = None) -> Tensor:
    """out[v] = reduce of op(lhs[u], rhs[e]) over the edges e: u -> v, as `dgl.ops.gspmm`.

    Args:
        g: the graph.
        op: "copy_lhs" or "mul".
        reduce: "sum" or "mean". A node with no in-edges gets 0.
        lhs: (num_src, ...) node features.
        rhs: (num_edges, ...) edge features in edge-id order. Shapes broadcast, aligned on the right after axis 0.
    """
    check_graph(g)
    check_choice("op", op, OPS)
    check_choice("reduce", reduce, REDUCERS)
    lhs = as_features("lhs", lhs, g.num_src, "source node", g.device)
    total = partial(NodeSum.apply, backend_for(lhs), g, "dst", op)
    if op == "copy_lhs":
        out = total(flat(lhs), None).reshape(g.num_dst, *lhs.shape[1:])
    else:
        out = broadcast(total, lhs, as_features("rhs", rhs, g.num_edges, "edge", g.device))
    if reduce == "mean":
        counts = g._adjacency("dst").degrees().clamp(min=1).to(torch.promote_types(out.dtype, torch.float32))
        out = (out / counts.reshape(-1, *(1,) * (out.dim() - 1))).to(out.dtype)
    return out
