"""Reduce messages into rows."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ops_ascend.backends.layout import present, result_layout
from ops_ascend.backends.reference.sddmm import OPS, chunks, take
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency


def _messages(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Chunks of positions, with their rows and their messages."""
    rows = adjacency.derived("rows", lambda: adjacency.rows().long())
    for part in chunks(adjacency.num_edges, math.prod(result_layout(nodes, edges))):
        yield part, rows[part], OPS[op](take(nodes, adjacency.columns, part), take(edges, adjacency.edge_ids, part))


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    like = present(nodes, edges)
    out = like.new_zeros(adjacency.num_rows, *result_layout(nodes, edges), dtype=computed_type(like))
    for _, rows, messages in _messages(adjacency, op, nodes, edges):
        out.index_add_(0, rows, messages)
    return (out / adjacency.degrees().clamp(min=1).view(-1, 1, 1) if mean else out).to(like.dtype)


def spmm_extreme(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    like, sign, last = present(nodes, edges), 1 if reduce == "max" else -1, adjacency.num_edges
    best = like.new_full((adjacency.num_rows, *result_layout(nodes, edges)), -math.inf, dtype=computed_type(like))
    for _, rows, messages in _messages(adjacency, op, nodes, edges):
        values = torch.where(messages.isnan(), -math.inf, sign * messages)
        best.scatter_reduce_(0, rows.view(-1, 1, 1).expand_as(values), values, "amax")
    first = torch.full_like(best, last, dtype=torch.int64)
    for part, rows, messages in _messages(adjacency, op, nodes, edges):
        won = (sign * messages == best.index_select(0, rows)) & (sign * messages > -math.inf)
        positions = torch.arange(part.start, part.stop, device=like.device).view(-1, 1, 1)
        first.scatter_reduce_(0, rows.view(-1, 1, 1).expand_as(won), torch.where(won, positions, last), "amin")
    names = adjacency.columns if op == "copy_lhs" else adjacency.edge_ids_at(torch.arange(last, device=like.device))
    winners = torch.cat([names, names.new_full((1,), -1)]).index_select(0, first.view(-1)).view(first.shape)
    return (sign * best).to(like.dtype), winners
