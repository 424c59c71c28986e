"""SpMM: the sum, mean, maximum or minimum of the messages on each row's edges."""

from __future__ import annotations

import math

from torch import Tensor

from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.plan import (
    PREFETCH_AHEAD,
    RowTile,
    operand_lanes,
    prefetch_distance,
    row_ranges,
    row_tile,
    should_stream,
    tile_lanes,
)
from ops_ascend.backends.cpu.row_order import row_order
from ops_ascend.backends.cpu.row_sum import add_message, divide_sum, store_sum, zero_sum
from ops_ascend.backends.cpu.vector import at, combine, full, is_present, load, prefetch, store, unpack
from ops_ascend.backends.cpu.vector_math import where
from ops_ascend.backends.layout import present, result_layout, strides
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.host_memory import empty

HeadsAndWidth = tuple[int, int]
MAX_EXTREME_LANES = 32  # half of the usual largest tile, since a tile of winners needs registers too


def _sum_kernel(
    signature: str,
    op: str,
    tile: RowTile,
    node_shape: HeadsAndWidth,
    edge_shape: HeadsAndWidth,
    mean: bool,
    rounds_like_torch: bool,
    streamed: bool,
    ahead: int,
) -> Body:
    """Build the kernel of `spmm`. It prefetches `ahead` edges ahead, or not at all for 0.

    Threads take ranges of rows. A row's sum, or a tile of a very wide one, stays in registers while its edges pass.
    The sum of row r goes to `out[out_rows[r]]`, so that the rows can be computed in the order of a `RowOrder`.
    """
    tile_heads, tile_width, register_lanes = tile
    heads = max(node_shape[0], edge_shape[0])
    width = max(node_shape[1], edge_shape[1])
    node_stride, node_head_stride, node_lane_stride = _constant_strides(node_shape)
    edge_stride, edge_head_stride, edge_lane_stride = _constant_strides(edge_shape)
    node_tile_size = _elements_in_tile(node_shape, tile)
    edge_tile_size = _elements_in_tile(edge_shape, tile)
    message_op = "rounded_mul" if rounds_like_torch and op == "mul" else op
    divides = mean and rounds_like_torch
    multiplies_by_reciprocal = mean and not rounds_like_torch

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, edge_ids, nodes, edges, out_rows, out = unpack(packed, signature)
        last_position = at(indptr, stop) - 1
        for row in range(start, stop):
            begin = at(indptr, row)
            end = at(indptr, row + 1)
            for head_start in range(0, heads, tile_heads):
                for tile_start in range(0, width, tile_width):
                    head = min(head_start, heads - tile_heads)
                    feature = min(tile_start, width - tile_width)
                    node_tile = head * node_head_stride + feature * node_lane_stride
                    edge_tile = head * edge_head_stride + feature * edge_lane_stride
                    total = zero_sum(out, tile_heads, tile_width, register_lanes, nodes)
                    for position in range(begin, end):
                        if ahead:
                            upcoming = min(position + ahead, last_position)
                            prefetch(nodes, at(columns, upcoming) * node_stride + node_tile, node_tile_size)
                            if is_present(edge_ids):  # without them, edges are read in order
                                prefetch(edges, at(edge_ids, upcoming) * edge_stride + edge_tile, edge_tile_size)
                        node_offset = at(columns, position) * node_stride + node_tile
                        edge_offset = at(edge_ids, position) * edge_stride + edge_tile
                        total = add_message(
                            total, message_op,
                            nodes, node_offset, node_head_stride, node_lane_stride,
                            edges, edge_offset, edge_head_stride, edge_lane_stride,
                        )  # fmt: skip
                    if divides:
                        total = divide_sum(total, max(1, end - begin))
                    factor = 1 / max(1, end - begin) if multiplies_by_reciprocal else 1.0
                    out_offset = (at(out_rows, row) * heads + head) * width + feature
                    store_sum(out, out_offset, width, total, factor, streamed)

    return body


def _constant_strides(shape: HeadsAndWidth) -> tuple[int, int, int]:
    """Return an operand's elements from row to row, head to head and lane to lane. A broadcast dimension has 0."""
    heads, width = shape
    head_stride = width if heads > 1 else 0
    lane_stride = 1 if width > 1 else 0
    return heads * width, head_stride, lane_stride


def _elements_in_tile(shape: HeadsAndWidth, tile: RowTile) -> int:
    """Return how many elements of an operand's row are read for one tile of the result."""
    heads, width = shape
    return min(heads, tile.heads) * min(width, tile.width)


def _heads_and_width(operand: Tensor | None) -> HeadsAndWidth:
    if operand is None:
        return 1, 1
    _, heads, width = operand.shape
    return heads, width


