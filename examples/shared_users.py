"""An example of your own scorer, for a model that has no vectors. Run it from this folder:

python -m trainer --config-dir conf model=shared_users
"""

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.models.base import Ranker
from gnn_ascend.models.scorers import Histories, Scorer


class SharedUsers(Ranker):
    """A user-based neighbourhood model, which recommends the items of users with similar histories. It trains nothing.

    An item's score is Σ similarity^power over the training users who have that item.

    Args:
        power: the exponent of the similarities. A higher one gives the most similar users more say.
    """

    def __init__(self, num_users: int, num_items: int, users: Tensor, items: Tensor, power: float = 2.0) -> None:
        super().__init__()
        self.to_users = ops.Graph(items, users, num_items, num_users)
        self.to_items = ops.Graph(users, items, num_users, num_items)
        self.power = power
        self.edges_per_step = 2 * len(users)  # optional: for the reported throughput

    def scorer(self) -> Scorer:
        """Return the scorer that evaluation and serving call."""
        return Neighbours(self)


class Neighbours(Scorer):
    """Scores items for a `SharedUsers` model in two hops: from a history to similar users, and on to their items."""

    def __init__(self, model: SharedUsers) -> None:
        self.model = model

    def queries(self, histories: Histories) -> Tensor:
        """Return each training user's similarity to each history in the batch, (num_users, batch).

        A similarity is the number of shared items, each divided by sqrt(the item's degree * the user's degree).
        """
        has_item = torch.zeros(histories.num_items, len(histories.users))
        has_item[histories.lists.items, histories.lists.rows()] = 1
        return ops.aggregate(self.model.to_users.to(histories.device), has_item.to(histories.device))

    def scores(self, queries: Tensor) -> Tensor:
        """Return the (batch, num_items) scores: for each item, Σ similarity^power over the training users who have it.

        Args:
            queries: (num_users, batch) each training user's similarity to each user in the batch.
        """
        to_items = self.model.to_items.to(queries.device)
        return ops.gspmm(to_items, "copy_lhs", "sum", queries**self.model.power).T
