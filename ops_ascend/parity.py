"""Parity cases: a call of every operator on small seeded inputs, and its comparison with the `reference` back end.

The tests, `doctor` and the check of a loaded run all take their cases from here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.choice import use_backend
from ops_ascend.graph.graph import Graph
from ops_ascend.graph.indexing import offsets_of
from ops_ascend.operators.blocks import sample_blocks
from ops_ascend.operators.convolution import aggregate, aggregate_log_softmax, propagate
from ops_ascend.operators.distance import pdist
from ops_ascend.operators.ids import cast_ids, id_arithmetic, select_ids
from ops_ascend.operators.sampling import reindex, sample_neighbors
from ops_ascend.operators.sddmm import gsddmm
from ops_ascend.operators.segment import segment_reduce
from ops_ascend.operators.skipgram import skip_gram
from ops_ascend.operators.softmax import edge_softmax
from ops_ascend.operators.spmm import gspmm
from ops_ascend.operators.structure import edge_ids, from_csr, row_neighbors, row_nnz, slice_matrix, slice_rows, to_csr
from ops_ascend.operators.top_k import topk_inner_product
from ops_ascend.operators.walks import random_walk

# The relative error allowed for each dtype. The same fraction of a result's largest value is allowed as absolute error.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
# A task of a reduction has up to 128 rows, so with this many nodes each of 48 cores has at least three tasks. Only from
# its second task on does a core's store of one result overlap its fetches for the next.
NODES_TO_FILL_CORES = 20_000
# The names of the cases that can be asked for alone, without the other cases of their operator.
VARIANTS = (
    "gspmm copy_lhs sum", "gspmm copy_lhs mean", "gspmm copy_lhs max", "gspmm mul sum", "gspmm mul sum, 2 heads",
    "gsddmm dot", "gsddmm add", "pdist p=2",
    "propagate all rows", "propagate some rows", "propagate without the input", "propagate half",
    "propagate one row", "propagate one row without the input",
)  # fmt: skip


class ReferenceFailed(RuntimeError):
    """The error for a case that the `reference` back end could not compute. It says nothing about the kernel."""


@dataclass(frozen=True)
class Case:
    """One call of an operator, which can be run on any device.

    Attributes:
        function: The operator.
        args: Its positional arguments, on the CPU.
        variant: What tells this case from the operator's others, such as "copy_lhs sum".
        precision: The dtype whose tolerance applies, if the operator computes in a lower one than it returns.
        differentiable: Whether the gradients of the float arguments are computed too.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    variant: str = ""
    precision: torch.dtype | None = None
    differentiable: bool = True

    @property
    def name(self) -> str:
        return f"{self.function.__name__} {self.variant}".strip()

    def on(self, device: torch.device) -> Callable[[], list[Tensor]]:
        """Move this test case's arguments to `device`, and return a function that runs its operator there.

        That function takes no arguments. It returns the operator's outputs and then, if the case is differentiable, the
        gradients of the operator's float arguments.
        """
        args: list[Any] = [arg.to(device) if isinstance(arg, Tensor | Graph) else arg for arg in self.args]
        for position, arg in enumerate(args):
            if self.differentiable and isinstance(arg, Tensor) and arg.is_floating_point():
                args[position] = arg.detach().requires_grad_()
        leaves = [arg for arg in args if isinstance(arg, Tensor) and arg.requires_grad]
        grad_output: Tensor | None = None  # made by the first run, so that later runs time only the operator

        def run() -> list[Tensor]:
            nonlocal grad_output
            out = self.function(*args)
            if not leaves:
                return _flatten_result(out)
            if grad_output is None:
                generator = torch.Generator().manual_seed(1)
                grad_output = torch.randn(out.shape, generator=generator).to(device, out.dtype)
            return [out, *torch.autograd.grad(out, leaves, grad_output)]

        return run


def _flatten_result(result: Any) -> list[Tensor]:
    """List the tensors in an operator's result, which may be nested. A graph gives its sources and destinations."""
    if isinstance(result, Graph):
        return list(result.edges())
    if isinstance(result, Tensor):
        return [result]
    return [tensor for part in result for tensor in _flatten_result(part)]


