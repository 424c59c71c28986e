"""Biases that follow from a node's neighbours: the linear part of SVD++ (Koren, KDD 2008), on both sides."""

from __future__ import annotations

import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.core.model_data import NetworkEdges

# One ridge serves all three kinds of weight. A factor f on a kind's edges divides its ridge by f².
RELATIONS = 2.0
ACTIVITY = 1.0


class NeighbourBiases(nn.Module):
    """For each user and item: Σ vote / sqrt(their number) over whom it has ratings with, and the same over what
    relations tie it to, plus a parabola in the log of its number of ratings. All of it is one weighted SpMM.
    """

    weights: Tensor

    def __init__(self, num_users: int, num_items: int, network: NetworkEdges) -> None:
        super().__init__()
        self.sizes, nodes = [num_users, num_items], num_users + num_items
        self.votes, self.activity = nn.Parameter(torch.zeros(nodes + network.others)), nn.Parameter(torch.zeros(4))
        parts = []
        for pairs, factor in ((network.interactions, 1.0), (network.relations, RELATIONS)):
            src, dst = torch.cat([pairs, pairs.flip(1)]).T
            src, dst = src[dst < nodes], dst[dst < nodes]
            parts.append((src, dst, factor * dst.bincount(minlength=nodes)[dst].float().rsqrt()))
        counts = parts[0][1].bincount(minlength=nodes)
        for side, rows in enumerate(torch.arange(nodes).split(self.sizes)):
            rows = rows[counts[rows] > 0]  # nothing is known of how those without a rating differ
            logs = counts[rows].float().log1p()
            for power in (1, 2):
                source = torch.full_like(rows, len(self.votes) + 2 * side + power - 1)
                values = (logs - logs.mean()) ** power
                parts.append((source, rows, ACTIVITY * (values - values.mean())))
        src, dst, weights = (torch.cat(x) for x in zip(*parts, strict=True))
        order = dst.argsort(stable=True)
        self.graph = ops.Graph(src[order], dst[order], len(self.votes) + len(self.activity), nodes)
        self.register_buffer("weights", weights[order], persistent=False)

    def forward(self, own: Tensor) -> tuple[Tensor, ...]:
        """The users' and the items' biases, from their `own`."""
        added = ops.gspmm(self.graph.to(own.device), "mul", "sum", torch.cat([self.votes, self.activity]), self.weights)
        return (own + added).split(self.sizes)
