"""The back end that runs message passing on stock DGL's kernels, each in its fastest form, for comparison.

Sampling, walks, `pdist`, top-k search and the gradient of max and min are torch's or our own, since a comparison
needs the same samples. `ops_ascend.dgl_bridge` does not affect this back end.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.choice import load
from ops_ascend.backends.layout import present, result_layout
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.graph.graph import Graph
from ops_ascend.runtime.dgl_import import import_dgl

_sparse_ops = import_dgl()._sparse_ops
_heterograph_index = import_dgl().heterograph_index
TARGETS = {"src": "u", "dst": "v", "edge": "e"}  # where an operand lies -> DGL's letter for that
NODE_TYPES = 2  # sources and destinations are numbered apart, as in a bipartite graph


def _graph_index(adjacency: Adjacency, nodes: Tensor | None) -> Any:
    """Return DGL's graph index of an adjacency, with its rows as the destinations. The adjacency caches it."""
    columns = adjacency.columns
    num_sources = len(nodes) if nodes is not None else int(columns.max()) + 1

    def build() -> Any:
        positions = torch.arange(adjacency.num_edges, device=columns.device, dtype=columns.dtype)
        return _heterograph_index.create_unitgraph_from_csr(
            NODE_TYPES,
            num_sources,
            adjacency.num_rows,
            adjacency.indptr,
            columns.contiguous(),
            adjacency.edge_ids_at(positions),
            ["coo", "csr", "csc"],
            transpose=True,
        )

    # `adjacency.by_position()` shares this cache but has no edge ids, so the key tells the two apart.
    return adjacency.derived(("dgl", num_sources, adjacency.edge_ids is None), build)


def _dgl_spmm(
    adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
) -> tuple[Any, Any]:
    """Run DGL's kernel. Return the result and a pair that, for "max" and "min", has the winning sources and edges."""
    return _sparse_ops._gspmm(_graph_index(adjacency, nodes), op, reduce, nodes, edges)


def _forward_to_our_kernels(name: str) -> Any:
    """Make a method that calls the method `name` of our own back end for the device of its first tensor argument."""

    def method(_self: Backend, *args: Any) -> Any:
        first_tensor = next(arg for arg in args if isinstance(arg, Tensor))
        backend = load("cpu" if first_tensor.device.type == "cpu" else "ascend")
        return getattr(backend, name)(*args)

    return method


class Dgl(Backend):
    """The back end that runs message passing on stock DGL's SpMM and SDDMM kernels, on a CPU or on CUDA.

    It exists for comparison with our own kernels. `use_backend("dgl")` selects it.
    """

    def spmm(self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
        """Sum or average the messages `op(nodes[column], edges[edge id])` over each row's edges.

        Args:
            adjacency: the graph in CSR form, with a row for each node that receives messages.
            op: "add", "sub", "mul" or "div"; or "copy_lhs" for the node's features alone, "copy_rhs" for the edge's.
            nodes: (num_columns, heads or 1, width or 1) features of the sending nodes. None for "copy_rhs".
            edges: (num_edges, heads or 1, width or 1) features, by edge id. None for "copy_lhs".
            mean: whether to divide each sum by the row's number of edges.

        Returns:
            (num_rows, heads, width). A row without edges gets 0.
        """
        if not adjacency.num_edges:
            return present(nodes, edges).new_zeros(adjacency.num_rows, *result_layout(nodes, edges))
        out, _ = _dgl_spmm(adjacency, op, nodes, edges, "sum")
        if mean:
            out.div_(adjacency.degrees().clamp(min=1).view(-1, 1, 1))
        return out

    def spmm_extreme(
        self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
    ) -> tuple[Tensor, Tensor]:
        """Take the maximum or minimum of the messages `op(nodes[column], edges[edge id])` over each row's edges.

        Args:
            adjacency: the graph in CSR form, with a row for each node that receives messages.
            op: "add", "sub", "mul" or "div"; or "copy_lhs" for the node's features alone, "copy_rhs" for the edge's.
            nodes: (num_columns, heads or 1, width or 1) features of the sending nodes. None for "copy_rhs".
            edges: (num_edges, heads or 1, width or 1) features, by edge id. None for "copy_lhs".
            reduce: "max" or "min".

        Returns:
            The extremes and their winners, both (num_rows, heads, width). A winner identifies the first message that
            reached the extreme: by its column for "copy_lhs", and else by its edge id. Where no message wins, as in a
            row without edges, the winner is -1 and the extreme is -inf for "max" and inf for "min".
        """
        out, (winning_sources, winning_edges) = _dgl_spmm(adjacency, op, nodes, edges, reduce)
        winners = winning_sources if op == "copy_lhs" else winning_edges
        initial_value = -math.inf if reduce == "max" else math.inf
        return out, winners.masked_fill_(out == initial_value, -1)

    def sddmm(self, g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
        """Compute `op(lhs, rhs)` for each edge of the graph `g`.

        Args:
            op: "add", "sub", "mul", "div", "copy_lhs", or "dot", which sums the products over the width.
            lhs, rhs: (nodes or edges, heads or 1, width or 1) features. `rhs` is None for "copy_lhs".
            lhs_at, rhs_at: which row of that tensor an edge reads: that of its "src", its "dst" or the "edge" itself.

        Returns:
            (num_edges, heads, width) by edge id. The width is 1 for "dot".
        """

        def build() -> Any:
            return _heterograph_index.create_unitgraph_from_coo(
                NODE_TYPES, g.num_src, g.num_dst, g._end("src").contiguous(), g._end("dst"), ["coo", "csr", "csc"]
            )

        index = g._adjacency("dst").derived("dgl edges", build)
        return _sparse_ops._gsddmm(index, op, lhs, rhs, TARGETS[lhs_at], TARGETS[rhs_at])

    def aggregate(self, matrix: Normalised, x: Tensor) -> Tensor:
        """Multiply the normalised adjacency matrix by (num_columns, width) features, giving (num_rows, width).

        It scales the features, sums them and scales the sums: DGL's plain sum is ten times as fast as its weighted one.
        """
        row_scales, column_scales = matrix.scales(x.dtype)
        scaled = x * column_scales.unsqueeze(1)
        sums = self.spmm(matrix.adjacency, "copy_lhs", scaled.unsqueeze(1), None, mean=False).squeeze(1)
        return sums.mul_(row_scales.unsqueeze(1))

    pdist = _forward_to_our_kernels("pdist")
    pdist_backward = _forward_to_our_kernels("pdist_backward")
    reindex = _forward_to_our_kernels("reindex")
    sample = _forward_to_our_kernels("sample")
    sample_weighted = _forward_to_our_kernels("sample_weighted")
    search = _forward_to_our_kernels("search")
    walk = _forward_to_our_kernels("walk")


BACKEND = Dgl()
