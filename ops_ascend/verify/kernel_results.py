"""The comparison of one call of the Triton kernels with the `reference` back end on the CPU, on the same input.

Each function takes the result and the arguments of the function in `backends/ascend/` that has its name, and returns a
description of the difference, or None.

The error that is allowed in a sum goes with the sum of its terms' absolute values, which is called its *magnitude*.
So terms that cancel raise no false alarm, and a wrong value in a small row is not hidden by a large one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ops_ascend.backends.layout import result_layout
from ops_ascend.backends.reference import BACKEND as REFERENCE
from ops_ascend.backends.reference.messages import BINARY_OPS
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.graph import Graph
from ops_ascend.graph.indexing import offsets_of, owners
from ops_ascend.parity import TOLERANCE
from ops_ascend.verify.agreement import FLOAT32_EPSILON, difference, largest

if TYPE_CHECKING:  # importing it needs Triton
    from ops_ascend.backends.ascend.reduction import Messages, Reduction

CPU = torch.device("cpu")
RELATIVE_ERROR = TOLERANCE[torch.float32]
# The device always computes the whole call. Above these sizes, the CPU recomputes a random part of it.
MAX_MESSAGE_VALUES = 2**27  # in a reduction: edges times features. The Gowalla dataset at width 64 has fewer
MAX_EDGE_VALUES = 2**24  # in `sddmm`, whose operands are all held at once
MIN_ROWS = 1024  # of such a part, so that each of an NPU's 48 cores has computed about 20 of them


def _shuffled(count: int) -> Tensor:
    """Return a permutation of `range(count)`, without drawing from the run's generators."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(count))


def _rows_on_cpu(table: Tensor, rows: Tensor | None) -> Tensor:
    """Copy the `rows` of a device's table to the CPU, or all if that is None. Half types become float32."""
    if rows is not None:
        table = table.index_select(0, rows.to(table.device))
    table = table.detach().cpu()
    return table.to(computed_type(table)) if table.is_floating_point() else table


def _magnitudes(op: str, lhs: Tensor | None, rhs: Tensor | None) -> tuple[str, Tensor | None, Tensor | None]:
    """Return an operator and (rows, 1, 1) operands whose messages bound those of `op(lhs, rhs)` in absolute value."""
    if op == "div" and rhs is not None:
        rhs = rhs.reciprocal()
    lhs_bound, rhs_bound = (None if x is None else x.abs().amax((1, 2), keepdim=True) for x in (lhs, rhs))
    return {"sub": "add", "div": "mul", "dot": "mul"}.get(op, op), lhs_bound, rhs_bound


def _rounding_of(out: Tensor, expected: Tensor) -> Tensor:
    """Return the error that comes from storing the `expected` values in the dtype of `out`."""
    limits = torch.finfo(out.dtype)
    return expected.abs().nan_to_num_(posinf=0).mul_(limits.eps).add_(limits.smallest_normal)


def _rows_to_compare(degrees: Tensor, values_per_edge: int, is_wanted: Tensor | None) -> Tensor | None:
    """Choose the rows of a reduction that the CPU recomputes, in ascending order. None stands for all of them."""
    max_edges = MAX_MESSAGE_VALUES // values_per_edge
    if is_wanted is None and int(degrees.sum()) <= max_edges:
        return None
    rows = _shuffled(len(degrees))
    if is_wanted is not None:
        rows = rows[is_wanted.cpu()[rows] > 0]
    rows = rows[degrees[rows] <= max_edges]
    if not len(rows):
        return rows
    # The longest row takes paths through the kernels that a random one would not, so it is always among them.
    longest = rows[degrees[rows].argmax()].view(1)
    count = max(MIN_ROWS, int((degrees[rows].cumsum(0) <= max_edges).sum()))
    return torch.cat([longest, rows[:count]]).unique()


