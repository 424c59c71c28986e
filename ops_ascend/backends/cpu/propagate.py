"""LightGCN's propagation by Horner's scheme: each hop computes h <- x + Ah in one kernel.

Two things make a training step cheaper than a pass over the whole graph:

- The last hop computes only the rows that are asked for.
- An input that is zero outside a few rows, as a batch's gradient is, stays *compact*. It holds a row of zeros and then
  those few rows, and a table of *slots* maps each node to its row. The row of zeros never leaves the L1 cache.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ops_ascend.backends.base import Hops
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import (
    MIN_RANGE_WORK,
    RowTile,
    even_ranges,
    prefetch_distance,
    row_ranges,
    row_tile,
    should_stream,
)
from ops_ascend.backends.cpu.row_order import row_order
from ops_ascend.backends.cpu.row_sum import add_message, store_sum, zero_sum
from ops_ascend.backends.cpu.vector import at, is_present, prefetch, unpack
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.runtime.host_memory import empty


class _Features(NamedTuple):
    """A vector for each node: that of node v is `values[slots[v]]`, or `values[v]` without slots."""

    values: Tensor
    slots: Tensor | None = None


def _hop_kernel(signature: str, width: int, tile: RowTile, ahead: int, streamed: bool) -> Body:
    """Build the kernel for `out = scale * (x + Ah)`. It prefetches `ahead` edges ahead, or not at all for 0.

    Threads take ranges of rows. A row's sum, or a tile of a very wide one, stays in registers while its edges pass.

    These arguments of the body may be None. At least one of the first two always is.
        wanted_rows: the only rows to compute. `out` then has just one row for each.
        node_of_row: the node of each row, where the adjacency is that of a `RowOrder`.
        x: None leaves that term out.
        x_slots, h_slots: as in `_Features`.
    """
    _, tile_width, register_lanes = tile

    def body(packed: int, start: int, stop: int) -> None:
        (
            indptr, columns, weights, wanted_rows, node_of_row,
            x, x_slots, h, h_slots, out, scale, last_position,
        ) = unpack(packed, signature)  # fmt: skip
        for index in range(start, stop):
            row = at(wanted_rows, index)
            upcoming_node = at(node_of_row, at(wanted_rows, min(index + 2, stop - 1)))
            node = at(node_of_row, row)
            begin = at(indptr, row)
            end = at(indptr, row + 1)
            # Past this row's end, prefetching jumps over the edges of rows that are not wanted.
            gap_to_next_row = 0
            if is_present(wanted_rows):
                gap_to_next_row = at(indptr, at(wanted_rows, min(index + 1, stop - 1))) - end
            for tile_start in range(0, width, tile_width):
                feature = min(tile_start, width - tile_width)
                if not is_present(x_slots):
                    prefetch(x, upcoming_node * width + feature, tile_width)
                if is_present(node_of_row) and not streamed:
                    prefetch(out, upcoming_node * width + feature, tile_width)
                total = zero_sum(out, 1, tile_width, register_lanes, h)
                # With one head, every head stride is 0. "copy_lhs" does not read its right operand.
                x_offset = at(x_slots, node) * width + feature
                total = add_message(total, "copy_lhs", x, x_offset, 0, 1, x, 0, 0, 0)
                for position in range(begin, end):
                    if ahead and not is_present(h_slots):
                        upcoming = position + ahead + (gap_to_next_row if position + ahead >= end else 0)
                        prefetch(h, at(columns, min(upcoming, last_position)) * width + feature, tile_width)
                    h_offset = at(h_slots, at(columns, position)) * width + feature
                    total = add_message(total, "mul", h, h_offset, 0, 1, weights, position, 0, 0)
                store_sum(out, at(node_of_row, index) * width + feature, 0, total, scale, streamed)

    return body


def _hop(
    adjacency: Adjacency,
    weights: Tensor,
    addend: _Features | None,
    h: _Features,
    out_dtype: torch.dtype,
    scale: float = 1.0,
    wanted_rows: Tensor | None = None,
) -> Tensor:
    """Return `scale * (addend + Ah)` for all nodes, or only for `wanted_rows`. A has `weights`, by position."""
    num_nodes = adjacency.num_rows
    width = h.values.shape[1]
    if wanted_rows is None:
        out = empty((num_nodes, width), out_dtype)
        ordered, node_of_row = row_order(adjacency.by_position(), h.values)
        ranges = row_ranges(ordered, width)
    else:
        out = empty((len(wanted_rows), width), out_dtype)
        ordered = adjacency
        node_of_row = None
        mean_degree = adjacency.num_edges // num_nodes
        ranges = even_ranges(len(wanted_rows), len(wanted_rows) * width * (1 + mean_degree))
    ordered_weights = weights
    if node_of_row is not None:
        ordered_weights = ordered.derived(("weights", weights.dtype), lambda: weights[ordered.edge_ids])

    # Each combination of absent arguments is compiled apart, and on a small graph compiling takes longest.
    # So there they are spelled out, and the hops share their compiled code.
    if adjacency.num_edges * width < MIN_RANGE_WORK and node_of_row is None:
        all_nodes = torch.arange(num_nodes, dtype=torch.int32, device="cpu")
        if addend is None:
            addend = _Features(h.values.new_zeros(1, width), torch.zeros_like(all_nodes))
        elif addend.slots is None:
            addend = _Features(addend.values, all_nodes)
        if h.slots is None:
            h = _Features(h.values, all_nodes)
        if wanted_rows is None:
            wanted_rows = all_nodes.long()

    x, x_slots = (None, None) if addend is None else addend
    tile = row_tile(1, width, weights.dtype)
    constants = (width, tile, prefetch_distance(h.values, tile.width), should_stream(out))
    launch(
        _hop_kernel, constants, ranges,
        ordered.indptr, ordered.columns, ordered_weights, wanted_rows, node_of_row,
        x, x_slots, h.values, h.slots, out, scale, adjacency.num_edges - 1,
    )  # fmt: skip
    return out


def _distinct_and_slots(rows: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Return the distinct `rows` in ascending order, and (num_nodes,) int32 slots: 1 + the index among them, or 0."""
    is_used = torch.zeros(num_nodes, dtype=torch.bool, device="cpu").index_fill_(0, rows, True)
    distinct_rows = is_used.nonzero().squeeze(1)
    slots = is_used.cumsum(0, dtype=torch.int32).mul_(is_used)
    return distinct_rows, slots


