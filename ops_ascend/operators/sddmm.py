"""Generalised sampled dense-dense matrix product: compute one value on each edge."""

from __future__ import annotations

from functools import partial

from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_features, check_choice
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.autograd import EdgeOp
from ops_ascend.operators.broadcast import broadcast, flat
from ops_ascend.operators.transforms import uncompiled

OPS = ("copy_lhs", "copy_rhs", "add", "sub", "mul", "div", "dot")
PLACES = {"u": "src", "e": "edge", "v": "dst"}


@uncompiled
@follows_autocast(lambda g, op, *_, **__: "lower" if op == "dot" else "widest")
def gsddmm(
    g: Graph, op: str, lhs: Tensor | None, rhs: Tensor | None = None, lhs_target: str = "u", rhs_target: str = "v"
) -> Tensor:
    """out[e] = op(lhs[lhs_target], rhs[rhs_target]) for each edge e: u -> v, as `dgl.ops.gsddmm`.

    Args:
        g: the graph.
        op: "copy_lhs", "copy_rhs", "add", "sub", "mul", "div", or "dot", which leaves a last axis of 1.
        lhs, rhs: features of their targets. Shapes broadcast, aligned on the right after axis 0.
        lhs_target, rhs_target: "u", "e" or "v".
    """
    check_graph(g)
    check_choice("op", op, OPS)
    check_choice("lhs_target", lhs_target, PLACES)
    check_choice("rhs_target", rhs_target, PLACES)
    backend = backend_for(g.device)
    sizes = {"u": (g.num_src, "source node"), "e": (g.num_edges, "edge"), "v": (g.num_dst, "destination node")}
    if op.startswith("copy"):
        name, x, target = ("lhs", lhs, lhs_target) if op == "copy_lhs" else ("rhs", rhs, rhs_target)
        x = as_features(name, x, *sizes[target], g.device)
        out = EdgeOp.apply(backend, g, "copy_lhs", PLACES[target], "edge", flat(x), None)
        return out.reshape(g.num_edges, *x.shape[1:])
    lhs, rhs = (
        as_features("lhs", lhs, *sizes[lhs_target], g.device),
        as_features("rhs", rhs, *sizes[rhs_target], g.device),
    )
    apply = partial(EdgeOp.apply, backend, g, op, PLACES[lhs_target], PLACES[rhs_target])
    return broadcast(apply, lhs, rhs, dot=op == "dot")