def mismatch(case: Case, device: torch.device) -> str | None:
    """Check an operator's results on `device` against those of the plain-torch `reference` back end on the CPU.

    `case` holds the operator and its arguments. Ids must be equal. Floats, gradients included, must agree within their
    dtype's relative `TOLERANCE`, which is 1e-4 for float32.

    Returns:
        A description of the first difference, or None if all results agree.

    Raises:
        ReferenceFailed: If the reference cannot compute the case.
    """
    try:
        with use_backend("reference"):
            expected_results = case.on(torch.device("cpu"))()
    except Exception as error:
        raise ReferenceFailed(
            f"`reference` cannot compute {case.name} on the CPU: {type(error).__name__}: {error}"
        ) from error
    actual_results = case.on(device)()
    for number, (actual, expected) in enumerate(zip(actual_results, expected_results, strict=True)):
        tolerance = TOLERANCE.get(case.precision or expected.dtype, 0)
        largest = 0.0
        if expected.numel() > 0:
            largest = float(expected.detach().nan_to_num(nan=0, posinf=0, neginf=0).abs().max())
        try:
            torch.testing.assert_close(actual.cpu(), expected, rtol=tolerance, atol=tolerance * largest, equal_nan=True)
        except AssertionError as error:
            one_line = " ".join(str(error).split())
            return f"result {number}: {one_line}"
    return None


def hub_graph(nodes: int, edges: int, every: int = 2) -> Graph:
    """Build a seeded random graph that is awkward for kernels: unsorted, with duplicates, a hub and isolated nodes.

    Args:
        nodes: The number of nodes. The first and the last have no edges.
        edges: The number of edges.
        every: One edge in this many is redirected into node 1, the hub.
    """
    src, dst = torch.randint(1, nodes - 1, (2, edges), generator=torch.Generator().manual_seed(0))
    dst = dst.index_fill(0, torch.arange(0, edges, every), 1)
    return Graph(src, dst, nodes, nodes)


