"""The interface of a back end: the operators that it must write, and defaults for those that it may override.

These terms are used by all back ends:

- An adjacency is one direction of a graph in CSR form. A *row* is a node that receives messages, a *column* is the
  node at an edge's other end, and a *position* is an index into `adjacency.columns`.
- An *operand* is a tensor of node or edge features with three dimensions; see `layout.py`.
- `op` is one of DGL's binary operators: "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs".
- The *computed type* of a tensor is the dtype that its sums are kept in: float64 for float64, and else float32.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ops_ascend.backends import in_batch_softmax, weighted_sampling
from ops_ascend.backends.activation import ActivationKernels
from ops_ascend.backends.counter import draw
from ops_ascend.backends.top_k import DenseSearch, ItemLists, Search
from ops_ascend.checks import computed_type
from ops_ascend.graph.adjacency import Adjacency, Normalised
from ops_ascend.graph.graph import Graph


class Hops(NamedTuple):
    """The settings of `Backend.propagate`, which averages the layers x, Ax, A²x, ... as LightGCN does.

    Attributes:
        layers: the number of multiplications by the adjacency matrix (hops), at least 1.
        include_input: whether the input x is among the terms of the mean.
        gathered: the dtype that features are rounded to before a hop reads them from the neighbours.
    """

    layers: int
    include_input: bool
    gathered: torch.dtype


class Backend(ABC):
    """The interface of the graph operators' forward computations, which each kind of device implements in a subclass.

    A subclass must define `spmm`, `spmm_extreme`, `sddmm`, `pdist`, `pdist_backward`, `sample` and `reindex`. The other
    methods have defaults, which use only those seven and torch operators that are native on an NPU.

    The caller has checked the arguments and made tensors contiguous, and it owns the autograd rules. Half types are
    summed in float32.

    Attributes:
        activation: the fused kernels for the end of a residual layer, or None if torch's own operators compute it.
    """

    activation: ActivationKernels | None = None

    @abstractmethod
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

    @abstractmethod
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
            row without edges, the winner is -1 and the extreme is -inf for "max" and inf for "min". A NaN never wins.
        """

    @abstractmethod
    def sddmm(self, g: Graph, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str) -> Tensor:
        """Compute `op(lhs, rhs)` for each edge of the graph `g`.

        Args:
            op: "add", "sub", "mul", "div", "copy_lhs", or "dot", which sums the products over the width.
            lhs, rhs: (nodes or edges, heads or 1, width or 1) features. `rhs` is None for "copy_lhs".
            lhs_at, rhs_at: which row of that tensor an edge reads: that of its "src", its "dst" or the "edge" itself.

        Returns:
            (num_edges, heads, width) by edge id. The width is 1 for "dot".
        """

    @abstractmethod
    def pdist(self, x: Tensor, p: float) -> Tensor:
        """Return the p-norm distance of each pair of rows of x, which is (n, width) with n >= 2.

        The result is (n * (n - 1) / 2,), in the order of `torch.pdist` and in float32 (float64 for float64 input).
        """

    @abstractmethod
    def pdist_backward(self, x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
        """Return the (n, width) gradient for x, given `distances = pdist(x, p)` and their gradient. p is above 0."""

    @abstractmethod
    def sample(self, adjacency: Adjacency, nodes: Tensor, offsets: Tensor, total: int, key: int) -> Tensor:
        """Sample edges of each node, uniformly and without replacement. All back ends choose the same edges.

        Args:
            adjacency: the graph in CSR form, with each node's neighbours in its row.
            nodes: (n,) int64 nodes to sample for.
            offsets: (n + 1,) int64. Node k gets `offsets[k + 1] - offsets[k]` samples, which is the lower of its degree
                and a fan-out that all nodes share.
            total: `offsets[-1]`, which the caller already has on the host.
            key: the random seed, hashed to 64 bits by `counter.key_of`.

        Returns:
            (total,) int64 indices into `adjacency.columns`, with those of node k from `offsets[k]` on.
        """

    @abstractmethod
    def reindex(self, nodes: Tensor, neighbors: Tensor, table: Tensor | None) -> tuple[Tensor, Tensor]:
        """Give local ids 0, 1, ... to `nodes`, and then to the other `neighbors` in order of first appearance.

        Args:
            nodes, neighbors: one-dimensional int64 global ids: a batch's nodes, and their sampled neighbours.
            table: int32 scratch space with an entry for every global id, or None. It holds -1 before and after.

        Returns:
            The local id of each neighbour, and the int64 global id of each local id.
        """

    def sample_weighted(
        self, adjacency: Adjacency, ends: Tensor, nodes: Tensor, offsets: Tensor, total: int, key: int
    ) -> Tensor:
        """Sample each node's edges without replacement, each in proportion to its weight among those not yet drawn.

        `weighted_sampling.py` explains the method.

        Args:
            adjacency: the graph in CSR form, with each node's neighbours in its row.
            ends: (num_edges,) int32, in CSR order: the running sum of the integer edge weights within each row, below
                2^24.
            nodes: (n,) int64 nodes to sample for.
            offsets: (n + 1,) int64. Node k gets `offsets[k + 1] - offsets[k]` samples, which is the lower of its degree
                and a fan-out that all nodes share.
            total: `offsets[-1]`, which the caller already has on the host.
            key: the random seed, hashed to 64 bits by `counter.key_of`.

        Returns:
            (total,) int64 indices into `adjacency.columns`, with those of node k from `offsets[k]` on.
        """
        return weighted_sampling.sample_weighted(adjacency, ends, nodes, offsets, total, key)

    def scatter(self, values: Tensor, rows: Tensor, num_rows: int) -> Tensor:
        """Add each `values[n, c]` to `out[rows[n, c], c]`, where `out` starts as (num_rows, width) zeros.

        `values` and `rows` are (count, width). A value whose row is -1 is skipped.
        """
        # An extra first row collects the skipped values.
        out = values.new_zeros(num_rows + 1, values.shape[1], dtype=computed_type(values))
        out.scatter_add_(0, rows.long() + 1, values.to(out.dtype))
        return out[1:].to(values.dtype)

    def highest(self, adjacency: Adjacency, edges: Tensor) -> Tensor:
        """Return the maximum of the edge features over each row's edges, as (num_rows, heads, width).

        `edges` is (num_edges, heads, width), by edge id, and `adjacency` groups the edges into a row for each node.
        Unlike `spmm_extreme`, this does not find which edge has the maximum, and may or may not keep a NaN, so it can
        be cheaper.
        """
        maxima, _ = self.spmm_extreme(adjacency, "copy_rhs", None, edges, "max")
        return maxima

    def edge_softmax(self, g: Graph, side: str, logits: Tensor) -> Tensor:
        """Take the softmax of the logits over each group of edges of `g` that share a node.

        Args:
            side: "dst" to group the edges by their destination, or "src" by their source.
            logits: (num_edges, 1, width), by edge id. Each of the `width` columns gets its own softmax.

        Returns:
            The probabilities, in the shape and dtype of `logits`.
        """
        adjacency = g._adjacency(side)
        x = logits.to(computed_type(logits))
        exponentials = self.sddmm(g, "sub", x, "edge", self.highest(adjacency, x), side).exp_()
        sums = self.spmm(adjacency, "copy_rhs", None, exponentials, False)
        return self.sddmm(g, "div", exponentials, "edge", sums, side).to(logits.dtype)

    def aggregate(self, matrix: Normalised, x: Tensor) -> Tensor:
        """Multiply the normalised adjacency matrix by (num_columns, width) features, giving (num_rows, width)."""
        weights = matrix.weights(computed_type(x)).view(-1, 1, 1)
        return self.spmm(matrix.adjacency.by_position(), "mul", x.unsqueeze(1), weights, False).squeeze(1)

    def aggregate_log_softmax(self, matrix: Normalised, x: Tensor, bias: Tensor) -> Tensor:
        """Return `log_softmax(matrix @ x + bias, dim=1)`, as (num_rows, width).

        Args:
            matrix: a graph whose edges have the weight 1 / sqrt(row degree * column degree).
            x: (num_columns, width) node features.
            bias: (width,).
        """
        logits = self.aggregate(matrix, x.to(computed_type(x))) + bias
        return logits.log_softmax(1).to(x.dtype)

    def propagate(
        self, matrix: Normalised, x: Tensor, hops: Hops, in_rows: Tensor | None, out_rows: Tensor | None
    ) -> Tensor:
        """Return the mean of e, Ae, ..., A^layers e for node embeddings e (LightGCN's propagation).

        Horner's scheme, h <- e + Ah, keeps no earlier layer.

        Args:
            matrix: the square, symmetrically normalised adjacency matrix A.
            x: (num_nodes, width), which is e. With `in_rows` it is (len(in_rows), width), and e is zeros with each
                `x[k]` added to row `in_rows[k]`. The backward pass of a call with `out_rows` has that form.
            hops: the number of layers, whether e itself is a term of the mean, and the dtype that each layer reads.
            in_rows: int64 node ids, which may repeat, or None.
            out_rows: the int64 ids of the rows to return, which may repeat. None returns all.

        Returns:
            (num_nodes, width), or (len(out_rows), width), in the dtype of x.
        """
        embeddings = x.to(computed_type(x))
        if in_rows is not None:
            num_nodes = matrix.adjacency.num_rows
            embeddings = embeddings.new_zeros(num_nodes, x.shape[1]).index_add_(0, in_rows, embeddings)
        h = embeddings
        for layer in range(hops.layers):
            h = self.aggregate(matrix, h.to(hops.gathered)).to(embeddings.dtype)
            if hops.include_input or layer < hops.layers - 1:
                h.add_(embeddings)
        if out_rows is not None:
            h = h.index_select(0, out_rows)
        num_terms = hops.layers + int(hops.include_input)
        return h.div_(num_terms).to(x.dtype)

    def search(self, items: Tensor, bias: Tensor) -> Search:
        """Build an index for top-k inner product search, from finite float32 (num_items, dim) vectors and biases."""
        return DenseSearch(items, bias)

    def search_once(
        self, queries: Tensor, items: Tensor, bias: Tensor | None, k: int, exclude: ItemLists
    ) -> tuple[Tensor, Tensor] | None:
        """Return what the index of `search` would find for these queries, or None if that index should be built.

        The contiguous float32 arguments have not been checked for NaN or infinity. With either, it returns None.
        """
        return None

    def cosine_softmax(
        self, users: Tensor, items: Tensor, scales: Tensor, pull: float, sizes: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Compute a softmax loss on cosines with in-batch negatives, and its gradient.

        Pair k is `users[k]` and `items[k]`. Its negatives are the items j ≠ k of its group, and its loss is

            log Σ_j exp(scales[k] * cos(users[k], items[j])) - pull * cos(users[k], items[k])

        Args:
            users, items: (n, dim) vectors. They need not be contiguous.
            scales: (n,) inverse temperatures. They must be too small to overflow `exp`: no maximum is subtracted.
            pull: the weight of a pair's own cosine.
            sizes: the sizes of consecutive groups of pairs, which add up to n.

        Returns:
            The sum of the pairs' losses, and the (2, n, dim) gradients for `users` and `items`.
        """
        return in_batch_softmax.cosine_softmax(users, items, scales, pull, sizes)

    def sampled_softmax(
        self, users: Tensor, items: Tensor, logit_scale: Tensor, temperature: float, sizes: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Compute the in-batch softmax loss as models state it, with a temperature τ, and its gradient.

            loss of pair k = log Σ_j exp(logit_scale[k] * cos(users[k], items[j]) / τ) - cos(users[k], items[k]) / τ

        j runs over the other pairs of k's group. By default this calls `cosine_softmax`.

        Args:
            users, items: (n, dim) vectors. They need not be contiguous.
            logit_scale: (n,) a factor on each pair's negative logits.
            sizes: the sizes of consecutive groups of pairs, which add up to n.

        Returns:
            The sum of the pairs' losses, and the (2, n, dim) gradients for `users` and `items`.
        """
        return self.cosine_softmax(users, items, logit_scale / temperature, 1 / temperature, sizes)

    def walk(self, adjacencies: Sequence[Adjacency], starts: Tensor, length: int, key: int) -> Tensor:
        """Take a uniform random walk of `length` steps from each of the int64 nodes `starts`.

        Args:
            adjacencies: graphs in CSR form. Step k follows `adjacencies[k % len(adjacencies)]`, so several make a
                meta-path.
            key: the random seed, hashed to 64 bits by `counter.key_of`.

        Returns:
            (len(starts), length + 1) int64 nodes, beginning with the start. After a dead end they are -1.
        """
        visited = [starts]
        for step in range(length):
            adjacency = adjacencies[step % len(adjacencies)]
            if adjacency.num_edges:
                visited.append(self.walk_step(adjacency, visited[-1], step, key))
            else:
                visited.append(torch.full_like(starts, -1))
        return torch.stack(visited, 1)

    def walk_step(self, adjacency: Adjacency, here: Tensor, step: int, key: int) -> Tensor:
        """Move each random walker from its node to a neighbour that is chosen uniformly.

        Args:
            adjacency: the graph in CSR form, with each node's neighbours in its row. It has at least one edge.
            here: (num_walkers,) int64 current nodes, with -1 for a walker that has stopped.
            step: how many steps the walk has taken so far, so that each step draws other random numbers.
            key: the random seed, hashed to 64 bits by `counter.key_of`.

        Returns:
            (num_walkers,) int64 nodes, with -1 for a walker that is at a dead end or had already stopped.
        """
        # The clamps let stopped walkers read valid memory. What they read is discarded at the end.
        rows = here.clamp(min=0)
        walkers = torch.arange(len(here), device=here.device)
        degrees = adjacency.degrees()[rows].long()
        positions = adjacency.indptr[rows] + draw(key, walkers, torch.full_like(here, step), degrees.clamp(min=1))
        neighbors = adjacency.columns[positions.clamp(max=adjacency.num_edges - 1)].long()
        return torch.where((here >= 0) & (degrees > 0), neighbors, -1)
