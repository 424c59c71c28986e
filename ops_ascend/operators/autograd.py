"""The autograd functions of message passing that sum into nodes or compute on edges, written once for all back ends.

Summing into nodes (`NodeSum`) and computing on edges (`EdgeOp`) are each other's gradients. So every backward pass here
is made of the same two functions, and can be differentiated again.

Operands have the kernels' layout, (rows, heads or 1, width or 1). An operand's *place* says what its rows are: "src"
nodes, "dst" nodes, or each "edge".
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.layout import result_layout
from ops_ascend.checks import computed_type
from ops_ascend.graph.graph import Graph, opposite_side
from ops_ascend.operators.transforms import TransformableFunction, inside_func_transform, is_batched
from ops_ascend.runtime.host_memory import empty_like

PRODUCT_OPS = ("mul", "div", "dot")  # the ops whose gradients need the operands' values


def materialize(x: Any) -> Any:
    """Return `x` contiguous and with any lazy negation applied, since kernels read raw memory. None stays None."""
    return None if x is None else x.resolve_neg().contiguous()


def save_product_operands(ctx: Any, op: str, lhs: Tensor | None, rhs: Tensor | None, *others: Tensor) -> None:
    """Save only those operands of `op(lhs, rhs)` that its gradients need, so that the rest may change in place.

    `lhs` and `rhs` must be the last two inputs of the autograd function. `ctx.saved_tensors` will hold each of them or
    None, and then `others`.
    """
    # Each operand's gradient needs the other operand. A divisor's gradient also needs the divisor.
    lhs_needs_grad, rhs_needs_grad = ctx.needs_input_grad[-2:]
    saved_lhs = lhs if rhs_needs_grad else None
    saved_rhs = rhs if lhs_needs_grad or op == "div" else None
    ctx.save_for_backward(saved_lhs, saved_rhs, *others)


def _saved_operands(ctx: Any) -> Any:
    """Return the two operands that `forward` saved, or two Nones if its op needed neither."""
    saved = ctx.saved_tensors
    return saved if saved else (None, None)


def _divide_rows(x: Tensor, divisors: Tensor) -> Tensor:
    """Divide each row of a (rows, heads, width) tensor by its entry in `divisors`, and keep the dtype of `x`."""
    divisors = divisors.view(-1, 1, 1)
    # On small pages, faulting in a large result takes longer than the division. Only a plain backward pass, which
    # is not recorded, batched or transformed, allows `out`.
    if x.is_cpu and not (torch.is_grad_enabled() or is_batched(x) or inside_func_transform()):
        return torch.div(x, divisors, out=empty_like(x))
    return (x / divisors).to(x.dtype)


class NodeSum(TransformableFunction):
    """The autograd function that computes a message on each edge, and sums or averages them at each node (SpMM).

    Call it as `NodeSum.apply(backend, g, side, mean, op, nodes, edges)`, with node features `nodes` and edge features
    `edges`, each (rows, heads or 1, width or 1). For each node n on `side` ("src" or "dst") of the graph `g`,

        out[n] = Σ op(nodes[other end of e], edges[e]) over the edges e of n

    divided by their number if `mean` is set. `op` is as in DGL, such as "mul" or "copy_lhs".
    """

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, g: Graph, side: str, mean: bool, op: str, nodes: Tensor | None, edges: Tensor | None
    ) -> Tensor:
        """Compute the message op(nodes[u], edges[e]) on each edge e, and sum the messages at each node on `side`.

        Args:
            ctx: Autograd's context.
            backend: The kernels that do the arithmetic.
            g: The graph.
            side: "dst" or "src", the end of an edge that receives its message. u is the other end.
            mean: Whether to divide each sum by the node's number of edges.
            op: "copy_lhs", "copy_rhs", "add", "sub", "mul" or "div".
            nodes: (nodes on the other side, heads or 1, width or 1) features. None for "copy_rhs".
            edges: (num_edges, heads or 1, width or 1) features. None for "copy_lhs".

        Returns:
            (nodes on `side`, heads, width) sums or means.
        """
        ctx.settings = (backend, g, side, mean, op)
        ctx.shapes = [None if x is None else x.shape for x in (nodes, edges)]
        if op in PRODUCT_OPS:
            save_product_operands(ctx, op, nodes, edges)
        return backend.spmm(g._adjacency(side), op, materialize(nodes), materialize(edges), mean)

    @staticmethod
    def with_torch_operators(
        backend: Backend, g: Graph, side: str, mean: bool, op: str, nodes: Tensor | None, edges: Tensor | None
    ) -> Tensor:
        """Compute the same as `forward` with a gather and an `index_add`, which also take a batch from `vmap`."""
        messages = _combine(op, _rows_of_edges(g, nodes, opposite_side(side)), edges)
        adjacency = g._adjacency(side)
        zeros = torch.zeros(adjacency.num_rows, *messages.shape[1:], dtype=messages.dtype, device=g.device)
        sums = zeros.index_add(0, g._end(side), messages)
        if mean:
            return sums / adjacency.counts(sums.dtype).view(-1, 1, 1)
        return sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Compute the gradients of a sum of messages from `grad`, the (nodes, heads, width) gradient of its result.

        Returns:
            None for each of the five settings of `forward`, then the gradients of the node features and of the edge
            features. Each has its operand's shape, or is None if that operand needs no gradient.
        """
        backend, g, side, mean, op = ctx.settings
        nodes_shape, edges_shape = ctx.shapes
        nodes_need_grad, edges_need_grad = ctx.needs_input_grad[-2:]
        nodes, edges = _saved_operands(ctx)
        other_side = opposite_side(side)
        if mean:
            grad = _divide_rows(grad, g._adjacency(side).counts(computed_type(grad)))

        grad_nodes = grad_edges = None
        if nodes_need_grad:
            # Send the gradient back along the same edges, scaled as the messages were.
            reverse_op = op if op in PRODUCT_OPS else "copy_lhs"
            grad_nodes = NodeSum.apply(backend, g, other_side, False, reverse_op, grad, edges).sum_to_size(nodes_shape)
        if edges_need_grad:
            if op in PRODUCT_OPS:
                grad_edges = _edge_product(backend, g, nodes, other_side, grad, side, edges_shape)
            else:
                # Each edge gets its node's gradient. Axes that the edges broadcast are summed before that copy.
                per_node = grad.sum_to_size(len(grad), *edges_shape[1:])
                grad_edges = EdgeOp.apply(backend, g, "copy_lhs", side, "edge", per_node, None)
            grad_edges = rhs_gradient(op, grad_edges, edges)
        return None, None, None, None, None, grad_nodes, grad_edges


