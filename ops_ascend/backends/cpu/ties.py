"""The sum over the edges whose two ends have equal values, which shares a maximum's gradient among tied neighbours."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH_AHEAD, row_ranges, tile_lanes
from ops_ascend.backends.cpu.vector import at, full, load, prefetch, store, unpack
from ops_ascend.backends.cpu.vector_math import where
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.host_memory import empty

MAX_TIE_LANES = 32  # half of the usual largest tile, since the row's own values need registers too


def _ties_kernel(signature: str, lanes: int) -> Body:
    """Build the kernel of `sum_over_ties`.

    Threads take ranges of rows. A tile of the row's own values stays in registers, beside a tile of sums.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, row_values, column_values, terms, out, width = unpack(packed, signature)
        last_position = at(indptr, stop) - 1
        for row in range(start, stop):
            for tile_start in range(0, width, lanes):
                feature = min(tile_start, width - lanes)
                own = load(row_values, row * width + feature, lanes)
                zeros = full(out, 0, lanes)
                total = zeros
                for position in range(at(indptr, row), at(indptr, row + 1)):
                    upcoming = at(columns, min(position + PREFETCH_AHEAD, last_position)) * width + feature
                    prefetch(column_values, upcoming, lanes)
                    prefetch(terms, upcoming, lanes)
                    offset = at(columns, position) * width + feature
                    # A product, and not a choice of terms, so that an infinite term gives NaN as it does in torch.
                    is_tie = where(load(column_values, offset, lanes), "==", own, 1, zeros)
                    total = total + is_tie * load(terms, offset, lanes)
                store(out, row * width + feature, total)

    return body


def sum_over_ties(adjacency: Adjacency, row_values: Tensor, column_values: Tensor, terms: Tensor) -> Tensor:
    """Compute out[r] = Σ (row_values[r] == column_values[c]) * terms[c] over the edges (r, c), element by element.

    Args:
        adjacency: the graph in CSR form. Row r has an edge to each of its columns c.
        row_values: (num_rows, 1, width), contiguous.
        column_values, terms: (num_columns, 1, width), contiguous.

    Returns:
        (num_rows, 1, width) sums.
    """
    out = empty(row_values.shape, terms.dtype)
    width = out.shape[2]
    if out.numel():
        lanes = min(MAX_TIE_LANES, tile_lanes(width, out.dtype))
        args = (adjacency.indptr, adjacency.columns, row_values, column_values, terms, out, width)
        launch(_ties_kernel, (lanes,), row_ranges(adjacency, 2 * width), *args)
    return out
