"""The gradient rules of message passing, written once for all back ends.

Summing into nodes and computing on edges are each other's gradients, so every backward pass here is made of
the same two functions and can be differentiated again. Operands have the layout of `broadcast.py`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends import Backend
from ops_ascend.broadcast import result_layout
from ops_ascend.graph import Graph, opposite


def dense(x: Tensor | None) -> Tensor | None:
    """Kernels read raw memory, so strides and lazy negation are resolved first."""
    return None if x is None else x.resolve_neg().contiguous()


class NodeSum(torch.autograd.Function):
    """out[n] = sum of op(nodes[other end], edges[e]) over the edges e whose `side` end is n."""

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, g: Graph, side: str, op: str, nodes: Tensor | None, edges: Tensor | None
    ) -> Tensor:
        ctx.call = backend, g, side, op
        ctx.shapes = [None if x is None else x.shape for x in (nodes, edges)]
        if op == "mul":
            wanted = ctx.needs_input_grad[-2:]
            ctx.save_for_backward(nodes if wanted[1] else None, edges if wanted[0] else None)
        return backend.spmm(g._adjacency(side), op, dense(nodes), dense(edges))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, side, op = ctx.call
        nodes, edges = ctx.saved_tensors if op == "mul" else (None, None)
        d_nodes = d_edges = None
        if ctx.needs_input_grad[-2]:
            d_nodes = NodeSum.apply(backend, g, opposite(side), op, grad, edges).sum_to_size(ctx.shapes[0])
        if ctx.needs_input_grad[-1]:
            d_edges = edge_product(backend, g, nodes, opposite(side), grad, side, ctx.shapes[1])
        return None, None, None, None, d_nodes, d_edges


def edge_product(
    backend: Backend, g: Graph, lhs: Tensor, lhs_at: str, rhs: Tensor, rhs_at: str, shape: torch.Size
) -> Tensor:
    """lhs * rhs on each edge, summed down to `shape` without holding the whole product."""
    heads, width = result_layout(lhs, rhs)
    op = "dot" if shape[2] < width else "mul"
    if shape[1] == heads:
        return EdgeOp.apply(backend, g, op, lhs, lhs_at, rhs, rhs_at)
    pairs = zip(lhs.expand(-1, heads, -1).split(1, 1), rhs.expand(-1, heads, -1).split(1, 1), strict=True)
    parts = (EdgeOp.apply(backend, g, op, a, lhs_at, b, rhs_at) for a, b in pairs)
    return sum(parts, next(parts))


class EdgeOp(torch.autograd.Function):
    """out[e] = op(lhs[one end of e], rhs[the other end]); "dot" sums the product over the width."""

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor, rhs_at: str
    ) -> Tensor:
        ctx.call = backend, g, lhs_at, rhs_at
        ctx.save_for_backward(lhs, rhs)
        return backend.sddmm(op, dense(lhs), g._ends[lhs_at], dense(rhs), g._ends[rhs_at], g.num_edges)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, lhs_at, rhs_at = ctx.call
        lhs, rhs = ctx.saved_tensors
        d_lhs = d_rhs = None
        if ctx.needs_input_grad[3]:
            d_lhs = NodeSum.apply(backend, g, lhs_at, "mul", rhs, grad).sum_to_size(lhs.shape)
        if ctx.needs_input_grad[5]:
            d_rhs = NodeSum.apply(backend, g, rhs_at, "mul", lhs, grad).sum_to_size(rhs.shape)
        return None, None, None, d_lhs, None, d_rhs, None
