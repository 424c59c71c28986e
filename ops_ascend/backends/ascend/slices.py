"""The launches of a reduction's tiled variant: one for each level of the graph's plan; see `slice_plan.py`.

The plan, and whatever is laid out for it, is cached on the adjacency. A short-lived graph, such as a sampled block,
gets no plan: a single launch takes its rows as they lie.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ops_ascend.backends.ascend.kernels.slices import reduce_slices
from ops_ascend.backends.ascend.launch import launch, most_programs, slices_at_once, tile_lanes_for
from ops_ascend.backends.ascend.operands import Runs
from ops_ascend.backends.ascend.reduction import Messages, Reduction
from ops_ascend.backends.shapes import Variant
from ops_ascend.backends.slice_plan import HEIGHT, Level, make_plan
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.runtime.transfer import upload

# The Unified Buffer holds five tiles of this many elements: two that are fetched, two of results, and one to mask.
NPU_TILE_ELEMENTS = 8192
MAX_SLOTS_PER_EDGE = 3  # with more padding than this, a graph without a plan takes the plain variant


class _LevelInput(NamedTuple):
    """What one launch of `reduce_slices` reads: the graph's messages, or the partial results of earlier levels."""

    arguments: tuple  # the kernel's, from `columns` to `node_winners`
    op: str
    node_kind: str
    edge_kind: str
    runs: Runs


def can_slice(adjacency: Adjacency) -> bool:
    """Return whether a graph suits the kernel that reduces rows in slices, which are groups of rows taken together.

    A graph without edges does not. A `short_lived` graph, which serves one training step, does only if padding all rows
    to the longest gives at most `MAX_SLOTS_PER_EDGE` (3) times its edges. Every other graph does, since its rows can be
    cut and sorted by length once.

    If `adjacency.longest` is unknown, the longest row is taken to hold all edges.
    """
    if adjacency.num_edges == 0:
        return False
    if not adjacency.short_lived:
        return True
    slots = _steps_without_plan(adjacency) * adjacency.num_rows
    return slots <= MAX_SLOTS_PER_EDGE * adjacency.num_edges