class EdgeOp(TransformableFunction):
    """The autograd function that computes a value on each edge from node or edge features (SDDMM).

    Call it as `EdgeOp.apply(backend, g, op, lhs_at, rhs_at, lhs, rhs)`. It returns (num_edges, heads, width) values,
    op(row of `lhs`, row of `rhs`) for each edge of the graph `g`. `lhs_at` and `rhs_at` say which row an edge reads:
    its source's ("src"), its destination's ("dst") or its own ("edge"). `op` is as in DGL, such as "add" or "dot".
    """

    @staticmethod
    def forward(
        ctx: Any, backend: Backend, g: Graph, op: str, lhs_at: str, rhs_at: str, lhs: Tensor, rhs: Tensor | None
    ) -> Tensor:
        """Compute op(row of `lhs`, row of `rhs`) on each edge of a graph.

        Args:
            ctx: Autograd's context.
            backend: The kernels that do the arithmetic.
            g: The graph.
            op: "copy_lhs", "add", "sub", "mul", "div", or "dot", which sums the product over the width.
            lhs_at: Which row of `lhs` an edge reads: its source's ("src"), its destination's ("dst") or its own
                ("edge").
            rhs_at: The same for `rhs`.
            lhs: (rows, heads or 1, width or 1) features.
            rhs: (rows, heads or 1, width or 1) features. None for "copy_lhs".

        Returns:
            (num_edges, heads, width) values in edge-id order. For "dot" the width is 1.
        """
        ctx.settings = (backend, g, op, lhs_at, rhs_at)
        ctx.shapes = [None if x is None else x.shape for x in (lhs, rhs)]
        if op in PRODUCT_OPS:
            save_product_operands(ctx, op, lhs, rhs)
        return backend.sddmm(g, op, materialize(lhs), lhs_at, materialize(rhs), rhs_at)

    @staticmethod
    def with_torch_operators(
        backend: Backend, g: Graph, op: str, lhs_at: str, rhs_at: str, lhs: Tensor, rhs: Tensor | None
    ) -> Tensor:
        """Compute the same as `forward` with two gathers, which also take a batch from `vmap`."""
        return _combine(op, _rows_of_edges(g, lhs, lhs_at), _rows_of_edges(g, rhs, rhs_at))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Compute the gradients of a per-edge operation from `grad`, (num_edges, heads, width), that of its result.

        Returns:
            None for each of the five settings of `forward`, then the gradients of the left and the right operand. Each
            has its operand's shape, or is None if that operand needs no gradient.
        """
        backend, g, op, lhs_at, rhs_at = ctx.settings
        lhs_shape, rhs_shape = ctx.shapes
        lhs_needs_grad, rhs_needs_grad = ctx.needs_input_grad[-2:]
        lhs, rhs = _saved_operands(ctx)

        grad_lhs = grad_rhs = None
        if lhs_needs_grad:
            grad_lhs = _sum_into_operand(backend, g, grad, 1 / rhs if op == "div" else rhs, rhs_at, lhs_at, lhs_shape)
        if rhs_needs_grad:
            grad_rhs = _sum_into_operand(backend, g, grad, lhs, lhs_at, rhs_at, rhs_shape)
            grad_rhs = rhs_gradient(op, grad_rhs, rhs)
        return None, None, None, None, None, grad_lhs, grad_rhs


def _rows_of_edges(g: Graph, operand: Tensor | None, place: str) -> Tensor | None:
    """Gather the row of `operand` that each edge reads. None stays None."""
    if operand is None or place == "edge":
        return operand
    return operand.index_select(0, g._end(place))


def _combine(op: str, lhs: Any, rhs: Any) -> Tensor:
    """Return op(lhs, rhs) as a new tensor, for (num_edges, heads or 1, width or 1) operands."""
    if op == "copy_lhs":
        return lhs.clone()
    if op == "copy_rhs":
        return rhs.clone()
    if op == "dot":
        return (lhs * rhs).sum(2, keepdim=True)
    return getattr(torch, op)(lhs, rhs)


def rhs_gradient(op: str, grad: Tensor, rhs: Any) -> Tensor:
    """Return the gradient of the right operand of `op(lhs, rhs)`, by correcting `grad` for "sub" and "div".

    Args:
        op: The operation, such as "add", "sub", "mul" or "div".
        grad: The right operand's gradient, computed as if "sub" were "add" and "div" were "mul".
        rhs: The right operand, which broadcasts against `grad`. Only "div" reads it.

    Returns:
        -grad for "sub", -grad / rhs² for "div", and `grad` itself for any other operation.
    """
    if op == "sub":
        return -grad
    if op == "div":
        return -grad / rhs / rhs  # d(a / b)/db = -a / b²
    return grad


def _sum_into_operand(
    backend: Backend, g: Graph, grad: Tensor, factor: Tensor | None, factor_at: str, operand_at: str, shape: torch.Size
) -> Tensor:
    """Return the gradient of one operand of `EdgeOp`: grad[e] * factor, summed over the edges that read each row.

    Args:
        backend: The back end of the forward pass.
        g: The graph.
        grad: (num_edges, heads, width) the gradient of the result.
        factor: The result's derivative with respect to the operand. None stands for 1.
        factor_at: The place of `factor`.
        operand_at: The place of the operand.
        shape: The operand's shape. Axes that it broadcasts are summed.
    """
    if operand_at == "edge":
        out = grad if factor is None else _edge_product(backend, g, grad, "edge", factor, factor_at, shape)
    elif factor is None:
        out = NodeSum.apply(backend, g, operand_at, False, "copy_rhs", None, grad)
    elif factor_at == "edge":
        out = NodeSum.apply(backend, g, operand_at, False, "copy_rhs", None, grad * factor)
    elif factor_at == operand_at:
        # All of a node's edges have the same factor, so it moves out of the sum.
        out = NodeSum.apply(backend, g, operand_at, False, "copy_rhs", None, grad) * factor
    else:
        out = NodeSum.apply(backend, g, operand_at, False, "mul", factor, grad)
    return out.sum_to_size(shape)


def _edge_product(
    backend: Backend, g: Graph, lhs: Tensor, lhs_at: str, rhs: Tensor, rhs_at: str, shape: torch.Size
) -> Tensor:
    """Compute lhs * rhs on each edge and sum it down to `shape`, without ever holding the whole product."""
    heads, width = result_layout(lhs, rhs)
    _, out_heads, out_width = shape

    def multiply(left: Tensor, right: Tensor) -> Tensor:
        if out_width >= width:
            return EdgeOp.apply(backend, g, "mul", lhs_at, rhs_at, left, right)
        if left.shape[2] != right.shape[2]:
            # "dot" needs equal widths. One operand is a scalar here, so the other can be summed first.
            left = left.sum(2, keepdim=True)
            right = right.sum(2, keepdim=True)
        return EdgeOp.apply(backend, g, "dot", lhs_at, rhs_at, left, right)

    if out_heads == heads:
        return multiply(lhs, rhs)
    # No kernel sums over heads, so take them one at a time.
    lhs_heads = lhs.expand(-1, heads, -1).split(1, dim=1)
    rhs_heads = rhs.expand(-1, heads, -1).split(1, dim=1)
    total = multiply(lhs_heads[0], rhs_heads[0]).to(computed_type(lhs))
    for head in range(1, heads):
        total = total + multiply(lhs_heads[head], rhs_heads[head])
    return total.to(lhs.dtype)
