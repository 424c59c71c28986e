"""An example of your own ranking model. Run it from this folder:

python -m trainer --config-dir conf model=one_hop
"""

import torch
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import Folding, RankingModel
from gnn_ascend.models.losses import bpr


class OneHop(RankingModel):
    """A recommender in which a user's vector is the mean of their items' vectors, trained with the BPR loss.

    The trainer passes the first four arguments: user `users[i]` interacted with item `items[i]`.

    Args:
        dim: the width of the vectors.
    """

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor, dim: int = 16) -> None:
        super().__init__()
        self.graph = ops.Graph.from_edges(items, users, num_items, num_users)  # item -> user
        self.items = nn.Parameter(0.1 * torch.randn(num_items, dim))
        self.edges_per_step = self.graph.num_edges  # optional: for the reported throughput

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return user vectors (num_users, dim), item vectors (num_items, dim) and item biases, which are zeros."""
        user_vectors = ops.gspmm(self.graph.to(self.items.device), "copy_lhs", "mean", self.items)
        biases = self.items.new_zeros(len(self.items))
        return user_vectors, self.items, biases

    def folding(self) -> Folding:
        """Say that a user's vector is the mean of their items', so that new users can be served. This is optional."""
        return Folding(self.items)

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        """Return the mean BPR loss of (batch,) user-item pairs, each with a sampled negative item."""
        user_vectors, item_vectors, _ = self.factors()
        return bpr(user_vectors[users], item_vectors[items], item_vectors[negatives]) / len(users)
