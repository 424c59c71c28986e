"""LightGCN's propagation by Horner's scheme: each hop, h <- x + Ah, is one reduction with the addition fused in."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ops_ascend.backends.ascend.reduction import Messages, Reduction
from ops_ascend.backends.ascend.sizes import MAX_TILE_LANES
from ops_ascend.backends.ascend.spmm import reduce_messages
from ops_ascend.backends.base import Hops
from ops_ascend.backends.shapes import best_variant
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.graph.indexing import assign

# Rows that hold less than this fraction of the edges cost less one by one than all rows do in slices.
FEW_EDGES_FRACTION = 0.15


def _is_cheaper_row_by_row(adjacency: Adjacency, num_wanted: int) -> bool:
    """Estimate whether `num_wanted` rows of a batch hold so few edges that computing only them pays.

    Counting their edges would wait for the device. So the rows are taken to be drawn in proportion to their degrees,
    as the ends of a batch's edges are.
    """
    degrees, rows_per_degree = adjacency.derived(
        "degree counts", lambda: np.unique(np.diff(adjacency.indptr_on_host().numpy()), return_counts=True)
    )
    edge_fraction = degrees / max(adjacency.num_edges, 1)  # of one such row, and so its chance in one draw
    chance_of_being_wanted = 1 - (1 - edge_fraction) ** num_wanted
    expected_fraction = (rows_per_degree * edge_fraction) @ chance_of_being_wanted
    return bool(expected_fraction < FEW_EDGES_FRACTION)


def _computes_only_wanted_rows(adjacency: Adjacency, num_wanted: int) -> bool:
    """Return whether the last hop should take only a batch's `num_wanted` rows, one by one, and not all in slices."""
    if adjacency.short_lived or not best_variant(adjacency.indptr.device, "rows").tiled:
        return True
    # The estimate takes longer than a launch, so it is kept. Sizes that are within 9% of each other share one.
    size_class = round(8 * math.log2(max(num_wanted, 1)))
    return adjacency.derived(
        ("row by row", size_class), lambda: _is_cheaper_row_by_row(adjacency, round(2 ** (size_class / 8)))
    )


def propagate(matrix: Normalised, x: Tensor, hops: Hops, in_rows: Tensor | None, out_rows: Tensor | None) -> Tensor:
    """Return the mean of e, Ae, ..., A^layers e for node embeddings e (LightGCN's propagation).

    Horner's scheme, h <- e + Ah, keeps no earlier layer.

    Args:
        matrix: the square, symmetrically normalised adjacency matrix A.
        x: (num_nodes, width), which is e. With `in_rows` it is (len(in_rows), width), and e is zeros with each `x[k]`
            added to row `in_rows[k]`. The backward pass of a call with `out_rows` has that form.
        hops: the number of layers, whether e itself is a term of the mean, and the dtype that each layer reads.
        in_rows: int64 node ids, which may repeat, or None.
        out_rows: the int64 ids of the rows to return, which may repeat. None returns all.

    Returns:
        (num_nodes, width), or (len(out_rows), width), in the dtype of x.
    """
    adjacency = matrix.adjacency
    num_nodes = adjacency.num_rows
    width = x.shape[1]
    embeddings = x
    if in_rows is not None:
        values = x.to(computed_type(x))
        embeddings = values.new_zeros(num_nodes, width).index_add_(0, in_rows, values)

    h = embeddings
    if hops.gathered.itemsize < h.itemsize:
        h = h.to(hops.gathered)
    h = h.unsqueeze(1)
    for layer in range(hops.layers - 1):
        # Each result is allocated with slack, so that the next hop can gather it without a copy.
        memory = x.new_empty(num_nodes * width + MAX_TILE_LANES, dtype=hops.gathered)
        out = memory.as_strided((num_nodes, 1, width), (width, width, 1))
        messages = Messages("mul", h, matrix=matrix, nodes_have_slack=layer > 0)
        h = reduce_messages(adjacency, messages, Reduction("hop", out, addend=embeddings))

    # The last hop also divides by the number of terms.
    out = x.new_empty(num_nodes, width)
    messages = Messages("mul", h, matrix=matrix, nodes_have_slack=hops.layers > 1)
    addend = embeddings if hops.include_input else None
    last_hop = Reduction("hop", out, addend=addend, divisor=hops.layers + int(hops.include_input))
    if out_rows is None:
        return reduce_messages(adjacency, messages, last_hop)
    is_wanted = None
    if _computes_only_wanted_rows(adjacency, len(out_rows)):
        is_wanted = assign(torch.zeros(num_nodes, dtype=torch.int32, device=x.device), out_rows, 1)
    reduce_messages(adjacency, messages, last_hop, is_wanted)
    return out.index_select(0, out_rows)
