"""The generalised sparse-dense matrix product (SpMM): a message on each edge, reduced at the edge's destination."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_features, check_choice
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import CastRule, follows_autocast
from ops_ascend.operators.autograd import NodeSum
from ops_ascend.operators.autograd_extremes import NodeExtreme
from ops_ascend.operators.broadcast import as_single_head, call_broadcasting
from ops_ascend.operators.transforms import exclude_from_compile

OPS = ("copy_lhs", "copy_rhs", "add", "sub", "mul", "div")
REDUCERS = ("sum", "mean", "max", "min")


def _cast_rule(g: Graph, op: str, reduce: str, *args: Any, **kwargs: Any) -> CastRule:
    """Choose autocast's rule for a call of `gspmm`. A weighted sum or mean is a matrix product."""
    return "lower" if op == "mul" and reduce in ("sum", "mean") else "widest"


@exclude_from_compile
@follows_autocast(_cast_rule)
def gspmm(g: Graph, op: str, reduce: str, lhs: Tensor | None, rhs: Tensor | None = None) -> Tensor:
    """Compute a message on each edge and reduce the messages at each destination node, as `dgl.ops.gspmm` does.

        out[v] = reduce of op(lhs[u], rhs[e]) over the edges e: u -> v

    The shapes of `lhs` and `rhs` after axis 0 broadcast against each other, aligned on the right. So
    `(num_src, heads, width)` features take `(num_edges, heads, 1)` weights.

    Args:
        g: The graph.
        op: How to make a message: "copy_lhs", "copy_rhs", "add", "sub", "mul" or "div".
        reduce: "sum", "mean", "max" or "min". "max" and "min" ignore NaN, and among equal messages the first gets
            the whole gradient.
        lhs: (num_src, ...) features of the source nodes. "copy_rhs" ignores it.
        rhs: (num_edges, ...) features of the edges in edge-id order, with the dtype of `lhs`. "copy_lhs" ignores it.

    Returns:
        (num_dst, ...) features, with the broadcast shape. A node with no in-edges gets 0 from "sum" and "mean", -inf
        from "max" and +inf from "min". In a graph with no edges at all, every node gets 0.

    Raises:
        TypeError: If an operand that `op` uses is not a dense float tensor, or the two differ in dtype.
        ValueError: If `op` or `reduce` is unknown, or an operand has the wrong shape or is not on the graph's device.
    """
    check_graph(g)
    check_choice("op", op, OPS)
    check_choice("reduce", reduce, REDUCERS)
    if g.num_edges == 0:
        reduce = "sum"  # which gives zeros
    return reduce_messages(g, op, reduce, lhs, rhs)


def reduce_messages(
    g: Graph, op: str, reduce: str, lhs: Tensor | None, rhs: Tensor | None, backend: Backend | None = None
) -> Tensor:
    """Reduce the messages op(lhs[u], rhs[e]) over the edges e: u -> v at each destination node v.

    Unlike `gspmm`, it does not check `op` and `reduce`, and has no special case for a graph with no edges.

    Args:
        g: The graph.
        op: "copy_lhs", "copy_rhs", "add", "sub", "mul" or "div".
        reduce: "sum", "mean", "max" or "min".
        lhs: (num_src, ...) features of the source nodes. "copy_rhs" ignores it.
        rhs: (num_edges, ...) features of the edges. "copy_lhs" ignores it.
        backend: The kernels to use. By default they are those of the graph's device.

    Returns:
        (num_dst, ...) features. A node with no in-edges gets 0 from "sum" and "mean", -inf from "max" and +inf from
        "min".
    """
    if backend is None:
        backend = backend_for(g.device)
    if reduce in ("sum", "mean"):
        spmm = partial(NodeSum.apply, backend, g, "dst", reduce == "mean", op)
    else:
        spmm = partial(NodeExtreme.apply, backend, g, reduce, op)

    if op == "copy_rhs":
        rhs = as_features("rhs", rhs, g.num_edges, "edge", g.device)
        return spmm(None, as_single_head(rhs)).reshape(g.num_dst, *rhs.shape[1:])
    lhs = as_features("lhs", lhs, g.num_src, "source node", g.device)
    if op == "copy_lhs":
        return spmm(as_single_head(lhs), None).reshape(g.num_dst, *lhs.shape[1:])
    rhs = as_features("rhs", rhs, g.num_edges, "edge", g.device)
    return call_broadcasting(spmm, lhs, rhs)


def zero_empty_rows(g: Graph, out: Tensor) -> Tensor:
    """Return a copy of the (num_dst, ...) features `out`, with 0 for each node that has no in-edges in `g`.

    Use it after reducing messages by "max" or "min", which give such a node an infinity.
    """
    has_no_edges = g._adjacency("dst").degrees() == 0
    feature_axes = (1,) * (out.dim() - 1)
    return torch.where(has_no_edges.view(-1, *feature_axes), 0.0, out)
