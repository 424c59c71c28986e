"""The gradient rules of message passing, written once for all back ends.

Summing into nodes and computing on edges are each other's gradients, so every backward pass here is made of
the same few functions and can be differentiated again. Operands have the layout of `backends/layout.py`, and lie
at "src", "dst" or "edge".
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.layout import result_layout
from ops_ascend.checks import computed_type
from ops_ascend.graph.graph import Graph, opposite_side
from ops_ascend.operators.transforms import Operator

PRODUCTS = ("mul", "div", "dot")  # the operators whose gradients need their operands


def dense(x: Any) -> Any:
    """Kernels read raw memory, so a tensor's strides and lazy negation are resolved first. None stays None."""
    return None if x is None else x.resolve_neg().contiguous()


def _saved(ctx: Any) -> Any:
    return ctx.saved_tensors or (None, None)


class NodeSum(Operator):
    """out[n] = sum, or mean, of op(nodes[other end], edges[e]) over the edges e whose `side` end is n."""

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, g: Graph, side: str, mean: bool, op: str, nodes: Tensor | None, edges: Tensor | None
    ) -> Tensor:
        ctx.call = backend, g, side, mean, op
        ctx.shapes = [None if x is None else x.shape for x in (nodes, edges)]
        if op in PRODUCTS:
            wanted = ctx.needs_input_grad[-2:]
            ctx.save_for_backward(nodes if wanted[1] else None, edges if wanted[0] or op == "div" else None)
        return backend.spmm(g._adjacency(side), op, dense(nodes), dense(edges), mean)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, side, mean, op = ctx.call
        nodes, edges = _saved(ctx)
        if mean:
            counts = g._adjacency(side).counts(computed_type(grad))
            grad = (grad / counts.view(-1, 1, 1)).to(grad.dtype)
        d_nodes = d_edges = None
        if ctx.needs_input_grad[-2]:
            back = op if op in PRODUCTS else "copy_lhs"
            d_nodes = NodeSum.apply(backend, g, opposite_side(side), False, back, grad, edges).sum_to_size(
                ctx.shapes[0]
            )
        if ctx.needs_input_grad[-1] and op in PRODUCTS:
            d_edges = _edge_product(backend, g, nodes, opposite_side(side), grad, side, ctx.shapes[1])
        elif ctx.needs_input_grad[-1]:
            per_node = grad.sum_to_size(len(grad), *ctx.shapes[1][1:])
            d_edges = EdgeOp.apply(backend, g, "copy_lhs", side, "edge", per_node, None)
        return None, None, None, None, None, d_nodes, _through_rhs(op, d_edges, edges)


def _through_rhs(op: str, grad: Tensor | None, rhs: Any) -> Tensor | None:
    """Turn the gradient that "add" or "mul" gives its right operand into that of "sub" or "div"."""
    if grad is None or op not in ("sub", "div"):
        return grad
    return -grad if op == "sub" else -grad / rhs / rhs


def _edge_product(
    backend: Backend, g: Graph, lhs: Tensor, lhs_at: str, rhs: Tensor, rhs_at: str, shape: torch.Size
) -> Tensor:
    """lhs * rhs on each edge, summed down to `shape` without holding the whole product."""
    heads, width = result_layout(lhs, rhs)
    op = "dot" if shape[2] < width else "mul"
    if shape[1] == heads:
        return EdgeOp.apply(backend, g, op, lhs_at, rhs_at, *_same_width(op, lhs, rhs))
    pairs = zip(lhs.expand(-1, heads, -1).split(1, 1), rhs.expand(-1, heads, -1).split(1, 1), strict=True)
    parts = (EdgeOp.apply(backend, g, op, lhs_at, rhs_at, *_same_width(op, a, b)) for a, b in pairs)
    return sum(parts, next(parts).to(computed_type(lhs))).to(lhs.dtype)


def _same_width(op: str, lhs: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor]:
    """ "dot" needs equal widths. Against a scalar, the other operand can be summed first."""
    if op != "dot" or lhs.shape[2] == rhs.shape[2]:
        return lhs, rhs
    return lhs.sum(2, keepdim=True), rhs.sum(2, keepdim=True)


