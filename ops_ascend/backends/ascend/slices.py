"""The launches of a reduction's tiled variant: one for each level of the graph's plan; see `slice_plan.py`.

The plan, whatever is laid out for it, and the launches with their fixed arguments are cached on the adjacency. A
short-lived graph, such as a sampled block, gets no plan: a single launch takes its rows as they lie.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ops_ascend.backends.ascend.kernels.slices import reduce_slices
from ops_ascend.backends.ascend.launch import KeptLaunch, pointer_type
from ops_ascend.backends.ascend.operands import Runs, with_slack
from ops_ascend.backends.ascend.reduction import Messages, Reduction
from ops_ascend.backends.ascend.sizes import most_programs, slices_at_once, tile_lanes_for
from ops_ascend.backends.layout import strides
from ops_ascend.backends.shapes import Variant
from ops_ascend.backends.slice_plan import HEIGHT, Level, make_plan
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.graph.caching import cacheable_tensors
from ops_ascend.runtime.transfer import upload

# The Unified Buffer holds five tiles of this many elements: two that are fetched, two of results, and one to mask.
NPU_TILE_ELEMENTS = 8192
MAX_SLOTS_PER_EDGE = 3  # with more padding than this, a graph without a plan takes the plain variant
# The parameters of `reduce_slices` that each call of a reduction gives anew.
_CHANGING = ("nodes", "edges", "node_winners", "addend", "out", "winners")


class _LevelInput(NamedTuple):
    """What one launch of `reduce_slices` reads: the graph's messages, or the partial results of earlier levels."""

    op: str
    columns: Tensor | None
    node_strides: tuple[int, int]  # from row to row, and from run to run
    node_kind: str
    edge_ids: Tensor | None
    edge_strides: tuple[int, int]
    edge_kind: str
    runs: Runs


class _PreparedReduction(NamedTuple):
    """The launches of one kind of reduction on one graph, which later calls repeat with other features."""

    partial_levels: list[tuple[int, KeptLaunch]]  # each with the first row of the partial results that it writes
    last_level: KeptLaunch
    partials_shape: tuple[int, int, int]
    partials_dtype: torch.dtype
    weights: Tensor | None  # a matrix's, which stand in for the edge features
    pads_nodes: bool  # whether the node features need a copy with slack; see `with_slack`
    pads_edges: bool
    run_width: int
    lanes: int


class _PreparedReductions(dict[tuple, _PreparedReduction]):
    """A graph's prepared reductions. A copy or a pickle of it is empty, since compiled kernels allow neither."""

    def __reduce__(self) -> tuple:
        return type(self), ()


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
    # This is all that the launches' arguments and kernels depend on, beside the graph.
    key = (
        variant, messages.op, messages.matrix is None, messages.nodes_have_slack, reduction.reduce, reduction.divisor,
        _operand_type(messages.nodes), _operand_type(messages.edges),
        pointer_type(reduction.addend), pointer_type(reduction.out), pointer_type(reduction.winners),
    )  # fmt: skip
    prepared_by_key = adjacency.derived("launches", _PreparedReductions)
    prepared = prepared_by_key.get(key)
    if prepared is None:
        with cacheable_tensors():
            prepared = prepared_by_key[key] = _prepare(variant, adjacency, messages, reduction)

    nodes = messages.nodes
    if nodes is not None and prepared.pads_nodes:
        nodes = with_slack(nodes, prepared.run_width, prepared.lanes)
    edges = messages.edges if prepared.weights is None else prepared.weights
    if edges is not None and prepared.pads_edges:
        edges = with_slack(edges, prepared.run_width, prepared.lanes)
    if not prepared.partial_levels:
        prepared.last_level(nodes, edges, None, reduction.addend, reduction.out, reduction.winners)
        return

    # All levels but the last append to one buffer of partial results, which the later ones read.
    partials = reduction.out.new_empty(prepared.partials_shape, dtype=prepared.partials_dtype)
    partial_winners = None if reduction.winners is None else reduction.winners.new_empty(prepared.partials_shape)
    for first_row, launch_level in prepared.partial_levels:
        if first_row == 0:
            launch_level(nodes, edges, None, None, partials, partial_winners)
        else:
            level_winners = None if partial_winners is None else partial_winners[first_row:]
            launch_level(partials, None, partial_winners, None, partials[first_row:], level_winners)
    prepared.last_level(partials, None, partial_winners, reduction.addend, reduction.out, reduction.winners)


def _operand_type(operand: Tensor | None) -> tuple | None:
    """Return all that a launch assumes of a tensor of node or edge features."""
    if operand is None:
        return None
    _, heads, width = operand.shape
    return heads, width, pointer_type(operand)


