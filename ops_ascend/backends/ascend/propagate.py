"""LightGCN's propagation by Horner's scheme. A hop is one launch, with its weights, the layer sum and the mean."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.ascend.launch import TILES
from ops_ascend.backends.ascend.spmm import Finish, reduce_into
from ops_ascend.backends.base import Hops
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Normalised


def propagate(matrix: Normalised, x: Tensor, hops: Hops, in_rows: Tensor | None, out_rows: Tensor | None) -> Tensor:
    (layers, include_input, gathered), adjacency, result = hops, matrix.adjacency.by_position(), x.dtype
    weights, nodes, width = matrix.weights(computed_type(x)).view(-1, 1, 1), adjacency.num_rows, x.shape[1]
    if in_rows is not None:
        x = weights.new_zeros(nodes, width).index_add_(0, in_rows, x.to(weights.dtype))
    wanted = None
    if out_rows is not None:
        wanted = torch.zeros(nodes, dtype=torch.int32, device=x.device).index_fill_(0, out_rows, 1)
    h = x.to(gathered) if gathered.itemsize < x.itemsize else x
    for layer in range(layers):
        if layer < layers - 1:  # with room for the next hop to gather past the end
            finish = Finish("hop", x.new_empty(nodes * width + max(TILES), dtype=gathered)[: nodes * width], addend=x)
        else:
            out = x.new_empty(nodes, width, dtype=result)
            finish = Finish("hop", out, None, x if include_input else None, layers + include_input, wanted)
        reduce_into(adjacency, "mul", h.view(nodes, 1, width), weights, finish, has_slack=layer > 0)
        h = finish.out
    return h if out_rows is None else h.index_select(0, out_rows)
