"""Rating biases that follow from a node's neighbours: the linear part of SVD++ (Koren, KDD 2008), on both sides."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.core.model_data import NetworkEdges

# One ridge penalty serves all three terms of a bias. A factor f on a term's edges in effect divides its penalty by f².
INTERACTION_FACTOR = 1.0
RELATION_FACTOR = 2.0
ACTIVITY_FACTOR = 1.0


class _WeightedEdges(NamedTuple):
    """Three (edges,) columns. An edge adds its weight times the parameter `src` to the bias of the node `dst`."""

    src: Tensor
    dst: Tensor
    weights: Tensor


class NeighbourBiases(nn.Module):
    """Adds three learned terms to each user's and each item's rating bias, so that even an unrated item has one.

    1. Σ vote / sqrt(n) over the n nodes that it shares a rating with: a user's items, or an item's users.
    2. The same sum over the nodes that relations tie it to, such as an item's genres.
    3. A parabola in the logarithm of its number of ratings.

    All three are linear in the parameters, so together they are one weighted SpMM.

    Attributes:
        votes: (nodes,) what each user, item and other node adds to its neighbours' biases.
        activity: (4,) the linear and the quadratic coefficient of the users' parabola, then those of the items'.
    """

    weights: Tensor

    def __init__(self, num_users: int, num_items: int, network: NetworkEdges) -> None:
        super().__init__()
        self.sizes = [num_users, num_items]
        num_biases = num_users + num_items
        self.votes = nn.Parameter(torch.zeros(num_biases + network.others))
        self.activity = nn.Parameter(torch.zeros(4))

        rating_edges = _vote_edges(network.interactions, num_biases, INTERACTION_FACTOR)
        relation_edges = _vote_edges(network.relations, num_biases, RELATION_FACTOR)
        activity_edges = self._activity_edges(rating_edges.dst.bincount(minlength=num_biases))
        parts = [rating_edges, relation_edges, *activity_edges]
        src = torch.cat([part.src for part in parts])
        dst = torch.cat([part.dst for part in parts])
        weights = torch.cat([part.weights for part in parts])

        order = dst.argsort(stable=True)
        self.graph = ops.Graph(src[order], dst[order], len(self.votes) + len(self.activity), num_biases)
        self.register_buffer("weights", weights[order], persistent=False)

    def _activity_edges(self, num_ratings: Tensor) -> list[_WeightedEdges]:
        """Return the edges from each coefficient in `activity`, given each user's and item's number of ratings."""
        edges = []
        coefficient = len(self.votes)  # among the graph's sources, `activity` follows `votes`
        for nodes in torch.arange(len(num_ratings)).split(self.sizes):  # the users, then the items
            rated_nodes = nodes[num_ratings[nodes] > 0]  # nothing is known of how those without a rating differ
            log_counts = num_ratings[rated_nodes].float().log1p()
            for power in (1, 2):
                feature = (log_counts - log_counts.mean()) ** power
                weights = ACTIVITY_FACTOR * (feature - feature.mean())  # centred, so that the global mean stays
                edges.append(_WeightedEdges(torch.full_like(rated_nodes, coefficient), rated_nodes, weights))
                coefficient += 1
        return edges

    def forward(self, plain_biases: Tensor) -> tuple[Tensor, ...]:
        """Add to each rating bias the learned terms from its node's neighbours and number of ratings.

        Args:
            plain_biases: (num_users + num_items,) the users' own biases, then the items'.

        Returns:
            The (num_users,) user biases and the (num_items,) item biases.
        """
        graph = self.graph.to(plain_biases.device)
        terms = ops.gspmm(graph, "mul", "sum", torch.cat([self.votes, self.activity]), self.weights)
        return (plain_biases + terms).split(self.sizes)


def _vote_edges(pairs: Tensor, num_biases: int, factor: float) -> _WeightedEdges:
    """Return both directions of (pairs, 2) nodes as edges, each weighted by factor / sqrt(its destination's degree).

    Only users and items have a bias, so edges into the nodes from `num_biases` on are left out.
    """
    src, dst = torch.cat([pairs, pairs.flip(1)]).T
    has_bias = dst < num_biases
    src = src[has_bias]
    dst = dst[has_bias]
    return _WeightedEdges(src, dst, factor * dst.bincount(minlength=num_biases)[dst].float().rsqrt())
