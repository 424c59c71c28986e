"""Operators made of a back end's simpler ones, and of torch operators that are native on an NPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ops_ascend.backends import Hops
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.graph.graph import Graph

Kernel = Callable[..., Tensor]


def scatter(values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
    out = values.new_zeros(num_rows + 1, values.shape[1], dtype=computed_type(values))
    return out.scatter_add_(0, rows.long() + 1, values.to(out.dtype))[1:].to(values.dtype)


def edge_softmax(
    spmm: Kernel, extreme: Callable[..., tuple[Tensor, Tensor]], sddmm: Kernel, g: Graph, side: str, logits: Tensor
) -> Tensor:
    adjacency, x = g._adjacency(side), logits.to(computed_type(logits))
    powers = sddmm(g, "sub", x, "edge", extreme(adjacency, "copy_rhs", None, x, "max")[0], side).exp_()
    return sddmm(g, "div", powers, "edge", spmm(adjacency, "copy_rhs", None, powers, False), side).to(logits.dtype)


def aggregate(spmm: Kernel, matrix: Normalised, x: Tensor) -> Tensor:
    weights = matrix.weights(computed_type(x)).view(-1, 1, 1)
    return spmm(matrix.adjacency.by_position(), "mul", x.unsqueeze(1), weights, False).squeeze(1)


def aggregate_log_softmax(aggregate: Kernel, matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
    return (aggregate(matrix, x.to(computed_type(x))) + bias).log_softmax(1).to(x.dtype)


def propagate(
    aggregate: Kernel,
    matrix: Normalised,
    x: Tensor,
    hops: Hops,
    in_rows: Tensor | None,
    out_rows: Tensor | None,
) -> Tensor:
    """Horner's scheme: h <- x + Ah, once per layer."""
    (layers, include_input, gathered), start = hops, x.to(computed_type(x))
    if in_rows is not None:
        start = start.new_zeros(matrix.adjacency.num_rows, x.shape[1]).index_add_(0, in_rows, start)
    h = start
    for layer in range(layers):
        h = aggregate(matrix, h.to(gathered)).to(start.dtype)
        if include_input or layer < layers - 1:
            h.add_(start)
    return (h if out_rows is None else h.index_select(0, out_rows)).div_(layers + include_input).to(x.dtype)


def walk(step: Kernel, adjacencies: Sequence[Adjacency], starts: Tensor, length: int, key: int) -> Tensor:
    """All walkers take each step together."""
    visited = [starts]
    for k in range(length):
        adjacency = adjacencies[k % len(adjacencies)]
        visited.append(step(adjacency, visited[-1], k, key) if adjacency.num_edges else torch.full_like(starts, -1))
    return torch.stack(visited, 1)
