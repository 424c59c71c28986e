"""The autograd function of message passing with "max" or "min", written once for all back ends.

Each element of the result comes from one edge, its *winner*. The backward pass gathers the winners' operands and
scatters the gradient to them. Gathering and scattering are each other's gradients, so it can be differentiated again.
Operands have the kernels' layout, (rows, heads or 1, width or 1).
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.autograd import PRODUCT_OPS, materialize, rhs_gradient, save_product_operands
from ops_ascend.operators.transforms import TransformableFunction


class NodeExtreme(TransformableFunction):
    """The autograd function that takes the maximum or minimum of the messages into each destination node.

    Call it as `NodeExtreme.apply(backend, g, reduce, op, nodes, edges)`, with source-node features `nodes` and edge
    features `edges`, each (rows, heads or 1, width or 1). `reduce` is "max" or "min", and `op` is as in DGL.

        out[v] = reduce of op(nodes[u], edges[e]) over the edges e: u -> v of the graph `g`

    Among equal messages, the first gets the whole gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, g: Graph, reduce: str, op: str, nodes: Tensor | None, edges: Tensor | None
    ) -> Tensor:
        """Compute the message op(nodes[u], edges[e]) on each edge e: u -> v, and keep the extreme at each node v.

        Args:
            ctx: Autograd's context.
            backend: The kernels that do the arithmetic.
            g: The graph.
            reduce: "max" or "min", taken element by element.
            op: "copy_lhs", "copy_rhs", "add", "sub", "mul" or "div".
            nodes: (num_src, heads or 1, width or 1) features. None for "copy_rhs".
            edges: (num_edges, heads or 1, width or 1) features. None for "copy_lhs".

        Returns:
            (num_dst, heads, width) maxima or minima.
        """
        out, winners = backend.spmm_extreme(g._adjacency("dst"), op, materialize(nodes), materialize(edges), reduce)
        ctx.settings = (backend, g, op)
        ctx.shapes = [None if x is None else x.shape for x in (nodes, edges)]
        if op in PRODUCT_OPS:
            save_product_operands(ctx, op, nodes, edges, winners)
        else:
            ctx.save_for_backward(None, None, winners)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Pass each element of `grad`, (num_dst, heads, width), back to the edge whose message was the extreme.

        Returns:
            None for each of the four settings of `forward`, then the gradients of the node features and of the edge
            features. Each has its operand's shape, or is None if that operand needs no gradient.
        """
        backend, g, op = ctx.settings
        nodes_shape, edges_shape = ctx.shapes
        nodes_need_grad, edges_need_grad = ctx.needs_input_grad[-2:]
        # `winners` holds source nodes for "copy_lhs" and edge ids for every other op, with -1 where nothing won.
        nodes, edges, winners = ctx.saved_tensors
        if op in ("copy_lhs", "copy_rhs"):
            winning_sources = winners  # "copy_rhs" has no node operand, and never reads this
        else:
            winning_sources = _gather_elements(g._end("src").view(-1, 1, 1), winners, missing=-1)
        winning_edge_values = None
        if edges is not None:
            winning_edge_values = _gather_elements(edges, winners, missing=1)  # 1 is safe to divide by

        grad_nodes = grad_edges = None
        if nodes_need_grad:
            if winning_edge_values is None:
                per_winner = grad
            elif op == "mul":
                per_winner = grad * winning_edge_values
            else:
                per_winner = grad / winning_edge_values
            grad_nodes = _scatter_elements(backend, per_winner, winning_sources, nodes_shape)
        if edges_need_grad:
            per_winner = grad
            if op in PRODUCT_OPS:
                per_winner = grad * _gather_elements(nodes, winning_sources, missing=0)
            per_winner = rhs_gradient(op, per_winner, winning_edge_values)
            grad_edges = _scatter_elements(backend, per_winner, winners, edges_shape)
        return None, None, None, None, grad_nodes, grad_edges


def _gather_elements(x: Tensor, rows: Tensor, missing: int) -> Tensor:
    """Return out[n, h, w] = x[rows[n, h, w], h, w], or `missing` where the row is -1. `x` broadcasts over h and w."""
    if len(x) == 0:
        return x.new_full(rows.shape, missing)
    row_size = x.shape[1] * x.shape[2]
    index_in_row = torch.arange(row_size, device=x.device).view(x.shape[1:])
    flat_index = rows.clamp(min=0).long() * row_size + index_in_row
    gathered = x.reshape(-1).index_select(0, flat_index.view(-1)).view(rows.shape)
    return gathered.masked_fill(rows < 0, missing)


def _scatter_elements(backend: Backend, values: Tensor, rows: Tensor, shape: torch.Size) -> Tensor:
    """Add each values[n, h, w] into row rows[n, h, w] of zeros of `shape`. This is the gradient of `_gather_elements`.

    An axis that `shape` broadcasts is folded into the first axis, so the scatter sums over it and its result is never
    larger than `shape`.
    """
    broadcast_axes = [axis for axis in (1, 2) if shape[axis] != rows.shape[axis]]
    kept_axes = [axis for axis in (1, 2) if axis not in broadcast_axes]
    axis_order = [0, *broadcast_axes, *kept_axes]
    num_rows, heads, width = shape
    folded_shape = (rows.numel() // max(1, heads * width), heads, width)
    values = values.permute(axis_order).reshape(folded_shape)
    rows = rows.permute(axis_order).reshape(folded_shape)
    return _Scatter.apply(backend, values, rows, num_rows)


class _Scatter(TransformableFunction):
    """Zeros with `num_rows` rows, and each values[n, h, w] added at [rows[n, h, w], h, w]. A row of -1 is skipped."""

    @staticmethod
    def forward(ctx: Any, backend: Backend, values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
        ctx.save_for_backward(rows)
        out = backend.scatter(materialize(values).flatten(1), materialize(rows).flatten(1), num_rows)
        return out.view(num_rows, *values.shape[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows,) = ctx.saved_tensors
        return None, _gather_elements(grad, materialize(rows), missing=0), None, None
