"""LightGCN's propagation of embeddings over its graph: the interface, and its implementation for one device.

When ranks shard the embeddings, the trainer gives the model another implementation, from `trainer.parallel`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.core.model_data import NetworkEdges


class HopSettings(NamedTuple):
    """How to propagate embeddings e over a normalised adjacency Â. The result is the mean of Âe, ..., Â^layers e.

    Attributes:
        layers: the number of hops. With 0, the result is e.
        include_input: whether e itself is a term of the mean.
        half: whether each hop gathers its rows in bfloat16.
    """

    layers: int
    include_input: bool = True
    half: bool = False


def half_saves_time(device: torch.device) -> bool:
    """Return whether a hop over a large table takes less time on this device if it gathers its rows in bfloat16.

    On an NPU a gather's cost goes with the number of rows and not with their bytes, so the cycle model shows no gain.
    """
    return device.type != "npu"


class Propagation(ABC):
    """Propagates a table of embeddings over the graph of users and items, and hides how ranks shard that table.

    The nodes are the users, then the items, then any others that relations name. Â is their symmetrically normalised
    adjacency. An argument `table` is this rank's shard of the (nodes, dim) embeddings, which on one rank is all of
    them. The visible nodes are this rank's `users`, then all items, then this rank's other nodes.

    With several ranks every method is a collective operation, so all ranks must call it.

    Attributes:
        users: the indices of the users whose vectors this rank computes.
        num_edges: the number of directed edges in the whole graph.
        item_counts: (num_items,) each item's number of training pairs, as floats on the host.
        splits_table: whether a rank has only a shard of the embeddings.
        saves_memory: whether a batch may be too large to hold all of its loss's intermediate results at once.
    """

    users: range
    num_edges: int
    item_counts: Tensor
    splits_table = False
    saves_memory = False

    @abstractmethod
    def new_table(self, dim: int, std: float) -> Tensor:
        """Return this rank's shard of new user and item embeddings, on the host, drawn from N(0, std²)."""

    @abstractmethod
    def add_relations(self, network: NetworkEdges, table: Tensor, std: float) -> Tensor:
        """Add side relations to the graph as edges, and return the embeddings with rows for the new nodes.

        Args:
            network: the data's side relations, such as item-genre pairs, and the number of nodes that only they name.
            table: this rank's shard of the (nodes, dim) embeddings. On one rank it is the whole table.
            std: the standard deviation of the new rows' normal distribution.
        """

    @abstractmethod
    def iterate_subspace(self, table: Tensor, rounds: int) -> Tensor:
        """Turn the columns of `table` toward the graph's leading eigenvectors, by `rounds` of subspace iteration.

        Args:
            table: this rank's shard of the (nodes, dim) embeddings. On one rank it is the whole table.

        Returns:
            This rank's shard of the orthonormal columns, on the host. `table` may be overwritten.
        """

    @abstractmethod
    def visible(self, table: Tensor, hops: HopSettings) -> Tensor:
        """Propagate the embeddings, and return the (nodes, dim) vectors of the nodes that this rank can see.

        Those are its own users, then all items, then its own other nodes. On one rank they are all nodes.

        Args:
            table: this rank's shard of the (nodes, dim) embeddings. On one rank it is the whole table.
            hops: the number of hops over the graph, whether the input is a term of their mean, and the precision.
        """

    @abstractmethod
    def hop(self, table: Tensor) -> Tensor:
        """Multiply the embeddings by the normalised adjacency once, and return this rank's shard of the product.

        The result need not have a gradient.

        Args:
            table: this rank's shard of the (nodes, dim) embeddings. On one rank it is the whole table.
        """

    @abstractmethod
    def local_part(self, whole: Tensor) -> Tensor:
        """Return this rank's shard of a (nodes, dim) tensor, laid out as its shard of the embeddings is."""

    @abstractmethod
    def lookup(
        self, table: Tensor, nodes: Tensor, hops: HopSettings, with_inputs: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Propagate the embeddings over the graph, and return the vectors of a batch's nodes, with gradients.

        Args:
            table: this rank's shard of the (nodes, dim) embeddings. On one rank it is the whole table.
            nodes: node ids of any shape.
            hops: the number of hops over the graph, whether the input is a term of their mean, and the precision.
            with_inputs: whether to return the nodes' embeddings before propagation too.

        Returns:
            The (nodes.numel(), dim) propagated vectors, and the embeddings of the same shape or None.
        """

    @abstractmethod
    def degrees(self, device: torch.device) -> Tensor:
        """Return the (nodes,) float degrees of this rank's users, then all items, then this rank's other nodes."""

    @abstractmethod
    def mean_of_items(self, vectors: Tensor) -> Tensor:
        """Return the mean vector of the training items of each of this rank's users, (users, dim).

        Args:
            vectors: (nodes, dim) propagated vectors of this rank's users, then of all items, then of this rank's other
                nodes.
        """

    @abstractmethod
    def sum_of_relations(self, vectors: Tensor) -> tuple[Tensor, Tensor] | None:
        """Add up the vectors of each local user's neighbours by side relations, such as the user's friends.

        Args:
            vectors: (nodes, dim) propagated vectors of this rank's users, then of all items, then of this rank's other
                nodes.

        Returns:
            The (users, dim) sums and the (users,) numbers of those nodes, or None if the graph has no relations.
        """

    def nodes_of(self, columns: list[Tensor], offsets: list[int]) -> Tensor:
        """Turn columns of user or item indices into node ids of the graph, (samples, columns).

        Args:
            columns: (samples,) tensors, such as a batch's users, items and negative items.
            offsets: what to add to each column: 0 for users, and the number of users for items.
        """
        nodes = [column + offset if offset else column for column, offset in zip(columns, offsets, strict=True)]
        return torch.stack(nodes, 1)

    def all_gather_users(self, values: Tensor) -> Tensor:
        """All-gather `values`, one for each of this rank's users, into a (num_users,) tensor."""
        return values


class WholeGraph(Propagation):
    """Propagation on one device, which holds the whole graph and all embeddings.

    User `users[i]` has a training pair with item `items[i]`.

    Attributes:
        interactions: the graph of the training pairs, with each edge in both directions.
        graph: the graph to propagate over. It is `interactions` itself until relations are added.
    """

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor) -> None:
        num_nodes = num_users + num_items
        item_nodes = items + num_users
        self.graph = ops.Graph(torch.cat([item_nodes, users]), torch.cat([users, item_nodes]), num_nodes, num_nodes)
        self.interactions = self.graph
        self.users = range(num_users)
        self.num_edges = self.graph.num_edges
        self.item_counts = self.graph.in_degrees()[num_users:].float()

    def new_table(self, dim: int, std: float) -> Tensor:
        """Return new (nodes, dim) embeddings on the host, drawn from N(0, std²)."""
        return torch.empty(self.graph.num_dst, dim).normal_(std=std)

    def add_relations(self, network: NetworkEdges, table: Tensor, std: float) -> Tensor:
        """Add side relations to the graph as edges, and return the embeddings with rows for the new nodes.

        Args:
            network: the data's side relations, such as item-genre pairs, and the number of nodes that only they name.
            table: this rank's shard of the (nodes, dim) embeddings. On one rank it is the whole table.
            std: the standard deviation of the new rows' normal distribution.
        """
        num_nodes = len(table) + network.others
        edges = torch.cat([torch.stack(self.graph.edges(), 1), network.relations, network.relations.flip(1)])
        # A relation may repeat an interaction. One key for each edge drops repeats, and sorts edges by destination.
        keys = (edges[:, 1] * num_nodes + edges[:, 0]).unique()
        self.graph = ops.Graph(keys % num_nodes, keys // num_nodes, num_nodes, num_nodes)
        self.num_edges = len(keys)
        return torch.cat([table, torch.randn(network.others, table.shape[1]) * std])

    def iterate_subspace(self, table: Tensor, rounds: int) -> Tensor:
        """Return (nodes, dim) orthonormal columns near the graph's leading eigenvectors, by subspace iteration.

        Args:
            table: (nodes, dim) the columns to start from, on the host.
            rounds: how many times to propagate the columns by one hop and orthonormalise them.
        """
        for _ in range(rounds):
            # The mean of the table and one hop has no negative eigenvalues, which would compete with the leading ones.
            table = torch.linalg.qr(ops.propagate(self.graph, table, 1)).Q
        return table

    def visible(self, table: Tensor, hops: HopSettings) -> Tensor:
        """Propagate the embeddings `table`, and return all nodes' vectors, (nodes, dim)."""
        return ops.propagate(self.graph.to(table.device), table, hops.layers, None, hops.include_input, hops.half)

    def hop(self, table: Tensor) -> Tensor:
        """Return the (nodes, dim) embeddings `table` multiplied by the normalised adjacency once."""
        return ops.propagate(self.graph.to(table.device), table, 1, include_input=False)

    def local_part(self, whole: Tensor) -> Tensor:
        """Return `whole` itself, since one device holds everything."""
        return whole

    def lookup(
        self, table: Tensor, nodes: Tensor, hops: HopSettings, with_inputs: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Propagate the embeddings over the graph, and return the vectors of a batch's nodes, with gradients.

        Args:
            table: this rank's shard of the (nodes, dim) embeddings. On one rank it is the whole table.
            nodes: node ids of any shape.
            hops: the number of hops over the graph, whether the input is a term of their mean, and the precision.
            with_inputs: whether to return the nodes' embeddings before propagation too.

        Returns:
            The (nodes.numel(), dim) propagated vectors, and the embeddings of the same shape or None.
        """
        nodes = nodes.reshape(-1)
        inputs = None
        if with_inputs:
            table, inputs = _TableAndRows.apply(table, nodes)
        vectors = ops.propagate(self.graph.to(table.device), table, hops.layers, nodes, hops.include_input, hops.half)
        return vectors, inputs

    def degrees(self, device: torch.device) -> Tensor:
        """Return every node's degree, (nodes,), as floats on `device`."""
        return self.graph.to(device).in_degrees().float()

    def _reduce_items(self, reduce: str, vectors: Tensor) -> Tensor:
        """Return the "sum" or the "mean" of the vectors of each user's training items, (num_users, dim)."""
        graph = self.interactions.to(vectors.device)
        return ops.gspmm(graph, "copy_lhs", reduce, vectors[: graph.num_src])[: len(self.users)]

    def mean_of_items(self, vectors: Tensor) -> Tensor:
        """Return the mean vector of each user's training items, (num_users, dim), from all nodes' `vectors`."""
        return self._reduce_items("mean", vectors)

    def sum_of_relations(self, vectors: Tensor) -> tuple[Tensor, Tensor] | None:
        """Add up the vectors of each user's neighbours by side relations, such as the user's friends.

        Args:
            vectors: (nodes, dim) the vectors of all nodes.

        Returns:
            The (num_users, dim) sums and the (num_users,) numbers of those nodes, or None without relations.
        """
        if self.graph is self.interactions:
            return None
        # The relations have no graph of their own, so this takes all neighbours less the training items.
        graph = self.graph.to(vectors.device)
        num_users = len(self.users)
        counts = graph.in_degrees()[:num_users] - self.interactions.to(vectors.device).in_degrees()[:num_users]
        sums = ops.gspmm(graph, "copy_lhs", "sum", vectors)[:num_users] - self._reduce_items("sum", vectors)
        return sums, counts.float()


class _TableAndRows(torch.autograd.Function):
    """Gives a table together with some of its rows, so that the rows' gradient needs no table of zeros of its own."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return `table` and `table[rows]`."""
        ctx.save_for_backward(rows)
        return table.view_as(table), table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, table_gradient: Tensor, rows_gradient: Tensor) -> tuple[Tensor, None]:
        """Add the gradient of the selected rows into the table's gradient, in place, and return that."""
        (rows,) = ctx.saved_tensors
        return table_gradient.index_add_(0, rows, rows_gradient), None