def block_graph(nodes: int, fanout: int) -> Graph:
    """Build a seeded test graph of `nodes` nodes that resembles a mini-batch from neighbour sampling.

    Back ends run it with their kernels for graphs that are used once, which need no preprocessing. Every third node has
    fewer than `fanout` in-edges, and the others have `fanout`. Half of all edges leave node 1.
    """
    is_short = torch.arange(nodes) % 3 == 0
    in_degrees = torch.where(is_short, torch.arange(nodes) // 3 % fanout, fanout)
    src = hub_graph(nodes, int(in_degrees.sum()))._end("dst")
    return Graph._from_offsets(offsets_of(in_degrees.int()), src, nodes, longest=fanout)


def structure_cases(g: Graph) -> Iterator[Case]:
    """Yield a test case, an operator with its arguments, for each operator on graph structure or ids.

    These operators, such as `to_csr` and `slice_rows`, use the device's torch operators. `g` is the graph to run them
    on: on the CPU, with as many source as destination nodes.
    """
    ids = torch.arange(g.num_src).flip(0)[:3]
    yield Case(to_csr, (g,))
    yield Case(from_csr, to_csr(g))
    yield Case(row_neighbors, (g, 1))
    yield Case(row_nnz, (g, ids))
    yield Case(slice_rows, (g, ids))
    yield Case(edge_ids, (g, ids, ids.roll(1)))
    yield Case(slice_matrix, (g, ids, ids.roll(1)))
    yield Case(select_ids, (ids, torch.tensor([1, 1, 0])))
    yield Case(cast_ids, (ids, 32))
    yield Case(id_arithmetic, ("div", ids, 2))
    yield Case(sample_blocks, (g, ids, [2, 2]))


def cases_that_fill_cores(width: int) -> list[Case]:
    """Return the test cases of the reductions, on a graph on which each of an NPU's cores has several tasks."""
    num_nodes = NODES_TO_FILL_CORES // 4 if width > 128 else NODES_TO_FILL_CORES  # a task then has at most 32 rows
    reductions = (gspmm, edge_softmax, propagate, aggregate, aggregate_log_softmax)
    g = hub_graph(num_nodes, 4 * num_nodes, 64)
    return [case for case in cases(g, width) if case.function in reductions]


def cases(g: Graph, width: int, dtype: torch.dtype = torch.float32) -> Iterator[Case]:
    """Yield test cases, each an operator with seeded arguments, for every operator that runs kernels.

    An operator has a case for each way in which models call it, such as `gspmm` with "sum" and with "max".

    Args:
        g: A graph on the CPU with as many source as destination nodes.
        width: The number of features of a node.
        dtype: The type of the float arguments.
    """
    generator = torch.Generator().manual_seed(0)
    num_nodes, num_edges = g.num_src, g.num_edges

    def randn(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(dtype)

    x = randn(num_nodes, width)
    ids = torch.randint(num_nodes, (num_nodes,), generator=generator)

    # Message passing.
    for reduce in ("sum", "mean", "max"):
        yield Case(gspmm, (g, "copy_lhs", reduce, x), f"copy_lhs {reduce}")
    yield Case(gspmm, (g, "mul", "sum", x, randn(num_edges, 1)), "mul sum")
    yield Case(gspmm, (g, "mul", "sum", randn(num_nodes, 2, width), randn(num_edges, 2, 1)), "mul sum, 2 heads")
    for op in ("dot", "add"):
        yield Case(gsddmm, (g, op, x, randn(num_nodes, width)), op)
    yield Case(edge_softmax, (g, randn(num_edges, min(width, 8))))
    segment_width = min(width, 2**24 // max(num_edges, 1))  # at most 2^24 values in all, however large the graph
    yield Case(segment_reduce, (g.in_degrees(), randn(num_edges, segment_width), "min"), "min")

    # The normalised adjacency. After `x`, `propagate` takes: layers, rows, include_input, half.
    yield Case(propagate, (g, x, 2), "all rows")
    yield Case(propagate, (g, x, 2, ids), "some rows")
    yield Case(propagate, (g, x, 2, ids, False), "without the input")
    yield Case(propagate, (g, x, 2, ids, False, True), "half", precision=torch.bfloat16)
    yield Case(propagate, (g, x, 2, torch.tensor([1])), "one row")
    yield Case(propagate, (g, x, 2, torch.tensor([1]), False), "one row without the input")
    yield Case(aggregate, (g, x))
    yield Case(aggregate_log_softmax, (g, x, randn(width)))

    num_points = min(num_nodes // 16 + 4, 1024)  # few, since the pairs grow with their square
    for p in (0, 1, 2, 3, math.inf):
        yield Case(pdist, (x[:num_points], p), f"p={p}")

    # Sampling. The first node to sample for is node 1, the hub of `hub_graph`.
    hub_first = ids.index_fill(0, torch.tensor(0), 1)
    yield Case(sample_neighbors, (g, hub_first, 5, 1))
    weights = torch.randint(1, 50, (num_edges,), generator=generator)
    yield Case(sample_neighbors, (g, hub_first, 3, 1, weights), "weighted")
    neighbors, counts, _ = sample_neighbors(g, ids, 3)
    yield Case(reindex, (ids, neighbors, counts))
    table = torch.full((num_nodes,), -1, dtype=torch.int32)
    yield Case(reindex, (ids, neighbors, counts, table), "with a table")

    # Whole numbers make every score exact, so that all back ends see the same ties.
    queries = randn(num_nodes, width).round()
    items = randn(num_nodes, width).round()
    bias = randn(num_nodes).round()
    yield Case(topk_inner_product, (queries, items, min(num_nodes, 20), bias, g), differentiable=False)

    yield Case(random_walk, (g, ids, 3, 1))
    walks = random_walk(g, ids[: num_nodes // 4 + 1], 3)
    yield Case(skip_gram, (walks, num_nodes, width, 2, 2))