class EdgeOp(Operator):
    """out[e] = op(lhs at e, rhs at e); "dot" sums the product over the width."""

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, g: Graph, op: str, lhs_at: str, rhs_at: str, lhs: Tensor, rhs: Tensor | None
    ) -> Tensor:
        ctx.call = backend, g, op, lhs_at, rhs_at
        ctx.shapes = [None if x is None else x.shape for x in (lhs, rhs)]
        if op in PRODUCTS:
            ctx.save_for_backward(lhs, rhs)
        return backend.sddmm(g, op, dense(lhs), lhs_at, dense(rhs), rhs_at)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, op, lhs_at, rhs_at = ctx.call
        lhs, rhs = _saved(ctx)
        d_lhs = d_rhs = None
        if ctx.needs_input_grad[-2]:
            d_lhs = _collect(backend, g, grad, 1 / rhs if op == "div" else rhs, rhs_at, lhs_at, ctx.shapes[0])
        if ctx.needs_input_grad[-1]:
            d_rhs = _collect(backend, g, grad, lhs, lhs_at, rhs_at, ctx.shapes[1])
        return None, None, None, None, None, d_lhs, _through_rhs(op, d_rhs, rhs)


def _collect(
    backend: Backend, g: Graph, grad: Tensor, factor: Tensor | None, factor_at: str, at: str, shape: torch.Size
) -> Tensor:
    """The edges' `grad`, times `factor` if there is one, summed into an operand of `shape` that lies `at`."""
    if at == "edge":
        out = grad if factor is None else _edge_product(backend, g, grad, "edge", factor, factor_at, shape)
    elif factor is not None and factor_at == opposite_side(at):
        out = NodeSum.apply(backend, g, at, False, "mul", factor, grad)
    elif factor is not None and factor_at == "edge":
        out = NodeSum.apply(backend, g, at, False, "copy_rhs", None, grad * factor)
    else:
        out = NodeSum.apply(backend, g, at, False, "copy_rhs", None, grad)
        out = out if factor is None else out * factor
    return out.sum_to_size(shape)


class NodeExtreme(Operator):
    """out[v] = max or min of op(nodes[u], edges[e]) over e: u -> v. The first winner gets the whole gradient."""

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, g: Graph, reduce: str, op: str, nodes: Tensor | None, edges: Tensor | None
    ) -> Tensor:
        out, winners = backend.spmm_extreme(g._adjacency("dst"), op, dense(nodes), dense(edges), reduce)
        ctx.call = backend, g, op
        ctx.shapes = [None if x is None else x.shape for x in (nodes, edges)]
        ctx.save_for_backward(winners, *((nodes, edges) if op in PRODUCTS else (None, None)))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, op = ctx.call
        winners, nodes, edges = ctx.saved_tensors
        sources = winners
        if op not in ("copy_lhs", "copy_rhs"):
            sources = _pick(g._end("src").view(-1, 1, 1), winners, -1)
        d_nodes = d_edges = None
        rhs = _pick(edges, winners, 1) if op in PRODUCTS else None
        if ctx.needs_input_grad[-2]:
            share = grad if rhs is None else grad * rhs if op == "mul" else grad / rhs
            d_nodes = _scatter_to(backend, share, sources, ctx.shapes[0])
        if ctx.needs_input_grad[-1]:
            share = grad if rhs is None else grad * _pick(nodes, sources, 0)
            d_edges = _scatter_to(backend, _through_rhs(op, share, rhs), winners, ctx.shapes[1])
        return None, None, None, None, d_nodes, d_edges


def _pick(x: Tensor, rows: Tensor, missing: int) -> Tensor:
    """out[n, h, w] = x[rows[n, h, w], h, w], where x broadcasts; `missing` where the row is -1."""
    if not len(x):
        return x.new_full(rows.shape, missing)
    within = torch.arange(x.shape[1] * x.shape[2], device=x.device).view(x.shape[1:])
    cells = rows.clamp(min=0).long() * within.numel() + within
    return x.reshape(-1).index_select(0, cells.view(-1)).view(rows.shape).masked_fill(rows < 0, missing)


def _scatter_to(backend: Backend, values: Any, rows: Tensor, shape: torch.Size) -> Tensor:
    """The gradient of `_pick`. Axes that the operand broadcasts move to the front, so nothing of its size grows."""
    shared = [axis for axis in (1, 2) if shape[axis] != rows.shape[axis]]
    order = [0, *shared, *(axis for axis in (1, 2) if axis not in shared)]
    count = rows.numel() // max(1, shape[1] * shape[2])
    values, rows = (x.permute(order).reshape(count, *shape[1:]) for x in (values, rows))
    return _Scatter.apply(backend, values, rows, shape[0])


class _Scatter(Operator):
    @staticmethod
    def forward(ctx: Any, backend: Backend, values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
        ctx.save_for_backward(rows)
        out = backend.scatter(dense(values).flatten(1), dense(rows).flatten(1), num_rows)
        return out.view(num_rows, *values.shape[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, _pick(grad, dense(ctx.saved_tensors[0]), 0), None, None