def _prepare(variant: Variant, adjacency: Adjacency, messages: Messages, reduction: Reduction) -> _PreparedReduction:
    """Lay the graph out for a reduction, and fix each level's arguments except the features and the results."""
    runs = Runs.of(messages.nodes, messages.edges)
    dtype = computed_type(reduction.out)
    lanes = tile_lanes_for(runs.width)
    if reduction.reduce == "log_softmax" and lanes == 1:
        lanes = tile_lanes_for(2)  # a tile of one lane has no axis of features to normalise over
    padded_width = -(-runs.width // lanes) * lanes  # partial results are whole vectors, so no fetch reads past a row
    weights = _weights_in_kernel_order(adjacency, messages.matrix, dtype)
    level_input = _messages_input(adjacency, messages if weights is None else messages._replace(edges=weights), runs)

    # The last step of a mean, a hop or a log-softmax is left to the last level.
    partial_reduce = reduction.reduce if reduction.reduce in ("max", "min") else "sum"
    partial_reduction = Reduction(partial_reduce, reduction.out, reduction.winners)
    partial_levels = []
    first_row = 0
    for level, planned in enumerate([] if adjacency.short_lived else _plan(adjacency)[:-1]):
        num_rows = planned.lengths.size
        kept = _level_launch(variant, adjacency, level, level_input, lanes, partial_reduction, num_rows, padded_width)
        partial_levels.append((first_row, kept))
        level_input = _partial_results_input(adjacency, level + 1, runs, padded_width)
        first_row += num_rows
    last_level = _level_launch(
        variant, adjacency, len(partial_levels), level_input, lanes, reduction, adjacency.num_rows, runs.width
    )

    reads_past_rows = padded_width > runs.width
    return _PreparedReduction(
        partial_levels=partial_levels,
        last_level=last_level,
        partials_shape=(first_row, runs.num_runs, padded_width),
        partials_dtype=dtype,
        weights=weights,
        pads_nodes=reads_past_rows and runs.kind(messages.nodes) == "vector" and not messages.nodes_have_slack,
        pads_edges=reads_past_rows and runs.kind(messages.edges) == "vector",
        run_width=runs.width,
        lanes=lanes,
    )


def _level_launch(
    variant: Variant,
    adjacency: Adjacency,
    level: int,
    level_input: _LevelInput,
    lanes: int,
    reduction: Reduction,
    num_rows: int,
    out_run_stride: int,
) -> KeptLaunch:
    """Return the launch of one level, which takes `_CHANGING` and writes (num_rows, runs, out_run_stride) results."""
    slice_height = HEIGHT if adjacency.short_lived else _plan(adjacency)[level].height
    tile_rows = min(max(_tile_elements(variant, level_input, reduction) // lanes, 1), slice_height)
    programs, task_arguments = _schedule(adjacency, level, tile_rows)
    is_sized_for_npu = variant.tile_elements is None
    columns_by_scalar = tile_rows in (16, 32) and is_sized_for_npu and not adjacency.short_lived
    runs = level_input.runs
    args = (
        level_input.columns, None, *level_input.node_strides,
        level_input.edge_ids, None, *level_input.edge_strides, None,
        adjacency.indptr, num_rows, None, reduction.divisor, None, None,
        runs.num_runs, runs.width, out_run_stride,
        *task_arguments,
    )  # fmt: skip
    constants = {
        "OP": level_input.op,
        "NODE_KIND": level_input.node_kind,
        "EDGE_KIND": level_input.edge_kind,
        "REDUCE": reduction.reduce,
        "BY_SCALAR": columns_by_scalar,
        **runs.constants(reduction.out.device),
        "TILE": tile_rows,
        "LANES": lanes,
    }
    return KeptLaunch(reduce_slices, variant, programs, args, constants, _CHANGING)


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


def _in_kernel_order(adjacency: Adjacency, key: Hashable, by_position: Callable[[], Any]) -> Any:
    """Return the values that `by_position` gives for the graph's edges, in the order in which the first level reads."""
    if adjacency.short_lived:
        return by_position()
    return _by_slot(adjacency, 0, key, by_position)


def _weights_in_kernel_order(adjacency: Adjacency, matrix: Normalised | None, dtype: torch.dtype) -> Tensor | None:
    """Return a matrix's weights as (slots, 1, 1) edge features. They never change, so they need no edge ids."""
    if matrix is None:
        return None
    weights: Tensor = _in_kernel_order(adjacency, dtype, lambda: matrix.weights(dtype))
    return weights.view(-1, 1, 1)


def _messages_input(adjacency: Adjacency, messages: Messages, runs: Runs) -> _LevelInput:
    """Return the input of the first level, which reads the graph's own edges."""
    nodes = messages.nodes
    edges = messages.edges
    columns = None
    if nodes is not None:
        columns = _in_kernel_order(adjacency, "columns", lambda: adjacency.columns)
    edge_ids = None
    if edges is not None and messages.matrix is None:
        edge_ids = _in_kernel_order(adjacency, "edge ids", lambda: adjacency.edge_ids)
    return _LevelInput(
        messages.op, columns, strides(nodes), runs.kind(nodes), edge_ids, strides(edges), runs.kind(edges), runs
    )


def _partial_results_input(adjacency: Adjacency, level: int, runs: Runs, padded_width: int) -> _LevelInput:
    """Return the input of a later level, which reads the partial results as if they were node features."""
    columns = _by_slot(adjacency, level, "rows", lambda: _upload_indices(_plan(adjacency)[level].sources, adjacency))
    node_strides = (runs.num_runs * padded_width, padded_width)
    node_kind = "vector" if padded_width > 1 else "scalar"
    return _LevelInput("copy_lhs", columns, node_strides, node_kind, None, (0, 0), "scalar", runs._replace(span=None))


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
