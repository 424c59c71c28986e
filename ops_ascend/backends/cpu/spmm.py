"""Sum messages into rows."""

from __future__ import annotations

from torch import Tensor

from ops_ascend.adjacency import Adjacency
from ops_ascend.backends.cpu.launch import Body, launch
from ops_ascend.backends.cpu.memory import empty, streams
from ops_ascend.backends.cpu.plan import PREFETCH, row_ranges, tile
from ops_ascend.backends.cpu.vector import at, combine, full, load, prefetch, store, stream, unpack
from ops_ascend.broadcast import result_layout, strides


def _spmm(signature: str, op: str, lanes: int, node_lanes: int, edge_lanes: int, streamed: bool) -> Body:
    """Threads take ranges of rows. One tile of a row stays in registers while its edges stream past.

    An operand with one lane is a scalar per head.
    """

    def body(packed: int, start: int, stop: int) -> None:
        indptr, columns, edge_ids, x, x_row, x_head, w, w_row, w_head, out, heads, width = unpack(packed, signature)
        last = at(indptr, stop) - 1
        for row in range(start, stop):
            for head in range(heads):
                for first in range(0, width, lanes):
                    lane = min(first, width - lanes)
                    x_at = head * x_head + (lane if node_lanes > 1 else 0)
                    w_at = head * w_head + (lane if edge_lanes > 1 else 0)
                    result = full(out, 0, lanes)
                    for k in range(at(indptr, row), at(indptr, row + 1)):
                        ahead = min(k + PREFETCH, last)
                        prefetch(x, at(columns, ahead) * x_row + x_at, node_lanes)
                        prefetch(w, at(edge_ids, ahead) * w_row + w_at, edge_lanes)
                        node = load(x, at(columns, k) * x_row + x_at, node_lanes)
                        edge = load(w, at(edge_ids, k) * w_row + w_at, edge_lanes)
                        result = result + combine(op, node, edge)
                    if streamed:
                        stream(out, (row * heads + head) * width + lane, result)
                    else:
                        store(out, (row * heads + head) * width + lane, result)

    return body


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None) -> Tensor:
    heads, width = result_layout(nodes, edges)
    dtype = next(x.dtype for x in (nodes, edges) if x is not None)
    out = empty((adjacency.num_rows, heads, width), dtype)
    if out.numel():
        lanes = tile(width, dtype)
        constants = op, lanes, *(1 if x is None or x.shape[2] == 1 else lanes for x in (nodes, edges)), streams(out)
        structure = adjacency.indptr, adjacency.columns, None if edges is None else adjacency.edge_ids
        operands = nodes, *strides(nodes), edges, *strides(edges)
        launch(_spmm, constants, row_ranges(adjacency, heads * width), *structure, *operands, out, heads, width)
    return out
