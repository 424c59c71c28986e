"""What a node's relatives say about it: the items of its genre, its city or its series."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.core.model_data import NetworkEdges


class Relatives:
    """Draws each item's vector toward the mean of the items that share its relations, by `strength`."""

    def __init__(self, network: NetworkEdges, num_items: int, strength: float) -> None:
        self.graph = around_items(network.relations - network.num_users, num_items)
        self.strength = strength

    def draw_together(self, items: Tensor, log_counts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Return the items' new unit vectors and log counts. An item with no training pair takes its relatives'.

        Args:
            items: (num_items, dim) unit vectors.
            log_counts: (num_items,) the logarithms of `counts`, and 0 where those are 0.
            counts: (num_items,) training pairs.
        """
        if not self.strength:
            return items, log_counts
        graph = self.graph.to(items.device)
        is_trained = counts.clamp(max=1).unsqueeze(1)
        table = torch.cat([items, log_counts.unsqueeze(1), is_trained], 1)
        table = F.pad(table, (0, 0, 0, graph.num_dst - len(items)))  # with rows for the nodes that are no items
        means = mean_of_relatives(graph, table[:, :-1], table[:, -1:])[: len(items)]
        own_share = torch.where(means.any(1, keepdim=True), is_trained, 1.0)
        items = F.normalize(items * own_share + self.strength * means[:, :-1], dim=1)
        return items, torch.where(is_trained[:, 0] > 0, log_counts, means[:, -1])


def around_items(pairs: Tensor, num_items: int) -> ops.Graph:
    """The related `pairs` that have an item, both ways. Items are the ids from 0 to `num_items`, and keep them."""
    is_item = (pairs >= 0) & (pairs < num_items)
    pairs, is_item = pairs[is_item.any(1)], is_item[is_item.any(1)]
    others, numbers = pairs[~is_item].unique(return_inverse=True)
    pairs[~is_item], nodes = num_items + numbers, num_items + len(others)
    src, dst = torch.cat([pairs, pairs.flip(1)]).T
    return ops.Graph(src, dst, nodes, nodes)


def mean_of_relatives(relations: ops.Graph, values: Tensor, known: Tensor) -> Tensor:
    """For each node, the mean over its relations of their `known` members' values; 0 where there is none.

    A relation to a known node, such as a sequel, has that node as a member too. `known` is (nodes, 1), of 0 and 1.
    """
    members = torch.cat([values * known, known], 1)
    sums = members + ops.gspmm(relations, "copy_lhs", "sum", members)
    sums = ops.gspmm(relations, "copy_lhs", "sum", sums / sums[:, -1:].clamp(min=1))
    return sums[:, :-1] / sums[:, -1:].clamp(min=1)
