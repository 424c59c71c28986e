"""The generalised sampled dense-dense matrix product (SDDMM): a value computed on each edge."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor

from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_features, check_choice
from ops_ascend.graph.graph import Graph, check_graph
from ops_ascend.operators.autocast import CastRule, follows_autocast
from ops_ascend.operators.autograd import EdgeOp
from ops_ascend.operators.broadcast import as_single_head, call_broadcasting
from ops_ascend.operators.transforms import exclude_from_compile

OPS = ("copy_lhs", "copy_rhs", "add", "sub", "mul", "div", "dot")
PLACE_OF_TARGET = {"u": "src", "e": "edge", "v": "dst"}  # DGL's names for what an operand's rows are, and ours


def _cast_rule(g: Graph, op: str, *args: Any, **kwargs: Any) -> CastRule:
    """Choose autocast's rule for a call of `gsddmm`. "dot" computes entries of a matrix product."""
    return "lower" if op == "dot" else "widest"


@exclude_from_compile
@follows_autocast(_cast_rule)
def gsddmm(
    g: Graph, op: str, lhs: Tensor | None, rhs: Tensor | None = None, lhs_target: str = "u", rhs_target: str = "v"
) -> Tensor:
    """Compute a value on each edge from features of its two nodes or of the edge itself, as `dgl.ops.gsddmm` does.

        out[e] = op(lhs[u], rhs[v]) for each edge e: u -> v, with the default targets

    The shapes of `lhs` and `rhs` after axis 0 broadcast against each other, aligned on the right.

    Args:
        g: The graph.
        op: "copy_lhs", "copy_rhs", "add", "sub", "mul", "div" or "dot". "dot" sums the product over the last axis,
            which must have the same size in both operands.
        lhs: Features with one row for each `lhs_target`. "copy_rhs" ignores it.
        rhs: Features with one row for each `rhs_target`, with the dtype of `lhs`. "copy_lhs" ignores it.
        lhs_target: What the rows of `lhs` are: "u" for source nodes, "v" for destination nodes, or "e" for edges.
        rhs_target: The same for `rhs`.

    Returns:
        (num_edges, ...) values in edge-id order, with the broadcast shape. "dot" leaves a last axis of size 1.

    Raises:
        TypeError: If an operand that `op` uses is not a dense float tensor, or the two differ in dtype.
        ValueError: If `op` or a target is unknown, or an operand has the wrong shape or is not on the graph's device.
    """
    check_graph(g)
    check_choice("op", op, OPS)
    check_choice("lhs_target", lhs_target, PLACE_OF_TARGET)
    check_choice("rhs_target", rhs_target, PLACE_OF_TARGET)
    backend = backend_for(g.device)
    if op in ("copy_lhs", "copy_rhs"):
        if op == "copy_lhs":
            x = _as_operand("lhs", lhs, lhs_target, g)
            place = PLACE_OF_TARGET[lhs_target]
        else:
            x = _as_operand("rhs", rhs, rhs_target, g)
            place = PLACE_OF_TARGET[rhs_target]
        out = EdgeOp.apply(backend, g, "copy_lhs", place, "edge", as_single_head(x), None)
        return out.reshape(g.num_edges, *x.shape[1:])
    lhs = _as_operand("lhs", lhs, lhs_target, g)
    rhs = _as_operand("rhs", rhs, rhs_target, g)
    sddmm = partial(EdgeOp.apply, backend, g, op, PLACE_OF_TARGET[lhs_target], PLACE_OF_TARGET[rhs_target])
    return call_broadcasting(sddmm, lhs, rhs, dot=op == "dot")


def _as_operand(name: str, value: Tensor | None, target: str, g: Graph) -> Tensor:
    """Check that `value` holds features with one row for each of the graph's `target`s, and return it."""
    if target == "u":
        return as_features(name, value, g.num_src, "source node", g.device)
    if target == "v":
        return as_features(name, value, g.num_dst, "destination node", g.device)
    return as_features(name, value, g.num_edges, "edge", g.device)