def propagate(matrix: Normalised, x: Tensor, hops: Hops, in_rows: Tensor | None, out_rows: Tensor | None) -> Tensor:
    """Compute LightGCN's propagation: the mean of e, Ae, ..., A^layers e for node embeddings e, with a kernel per hop.

    Args:
        matrix: A, the square, symmetrically normalised adjacency matrix.
        x: (num_nodes, width), which is e. With `in_rows` it is (len(in_rows), width), and e is zeros with each `x[k]`
            added to row `in_rows[k]`.
        hops: the number of `layers`, whether the mean includes e itself (`include_input`), and the dtype that
            features are rounded to before a hop reads them (`gathered`).
        in_rows: the int64 node of each row of `x`, which may repeat. None if `x` has a row for every node.
        out_rows: the int64 nodes whose results to return, which may repeat. None returns all.

    Returns:
        (num_nodes, width), or (len(out_rows), width), in the dtype of `x`.
    """
    adjacency = matrix.adjacency
    weights = matrix.weights(computed_type(x))
    if in_rows is None:
        embeddings = _Features(x)
    else:
        distinct_rows, slots = _distinct_and_slots(in_rows, adjacency.num_rows)
        compact = weights.new_zeros(1 + len(distinct_rows), x.shape[1])
        compact.index_add_(0, slots.index_select(0, in_rows).long(), x.to(weights.dtype))
        embeddings = _Features(compact, slots)

    h = embeddings
    if hops.gathered.itemsize < h.values.itemsize:
        rounded = empty(h.values.shape, hops.gathered).copy_(h.values)
        h = _Features(rounded, h.slots)
    for _ in range(hops.layers - 1):
        h = _Features(_hop(adjacency, weights, embeddings, h, hops.gathered))

    # The last hop also divides by the number of terms.
    last_addend = embeddings if hops.include_input else None
    scale = 1 / (hops.layers + int(hops.include_input))
    if out_rows is None:
        return _hop(adjacency, weights, last_addend, h, x.dtype, scale)
    distinct_rows, slots = _distinct_and_slots(out_rows, adjacency.num_rows)
    out = _hop(adjacency, weights, last_addend, h, x.dtype, scale, distinct_rows)
    return out.index_select(0, slots.index_select(0, out_rows) - 1)
