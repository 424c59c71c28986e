"""Graph convolutions with the normalised adjacency Â, as GCN and LightGCN use it.

Each edge u -> v adds 1 / sqrt(out_degree(u) * in_degree(v)) to Â[v, u].
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend import npu
from ops_ascend.backends.base import Backend, Hops
from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_count, as_features, as_ids, check_device, check_id_range, computed_type
from ops_ascend.graph.adjacency import Normalised
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.autograd import materialize
from ops_ascend.operators.broadcast import as_single_head
from ops_ascend.operators.transforms import TransformableFunction, exclude_from_compile


@exclude_from_compile
@follows_autocast("lower")
def aggregate(g: Graph, x: Tensor) -> Tensor:
    """Multiply node features by the normalised adjacency Â, as a GCN layer does (Kipf and Welling, ICLR 2017).

        out[v] = Σ x[u] / sqrt(out_degree(u) * in_degree(v)) over the edges u -> v

    Args:
        g: The graph. No self-loops are added to it.
        x: (num_src, ...) features of the source nodes.

    Returns:
        (num_dst, ...) features. A node with no in-edges gets 0.
    """
    check_graph(g)
    x = as_features("x", x, g.num_src, "source node", g.device)
    out = _Aggregate.apply(backend_for(g.device), _matrix(g), as_single_head(x).squeeze(1))
    return out.reshape(g.num_dst, *x.shape[1:])


@exclude_from_compile
@follows_autocast("float32")
def aggregate_log_softmax(g: Graph, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute a GCN's last layer after its dense product, with the sum and the log-softmax fused.

        out = log_softmax(aggregate(g, x) + bias, dim=1)

    Args:
        g: The graph. No self-loops are added to it.
        x: (num_src, num_classes) each source node's score for each class.
        bias: (num_classes,) with the dtype of `x`. None stands for zeros.

    Returns:
        (num_dst, num_classes) log-probabilities.
    """
    check_graph(g)
    x = as_features("x", x, g.num_src, "source node", g.device)
    if x.dim() != 2 or x.shape[1] == 0:
        raise ValueError(f"x must have the shape (nodes, classes), got {tuple(x.shape)}")
    num_classes = x.shape[1]
    bias = x.new_zeros(num_classes) if bias is None else as_features("bias", bias, num_classes, "class", g.device)
    if bias.dim() != 1 or bias.dtype != x.dtype:
        raise ValueError(f"bias must be one-dimensional and {x.dtype}, got {tuple(bias.shape)} and {bias.dtype}")
    return _AggregateLogSoftmax.apply(backend_for(g.device), _matrix(g), x, bias)


@exclude_from_compile
@follows_autocast("lower")
def propagate(
    g: Graph, x: Tensor, layers: int, rows: Tensor | None = None, include_input: bool = True, half: bool = False
) -> Tensor:
    """Average node features over several hops, as LightGCN does (He et al., SIGIR 2020).

        out = mean of x, Âx, Â²x, ..., Â^layers x, where Âx = aggregate(g, x)

    Args:
        g: A graph with as many source as destination nodes.
        x: (num_nodes, ...) features.
        layers: The number of hops.
        rows: (n,) ids of the nodes to return, on the graph's device. They may repeat. The result equals
            `propagate(g, x, layers)[rows]`, for less work. None returns all nodes.
        include_input: Whether `x` itself is among the terms of the mean. With no layers it always is.
        half: Whether each hop gathers features that are rounded to bfloat16, which halves the bytes that it reads of
            float32 features. A sum is not rounded until it is complete.

    Returns:
        (num_nodes, ...) features, or (n, ...) if `rows` is given.

    Raises:
        ValueError: If `g.num_src != g.num_dst`, on a CPU if an id in `rows` is out of range, or if `half` is set on an
            NPU that has no bfloat16.
    """
    check_graph(g)
    if g.num_src != g.num_dst:
        raise ValueError(f"g must have num_src == num_dst, got {g.num_src} and {g.num_dst}")
    x = as_features("x", x, g.num_src, "node", g.device)
    layers = as_count("layers", layers)
    if rows is not None:
        rows = as_ids("rows", rows).long().contiguous()
        check_device("rows", rows, g.device)
        # On an accelerator the host would wait for this check. There `rows` reaches only torch's own checked indexing.
        if rows.device.type == "cpu":
            check_id_range("rows", rows, g.num_dst)
    if layers == 0 or x.numel() == 0:
        return x.clone() if rows is None else x.index_select(0, rows)
    if half and npu.is_before_a2(g.device):
        raise ValueError(f"half needs bfloat16, which an {npu.chip_name(g.device)} does not have")
    gathered_dtype = torch.bfloat16 if half else computed_type(x)
    hops = Hops(layers, bool(include_input), gathered_dtype)
    out = _Propagate.apply(backend_for(g.device), _matrix(g), as_single_head(x).squeeze(1), hops, None, rows)
    return out.reshape(out.shape[0], *x.shape[1:])


def _matrix(g: Graph) -> Normalised:
    """Return the graph's normalised adjacency Â, with a row for each destination node."""
    return Normalised(g._adjacency("dst"), g._adjacency("src"))


class _Aggregate(TransformableFunction):
    """The product `matrix @ x` for a 2-D x. Its gradient is the product with the transposed matrix."""

    @staticmethod
    def forward(ctx: Any, backend: Backend, matrix: Normalised, x: Tensor) -> Tensor:
        ctx.settings = (backend, matrix.transposed())
        return backend.aggregate(matrix, materialize(x))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, transposed = ctx.settings
        return None, None, _Aggregate.apply(backend, transposed, grad)


class _AggregateLogSoftmax(TransformableFunction):
    @staticmethod
    def forward(ctx: Any, backend: Backend, matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
        out = backend.aggregate_log_softmax(matrix, materialize(x), materialize(bias))
        ctx.settings = (backend, matrix.transposed())
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, transposed = ctx.settings
        (out,) = ctx.saved_tensors
        bias_needs_grad = ctx.needs_input_grad[-1]
        grad_logits = torch._log_softmax_backward_data(grad, out, 1, out.dtype)
        grad_bias = None
        if bias_needs_grad:
            grad_bias = grad_logits.sum(0, dtype=computed_type(out)).to(out.dtype)
        grad_x = _Aggregate.apply(backend, transposed, grad_logits)
        return None, None, grad_x, grad_bias


class _Propagate(TransformableFunction):
    """The mean over hops, between an optional scatter and an optional gather.

    If `in_rows` is given, x is first added into those rows of zeros. If `out_rows` is given, only those rows are
    returned. The gradient is then the same function, with the matrix transposed and the two lists swapped.
    """

    @staticmethod
    def forward(
        ctx: Any,
        backend: Backend,
        matrix: Normalised,
        x: Tensor,
        hops: Hops,
        in_rows: Tensor | None,
        out_rows: Tensor | None,
    ) -> Tensor:
        ctx.settings = (backend, matrix.transposed(), hops)
        ctx.save_for_backward(in_rows, out_rows)
        return backend.propagate(matrix, materialize(x), hops, in_rows, out_rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, transposed, hops = ctx.settings
        in_rows, out_rows = ctx.saved_tensors
        grad_x = _Propagate.apply(backend, transposed, grad, hops, out_rows, in_rows)
        return None, None, grad_x, None, None, None
