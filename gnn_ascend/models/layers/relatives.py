"""Item vectors from an item's relatives: the items that share a relation with it, such as its genre or its series."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.core.model_data import NetworkEdges


class Relatives:
    """Draws each item's vector toward the mean of the items that share its relations, such as its genre.

    This gives a vector to an item without training pairs (cold start). `strength` is the weight of that mean against
    the item's own unit vector.
    """

    def __init__(self, network: NetworkEdges, num_items: int, strength: float) -> None:
        self.graph = item_relation_graph(network.relations - network.num_users, num_items)
        self.strength = strength

    def draw_together(self, items: Tensor, log_counts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Move each item's vector toward the mean of its relatives, the items that share a relation such as a genre.

        An item with no training pair takes only its relatives' mean vector, and their mean log count.

        Args:
            items: (num_items, dim) unit vectors.
            log_counts: (num_items,) the logarithms of `counts`, and 0 where those are 0.
            counts: (num_items,) each item's number of training pairs.

        Returns:
            The new (num_items, dim) unit vectors, and the new (num_items,) log counts.
        """
        if not self.strength:
            return items, log_counts
        graph = self.graph.to(items.device)
        is_trained = counts.clamp(max=1).unsqueeze(1)
        table = torch.cat([items, log_counts.unsqueeze(1), is_trained], 1)
        table = F.pad(table, (0, 0, 0, graph.num_dst - len(items)))  # with rows for the nodes that are no items
        means = mean_of_relatives(graph, table[:, :-1], table[:, -1:])[: len(items)]
        mean_vectors = means[:, :-1]
        mean_log_counts = means[:, -1]

        # An untrained item's own vector is noise, so it stays only where the item has no trained relative.
        own_share = torch.where(means.any(1, keepdim=True), is_trained, 1.0)
        items = F.normalize(items * own_share + self.strength * mean_vectors, dim=1)
        return items, torch.where(is_trained[:, 0] > 0, log_counts, mean_log_counts)


def item_relation_graph(pairs: Tensor, num_items: int) -> ops.Graph:
    """Build the graph of the related pairs that include an item, with each edge in both directions.

    Args:
        pairs: (pairs, 2) related nodes. The ids in `range(num_items)` are items, and stay their ids in the graph.
            All other nodes are renumbered to follow the items.
    """
    is_item = (pairs >= 0) & (pairs < num_items)
    has_item = is_item.any(1)
    pairs = pairs[has_item]
    is_other = ~is_item[has_item]
    other_nodes, other_indices = pairs[is_other].unique(return_inverse=True)
    pairs[is_other] = num_items + other_indices
    num_nodes = num_items + len(other_nodes)
    src, dst = torch.cat([pairs, pairs.flip(1)]).T
    return ops.Graph(src, dst, num_nodes, num_nodes)


def mean_of_relatives(relations: ops.Graph, values: Tensor, known: Tensor) -> Tensor:
    """Average, for each node, the values of its relatives: the nodes within two hops, such as items of its genre.

    The mean has two levels. Each neighbour of the node, such as a genre, first averages the known values of its own
    neighbours, and its own value if that is known, as a sequel's may be. The node then averages those means.

    Args:
        relations: the graph of relations, with each edge in both directions.
        values: (nodes, width) each node's values.
        known: (nodes, 1) 1 for a node whose values count, and otherwise 0.

    Returns:
        (nodes, width) means, which are 0 where no relative's value is known.
    """
    # The last column counts the terms of each sum. After a division it is 1, or 0 where the sum had none.
    members = torch.cat([values * known, known], 1)
    sums = members + ops.gspmm(relations, "copy_lhs", "sum", members)
    sums = ops.gspmm(relations, "copy_lhs", "sum", sums / sums[:, -1:].clamp(min=1))
    return sums[:, :-1] / sums[:, -1:].clamp(min=1)
