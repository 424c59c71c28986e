"""A scorer from outside the package. From this folder: python -m trainer --config-dir conf model=shared_users"""

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.base import Ranker
from gnn_ascend.models.scorers import Histories, Scorer


class SharedUsers(Ranker):
    """Recommends what users with overlapping histories have. It has no epochs and no vectors."""

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor, power: float = 2.0) -> None:
        super().__init__()
        self.to_users = ops.Graph(items, users, num_items, num_users)
        self.to_items = ops.Graph(users, items, num_users, num_items)
        self.power, self.edges_per_step = power, 2 * len(users)

    def scorer(self) -> Scorer:
        return Neighbours(self)


class Neighbours(Scorer):
    def __init__(self, model: SharedUsers) -> None:
        self.model = model

    def queries(self, histories: Histories) -> Tensor:
        """(training users, histories): how much of each history each training user shares."""
        had = torch.zeros(histories.num_items, len(histories.users))
        had[histories.lists.items, histories.lists.rows()] = 1
        return ops.aggregate(self.model.to_users.to(histories.device), had.to(histories.device))

    def scores(self, queries: Tensor) -> Tensor:
        return ops.gspmm(self.model.to_items.to(queries.device), "copy_lhs", "sum", queries**self.model.power).T
