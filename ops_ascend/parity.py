"""Every operator on small seeded inputs, and its comparison with the `reference` back end on the CPU."""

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

TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
# The cases that can be asked for apart from their operator's others.
VARIANTS = (
    "gspmm copy_lhs sum", "gspmm copy_lhs mean", "gspmm copy_lhs max", "gspmm mul sum", "gspmm mul sum, 2 heads",
    "gsddmm dot", "gsddmm add", "pdist p=2",
    "propagate all rows", "propagate some rows", "propagate without the input", "propagate half",
    "propagate one row", "propagate one row without the input",
)  # fmt: skip


class NoReference(RuntimeError):
    """The oracle itself failed, which says nothing of the kernel."""


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    args: tuple[Any, ...]  # on the CPU
    variant: str = ""
    precision: torch.dtype | None = None  # where it is lower than that of the results
    differentiable: bool = True

    @property
    def name(self) -> str:
        return f"{self.function.__name__} {self.variant}".strip()

    def on(self, device: torch.device) -> Callable[[], list[Tensor]]:
        """Move the arguments. The result computes the outputs, followed by the gradients of the float arguments."""
        args: list[Any] = [x.to(device) if isinstance(x, Tensor | Graph) else x for x in self.args]
        floats = [self.differentiable and isinstance(x, Tensor) and x.is_floating_point() for x in args]
        args = [x.detach().requires_grad_() if is_float else x for x, is_float in zip(args, floats, strict=True)]
        leaves = [x for x in args if isinstance(x, Tensor) and x.requires_grad]
        upstream: list[Tensor] = []

        def run() -> list[Tensor]:
            out = self.function(*args)
            if not leaves:
                return _tensors(out)
            if not upstream:
                upstream.append(
                    torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(device, out.dtype)
                )
            return [out, *torch.autograd.grad(out, leaves, upstream)]

        return run


def _tensors(result: Any) -> list[Tensor]:
    if isinstance(result, Graph):
        return list(result.edges())
    return [result] if isinstance(result, Tensor) else [x for part in result for x in _tensors(part)]


def mismatch(case: Case, device: torch.device) -> str | None:
    """How the device's own back end differs from the reference, or None. Ids must be equal."""
    try:
        with use_backend("reference"):
            expected = case.on(torch.device("cpu"))()
    except Exception as error:
        raise NoReference(
            f"`reference` cannot compute {case.name} on the CPU: {type(error).__name__}: {error}"
        ) from error
    for number, (got, wanted) in enumerate(zip(case.on(device)(), expected, strict=True)):
        tolerance = TOLERANCE.get(case.precision or wanted.dtype, 0)
        largest = float(wanted.detach().nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
        try:
            torch.testing.assert_close(got.cpu(), wanted, rtol=tolerance, atol=tolerance * largest, equal_nan=True)
        except AssertionError as error:
            return f"result {number}: {' '.join(str(error).split())}"
    return None


def hub_graph(nodes: int, edges: int, every: int = 2) -> Graph:
    """Unsorted edges with duplicates. One in `every` enters node 1, and the first and last node get none."""
    src, dst = torch.randint(1, nodes - 1, (2, edges), generator=torch.Generator().manual_seed(0))
    return Graph(src, dst.index_fill(0, torch.arange(0, edges, every), 1), nodes, nodes)


def block_graph(nodes: int, fanout: int) -> Graph:
    """As a sampled block: it gets no plan, its rows have up to `fanout` edges, and half of them leave node 1."""
    counts = torch.where(torch.arange(nodes) % 3 == 0, torch.arange(nodes) // 3 % fanout, fanout)
    src = hub_graph(nodes, int(counts.sum()))._end("dst")
    return Graph._from_offsets(offsets_of(counts.int()), src, nodes, fanout)


def structure_cases(g: Graph) -> Iterator[Case]:
    """The operators that have no kernel of their own. They rest on the device's torch operators."""
    ids = torch.arange(g.num_src).flip(0)[:3]
    yield Case(to_csr, (g,))
    yield Case(from_csr, to_csr(g))
    yield Case(row_neighbors, (g, 1))
    for function in (row_nnz, slice_rows):
        yield Case(function, (g, ids))
    for of_cells in (edge_ids, slice_matrix):
        yield Case(of_cells, (g, ids, ids.roll(1)))
    yield Case(select_ids, (ids, torch.tensor([1, 1, 0])))
    yield Case(cast_ids, (ids, 32))
    yield Case(id_arithmetic, ("div", ids, 2))
    yield Case(sample_blocks, (g, ids, [2, 2]))


def cases(g: Graph, width: int, dtype: torch.dtype = torch.float32) -> Iterator[Case]:
    """Each operator, in the variants that models use. g has as many sources as destinations."""
    random, nodes, edges = torch.Generator().manual_seed(0), g.num_src, g.num_edges

    def values(*shape: int) -> Tensor:
        return torch.randn(shape, generator=random).to(dtype)

    x, ids = values(nodes, width), torch.randint(nodes, (nodes,), generator=random)
    for reduce in ("sum", "mean", "max"):
        yield Case(gspmm, (g, "copy_lhs", reduce, x), f"copy_lhs {reduce}")
    yield Case(gspmm, (g, "mul", "sum", x, values(edges, 1)), "mul sum")
    yield Case(gspmm, (g, "mul", "sum", values(nodes, 2, width), values(edges, 2, 1)), "mul sum, 2 heads")
    for op in ("dot", "add"):
        yield Case(gsddmm, (g, op, x, values(nodes, width)), op)
    yield Case(edge_softmax, (g, values(edges, min(width, 8))))
    yield Case(segment_reduce, (g.in_degrees(), values(edges, min(width, 2**24 // max(edges, 1))), "min"), "min")
    yield Case(propagate, (g, x, 2), "all rows")
    yield Case(propagate, (g, x, 2, ids), "some rows")
    yield Case(propagate, (g, x, 2, ids, False), "without the input")
    yield Case(propagate, (g, x, 2, ids, False, True), "half", torch.bfloat16)
    yield Case(propagate, (g, x, 2, torch.tensor([1])), "one row")
    yield Case(propagate, (g, x, 2, torch.tensor([1]), False), "one row without the input")
    yield Case(aggregate, (g, x))
    yield Case(aggregate_log_softmax, (g, x, values(width)))
    for p in (0, 1, 2, 3, math.inf):
        yield Case(pdist, (x[: min(nodes // 16 + 4, 1024)], p), f"p={p}")
    yield Case(sample_neighbors, (g, ids.index_fill(0, torch.tensor(0), 1), 5, 1))
    weights = torch.randint(1, 50, (edges,), generator=random)
    yield Case(sample_neighbors, (g, ids.index_fill(0, torch.tensor(0), 1), 3, 1, weights), "weighted")
    neighbors, counts, _ = sample_neighbors(g, ids, 3)
    yield Case(reindex, (ids, neighbors, counts))
    yield Case(reindex, (ids, neighbors, counts, torch.full((nodes,), -1, dtype=torch.int32)), "with a table")
    whole = (values(nodes, width).round(), values(nodes, width).round(), min(nodes, 20), values(nodes).round(), g)
    yield Case(topk_inner_product, whole, differentiable=False)  # whole numbers, so that all ties are exact
    yield Case(random_walk, (g, ids, 3, 1))
    yield Case(skip_gram, (random_walk(g, ids[: nodes // 4 + 1], 3), nodes, width, 2, 2))
