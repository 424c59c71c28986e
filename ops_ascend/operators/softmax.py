"""The softmax over the edges of each node, as graph attention uses it."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_features, check_choice
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.autograd import EdgeOp, NodeSum, materialize
from ops_ascend.operators.broadcast import as_single_head, without_base
from ops_ascend.operators.transforms import TransformableFunction, exclude_from_compile


@exclude_from_compile
@follows_autocast("float32")
def edge_softmax(g: Graph, logits: Tensor, norm_by: str = "dst") -> Tensor:
    """Compute a softmax over the edges of each node, as `dgl.ops.edge_softmax` does.

        out[e] = exp(logits[e]) / Σ exp(logits[f]) over the edges f that have the same `norm_by` node as e

    Args:
        g: The graph.
        logits: (num_edges, ...) scores in edge-id order. Each element of a row, such as each attention head, gets its
            own softmax.
        norm_by: "dst" to normalise over each node's in-edges, or "src" to normalise over its out-edges.

    Returns:
        (num_edges, ...) probabilities, with the shape of `logits`.
    """
    check_graph(g)
    check_choice("norm_by", norm_by, ("dst", "src"))
    logits = as_features("logits", logits, g.num_edges, "edge", g.device)
    return EdgeSoftmax.apply(backend_for(g.device), g, norm_by, logits)


class EdgeSoftmax(TransformableFunction):
    """The autograd function that takes a softmax over the edges of each node. It saves its result for the gradient.

    Call it as `EdgeSoftmax.apply(backend, g, side, logits)`, with (num_edges, ...) logits. `side` is "dst" to
    group the edges of the graph `g` by their destination, or "src" by their source.
    """

    @staticmethod
    def forward(ctx: Any, backend: Backend, g: Graph, side: str, logits: Tensor) -> Tensor:
        out = backend.edge_softmax(g, side, as_single_head(materialize(logits)))
        out = without_base(out.view(logits.shape))
        ctx.settings = (backend, g, side)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, g, side = ctx.settings
        (out,) = ctx.saved_tensors
        shape = out.shape
        out = as_single_head(out)
        grad = as_single_head(grad)
        # grad_logits[e] = out[e] * (grad[e] - Σ out[f] * grad[f]), over the edges f of the same node.
        weighted_mean = NodeSum.apply(backend, g, side, False, "copy_rhs", None, out * grad)
        grad_logits = EdgeOp.apply(backend, g, "sub", "edge", side, grad, weighted_mean).mul_(out)
        return None, None, None, grad_logits.reshape(shape)
