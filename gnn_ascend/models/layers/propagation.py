"""LightGCN's propagation over its graph. Where ranks share the job, the trainer hands the model another one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.core.model_data import NetworkEdges


class Hops(NamedTuple):
    """As in `ops.propagate`."""

    layers: int
    include_input: bool = True
    half: bool = False


class Propagation(ABC):
    """Nodes are the users, the items, then any others that relations name.

    A table `e` is this rank's part of the embeddings. The visible nodes are this rank's `users`, all items, then this
    rank's others. With several ranks every method is an exchange, so all of them must call it.
    """

    users: range
    num_edges: int
    item_counts: Tensor  # of training pairs, as floats on the host
    splits_table = False  # whether a rank has only a part of the embeddings
    saves_memory = False  # whether a batch may be too large to hold all of its loss's intermediate results

    @abstractmethod
    def new_table(self, dim: int, std: float) -> Tensor:
        """Random embeddings of the users and the items, on the host."""

    @abstractmethod
    def add_relations(self, network: NetworkEdges, e: Tensor, std: float) -> Tensor:
        """Add the relations to the graph. Give the table with random embeddings for the other nodes."""

    @abstractmethod
    def smoothed(self, e: Tensor, rounds: int) -> Tensor:
        """An orthonormal basis on the host, after that many rounds of subspace iteration from e."""

    @abstractmethod
    def visible(self, e: Tensor, hops: Hops) -> Tensor:
        """The propagated vectors of the visible nodes, with all of their columns."""

    @abstractmethod
    def hop(self, e: Tensor) -> Tensor:
        """Return this rank's part of Âe, from its part of e. The result need not have a gradient."""

    @abstractmethod
    def local_part(self, whole: Tensor) -> Tensor:
        """Return this rank's part of a (nodes, dim) tensor, laid out as its part of the embeddings."""

    @abstractmethod
    def lookup(self, e: Tensor, nodes: Tensor, hops: Hops, with_inputs: bool) -> tuple[Tensor, Tensor | None]:
        """A propagated vector for each entry of `nodes`, and if asked its row of e. Both have gradients."""

    @abstractmethod
    def degrees(self, device: torch.device) -> Tensor:
        """Of the visible nodes, as floats."""

    @abstractmethod
    def mean_of_items(self, h: Tensor) -> Tensor:
        """For each of `users`, the mean of their training items' rows of the visible h."""

    @abstractmethod
    def sum_of_relations(self, h: Tensor) -> tuple[Tensor, Tensor] | None:
        """Likewise the sum and the number of their other neighbours' rows; None without relations."""

    def nodes_of(self, columns: list[Tensor], offsets: list[int]) -> Tensor:
        """(samples, columns) nodes, from columns of indices that start at those nodes."""
        return torch.stack([x + offset if offset else x for x, offset in zip(columns, offsets, strict=True)], 1)

    def of_all_users(self, values: Tensor) -> Tensor:
        """From a value for each of `users`, every user's."""
        return values


class WholeGraph(Propagation):
    """One device holds the whole graph and the whole table."""

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor) -> None:
        nodes, items = num_users + num_items, items + num_users
        self.interactions = self.graph = ops.Graph(torch.cat([items, users]), torch.cat([users, items]), nodes, nodes)
        self.users, self.num_edges = range(num_users), self.graph.num_edges
        self.item_counts = self.graph.in_degrees()[num_users:].float()

    def new_table(self, dim: int, std: float) -> Tensor:
        return torch.empty(self.graph.num_dst, dim).normal_(std=std)

    def add_relations(self, network: NetworkEdges, e: Tensor, std: float) -> Tensor:
        nodes = len(e) + network.others
        edges = torch.cat([torch.stack(self.graph.edges(), 1), network.relations, network.relations.flip(1)])
        keys = (edges[:, 1] * nodes + edges[:, 0]).unique()
        self.graph, self.num_edges = ops.Graph(keys % nodes, keys // nodes, nodes, nodes), len(keys)
        return torch.cat([e, torch.randn(network.others, e.shape[1]) * std])

    def smoothed(self, e: Tensor, rounds: int) -> Tensor:
        for _ in range(rounds):
            e = torch.linalg.qr(ops.propagate(self.graph, e, 1)).Q
        return e

    def visible(self, e: Tensor, hops: Hops) -> Tensor:
        return ops.propagate(self.graph.to(e.device), e, hops.layers, None, *hops[1:])

    def hop(self, e: Tensor) -> Tensor:
        return ops.propagate(self.graph.to(e.device), e, 1, include_input=False)

    def local_part(self, whole: Tensor) -> Tensor:
        return whole

    def lookup(self, e: Tensor, nodes: Tensor, hops: Hops, with_inputs: bool) -> tuple[Tensor, Tensor | None]:
        nodes = nodes.reshape(-1)
        e, inputs = _WithRows.apply(e, nodes) if with_inputs else (e, None)
        return ops.propagate(self.graph.to(e.device), e, hops.layers, nodes, *hops[1:]), inputs

    def degrees(self, device: torch.device) -> Tensor:
        return self.graph.to(device).in_degrees().float()

    def _of_items(self, reduce: str, h: Tensor) -> Tensor:
        g = self.interactions.to(h.device)
        return ops.gspmm(g, "copy_lhs", reduce, h[: g.num_src])[: len(self.users)]

    def mean_of_items(self, h: Tensor) -> Tensor:
        return self._of_items("mean", h)

    def sum_of_relations(self, h: Tensor) -> tuple[Tensor, Tensor] | None:
        if self.graph is self.interactions:
            return None
        g, users = self.graph.to(h.device), len(self.users)
        counts = g.in_degrees()[:users] - self.interactions.to(h.device).in_degrees()[:users]
        return ops.gspmm(g, "copy_lhs", "sum", h)[:users] - self._of_items("sum", h), counts.float()


class _WithRows(torch.autograd.Function):
    """(table, table[rows]). The rows' gradient is added into the table's, and needs no table of zeros of its own."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(rows)
        return table.view_as(table), table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, d_table: Tensor, d_rows: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        return d_table.index_add_(0, rows, d_rows), None
