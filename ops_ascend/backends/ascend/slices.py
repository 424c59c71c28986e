"""The fast shape of a reduction: many rows at a time, level by level of the graph's plan."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ops_ascend.backends.ascend.kernels.slices import reduce_slices
from ops_ascend.backends.ascend.launch import launch, most_programs, slices_at_once, tile_for
from ops_ascend.backends.ascend.operands import Runs
from ops_ascend.backends.ascend.reduction import Finish, Messages
from ops_ascend.backends.shapes import Variant
from ops_ascend.backends.slice_plan import HEIGHT, Level, make_plan
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.transfer import upload

TILE_CELLS = 8192  # the Unified Buffer holds five such tiles: two that are fetched, two of results, and one to mask
MOST_PADDING = 3  # slots for each edge, up to which rows with no plan are taken in slices


class _Source(NamedTuple):
    """What a level reads: the kernel's first arguments, and the constants that describe them."""

    arguments: tuple
    op: str
    x_kind: str
    w_kind: str
    runs: Runs


def suits(adjacency: Adjacency) -> bool:
    """A graph that lives for one step cannot pay for a plan, so its rows must be about equally long as they lie."""
    slots = (adjacency.longest or adjacency.num_edges) * adjacency.num_rows
    return adjacency.num_edges > 0 and (not adjacency.short_lived or slots <= MOST_PADDING * adjacency.num_edges)


def _plan(adjacency: Adjacency) -> list[Level]:
    cores = slices_at_once(adjacency.indptr.device)
    return adjacency.derived("plan", lambda: make_plan(adjacency.indptr_on_host().numpy(), cores))


def _uploaded(array: Any, adjacency: Adjacency) -> Tensor:
    return upload(torch.from_numpy(array).to(adjacency.indptr.dtype), adjacency.indptr.device)


def _by_slot(adjacency: Adjacency, level: int, name: Hashable, by_position: Callable[[], Tensor | None]) -> Tensor:
    """Lay out once, for that level, what lies by position. None stands for the positions themselves."""

    def build() -> Tensor:
        positions = _plan(adjacency)[level].positions(adjacency.indptr.device, adjacency.indptr.dtype)
        values = by_position()
        return positions if values is None else values.index_select(0, positions)

    return adjacency.derived(("by slot", level, name), build)


def _edges(adjacency: Adjacency, messages: Messages, runs: Runs, lanes: int, dtype: torch.dtype) -> _Source:
    """The first level reads the graph's own edges."""

    def laid_out(name: Hashable, by_position: Callable[[], Any]) -> Any:
        return by_position() if adjacency.short_lived else _by_slot(adjacency, 0, name, by_position)

    (op, nodes, edges, matrix, has_slack), columns, edge_ids = messages, None, None
    if nodes is not None:
        columns = laid_out("columns", lambda: adjacency.columns)
    if edges is not None:
        edge_ids = laid_out("edge ids", lambda: adjacency.edge_ids)
    if matrix:
        edges = laid_out(dtype, lambda: matrix.weights(dtype)).view(-1, 1, 1)
    arguments = columns, *runs.operand(nodes, lanes, not has_slack), edge_ids, *runs.operand(edges, lanes), None
    return _Source(arguments, op, runs.kind(nodes), runs.kind(edges), runs)


def _partial_results(adjacency: Adjacency, level: int, partials: Finish, runs: Runs) -> _Source:
    """Each later level reads what those before it stored."""
    rows = _by_slot(adjacency, level, "rows", lambda: _uploaded(_plan(adjacency)[level].sources, adjacency))
    arguments = rows, partials.out, *partials.out.stride()[:2], None, None, 0, 0, partials.winners
    return _Source(arguments, "copy_lhs", runs.kind(partials.out), "one", runs._replace(span=None))


def _walk(adjacency: Adjacency, level: int, tile: int) -> tuple[int, tuple]:
    """The number of programs, and the kernel's arguments that tell them their work."""
    device = adjacency.indptr.device
    if adjacency.short_lived:
        steps = adjacency.longest or adjacency.num_edges
        return min(most_programs(device), -(-adjacency.num_rows // tile)), (None, None, None, steps)
    rows = _plan(adjacency)[level]
    bounds, tasks = adjacency.derived(
        ("tasks", level, tile), lambda: rows.schedule(tile, most_programs(device), device)
    )
    lengths = adjacency.derived(("lengths", level), lambda: _uploaded(rows.lengths.ravel(), adjacency))
    return len(bounds) - 1, (bounds, tasks, lengths, rows.height)


def _launch_level(
    shape: Variant,
    adjacency: Adjacency,
    level: int,
    source: _Source,
    lanes: int,
    finish: Finish,
    rows: int,
    out_head: int,
) -> None:
    """`finish.out` has `rows`, in which each run takes `out_head` columns."""
    more_tiles = (
        source.op != "copy_rhs" and source.w_kind != "one",
        finish.winners is not None,
        finish.addend is not None,
    )
    cells = shape.tile_elements or TILE_CELLS // 2 ** sum(more_tiles)
    tile = min(max(cells // lanes, 1), HEIGHT if adjacency.short_lived else _plan(adjacency)[level].height)
    programs, walk = _walk(adjacency, level, tile)
    results = adjacency.indptr, rows, finish.addend, finish.terms, finish.out, finish.winners
    launch(
        reduce_slices, shape, programs, *source.arguments, *results, *source.runs[:2], out_head, *walk,
        OP=source.op, X_KIND=source.x_kind, W_KIND=source.w_kind, REDUCE=finish.reduce,
        BY_SCALAR=tile in (16, 32) and not (shape.tile_elements or adjacency.short_lived),
        **source.runs.constants(finish.out.device), TILE=tile, LANES=lanes,
    )  # fmt: skip


def reduce_by_slices(shape: Variant, adjacency: Adjacency, messages: Messages, finish: Finish) -> None:
    runs, dtype = Runs.of(messages.nodes, messages.edges), computed_type(finish.out)
    lanes = tile_for(max(runs.width, 2) if finish.reduce == "log_softmax" else runs.width)["LANES"]
    source = _edges(adjacency, messages, runs, lanes, dtype)
    sizes = [] if adjacency.short_lived else [level.lengths.size for level in _plan(adjacency)[:-1]]
    if sizes:
        padded = -(-runs.width // lanes) * lanes  # so that no fetch reads past a row
        values = finish.out.new_empty(sum(sizes), runs.runs, padded, dtype=dtype)
        winners = None if finish.winners is None else finish.winners.new_empty(values.shape)
        partials = Finish(finish.reduce if finish.reduce in ("max", "min") else "sum", values, winners)
        for level, rows in enumerate(sizes):
            first = sum(sizes[:level])
            part = Finish(partials.reduce, values[first:], None if winners is None else winners[first:])
            _launch_level(shape, adjacency, level, source, lanes, part, rows, padded)
            source = _partial_results(adjacency, level + 1, partials, runs)
    _launch_level(shape, adjacency, len(sizes), source, lanes, finish, adjacency.num_rows, runs.width)
