"""An example of your own next-item model. Run it from this folder:

    python -m trainer --config-dir conf model=next_item

It shows a model that reads users' interactions in order of time, makes its own batches, and names its losses.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.models.base import Losses, RankingModel
from gnn_ascend.models.scorers import Histories, Scorer


class NextItem(RankingModel):
    """A factorised Markov chain, which predicts a user's next item from their last one.

    Each item has two vectors, and the score of item j after item i is as_last[i]·as_next[j].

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
        transitions = []
        last_items = np.zeros(num_users, np.int64)
        for events in self.model_data.sequences.blocks():  # sorted by user and time; `places` holds the users
            is_same_user = events.places[1:] == events.places[:-1]
            earlier_items = events.items[:-1][is_same_user]
            later_items = events.items[1:][is_same_user]
            transitions.append(np.stack([earlier_items, later_items], 1))
            last_items[events.places] = events.items[events.ends() - 1]
        self.transitions = torch.from_numpy(np.concatenate(transitions))  # (n, 2): an item, and its user's next one
        self.last_items = torch.from_numpy(last_items)  # (num_users,)

    def batches(self, random: np.random.Generator, batch_size: int) -> list[tuple[Tensor, ...]]:
        """Return an epoch's shuffled batches. Each is (last items, next items), which the trainer passes to `loss`."""
        order = torch.from_numpy(random.permutation(len(self.transitions)))
        shuffled = self.transitions[order]
        return [batch.unbind(1) for batch in shuffled.split(batch_size)]

    def loss(self, last_items: Tensor, next_items: Tensor) -> Losses:  # type: ignore[override]
        """Return the cross-entropy of the (batch,) next items over all items, and the L2 penalty, by name."""
        queries = self.as_last.index_select(0, last_items)
        return {
            "next_item": F.cross_entropy(queries @ self.as_next.T, next_items),
            "l2": self.l2 * queries.square().sum(1).mean(),
        }

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return user vectors, item vectors and zero biases. A user's vector is that of their last training item."""
        user_vectors = self.as_last.index_select(0, self.last_items.to(self.as_last.device))
        biases = self.as_next.new_zeros(len(self.as_next))
        return user_vectors, self.as_next, biases

    def scorer(self) -> Scorer:
        """Return a scorer that reads each user's last item from their history, and not from `factors`."""
        return FromLastItem(self)


class FromLastItem(Scorer):
    """Scores items from the last item of each history, so it also follows the clicks that a request adds."""

    def __init__(self, model: NextItem) -> None:
        self.model = model

    def queries(self, histories: Histories) -> Tensor:
        """Return the vector of each user's last item, (users, dim), from the `histories` of a batch of users."""
        events = histories.events
        last_items = np.zeros(len(histories.users), np.int64)
        last_items[events.places] = events.items[events.ends() - 1]
        return self.model.as_last.index_select(0, torch.from_numpy(last_items).to(histories.device))

    def scores(self, queries: Tensor) -> Tensor:
        """Return every item's score as the next item, (users, num_items), from the last items' vectors."""
        return queries @ self.model.as_next.T

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the model's vectors and biases, for export."""
        return self.model.factors()