def reduce_by_slices(variant: Variant, adjacency: Adjacency, messages: Messages, reduction: Reduction) -> None:
    """Reduce the messages on each row's edges into `reduction.out`, taking a slice (a group of rows) at a time.

    The graph must have edges and, if it is `short_lived`, rows of similar length; `can_slice` tests that. For a graph
    that is not `short_lived`, the first call plans the launches and caches the plan on the adjacency.

    Args:
        variant: the launch settings.
        adjacency: the graph in CSR form, with a row for each node that receives messages.
        messages: the node and edge features, and the operator that combines them into each edge's message.
        reduction: how a row's messages are reduced ("sum", "max", ...), and the tensors that receive the result.
    """
    runs = Runs.of(messages.nodes, messages.edges)
    dtype = computed_type(reduction.out)
    lanes = tile_lanes_for(runs.width)
    if reduction.reduce == "log_softmax" and lanes == 1:
        lanes = tile_lanes_for(2)  # a tile of one lane has no axis of features to normalise over
    level_input = _messages_input(adjacency, messages, runs, lanes, dtype)

    # All levels but the last append to one buffer of partial results.
    rows_per_level = [] if adjacency.short_lived else [level.lengths.size for level in _plan(adjacency)[:-1]]
    if rows_per_level:
        padded_width = -(-runs.width // lanes) * lanes  # whole vectors, so that no fetch reads past a row
        partials = reduction.out.new_empty(sum(rows_per_level), runs.num_runs, padded_width, dtype=dtype)
        partial_winners = None if reduction.winners is None else reduction.winners.new_empty(partials.shape)
        # The last step of a mean, a hop or a log-softmax is left to the last level.
        partial_reduce = reduction.reduce if reduction.reduce in ("max", "min") else "sum"
        first_row = 0
        for level, num_rows in enumerate(rows_per_level):
            level_winners = None if partial_winners is None else partial_winners[first_row:]
            level_reduction = Reduction(partial_reduce, partials[first_row:], level_winners)
            _launch_level(variant, adjacency, level, level_input, lanes, level_reduction, num_rows, padded_width)
            level_input = _partial_results_input(adjacency, level + 1, partials, partial_winners, runs)
            first_row += num_rows
    last_level = len(rows_per_level)
    _launch_level(variant, adjacency, last_level, level_input, lanes, reduction, adjacency.num_rows, runs.width)


def _launch_level(
    variant: Variant,
    adjacency: Adjacency,
    level: int,
    level_input: _LevelInput,
    lanes: int,
    reduction: Reduction,
    num_rows: int,
    out_run_stride: int,
) -> None:
    """Launch one level, which writes `reduction.out` as (num_rows, runs, out_run_stride)."""
    slice_height = HEIGHT if adjacency.short_lived else _plan(adjacency)[level].height
    tile_rows = min(max(_tile_elements(variant, level_input, reduction) // lanes, 1), slice_height)
    programs, task_arguments = _schedule(adjacency, level, tile_rows)
    is_sized_for_npu = variant.tile_elements is None
    columns_by_scalar = tile_rows in (16, 32) and is_sized_for_npu and not adjacency.short_lived
    runs = level_input.runs
    launch(
        reduce_slices, variant, programs,
        *level_input.arguments,
        adjacency.indptr, num_rows, reduction.addend, reduction.divisor, reduction.out, reduction.winners,
        runs.num_runs, runs.width, out_run_stride,
        *task_arguments,
        OP=level_input.op, NODE_KIND=level_input.node_kind, EDGE_KIND=level_input.edge_kind, REDUCE=reduction.reduce,
        BY_SCALAR=columns_by_scalar, **runs.constants(reduction.out.device), TILE=tile_rows, LANES=lanes,
    )  # fmt: skip


def _tile_elements(variant: Variant, level_input: _LevelInput, reduction: Reduction) -> int:
    """Return the most elements in a tile. On an NPU, each further kind of tile that the launch holds halves them."""
    if variant.tile_elements is not None:
        return variant.tile_elements
    elements = NPU_TILE_ELEMENTS
    if level_input.op != "copy_rhs" and level_input.edge_kind != "scalar":  # both operands may be whole tiles
        elements //= 2
    if reduction.winners is not None:
        elements //= 2
    if reduction.addend is not None:
        elements //= 2
    return elements


def _schedule(adjacency: Adjacency, level: int, tile_rows: int) -> tuple[int, tuple]:
    """Return the number of programs for a level, and the kernel's arguments from `bounds` to `height`."""
    device = adjacency.indptr.device
    if adjacency.short_lived:
        num_tasks = -(-adjacency.num_rows // tile_rows)
        return min(most_programs(device), num_tasks), (None, None, None, _steps_without_plan(adjacency))
    planned = _plan(adjacency)[level]
    bounds, tasks = adjacency.derived(
        ("tasks", level, tile_rows), lambda: planned.schedule(tile_rows, most_programs(device), device)
    )
    lengths = adjacency.derived(("lengths", level), lambda: _upload_indices(planned.lengths.ravel(), adjacency))
    return len(bounds) - 1, (bounds, tasks, lengths, planned.height)


def _messages_input(
    adjacency: Adjacency, messages: Messages, runs: Runs, lanes: int, dtype: torch.dtype
) -> _LevelInput:
    """Return the input of the first level, which reads the graph's own edges. A matrix's weights get `dtype`."""

    def in_kernel_order(key: Hashable, by_position: Callable[[], Any]) -> Any:
        if adjacency.short_lived:
            return by_position()
        return _by_slot(adjacency, 0, key, by_position)

    nodes = messages.nodes
    edges = messages.edges
    matrix = messages.matrix
    columns = None if nodes is None else in_kernel_order("columns", lambda: adjacency.columns)
    edge_ids = None if edges is None else in_kernel_order("edge ids", lambda: adjacency.edge_ids)
    if matrix is not None:
        # The weights never change, so they are laid out once themselves, and need no edge ids.
        edges = in_kernel_order(dtype, lambda: matrix.weights(dtype)).view(-1, 1, 1)
    node_arguments = runs.arguments(nodes, lanes, needs_slack=not messages.nodes_have_slack)
    edge_arguments = runs.arguments(edges, lanes)
    arguments = (columns, *node_arguments, edge_ids, *edge_arguments, None)
    return _LevelInput(arguments, messages.op, runs.kind(nodes), runs.kind(edges), runs)


def _partial_results_input(
    adjacency: Adjacency, level: int, partials: Tensor, partial_winners: Tensor | None, runs: Runs
) -> _LevelInput:
    """Return the input of a later level, which reads the partial results as if they were node features."""
    columns = _by_slot(adjacency, level, "rows", lambda: _upload_indices(_plan(adjacency)[level].sources, adjacency))
    row_stride, run_stride, _ = partials.stride()
    no_edge_operand = (None, None, 0, 0)
    arguments = (columns, partials, row_stride, run_stride, *no_edge_operand, partial_winners)
    return _LevelInput(arguments, "copy_lhs", runs.kind(partials), "scalar", runs._replace(span=None))


def _steps_without_plan(adjacency: Adjacency) -> int:
    """Return a bound on the longest row that the host knows without waiting for the device."""
    return adjacency.longest if adjacency.longest else adjacency.num_edges


def _plan(adjacency: Adjacency) -> list[Level]:
    """Return the adjacency's plan, which is made on first use."""
    cores = slices_at_once(adjacency.indptr.device)
    return adjacency.derived("plan", lambda: make_plan(adjacency.indptr_on_host().numpy(), cores))


def _by_slot(adjacency: Adjacency, level: int, key: Hashable, by_position: Callable[[], Tensor | None]) -> Tensor:
    """Return a value for each slot of a level, cached under `key`.

    `by_position` gives a value for each position. If it gives None, each slot gets its position itself.
    """

    def build() -> Tensor:
        positions = _plan(adjacency)[level].positions(adjacency.indptr.device, adjacency.indptr.dtype)
        values = by_position()
        return positions if values is None else values.index_select(0, positions)

    return adjacency.derived(("by slot", level, key), build)


def _upload_indices(array: Any, adjacency: Adjacency) -> Tensor:
    """Copy a NumPy array of integers to the adjacency's device, in the dtype of its indices."""
    return upload(torch.from_numpy(array).to(adjacency.indptr.dtype), adjacency.indptr.device)