def _part_on_cpu(
    adjacency: Adjacency, messages: Messages, indptr: Tensor, rows: Tensor | None
) -> tuple[Adjacency, Tensor | None, Tensor | None, Tensor | None]:
    """Copy some rows of a reduction's graph to the CPU, with the features that they read. None stands for all rows.

    Returns:
        The rows' adjacency, its node features, its edge features by position, and for each position the id by which a
        `Reduction`'s winners name that message.
    """
    positions = None
    if rows is not None:
        first_positions = indptr[rows]
        indptr = offsets_of(indptr[rows + 1] - first_positions)
        num_edges = int(indptr[-1])
        positions = (first_positions - indptr[:-1])[owners(indptr, num_edges)] + torch.arange(num_edges)
    columns = _rows_on_cpu(adjacency.columns, positions)
    edge_ids = positions if adjacency.edge_ids is None else _rows_on_cpu(adjacency.edge_ids, positions)

    nodes = None
    local_columns = columns
    if messages.nodes is not None:
        used_columns = None
        if rows is not None:
            used_columns, local_columns = columns.unique(return_inverse=True)
        nodes = _rows_on_cpu(messages.nodes, used_columns)
    edges = None
    if messages.matrix is not None:
        # The weights are computed anew from the degrees, so that the device's are checked too.
        column_degrees = messages.matrix.transpose.indptr_on_host().diff()[columns]
        degree_products = indptr.diff().repeat_interleave(indptr.diff()).double() * column_degrees
        edges = degree_products.rsqrt().to(computed_type(messages.nodes)).view(-1, 1, 1)  # type: ignore[arg-type]
    elif messages.edges is not None:
        edges = _rows_on_cpu(messages.edges, edge_ids)
    return Adjacency(indptr, local_columns, None), nodes, edges, columns if messages.op == "copy_lhs" else edge_ids


def reduce_messages(
    out: Tensor, adjacency: Adjacency, messages: Messages, reduction: Reduction, is_wanted: Tensor | None = None
) -> str | None:
    """Compare a reduction over each row's edges. The graph is read as it is, and not through its plan."""
    heads, width = result_layout(messages.nodes, messages.edges)
    indptr = adjacency.indptr_on_host().long()
    rows = _rows_to_compare(indptr.diff(), heads * width, is_wanted)
    part, nodes, edges, message_ids = _part_on_cpu(adjacency, messages, indptr, rows)
    actual = _rows_on_cpu(out, rows).view(-1, heads, width)
    reduce = reduction.reduce
    bound_op, node_bounds, edge_bounds = _magnitudes(messages.op, nodes, edges)
    magnitudes = REFERENCE.spmm(part, bound_op, node_bounds, edge_bounds, reduce in ("mean", "max", "min"))

    if reduce in ("max", "min"):
        # With "copy_lhs" the reference names a winner by its column in the part, and else by its position.
        expected, winners = REFERENCE.spmm_extreme(part, messages.op, nodes, edges, reduce)
        problem = difference(actual, expected, RELATIVE_ERROR * magnitudes + _rounding_of(out, expected))
        if problem or reduction.winners is None or messages.op == "div":  # a quotient's last bit may change a tie
            return problem
        return _winners_difference(_rows_on_cpu(reduction.winners, rows), winners, part, messages.op, message_ids)

    expected = REFERENCE.spmm(part, messages.op, nodes, edges, reduce == "mean")
    if reduction.addend is not None:
        addend_rows = rows if reduce == "hop" else None  # a log-softmax has one bias for all rows
        addend = _rows_on_cpu(reduction.addend, addend_rows).view(-1, 1, width)
        expected += addend
        magnitudes = magnitudes + addend.abs().amax(2, keepdim=True)
    expected /= reduction.divisor
    # Each addition may lose half of the last bit, on the device and again on the CPU.
    relative_errors = RELATIVE_ERROR + FLOAT32_EPSILON * part.degrees().view(-1, 1, 1)
    allowed = relative_errors * magnitudes / reduction.divisor
    if reduce == "log_softmax":
        expected = expected.log_softmax(2)
        allowed = 2 * allowed + RELATIVE_ERROR  # the errors of a logit, of the largest logit, and of the logarithm
    return difference(actual, expected, allowed + _rounding_of(out, expected))


