"""Reduce messages into rows, in the best shape that suits the graph."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.ascend import slices
from ops_ascend.backends.ascend.launch import TILES
from ops_ascend.backends.ascend.reduction import Finish, Messages
from ops_ascend.backends.ascend.rows import reduce_by_rows
from ops_ascend.backends.layout import present, result_layout
from ops_ascend.backends.shapes import best_variant
from ops_ascend.graph.adjacency import Adjacency, Normalised


def reduce_into(adjacency: Adjacency, messages: Messages, finish: Finish) -> Tensor:
    out = finish.out
    if out.numel():
        fits = finish.reduce != "log_softmax" or out.shape[1] <= max(TILES)
        shape = best_variant(out.device, "rows", may_tile=fits and slices.suits(adjacency))
        (slices.reduce_by_slices if shape.tiled else reduce_by_rows)(shape, adjacency, messages, finish)
    return out


def _result(adjacency: Adjacency, nodes: Tensor | None, edges: Tensor | None) -> Tensor:
    return present(nodes, edges).new_empty(adjacency.num_rows, *result_layout(nodes, edges))


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    finish = Finish("mean" if mean else "sum", _result(adjacency, nodes, edges))
    return reduce_into(adjacency, Messages(op, nodes, edges), finish)


def spmm_extreme(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    out = _result(adjacency, nodes, edges)
    winners = torch.empty_like(out, dtype=adjacency.indptr.dtype)
    return reduce_into(adjacency, Messages(op, nodes, edges), Finish(reduce, out, winners)), winners


def highest(adjacency: Adjacency, edges: Tensor) -> Tensor:
    return reduce_into(adjacency, Messages("copy_rhs", None, edges), Finish("max", _result(adjacency, None, edges)))


def aggregate(matrix: Normalised, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """Ax, or with a bias the log-softmax of Ax + bias."""
    out = x.new_empty(matrix.adjacency.num_rows, x.shape[1])
    finish = Finish("sum", out) if bias is None else Finish("log_softmax", out, addend=bias)
    return reduce_into(matrix.adjacency, Messages("mul", x.unsqueeze(1), matrix=matrix), finish)
