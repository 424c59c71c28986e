"""SpMM: the reductions over each row's edges, each in the best variant that suits the graph."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.ascend.reduction import Messages, Reduction
from ops_ascend.backends.ascend.rows import reduce_by_rows
from ops_ascend.backends.ascend.sizes import MAX_TILE_LANES
from ops_ascend.backends.ascend.slices import can_slice, reduce_by_slices
from ops_ascend.backends.interception import interceptable
from ops_ascend.backends.layout import present, result_layout
from ops_ascend.backends.shapes import best_variant
from ops_ascend.graph.adjacency import Adjacency, Normalised


@interceptable
def reduce_messages(
    adjacency: Adjacency, messages: Messages, reduction: Reduction, is_wanted: Tensor | None = None
) -> Tensor:
    """Reduce the messages on each row's edges into `reduction.out`, and return that tensor.

    It launches the kernel that the device prefers among those that can serve this call.

    Args:
        adjacency: the graph in CSR form, with a row for each node that receives messages.
        messages: the node and edge features, and the operator that combines them into each edge's message.
        reduction: how a row's messages are reduced ("sum", "max", ...), and the tensors that receive the result.
        is_wanted: (num_rows,) int32, with 1 for each row to compute and 0 for each to leave undefined. None computes
            all rows.
    """
    out = reduction.out
    if not out.numel():
        return out
    # A log-softmax needs whole rows in one tile.
    too_wide_to_tile = reduction.reduce == "log_softmax" and out.shape[1] > MAX_TILE_LANES
    may_tile = is_wanted is None and not too_wide_to_tile and can_slice(adjacency)
    variant = best_variant(out.device, "rows", may_tile)
    if variant.tiled:
        reduce_by_slices(variant, adjacency, messages, reduction)
    else:
        reduce_by_rows(variant, adjacency, messages, reduction, is_wanted)
    return out


def _empty_result(adjacency: Adjacency, nodes: Tensor | None, edges: Tensor | None) -> Tensor:
    return present(nodes, edges).new_empty(adjacency.num_rows, *result_layout(nodes, edges))


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    """Sum or average the messages `op(nodes[column], edges[edge id])` over each row's edges.

    Args:
        adjacency: the graph in CSR form, with a row for each node that receives messages.
        op: "add", "sub", "mul" or "div"; or "copy_lhs" for the node's features alone, "copy_rhs" for the edge's.
        nodes: (num_columns, heads or 1, width or 1) features of the sending nodes. None for "copy_rhs".
        edges: (num_edges, heads or 1, width or 1) features, by edge id. None for "copy_lhs".
        mean: whether to divide each sum by the row's number of edges.

    Returns:
        (num_rows, heads, width). A row without edges gets 0.
    """
    out = _empty_result(adjacency, nodes, edges)
    return reduce_messages(adjacency, Messages(op, nodes, edges), Reduction("mean" if mean else "sum", out))


def spmm_extreme(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Take the maximum or minimum of the messages `op(nodes[column], edges[edge id])` over each row's edges.

    Args:
        adjacency: the graph in CSR form, with a row for each node that receives messages.
        op: "add", "sub", "mul" or "div"; or "copy_lhs" for the node's features alone, "copy_rhs" for the edge's.
        nodes: (num_columns, heads or 1, width or 1) features of the sending nodes. None for "copy_rhs".
        edges: (num_edges, heads or 1, width or 1) features, by edge id. None for "copy_lhs".
        reduce: "max" or "min".

    Returns:
        The extremes and their winners, both (num_rows, heads, width). A winner identifies the first message that
        reached the extreme: by its column for "copy_lhs", and else by its edge id. Where no message wins, as in a row
        without edges, the winner is -1 and the extreme is -inf for "max" and inf for "min". A NaN never wins.
    """
    out = _empty_result(adjacency, nodes, edges)
    winners = torch.empty_like(out, dtype=adjacency.indptr.dtype)
    reduce_messages(adjacency, Messages(op, nodes, edges), Reduction(reduce, out, winners))
    return out, winners


def highest(adjacency: Adjacency, edges: Tensor) -> Tensor:
    """Return the maximum of the edge features over each row's edges, as (num_rows, heads, width).

    `edges` is (num_edges, heads, width), by edge id, and `adjacency` groups the edges into a row for each node. Unlike
    `spmm_extreme`, this does not find which edge has the maximum, and may or may not keep a NaN, so it can be cheaper.
    """
    out = _empty_result(adjacency, None, edges)
    return reduce_messages(adjacency, Messages("copy_rhs", None, edges), Reduction("max", out))


def aggregate(matrix: Normalised, x: Tensor) -> Tensor:
    """Multiply the normalised adjacency matrix by (num_columns, width) features, giving (num_rows, width)."""
    out = x.new_empty(matrix.adjacency.num_rows, x.shape[1])
    messages = Messages("mul", x.unsqueeze(1), matrix=matrix)
    return reduce_messages(matrix.adjacency, messages, Reduction("sum", out))


def fused_aggregate_log_softmax(matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
    """Return `log_softmax(matrix @ x + bias, dim=1)`, as (num_rows, width), with all of it done in the kernel.

    A row must fit one vector, so the width is at most 1,024 on an NPU and 256 on CUDA.

    Args:
        matrix: a graph whose edges have the weight 1 / sqrt(row degree * column degree).
        x: (num_columns, width) node features.
        bias: (width,).
    """
    out = x.new_empty(matrix.adjacency.num_rows, x.shape[1])
    messages = Messages("mul", x.unsqueeze(1), matrix=matrix)
    return reduce_messages(matrix.adjacency, messages, Reduction("log_softmax", out, addend=bias))
