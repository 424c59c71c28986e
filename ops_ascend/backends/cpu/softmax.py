"""The softmax over a node's edges, and the log-softmax over a node's aggregated features."""

from __future__ import annotations

import math

from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import PREFETCH_AHEAD, row_ranges, tile_lanes
from ops_ascend.backends.cpu.vector import at, full, load, prefetch, store, unpack
from ops_ascend.backends.cpu.vector_math import apply, exp, reduce_lanes, where, zero_first
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Normalised
from ops_ascend.graph.graph import Graph
from ops_ascend.runtime.host_memory import empty

MAX_SOFTMAX_LANES = 32
LOGIT_COST = 16  # the work for one logit, in the unit that `row_ranges` counts: elements of a gathered row


def _edge_softmax_kernel(signature: str, lanes: int) -> Body:
    """Build the kernel of `edge_softmax`. Each of the `width` features has a softmax of its own.

    Threads take ranges of rows. A tile of maxima and one of sums stay in registers during three passes over a row's
    edges, of which the last two find them in the cache.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, edge_ids, logits, out, width = unpack(packed, signature)
        last_position = at(indptr, stop) - 1
        for row in range(start, stop):
            begin = at(indptr, row)
            end = at(indptr, row + 1)
            for tile_start in range(0, width, lanes):
                feature = min(tile_start, width - lanes)
                maximum = full(out, -math.inf, lanes)
                exp_sum = full(out, 0, lanes)
                for position in range(begin, end):
                    upcoming_offset = at(edge_ids, min(position + PREFETCH_AHEAD, last_position)) * width + feature
                    prefetch(logits, upcoming_offset, lanes)
                    prefetch(out, upcoming_offset, lanes)
                    logit = load(logits, at(edge_ids, position) * width + feature, lanes)
                    maximum = where(logit, ">", maximum, logit, maximum)
                for position in range(begin, end):
                    offset = at(edge_ids, position) * width + feature
                    exponential = exp(load(logits, offset, lanes) - maximum)
                    store(out, offset, exponential)
                    exp_sum = exp_sum + exponential
                inverse_sum = full(out, 1, lanes) / exp_sum
                for position in range(begin, end):
                    offset = at(edge_ids, position) * width + feature
                    store(out, offset, load(out, offset, lanes) * inverse_sum)

    return body


def edge_softmax(g: Graph, side: str, logits: Tensor) -> Tensor:
    """Take the softmax of edge logits over the edges that share a node, separately for each feature.

    Args:
        g: the graph.
        side: "dst" to normalise over each node's incoming edges, or "src" over its outgoing edges.
        logits: (num_edges, 1, width), by edge id.

    Returns:
        The probabilities, in the shape and dtype of `logits`.
    """
    adjacency = g._adjacency(side)
    width = logits.shape[2]
    out = empty(logits.shape, logits.dtype)
    if out.numel():
        lanes = min(width, MAX_SOFTMAX_LANES)
        ranges = row_ranges(adjacency, LOGIT_COST * width)
        launch(_edge_softmax_kernel, (lanes,), ranges, adjacency.indptr, adjacency.edge_ids, logits, out, width)
    return out


def _aggregate_log_softmax_kernel(signature: str, lanes: int) -> Body:
    """Build the kernel of `aggregate_log_softmax`.

    Threads take ranges of rows. Each tile of a row's logits is summed in registers and stored, and the row is then
    normalised in place while it is still in the L1 cache.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, weights, x, bias, out, width = unpack(packed, signature)
        last_position = at(indptr, stop) - 1
        for row in range(start, stop):
            maximum = full(out, -math.inf, 1)
            exp_sum = full(out, 0, 1)
            for tile_start in range(0, width, lanes):
                feature = min(tile_start, width - lanes)
                logits = load(bias, feature, lanes)
                for position in range(at(indptr, row), at(indptr, row + 1)):
                    upcoming = min(position + PREFETCH_AHEAD, last_position)
                    prefetch(x, at(columns, upcoming) * width + feature, lanes)
                    neighbor = load(x, at(columns, position) * width + feature, lanes)
                    logits = logits + neighbor * load(weights, position, 1)
                store(out, row * width + feature, logits)
                tile_maximum = reduce_lanes("max", logits)
                maximum = where(tile_maximum, ">", maximum, tile_maximum, maximum)

            for tile_start in range(0, width, lanes):
                feature = min(tile_start, width - lanes)
                overlap = tile_start - feature  # lanes that the tile before has already added
                exponentials = exp(load(out, row * width + feature, lanes) - maximum)
                exp_sum = exp_sum + reduce_lanes("sum", zero_first(overlap, exponentials))

            # The last tile may overlap the one before, so it is read before that one changes.
            last_tile = load(out, (row + 1) * width - lanes, lanes)
            log_sum = apply("log", exp_sum)
            for feature in range(0, width - lanes, lanes):
                store(out, row * width + feature, load(out, row * width + feature, lanes) - maximum - log_sum)
            store(out, (row + 1) * width - lanes, last_tile - maximum - log_sum)

    return body


def aggregate_log_softmax(matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
    """Return the log-softmax of each row of `matrix @ x + bias`, as in a GCN's last layer, from one fused kernel.

    Args:
        matrix: the (num_rows, num_columns) symmetrically normalised adjacency matrix.
        x: (num_columns, width) node features.
        bias: (width,).

    Returns:
        (num_rows, width), in the dtype of `x`.
    """
    adjacency = matrix.adjacency
    width = x.shape[1]
    out = empty((adjacency.num_rows, width), computed_type(x))  # it holds the logits too, which must not be rounded
    args = (adjacency.indptr, adjacency.columns, matrix.weights(out.dtype), x, bias, out, width)
    launch(_aggregate_log_softmax_kernel, (tile_lanes(width, out.dtype),), row_ranges(adjacency, width), *args)
    return out.to(x.dtype)
