"""Generalised sparse-dense matrix product: compute a message on each edge and reduce it at the destination."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_features, check_choice
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.autograd import NodeExtreme, NodeSum
from ops_ascend.operators.broadcast import broadcast, flat
from ops_ascend.operators.transforms import uncompiled

OPS = ("copy_lhs", "copy_rhs", "add", "sub", "mul", "div")
REDUCERS = ("sum", "mean", "max", "min")


@uncompiled
@follows_autocast(lambda g, op, reduce, *_, **__: "lower" if op == "mul" and reduce in ("sum", "mean") else "widest")
def gspmm(g: Graph, op: str, reduce: str, lhs: Tensor | None, rhs: Tensor | None = None) -> Tensor:
    """out[v] = reduce of op(lhs[u], rhs[e]) over the edges e: u -> v, as `dgl.ops.gspmm`.

    Args:
        g: the graph.
        op: "copy_lhs", "copy_rhs", "add", "sub", "mul" or "div".
        reduce: "sum", "mean", "max" or "min". A node with no in-edges gets 0, 0, -inf and +inf; in a graph with
            no edges at all it gets 0. "max" and "min" ignore NaN.
        lhs: (num_src, ...) node features.
        rhs: (num_edges, ...) edge features in edge-id order. Shapes broadcast, aligned on the right after axis 0.
    """
    check_graph(g)
    check_choice("op", op, OPS)
    check_choice("reduce", reduce, REDUCERS)
    return reduce_messages(g, op, reduce if g.num_edges else "sum", lhs, rhs)


def reduce_messages(g: Graph, op: str, reduce: str, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
    """`gspmm`, where "max" and "min" give infinities in a graph with no edges too."""
    if reduce in ("sum", "mean"):
        apply = partial(NodeSum.apply, backend_for(g.device), g, "dst", reduce == "mean", op)
    else:
        apply = partial(NodeExtreme.apply, backend_for(g.device), g, reduce, op)
    if op == "copy_rhs":
        rhs = as_features("rhs", rhs, g.num_edges, "edge", g.device)
        return apply(None, flat(rhs)).reshape(g.num_dst, *rhs.shape[1:])
    lhs = as_features("lhs", lhs, g.num_src, "source node", g.device)
    if op == "copy_lhs":
        return apply(flat(lhs), None).reshape(g.num_dst, *lhs.shape[1:])
    return broadcast(apply, lhs, as_features("rhs", rhs, g.num_edges, "edge", g.device))


def zero_empty_rows(g: Graph, out: Tensor) -> Tensor:
    """Put 0 in place of the infinity that "max" and "min" give a node with no in-edges."""
    empty = g._adjacency("dst").degrees() == 0
    return torch.where(empty.view(-1, *(1,) * (out.dim() - 1)), 0.0, out)
