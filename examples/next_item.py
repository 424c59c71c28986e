"""A next-item model from outside the package. From this folder: python -m trainer --config-dir conf model=next_item

It shows a model that reads the log's sequences, makes its own batches, and names its losses.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.models.base import Losses, RankingModel
from gnn_ascend.models.scorers import Histories, Scorer


class NextItem(RankingModel):
    """A factorised Markov chain: it predicts a user's next item from their last one.

    Args:
        dim: the width of the items' vectors.
        l2: the weight of the penalty on the vectors of a batch's last items.
    """

    uses = ("sequences",)
    needs_negatives = False

    def __init__(
        self, num_users: int, num_items: int, users: Tensor, items: Tensor, dim: int = 32, l2: float = 1e-3
    ) -> None:
        super().__init__()
        self.l2 = l2
        self.as_last = nn.Parameter(0.1 * torch.randn(num_items, dim))
        self.as_next = nn.Parameter(0.1 * torch.randn(num_items, dim))

        assert self.model_data.sequences is not None  # since `uses` asks for them
        steps = []
        last_items = np.zeros(num_users, np.int64)
        for rows in self.model_data.sequences.blocks():
            is_same_user = rows.places[1:] == rows.places[:-1]
            steps.append(np.stack([rows.items[:-1][is_same_user], rows.items[1:][is_same_user]], 1))
            last_items[rows.places] = rows.items[rows.ends() - 1]
        self.steps = torch.from_numpy(np.concatenate(steps))  # (steps, 2): an item, and the same user's next one
        self.last_items = torch.from_numpy(last_items)

    def batches(self, random: np.random.Generator, batch_size: int) -> list[tuple[Tensor, ...]]:
        shuffled = self.steps[torch.from_numpy(random.permutation(len(self.steps)))]
        return [batch.unbind(1) for batch in shuffled.split(batch_size)]

    def loss(self, last_items: Tensor, next_items: Tensor) -> Losses:  # type: ignore[override]
        queries = self.as_last.index_select(0, last_items)
        return {
            "next_item": F.cross_entropy(queries @ self.as_next.T, next_items),
            "l2": self.l2 * queries.square().sum(1).mean(),
        }

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        users = self.as_last.index_select(0, self.last_items.to(self.as_last.device))
        return users, self.as_next, self.as_next.new_zeros(len(self.as_next))

    def scorer(self) -> Scorer:
        return FromLastItem(self)


class FromLastItem(Scorer):
    """Scores items from the last row of each history, so it also follows the clicks that a request adds."""

    def __init__(self, model: NextItem) -> None:
        self.model = model

    def queries(self, histories: Histories) -> Tensor:
        rows = histories.events
        last_items = np.zeros(len(histories.users), np.int64)
        last_items[rows.places] = rows.items[rows.ends() - 1]
        return self.model.as_last.index_select(0, torch.from_numpy(last_items).to(histories.device))

    def scores(self, queries: Tensor) -> Tensor:
        return queries @ self.model.as_next.T

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.model.factors()
