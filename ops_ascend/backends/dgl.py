"""Message passing on stock DGL's kernels, each in its fastest form, for comparison.

Sampling, walks, `pdist`, ranking and the gradient of max and min are torch's or our own, since a comparison needs
the same samples. The bridge does not affect this back end.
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

_sparse_ops, heterograph_index = import_dgl()._sparse_ops, import_dgl().heterograph_index
TARGETS = {"src": "u", "dst": "v", "edge": "e"}


def _index(adjacency: Adjacency, nodes: Tensor | None) -> Any:
    """DGL's graph of an adjacency, with the rows as destinations."""

    def build() -> Any:
        ids = adjacency.edge_ids_at(torch.arange(adjacency.num_edges, device=columns.device, dtype=columns.dtype))
        return heterograph_index.create_unitgraph_from_csr(
            2, sources, adjacency.num_rows, adjacency.indptr, columns.contiguous(), ids, ["coo", "csr", "csc"], True
        )

    columns = adjacency.columns
    sources = len(nodes) if nodes is not None else int(columns.max()) + 1
    return adjacency.derived(("dgl", sources, adjacency.edge_ids is None), build)


def _spmm(adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str) -> tuple[Any, Any]:
    return _sparse_ops._gspmm(_index(adjacency, nodes), op, reduce, nodes, edges)


def _ours(name: str) -> Any:
    """That method of our own back end for the device of its tensors."""

    def method(_: Backend, *args: Any) -> Any:
        on_cpu = next(x for x in args if isinstance(x, Tensor)).device.type == "cpu"
        return getattr(load("cpu" if on_cpu else "ascend"), name)(*args)

    return method


class Dgl(Backend):
    def spmm(self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
        if not adjacency.num_edges:
            return present(nodes, edges).new_zeros(adjacency.num_rows, *result_layout(nodes, edges))
        out = _spmm(adjacency, op, nodes, edges, "sum")[0]
        return out.div_(adjacency.degrees().clamp(min=1).view(-1, 1, 1)) if mean else out

    def spmm_extreme(
        self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
    ) -> tuple[Tensor, Tensor]:
        out, (sources, edge_ids) = _spmm(adjacency, op, nodes, edges, reduce)
        unreached = out == (-math.inf if reduce == "max" else math.inf)
        return out, (sources if op == "copy_lhs" else edge_ids).masked_fill_(unreached, -1)

    def sddmm(self, g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
        def build() -> Any:
            ends = g._end("src").contiguous(), g._end("dst")
            return heterograph_index.create_unitgraph_from_coo(2, g.num_src, g.num_dst, *ends, ["coo", "csr", "csc"])

        index = g._adjacency("dst").derived("dgl edges", build)
        return _sparse_ops._gsddmm(index, op, lhs, rhs, TARGETS[lhs_at], TARGETS[rhs_at])

    def aggregate(self, matrix: Normalised, x: Tensor) -> Tensor:
        """An unweighted sum between two scalings, which DGL computes ten times as fast as a weighted one."""
        here, there = (scale.unsqueeze(1) for scale in matrix.scales(x.dtype))
        return self.spmm(matrix.adjacency, "copy_lhs", (x * there).unsqueeze(1), None, False).squeeze(1).mul_(here)

    pdist, pdist_backward, search = _ours("pdist"), _ours("pdist_backward"), _ours("search")
    sample, sample_weighted = _ours("sample"), _ours("sample_weighted")
    reindex, walk = _ours("reindex"), _ours("walk")


BACKEND = Dgl()
