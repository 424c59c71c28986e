"""LightGCN's propagation by Horner's scheme. A hop has its weights, the layer sum and the mean in its kernels."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.ascend.launch import TILES
from ops_ascend.backends.ascend.reduction import Finish, Messages
from ops_ascend.backends.ascend.rows import reduce_by_rows
from ops_ascend.backends.ascend.spmm import reduce_into
from ops_ascend.backends.base import Hops
from ops_ascend.backends.shapes import best_variant
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.graph.indexing import assign

FEW_EDGES = 0.15  # the share of the edges below which their rows, one by one, cost less than all rows in slices


def _has_few_edges(adjacency: Adjacency, rows: int) -> bool:
    """Whether that many rows are expected to, if each is drawn in proportion to its degree, as a batch's are."""
    if adjacency.short_lived:
        return True
    degrees, counts = adjacency.derived(
        "degree counts", lambda: np.unique(np.diff(adjacency.indptr_on_host().numpy()), return_counts=True)
    )
    shares = degrees / max(adjacency.num_edges, 1)
    return bool(counts * shares @ (1 - (1 - shares) ** rows) < FEW_EDGES)


def propagate(matrix: Normalised, x: Tensor, hops: Hops, in_rows: Tensor | None, out_rows: Tensor | None) -> Tensor:
    (layers, include_input, gathered), adjacency, result = hops, matrix.adjacency, x.dtype
    nodes, width = adjacency.num_rows, x.shape[1]
    if in_rows is not None:
        x = x.to(computed_type(x))
        x = x.new_zeros(nodes, width).index_add_(0, in_rows, x)
    h = x.to(gathered) if gathered.itemsize < x.itemsize else x
    for layer in range(layers - 1):  # with room for the next hop to gather past the end
        out = x.new_empty(nodes * width + max(TILES), dtype=gathered)[: nodes * width]
        messages = Messages("mul", h.view(nodes, 1, width), matrix=matrix, has_slack=layer > 0)
        h = reduce_into(adjacency, messages, Finish("hop", out, addend=x))
    out = x.new_empty(nodes, width, dtype=result)
    messages = Messages("mul", h.view(nodes, 1, width), matrix=matrix, has_slack=layers > 1)
    finish = Finish("hop", out, None, x if include_input else None, layers + include_input)
    if out_rows is None:
        return reduce_into(adjacency, messages, finish)
    if best_variant(x.device, "rows").tiled and not _has_few_edges(adjacency, len(out_rows)):
        reduce_into(adjacency, messages, finish)
    else:
        wanted = assign(torch.zeros(nodes, dtype=torch.int32, device=x.device), out_rows, 1)
        reduce_by_rows(best_variant(x.device, "rows", may_tile=False), adjacency, messages, finish, wanted)
    return out.index_select(0, out_rows)
