"""Softmax over the edges of each node."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_features, check_choice
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.autograd import EdgeOp, NodeSum, dense
from ops_ascend.operators.broadcast import flat
from ops_ascend.operators.transforms import Operator, uncompiled


@uncompiled
@follows_autocast("float32")
def edge_softmax(g: Graph, logits: Tensor, norm_by: str = "dst") -> Tensor:
    """out[e] = exp(logits[e]) / Σ exp(logits[f]) over the edges f that share e's "dst" or "src" node.

    `logits` is (num_edges, ...) in edge-id order, as in `dgl.ops.edge_softmax`.
    """
    check_graph(g)
    check_choice("norm_by", norm_by, ("dst", "src"))
    logits = as_features("logits", logits, g.num_edges, "edge", g.device)
    return _EdgeSoftmax.apply(backend_for(g.device), g, norm_by, flat(logits)).reshape(logits.shape)


class _EdgeSoftmax(Operator):
    @staticmethod
    def forward(ctx: Any, backend: Backend, g: Graph, side: str, logits: Tensor) -> Tensor:
        out = backend.edge_softmax(g, side, dense(logits))
        ctx.call = backend, g, side
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, side = ctx.call
        (out,) = ctx.saved_tensors
        expected = NodeSum.apply(backend, g, side, False, "copy_rhs", None, out * grad)
        return None, None, None, EdgeOp.apply(backend, g, "sub", "edge", side, grad, expected).mul_(out)
