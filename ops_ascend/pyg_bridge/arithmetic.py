"""Reductions over a graph's edges with PyG's conventions: its rounding, its NaNs, its empty groups and its gradients.

PyG gathers a copy of each node's features for each edge, and reduces the copies into a new tensor. So a program may
change a layer's input and its result in place. Nothing here saves either of them for the backward pass.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.cpu import Cpu, ties, torch_rounding
from ops_ascend.graph.graph import Graph, opposite_side
from ops_ascend.operators.autocast import is_autocasting
from ops_ascend.operators.autograd import EdgeOp, NodeSum, materialize
from ops_ascend.operators.autograd_extremes import NodeExtreme
from ops_ascend.operators.broadcast import as_single_head, call_broadcasting
from ops_ascend.operators.softmax import EdgeSoftmax
from ops_ascend.operators.spmm import reduce_messages, zero_empty_rows
from ops_ascend.operators.transforms import is_batched
from ops_ascend.runtime.host_memory import clone


def _backend(device: torch.device) -> Backend:
    """Return the device's back end. That of the CPU is the variant whose results have the same bits as PyG's."""
    backend = backend_for(device)
    return torch_rounding.BACKEND if isinstance(backend, Cpu) else backend


def reduce_like_pyg(g: Graph, reduce: str, nodes: Tensor | None, edges: Tensor | None) -> Tensor:
    """Reduce nodes[u] * edges[e] over the edges e: u -> v into each node v. A node with no in-edges gets 0.

    Args:
        g: The graph.
        reduce: "sum", "mean", "max" or "min".
        nodes: (num_src, ...) node features, or None to reduce `edges` alone.
        edges: (num_edges, ...) edge features with the dtype of `nodes`, or None to reduce `nodes` alone.

    Returns:
        (num_dst, ...) the reduced features. They keep their dtype under autocast.
    """
    backend = _backend(g.device)
    if nodes is not None and edges is not None and edges.requires_grad and torch.is_grad_enabled():
        nodes = clone(nodes)  # the gradient of `edges` needs these values as they are now
    if reduce in ("max", "min"):
        return _reduce_to_extremes(backend, g, reduce, nodes, edges)
    if nodes is None:
        op = "copy_rhs"
    elif edges is None:
        op = "copy_lhs"
    else:
        op = "mul"
    return reduce_messages(g, op, reduce, nodes, edges, backend)


def gather_like_pyg(g: Graph, nodes: Tensor) -> Tensor:
    """Copy the (num_dst, ...) features of each edge's destination, so that the gradient is a sum by our kernels."""
    copies = EdgeOp.apply(_backend(g.device), g, "copy_lhs", "dst", "edge", as_single_head(nodes), None)
    return copies.reshape(g.num_edges, *nodes.shape[1:])


def softmax_like_pyg(g: Graph, logits: Tensor) -> Tensor:
    """Take the softmax of (num_edges, ...) logits over the edges into each node of `g`."""
    if g.device.type == "npu" and is_autocasting("npu"):
        logits = logits.float()  # as autocast does for `exp` on an NPU, and not on a CPU
    probabilities = EdgeSoftmax.apply(_backend(g.device), g, "dst", logits)
    if probabilities.requires_grad:
        probabilities = clone(probabilities)  # the gradient needs the original
    return probabilities


def _reduce_to_extremes(backend: Backend, g: Graph, reduce: str, nodes: Any, edges: Any) -> Tensor:
    """Compute `reduce_like_pyg` for "max" or "min"."""
    if nodes is None:
        place, values = "edge", edges
    elif edges is None:
        place, values = "src", nodes
        if nodes.requires_grad and torch.is_grad_enabled():
            values = clone(nodes)  # the gradient needs these values as they are now
    else:
        multiply = partial(EdgeOp.apply, backend, g, "mul", "src", "edge")
        place, values = "edge", call_broadcasting(multiply, nodes, edges)
    extremes = _SharedExtreme.apply(backend, g, reduce, place, as_single_head(values))
    return zero_empty_rows(g, extremes).reshape(g.num_dst, *values.shape[1:])


class _SharedExtreme(torch.autograd.Function):
    """The maximum or minimum of the messages into each node, as torch's `scatter_reduce` computes it for PyG.

    Call it as `_SharedExtreme.apply(backend, g, reduce, place, values)`. `values` is (rows, 1, width), with a row for
    each "src" node or each "edge", as `place` says. A NaN among the messages gives NaN, and equal messages share the
    gradient. A node with no in-edges gets an infinity.
    """

    @staticmethod
    def forward(ctx: Any, backend: Backend, g: Graph, reduce: str, place: str, values: Tensor) -> Tensor:
        def operands(x: Tensor) -> tuple[str, Tensor | None, Tensor | None]:
            return ("copy_lhs", x, None) if place == "src" else ("copy_rhs", None, x)

        out = NodeExtreme.apply(backend, g, reduce, *operands(values))
        # The kernel passes over NaNs. A CPU first checks whether there are any, for which an NPU would have to wait.
        if g.device.type != "cpu" or values.sum().isnan():
            nan_counts = NodeSum.apply(backend, g, "dst", False, *operands(values.isnan().to(values.dtype)))
            out.masked_fill_(nan_counts > 0, math.nan)
        ctx.settings = (backend, g, place)
        ctx.save_for_backward(values, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, place = ctx.settings
        values, out = (materialize(x.detach()) for x in ctx.saved_tensors)
        # Which messages tie has no gradient. So it is found by the back end itself, with no autograd function.
        if place == "edge":
            is_tie = _mark_ties(backend, g, values, "edge", out, "dst")
            num_ties = backend.spmm(g._adjacency("dst"), "copy_rhs", None, is_tie, False)
        else:
            num_ties = _sum_over_ties(backend, g, "dst", out, values, torch.ones_like(values))
        # PyG reduces into zeros, and torch counts that zero as one more tie if the extreme is 0. The 1 that a node
        # without edges gets here keeps it from dividing by zero.
        num_ties = num_ties + (zero_empty_rows(g, out) == 0)
        shares = grad / num_ties
        if place == "edge":
            grad_values = EdgeOp.apply(backend, g, "mul", "edge", "dst", is_tie, shares)
        else:
            grad_values = _sum_over_ties(backend, g, "src", values, out, shares)
        return None, None, None, None, grad_values


def _mark_ties(backend: Backend, g: Graph, values: Tensor, place: str, node_values: Tensor, side: str) -> Tensor:
    """Return (num_edges, 1, width) floats: 1 where an edge's `values` equal the `node_values` on its `side`, else 0.

    `place` says which row of `values` an edge reads: that of its "src", its "dst" or the "edge" itself.
    """
    if place != "edge":
        values = backend.sddmm(g, "copy_lhs", values, place, None, "edge")
    gathered = backend.sddmm(g, "copy_lhs", node_values, side, None, "edge")
    return (values == gathered).to(values.dtype)


def _sum_over_ties(backend: Backend, g: Graph, side: str, own: Tensor, others: Tensor, terms: Tensor) -> Tensor:
    """Compute out[n] = Σ (own[n] == others[m]) * terms[m] over the edges between each node n on `side` and any m.

    All three tensors are (nodes, 1, width). The result can be differentiated with respect to `terms`.
    """
    if isinstance(backend, Cpu) and not terms.requires_grad and not is_batched(terms):
        return ties.sum_over_ties(g._adjacency(side), own, others, materialize(terms))  # builds nothing for each edge
    is_tie = _mark_ties(backend, g, others, opposite_side(side), own, side)
    return NodeSum.apply(backend, g, side, False, "mul", terms, is_tie)
