"""Reduce messages into rows."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.ascend.kernels.spmm import merge_pieces, reduce_rows
from ops_ascend.backends.ascend.launch import lanes_for, launch
from ops_ascend.backends.ascend.plan import plan_for
from ops_ascend.backends.ascend.sddmm import is_wide
from ops_ascend.backends.layout import present, result_layout, strides
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised


def _reduce(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str, bias: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    like, (heads, width), extreme = present(nodes, edges), result_layout(nodes, edges), reduce in ("max", "min")
    out = like.new_empty(adjacency.num_rows, heads, width)
    winners = torch.empty_like(out, dtype=adjacency.indptr.dtype) if extreme else None
    if not out.numel():
        return out, winners
    plan = plan_for(adjacency)
    pieces = like.new_empty(2 * plan.programs, heads, width, dtype=computed_type(like))
    piece_winners = torch.empty_like(pieces, dtype=adjacency.indptr.dtype) if extreme else None
    results = bias, out, winners, pieces, piece_winners, heads, width
    shared = {"REDUCE": reduce, "LANES": lanes_for(like.device, width)}
    node_args = None if nodes is None else adjacency.columns, nodes, *strides(nodes)
    edge_args = None if edges is None else adjacency.edge_ids, edges, *strides(edges)
    args = plan.rows, plan.positions, adjacency.indptr, *node_args, *edge_args, *results
    launch(reduce_rows, plan.programs, *args, OP=op, X_WIDE=is_wide(nodes), W_WIDE=is_wide(edges), **shared)
    launch(merge_pieces, plan.programs, plan.rows, plan.stops, adjacency.indptr, *results, **shared)
    return out, winners


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    return _reduce(adjacency, op, nodes, edges, "mean" if mean else "sum")[0]


def spmm_extreme(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    out, winners = _reduce(adjacency, op, nodes, edges, reduce)
    return out, present(winners)


def fused_log_softmax(matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
    weights = matrix.weights(computed_type(x)).view(-1, 1, 1)
    return _reduce(matrix.adjacency.by_position(), "mul", x.unsqueeze(1), weights, "log_softmax", bias)[0].squeeze(1)
