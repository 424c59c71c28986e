"""SpMM: the sum, mean, maximum or minimum of the messages on each row's edges."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ops_ascend.backends.layout import present, result_layout
from ops_ascend.backends.reference.messages import BINARY_OPS, edge_chunks, gather_operand
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency


def _message_chunks(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield a range of n positions at a time, with their (n,) rows and their (n, heads, width) messages."""
    rows = adjacency.derived("rows", lambda: adjacency.rows().long())
    heads, width = result_layout(nodes, edges)
    for chunk in edge_chunks(adjacency.num_edges, heads * width):
        messages = BINARY_OPS[op](
            gather_operand(nodes, adjacency.columns, chunk),
            gather_operand(edges, adjacency.edge_ids, chunk),
        )
        yield chunk, rows[chunk], messages


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    """Sum or average the messages `op(nodes[neighbour], edges[edge id])` over each node's edges, with `index_add_`.

    Args:
        adjacency: the graph in CSR form. A row is a node that receives messages, and its columns are its neighbours.
        op: "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs".
        nodes: (num_columns, heads or 1, width or 1) features of the neighbours. None for "copy_rhs".
        edges: (num_edges, heads or 1, width or 1) features, by edge id. None for "copy_lhs".
        mean: whether to divide each sum by the node's number of edges.

    Returns:
        (num_rows, heads, width). A node without edges gets 0.
    """
    operand = present(nodes, edges)
    out = operand.new_zeros(adjacency.num_rows, *result_layout(nodes, edges), dtype=computed_type(operand))
    for _, rows, messages in _message_chunks(adjacency, op, nodes, edges):
        out.index_add_(0, rows, messages)
    if mean:
        out = out / adjacency.degrees().clamp(min=1).view(-1, 1, 1)
    return out.to(operand.dtype)


def spmm_extreme(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Take the element-wise maximum or minimum of the messages `op(nodes[neighbour], edges[edge id])` to each node.

    Args:
        adjacency: the graph in CSR form. A row is a node that receives messages, and its columns are its neighbours.
        op: "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs".
        nodes: (num_columns, heads or 1, width or 1) features of the neighbours. None for "copy_rhs".
        edges: (num_edges, heads or 1, width or 1) features, by edge id. None for "copy_lhs".
        reduce: "max" or "min". A NaN is never chosen.

    Returns:
        The extremes and their winners, both (num_rows, heads, width). A winner identifies the first message that
        reached the extreme: by its neighbour's id for "copy_lhs", and else by its edge id. Where no message wins, as
        for a node without edges, the winner is -1 and the extreme is -inf for "max" and inf for "min".
    """
    operand = present(nodes, edges)
    sign = 1 if reduce == "max" else -1  # a minimum is the negated maximum of the negated messages
    shape = (adjacency.num_rows, *result_layout(nodes, edges))

    maxima = operand.new_full(shape, -math.inf, dtype=computed_type(operand))
    for _, rows, messages in _message_chunks(adjacency, op, nodes, edges):
        values = torch.where(messages.isnan(), -math.inf, sign * messages)
        maxima.scatter_reduce_(0, rows.view(-1, 1, 1).expand_as(values), values, "amax")

    no_position = adjacency.num_edges  # above every real position, so any of them replaces it
    first_positions = torch.full_like(maxima, no_position, dtype=torch.int64)
    for chunk, rows, messages in _message_chunks(adjacency, op, nodes, edges):
        values = sign * messages
        is_maximum = (values == maxima.index_select(0, rows)) & (values > -math.inf)
        positions = torch.arange(chunk.start, chunk.stop, device=operand.device).view(-1, 1, 1)
        candidates = torch.where(is_maximum, positions, no_position)
        first_positions.scatter_reduce_(0, rows.view(-1, 1, 1).expand_as(candidates), candidates, "amin")

    if op == "copy_lhs":
        id_at_position = adjacency.columns
    else:
        id_at_position = adjacency.edge_ids_at(torch.arange(adjacency.num_edges, device=operand.device))
    id_at_position = torch.cat([id_at_position, id_at_position.new_full((1,), -1)])  # -1 at `no_position`
    winners = id_at_position.index_select(0, first_positions.view(-1)).view(shape)
    return (sign * maxima).to(operand.dtype), winners
