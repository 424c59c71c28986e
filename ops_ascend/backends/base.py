"""What a back end provides. It must write the abstract operators, and may override the ones composed of them."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ops_ascend.backends.counter import draw
from ops_ascend.backends.top_k import DenseSearch, Search
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.graph.graph import Graph
from ops_ascend.graph.indexing import owners

BATCHED_LOGITS, CACHED_LOGITS = 2**26, 2**19  # held at a time on an accelerator, and on a CPU


class Hops(NamedTuple):
    layers: int  # at least 1
    include_input: bool  # whether the input is among the terms of the mean
    gathered: torch.dtype  # of the rows that a hop reads


def norm_name(p: float) -> str:
    """Which kernel variant computes the p-norm."""
    return {0.0: "zero", 1.0: "one", 2.0: "two", math.inf: "max"}.get(p, "power")


class Backend(ABC):
    """Arguments are checked and contiguous; gradients are not a back end's job.

    Message operands are (rows, heads or 1, width or 1). Half types accumulate in float32. The defaults use only the
    abstract operators, and torch operators that are native on an NPU.
    """

    @abstractmethod
    def spmm(self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, mean: bool) -> Tensor:
        """For each row, the sum or the mean of op(nodes[column], edges[edge id])."""

    @abstractmethod
    def spmm_extreme(
        self, adjacency: Adjacency, op: str, nodes: Tensor | None, edges: Tensor | None, reduce: str
    ) -> tuple[Tensor, Tensor]:
        """Their "max" or "min", and who first reached it: the column for "copy_lhs", else the edge id; or -1."""

    @abstractmethod
    def sddmm(self, g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
        """op(lhs, rhs) for each edge. An operand lies at "src", "dst" or "edge"."""

    @abstractmethod
    def pdist(self, x: Tensor, p: float) -> Tensor:
        """The distances of two or more rows, in the type that x is computed in."""

    @abstractmethod
    def pdist_backward(self, x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
        """Their gradient with respect to x, for p > 0."""

    @abstractmethod
    def sample(self, adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
        """`total` int64 positions: those between two offsets are distinct and lie in that node's row."""

    @abstractmethod
    def reindex(self, nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
        """The number of each neighbour, and the int64 id of each number."""

    def sample_weighted(
        self, adjacency: Adjacency, ends: Tensor, nodes: Tensor, offsets: Tensor, total: int, key: int
    ) -> Tensor:
        """As `sample`. Each pick is in proportion to its weight, among the positions that are not yet taken.

        `ends` are the int32 running sums of whole weights within each row, below 2^24. A draw falls in what is left
        of a row's sum, and is moved past each taken stretch that starts at or before it.
        """
        places, counts = owners(offsets, total), offsets.diff()
        picks = adjacency.indptr[nodes[places]] + torch.arange(total, device=nodes.device) - offsets[places]
        crowded = (adjacency.degrees()[nodes] > counts).nonzero().squeeze(1)
        first, last = (adjacency.indptr[nodes[crowded] + side].long() - side for side in (0, 1))
        marks = sizes = nodes.new_zeros(len(crowded), 0)
        for k in range(int(counts[crowded].max()) if len(crowded) else 0):
            drawn = draw(key, crowded, torch.full_like(crowded, k), ends[last] - sizes.sum(1))
            before = marks <= drawn.unsqueeze(1)
            shift, low, high = (sizes * before).sum(1), first, last
            for _ in range(int((last - first).max()).bit_length()):
                middle = (low + high) // 2
                past = ends[middle] > drawn + shift
                low, high = torch.where(past, low, middle + 1), torch.where(past, middle, high)
            start = ends[low - 1] * (low > first)
            size, picks[offsets[crowded] + k] = (ends[low] - start).long().unsqueeze(1), low
            marks = torch.cat([marks - size * ~before, (start - shift).unsqueeze(1)], 1)
            sizes = torch.cat([sizes, size], 1)
        return picks

    def scatter(self, values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
        """Zeros, with each values[n, c] added at [rows[n, c], c]. A row of -1 is skipped."""
        out = values.new_zeros(num_rows + 1, values.shape[1], dtype=computed_type(values))
        return out.scatter_add_(0, rows.long() + 1, values.to(out.dtype))[1:].to(values.dtype)

    def highest(self, adjacency: Adjacency, edges: Tensor) -> Tensor:
        """The maximum of each row's edges. It may or may not keep a NaN."""
        return self.spmm_extreme(adjacency, "copy_rhs", None, edges, "max")[0]

    def edge_softmax(self, g: Graph, side: str, logits: Tensor) -> Tensor:
        """The softmax over the edges that share their `side` end."""
        adjacency, x = g._adjacency(side), logits.to(computed_type(logits))
        powers = self.sddmm(g, "sub", x, "edge", self.highest(adjacency, x), side).exp_()
        sums = self.spmm(adjacency, "copy_rhs", None, powers, False)
        return self.sddmm(g, "div", powers, "edge", sums, side).to(logits.dtype)

    def aggregate(self, matrix: Normalised, x: Tensor) -> Tensor:
        """Ax, for a 2-D x."""
        weights = matrix.weights(computed_type(x)).view(-1, 1, 1)
        return self.spmm(matrix.adjacency.by_position(), "mul", x.unsqueeze(1), weights, False).squeeze(1)

    def aggregate_log_softmax(self, matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
        """The log-softmax of each row of Ax + bias."""
        return (self.aggregate(matrix, x.to(computed_type(x))) + bias).log_softmax(1).to(x.dtype)

    def propagate(
        self, matrix: Normalised, x: Tensor, hops: Hops, in_rows: Tensor | None, out_rows: Tensor | None
    ) -> Tensor:
        """Rows `out_rows` of the mean of h, Ah, ..., A^layers h, by Horner's scheme.

        h is the 2-D x, or else zeros with x added into `in_rows`.
        """
        (layers, include_input, gathered), start = hops, x.to(computed_type(x))
        if in_rows is not None:
            start = start.new_zeros(matrix.adjacency.num_rows, x.shape[1]).index_add_(0, in_rows, start)
        h = start
        for layer in range(layers):
            h = self.aggregate(matrix, h.to(gathered)).to(start.dtype)
            if include_input or layer < layers - 1:
                h.add_(start)
        return (h if out_rows is None else h.index_select(0, out_rows)).div_(layers + include_input).to(x.dtype)

    def search(self, items: Tensor, bias: Tensor) -> Search:
        """Lay out finite float32 items for `topk_inner_product`."""
        return DenseSearch(items, bias)

    def cosine_softmax(
        self, users: Tensor, items: Tensor, scales: Tensor, pull: float, sizes: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Σ_k log Σ_{j≠k} exp(scale_k cos(u_k, i_j)) - pull cos(u_k, i_k), and its (2, n, dim) gradient for u and i.

        j runs over k's group, and groups are consecutive. Logits are bounded, so no maximum is subtracted.
        Groups of one size are one batched product, for a device that waits for the host to enqueue each operator.
        """
        unit = torch.stack([users, items])
        norms = torch.linalg.vector_norm(unit, dim=2, keepdim=True).clamp_(min=1e-12)
        (u, b), scales = unit.div_(norms), scales.unsqueeze(1)
        a, grads, sums = u * scales, torch.empty_like(unit), unit.new_empty(len(u), 1)
        start, held = 0, CACHED_LOGITS if unit.device.type == "cpu" else BATCHED_LOGITS
        for n, run in itertools.groupby(sizes):
            stop, step = start + n * len(list(run)), n * max(1, held // n**2)
            for part in (slice(first, min(first + step, stop)) for first in range(start, stop, step)):
                a_k, b_k, d_a, d_b, sums_k = (x[part].view(-1, n, x.shape[1]) for x in (a, b, *grads, sums))
                weights = torch.bmm(a_k, b_k.mT).exp_()
                weights.diagonal(0, 1, 2).zero_()
                weights.div_(torch.sum(weights, 2, keepdim=True, out=sums_k))
                torch.bmm(weights, b_k, out=d_a)
                torch.bmm(weights.mT, a_k, out=d_b)
            start = stop
        grads[0].mul_(scales)
        grads.sub_(unit.flip(0), alpha=pull)
        cosines = (u * b).sum(1, keepdim=True)
        # Through the normalisation: only what is across a unit vector changes it.
        grads.addcmul_(unit, (grads * unit).sum(2, keepdim=True), value=-1).div_(norms)
        return sums.log_().sub_(cosines, alpha=pull).sum(), grads

    def walk(self, adjacencies: Sequence[Adjacency], starts: Tensor, length: int, key: int) -> Tensor:
        """(starts, length + 1) nodes. All walkers take step k together, in `adjacencies[k % len(adjacencies)]`."""
        visited = [starts]
        for k in range(length):
            adjacency = adjacencies[k % len(adjacencies)]
            moves = adjacency.num_edges
            visited.append(self.walk_step(adjacency, visited[-1], k, key) if moves else torch.full_like(starts, -1))
        return torch.stack(visited, 1)

    def walk_step(self, adjacency: Adjacency, here: Tensor, step: int, key: int) -> Tensor:
        """Where each walker goes from `here`; -1 at a dead end and after it."""
        rows, walkers = here.clamp(min=0), torch.arange(len(here), device=here.device)
        degrees = adjacency.degrees()[rows].long()
        positions = adjacency.indptr[rows] + draw(key, walkers, torch.full_like(here, step), degrees.clamp(min=1))
        there = adjacency.columns[positions.clamp(max=adjacency.num_edges - 1)].long()
        return torch.where((here >= 0) & (degrees > 0), there, -1)
