"""SpMM: the reductions over each row's edges, each in the best variant that suits the graph."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.ascend.launch import MAX_TILE_LANES
from ops_ascend.backends.ascend.reduction import Messages, Reduction
from ops_ascend.backends.ascend.rows import reduce_by_rows
from ops_ascend.backends.ascend.slices import can_slice, reduce_by_slices
from ops_ascend.backends.layout import present, result_layout
from ops_ascend.backends.shapes import best_variant
from ops_ascend.graph.adjacency import Adjacency, Normalised


def reduce_messages(adjacency: Adjacency, messages: Messages, reduction: Reduction) -> Tensor:
    """Fill `reduction.out` with the device's best variant for this call, and return it."""
    out = reduction.out
    if not out.numel():
        return out
    # A log-softmax needs whole rows in one tile.
    too_wide_to_tile = reduction.reduce == "log_softmax" and out.shape[1] > MAX_TILE_LANES
    variant = best_variant(out.device, "rows", may_tile=not too_wide_to_tile and can_slice(adjacency))
    if variant.tiled:
        reduce_by_slices(variant, adjacency, messages, reduction)
    else:
        reduce_by_rows(variant, adjacency, messages, reduction)
    return out


def _empty_result(adjacency: Adjacency, nodes: Tensor | None, edges: Tensor | None) -> Tensor:
    return present(nodes, edges).new_empty(adjacency.num_rows, *result_layout(nodes, edges))


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    """Sum or average each row's messages into a (num_rows, heads, width) result; see `Backend.spmm`."""
    out = _empty_result(adjacency, nodes, edges)
    return reduce_messages(adjacency, Messages(op, nodes, edges), Reduction("mean" if mean else "sum", out))


def spmm_extreme(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Return the "max" or "min" of each row's messages, and its winners; see `Backend.spmm_extreme`."""
    out = _empty_result(adjacency, nodes, edges)
    winners = torch.empty_like(out, dtype=adjacency.indptr.dtype)
    reduce_messages(adjacency, Messages(op, nodes, edges), Reduction(reduce, out, winners))
    return out, winners


def highest(adjacency: Adjacency, edges: Tensor) -> Tensor:
    """Return the maximum of `edges` over each row's edges, without finding winners; see `Backend.highest`."""
    out = _empty_result(adjacency, None, edges)
    return reduce_messages(adjacency, Messages("copy_rhs", None, edges), Reduction("max", out))


def aggregate(matrix: Normalised, x: Tensor) -> Tensor:
    """Multiply the normalised adjacency matrix by (num_columns, width) features, giving (num_rows, width)."""
    out = x.new_empty(matrix.adjacency.num_rows, x.shape[1])
    messages = Messages("mul", x.unsqueeze(1), matrix=matrix)
    return reduce_messages(matrix.adjacency, messages, Reduction("sum", out))


def fused_aggregate_log_softmax(matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
    """Return the log-softmax of each row of `aggregate(matrix, x) + bias`. A row must fit the lanes of one vector."""
    out = x.new_empty(matrix.adjacency.num_rows, x.shape[1])
    messages = Messages("mul", x.unsqueeze(1), matrix=matrix)
    return reduce_messages(matrix.adjacency, messages, Reduction("log_softmax", out, addend=bias))