def _winners_difference(
    actual: Tensor, local_winners: Tensor, part: Adjacency, op: str, message_ids: Tensor | None
) -> str | None:
    """Compare the ids of the messages that reached each extreme, given the reference's ids within the `part`."""
    expected = local_winners.long()
    if message_ids is not None and part.num_edges:
        global_ids = message_ids.long()
        if op == "copy_lhs":
            global_ids = torch.zeros(int(part.columns.max()) + 1, dtype=torch.int64)
            global_ids[part.columns] = message_ids.long()
        expected = torch.where(expected >= 0, global_ids[expected], -1)
    problem = difference(actual.long().view_as(expected), expected)
    return problem and f"the edges that give the extremes: {problem}"


def sddmm(out: Tensor, g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> str | None:
    """Compare a value for each edge."""
    heads, width = result_layout(lhs, rhs)
    edges = _shuffled(g.num_edges)[: max(MIN_ROWS, MAX_EDGE_VALUES // (heads * width))]

    def operand_of_edges(table: Tensor, place: str) -> Tensor:
        ids = g._ids_at(place)
        return _rows_on_cpu(table, edges if ids is None else _rows_on_cpu(ids, edges))

    lhs_values = operand_of_edges(lhs, lhs_at)
    rhs_values = None if rhs is None else operand_of_edges(rhs, rhs_at)
    expected = BINARY_OPS[op](lhs_values, rhs_values)
    magnitudes = expected.abs()
    if op == "dot" and rhs_values is not None:
        magnitudes = BINARY_OPS[op](lhs_values.abs(), rhs_values.abs())
    return difference(_rows_on_cpu(out, edges), expected, RELATIVE_ERROR * magnitudes + _rounding_of(out, expected))


def pdist(out: Tensor, x: Tensor, p: float) -> str | None:
    """Compare the distances between all pairs of rows."""
    expected = REFERENCE.pdist(x.detach().cpu(), p)
    return difference(out, expected, RELATIVE_ERROR * largest(expected))


def pdist_backward(out: Tensor, x: Tensor, p: float, distances: Tensor, grad: Tensor) -> str | None:
    """Compare the gradient of the distances between all pairs of rows."""
    grad = grad.detach().cpu()
    expected = REFERENCE.pdist_backward(_rows_on_cpu(x, None), p, distances.detach().cpu(), grad)
    # A row's gradient is a sum over the other rows. For p >= 1, no term is above its pair's gradient.
    magnitude = largest(expected) + largest(grad)
    allowed = (RELATIVE_ERROR + FLOAT32_EPSILON * len(x)) * magnitude + _rounding_of(out, expected)
    return difference(_rows_on_cpu(out, None), expected, allowed)


def _equal_ids(reference: Callable[..., Tensor]) -> Callable[..., str | None]:
    """Return the comparison for a sampling function. All back ends draw the same ids from the same key."""

    def compare(out: Tensor, *args: object) -> str | None:
        host_args = [arg.to(CPU) if isinstance(arg, Tensor | Adjacency) else arg for arg in args]
        return difference(out, reference(*host_args))

    return compare


# For each `interceptable` function of the Ascend back end, by its name: its family of kernels, and its comparison.
COMPARISONS: dict[str, tuple[str, Callable[..., str | None]]] = {
    "reduce_messages": ("rows", reduce_messages),
    "sddmm": ("edges", sddmm),
    "pdist": ("pdist", pdist),
    "pdist_backward": ("pdist", pdist_backward),
    "sample": ("sampling", _equal_ids(REFERENCE.sample)),
    "sample_weighted": ("sampling", _equal_ids(REFERENCE.sample_weighted)),
    "walk_step": ("sampling", _equal_ids(REFERENCE.walk_step)),
}
