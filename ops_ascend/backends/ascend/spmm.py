"""Reduce messages into rows."""

from __future__ import annotations

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ops_ascend.backends.ascend.kernels.rows import merge_pieces
from ops_ascend.backends.ascend.kernels.spmm import reduce_rows, reduce_tiles
from ops_ascend.backends.ascend.launch import TILES, lanes_for, launch, programs_for, tile_for
from ops_ascend.backends.ascend.operands import Runs, is_wide, with_slack
from ops_ascend.backends.layout import present, result_layout, strides
from ops_ascend.backends.shapes import shape_of
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised

HUB_SHARE = 1 / 8  # of a program's work. With no longer row, cuts between rows are even enough, and nothing is merged


class Finish(NamedTuple):
    """What is done to a row's sum, and where it goes; see `kernels.rows._store_whole`."""

    reduce: str
    out: Tensor
    winners: Tensor | None = None
    addend: Tensor | None = None
    terms: int = 1
    wanted: Tensor | None = None  # 1 for each row that is needed, 0 for the others


def reduce_into(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, finish: Finish, has_slack: bool = False
) -> None:
    """`has_slack` says that the memory of `nodes` goes on for a tile's width past its end."""
    out, device, (heads, width) = finish.out, finish.out.device, result_layout(nodes, edges)
    if not out.numel():
        return
    fits = finish.reduce != "log_softmax" or width <= max(TILES)
    shape = shape_of(device, "rows", may_tile=fits and finish.wanted is None and adjacency.num_edges > 0)
    work = adjacency.num_edges + adjacency.num_rows
    programs = programs_for(device, shape, work)
    pieces = piece_winners = None
    if programs > 1 and (
        adjacency.longest is None or adjacency.longest > max(shape.grain, HUB_SHARE * work / programs)
    ):
        pieces = out.new_empty(2 * programs, heads * width, dtype=computed_type(out))
        piece_winners = None if finish.winners is None else finish.winners.new_empty(pieces.shape)
    results = (
        adjacency.indptr,
        adjacency.num_rows,
        finish.addend,
        finish.terms,
        out,
        finish.winners,
        pieces,
        piece_winners,
    )
    columns, edge_ids = None if nodes is None else adjacency.columns, None if edges is None else adjacency.edge_ids
    if shape.tiled:
        runs = Runs.of(nodes, edges)
        tile = tile_for(max(runs.width, 2) if finish.reduce == "log_softmax" else runs.width)
        if tile["LANES"] == max(TILES) and (finish.winners is not None or runs.kind(nodes) == runs.kind(edges)):
            tile["TILE"] //= 2  # these hold more tiles at once
        operands = (
            *runs.operand(columns, nodes, tile["LANES"], has_slack),
            *runs.operand(edge_ids, edges, tile["LANES"]),
        )
        kinds = {"OP": op, "X_KIND": runs.kind(nodes), "W_KIND": runs.kind(edges), "REDUCE": finish.reduce}
        launch(reduce_tiles, shape, programs, *operands, *results, *runs, **kinds, **tile)
    else:
        unmasked = shape.step > 1 and is_wide(nodes) and width <= max(TILES)
        lanes = tile_for(width)["LANES"] if unmasked else lanes_for(device, width)
        table = with_slack(present(nodes), width, lanes) if unmasked and not has_slack else nodes
        operands = columns, table, *strides(nodes), edge_ids, edges, *strides(edges)
        variant = {"OP": op, "X_WIDE": is_wide(nodes), "W_WIDE": is_wide(edges), "REDUCE": finish.reduce}
        sizes = {"STEP": shape.step, "X_SLACK": unmasked, "LANES": lanes}
        launch(reduce_rows, shape, programs, *operands, *results, heads, width, finish.wanted, **variant, **sizes)
    if pieces is not None:
        lanes = lanes_for(device, heads * width)
        launch(merge_pieces, shape, programs, *results, heads * width, REDUCE=finish.reduce, LANES=lanes)


def spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
    out = present(nodes, edges).new_empty(adjacency.num_rows, *result_layout(nodes, edges))
    reduce_into(adjacency, op, nodes, edges, Finish("mean" if mean else "sum", out))
    return out


def spmm_extreme(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    out = present(nodes, edges).new_empty(adjacency.num_rows, *result_layout(nodes, edges))
    positions = torch.empty_like(out, dtype=adjacency.indptr.dtype)
    reduce_into(adjacency, op, nodes, edges, Finish(reduce, out, positions))
    names = adjacency.columns if op == "copy_lhs" else adjacency.edge_ids
    if names is None:
        return out, positions
    after_none = adjacency.derived(("names", op == "copy_lhs"), lambda: F.pad(names, (1, 0), value=-1))
    return out, after_none.index_select(0, positions.view(-1) + 1).view(out.shape)


def fused_log_softmax(matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
    weights, out = matrix.weights(computed_type(x)).view(-1, 1, 1), x.new_empty(matrix.adjacency.num_rows, x.shape[1])
    reduce_into(matrix.adjacency.by_position(), "mul", x.unsqueeze(1), weights, Finish("log_softmax", out, addend=bias))
    return out
