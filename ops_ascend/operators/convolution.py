"""Operators on the normalised adjacency: Â[v, u] = 1 / sqrt(out_degree(u) * in_degree(v)) for each edge u -> v."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend, Hops
from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_count, as_features, as_ids, check_device, check_id_range, computed_type
from ops_ascend.graph.adjacency import Normalised
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.autograd import dense
from ops_ascend.operators.broadcast import flat
from ops_ascend.operators.transforms import Operator, uncompiled


@uncompiled
@follows_autocast("lower")
def aggregate(g: Graph, x: Tensor) -> Tensor:
    """Âx for (num_src, ...) features (Kipf and Welling, GCN, ICLR 2017). No self-loops are added."""
    check_graph(g)
    x = as_features("x", x, g.num_src, "source node", g.device)
    return _Aggregate.apply(backend_for(g.device), _matrix(g), flat(x).squeeze(1)).reshape(g.num_dst, *x.shape[1:])


@uncompiled
@follows_autocast("float32")
def aggregate_log_softmax(g: Graph, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """log_softmax(Âx + bias) along each row, in one pass: a GCN's last layer after its dense product.

    Args:
        g: the graph.
        x: (num_src, classes).
        bias: (classes,).
    """
    check_graph(g)
    x = as_features("x", x, g.num_src, "source node", g.device)
    if x.dim() != 2 or not x.shape[1]:
        raise ValueError(f"x must have the shape (nodes, classes), got {tuple(x.shape)}")
    bias = x.new_zeros(x.shape[1]) if bias is None else as_features("bias", bias, x.shape[1], "class", g.device)
    if bias.dim() != 1 or bias.dtype != x.dtype:
        raise ValueError(f"bias must be one-dimensional and {x.dtype}, got {tuple(bias.shape)} and {bias.dtype}")
    return _AggregateLogSoftmax.apply(backend_for(g.device), _matrix(g), x, bias)


@uncompiled
@follows_autocast("lower")
def propagate(
    g: Graph, x: Tensor, layers: int, rows: Tensor | None = None, include_input: bool = True, half: bool = False
) -> Tensor:
    """The mean of x, Âx, ..., Â^layers x (He et al., LightGCN, SIGIR 2020).

    Args:
        g: a graph with as many source as destination nodes.
        x: (nodes, ...) features.
        layers: the number of hops.
        rows: (n,) ids, which may repeat. The result is `propagate(g, x, layers)[rows]`, for less work.
        include_input: whether x itself is among the terms. With no layers it always is.
        half: whether each hop gathers rows that are rounded to bfloat16, which halves its reads. Sums are not rounded
            until they are whole.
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
            check_id_range("rows", rows, g.num_dst)
    if layers == 0 or x.numel() == 0:
        return x.clone() if rows is None else x.index_select(0, rows)
    hops = Hops(layers, bool(include_input), torch.bfloat16 if half else computed_type(x))
    out = _Propagate.apply(backend_for(g.device), _matrix(g), flat(x).squeeze(1), hops, None, rows)
    return out.reshape(out.shape[0], *x.shape[1:])


def _matrix(g: Graph) -> Normalised:
    return Normalised(g._adjacency("dst"), g._adjacency("src"))


class _Aggregate(Operator):
    @staticmethod
    def forward(ctx: Any, backend: Backend, matrix: Normalised, x: Tensor) -> Tensor:
        ctx.call = backend, matrix.transposed()
        return backend.aggregate(matrix, dense(x))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, _Aggregate.apply(*ctx.call, grad)


class _AggregateLogSoftmax(Operator):
    @staticmethod
    def forward(ctx: Any, backend: Backend, matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
        out = backend.aggregate_log_softmax(matrix, dense(x), dense(bias))
        ctx.call = backend, matrix.transposed()
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (out,) = ctx.saved_tensors
        d_logits = torch._log_softmax_backward_data(grad, out, 1, out.dtype)
        d_bias = d_logits.sum(0, dtype=computed_type(out)).to(out.dtype) if ctx.needs_input_grad[-1] else None
        return None, None, _Aggregate.apply(*ctx.call, d_logits), d_bias


class _Propagate(Operator):
    """Add x into `in_rows`, propagate, and read `out_rows`. Its gradient is itself, run the other way."""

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
        ctx.call = backend, matrix.transposed(), hops
        ctx.save_for_backward(in_rows, out_rows)
        return backend.propagate(matrix, dense(x), hops, in_rows, out_rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, matrix, hops = ctx.call
        in_rows, out_rows = ctx.saved_tensors
        return None, None, _Propagate.apply(backend, matrix, grad, hops, out_rows, in_rows), None, None, None
