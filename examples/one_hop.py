"""A model from outside the package. From this folder: python -m trainer --config-dir conf model=one_hop"""

import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import Folding, RankingModel
from gnn_ascend.models.losses import bpr


class OneHop(RankingModel):
    """A user is the mean of their items."""

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor, dim: int = 16) -> None:
        super().__init__()
        self.graph = ops.Graph.from_edges(items, users, num_items, num_users)
        self.items = nn.Parameter(0.1 * torch.randn(num_items, dim))
        self.edges_per_step = self.graph.num_edges

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        users = ops.gspmm(self.graph.to(self.items.device), "copy_lhs", "mean", self.items)
        return users, self.items, self.items.new_zeros(len(self.items))

    def folding(self) -> Folding:
        return Folding(self.items)

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        user_vectors, item_vectors, _ = self.factors()
        return bpr(user_vectors[users], item_vectors[items], item_vectors[negatives]) / len(users)