def spmm(
    adjacency: Adjacency,
    op: str,
    nodes: Tensor | None,
    edges: Tensor | None,
    mean: bool,
    rounds_like_torch: bool = False,
) -> Tensor:
    """Sum or average the messages `op(nodes[neighbour], edges[edge id])` over each node's edges.

    Args:
        adjacency: the graph in CSR form. A row is a node that receives messages, and its columns are its neighbours.
        op: "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs".
        nodes: (num_columns, heads or 1, width or 1) features of the neighbours. None for "copy_rhs".
        edges: (num_edges, heads or 1, width or 1) features, by edge id. None for "copy_lhs".
        mean: whether to divide each sum by the node's number of edges.
        rounds_like_torch: whether to round as torch's `mul`, `scatter_add` and `div` would, one after the other.
            Otherwise a product is fused with its addition, and a mean multiplies by a reciprocal.

    Returns:
        (num_rows, heads, width). A node without edges gets 0.
    """
    heads, width = result_layout(nodes, edges)
    out = empty((adjacency.num_rows, heads, width), present(nodes, edges).dtype)
    if not out.numel():
        return out
    ordered, out_rows = row_order(adjacency, nodes)
    columns = None if nodes is None else ordered.columns
    edge_ids = None if edges is None else ordered.edge_ids

    # The larger of the operands that are read out of order decides how far to prefetch.
    largest_gathered = nodes
    if edges is not None and edge_ids is not None and (nodes is None or nodes.nbytes < edges.nbytes):
        largest_gathered = edges
    tile = row_tile(heads, width, out.dtype)
    ahead = prefetch_distance(largest_gathered, tile.heads * tile.width)

    shapes = (_heads_and_width(nodes), _heads_and_width(edges))
    constants = (op, tile, *shapes, mean, rounds_like_torch, should_stream(out), ahead)
    ranges = row_ranges(ordered, heads * width)
    launch(_sum_kernel, constants, ranges, ordered.indptr, columns, edge_ids, nodes, edges, out_rows, out)
    return out


def _extreme_kernel(signature: str, op: str, lanes: int, node_lanes: int, edge_lanes: int, reduce: str) -> Body:
    """Build the kernel of `spmm_extreme`. An operand that loads one lane has a scalar per head.

    Threads take ranges of rows. A tile of the best values so far stays in registers, beside a tile of their winners.
    """
    # The comparison is strict and false for NaN, so the first of equal messages wins and a NaN never does.
    beats = ">" if reduce == "max" else "<"
    worst = -math.inf if reduce == "max" else math.inf
    winners_are_columns = op == "copy_lhs"

    def body(packed: int, start: int, stop: int) -> None:
        (
            indptr, columns, edge_ids,
            nodes, node_stride, node_head_stride,
            edges, edge_stride, edge_head_stride,
            out, winners, heads, width,
        ) = unpack(packed, signature)  # fmt: skip
        last_position = at(indptr, stop) - 1
        for row in range(start, stop):
            for head in range(heads):
                for tile_start in range(0, width, lanes):
                    feature = min(tile_start, width - lanes)
                    node_tile = head * node_head_stride + (feature if node_lanes > 1 else 0)
                    edge_tile = head * edge_head_stride + (feature if edge_lanes > 1 else 0)
                    best = full(out, worst, lanes)
                    winner = full(winners, -1, lanes)
                    for position in range(at(indptr, row), at(indptr, row + 1)):
                        upcoming = min(position + PREFETCH_AHEAD, last_position)
                        prefetch(nodes, at(columns, upcoming) * node_stride + node_tile, node_lanes)
                        prefetch(edges, at(edge_ids, upcoming) * edge_stride + edge_tile, edge_lanes)
                        node_value = load(nodes, at(columns, position) * node_stride + node_tile, node_lanes)
                        edge_value = load(edges, at(edge_ids, position) * edge_stride + edge_tile, edge_lanes)
                        message = combine(op, node_value, edge_value)
                        message_id = at(columns, position) if winners_are_columns else at(edge_ids, position)
                        winner = where(message, beats, best, message_id, winner)
                        best = where(message, beats, best, message, best)
                    out_offset = (row * heads + head) * width + feature
                    store(out, out_offset, best)
                    store(winners, out_offset, winner)

    return body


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
    heads, width = result_layout(nodes, edges)
    out = empty((adjacency.num_rows, heads, width), present(nodes, edges).dtype)
    winners = empty(out.shape, adjacency.indptr.dtype)
    if not out.numel():
        return out, winners
    columns = None if nodes is None else adjacency.columns
    edge_ids = None if edges is None else adjacency.edge_ids
    lanes = min(MAX_EXTREME_LANES, tile_lanes(width, out.dtype))
    constants = (op, lanes, operand_lanes(nodes, lanes), operand_lanes(edges, lanes), reduce)
    launch(
        _extreme_kernel, constants, row_ranges(adjacency, heads * width),
        adjacency.indptr, columns, edge_ids,
        nodes, *strides(nodes),
        edges, *strides(edges),
        out, winners, heads, width,
    )  # fmt: skip
    return out, winners
