"""The scores of a model that reads users' histories."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import ops_ascend as ops
from trainer.tasks.ranking.top_k import items_of


@dataclass(frozen=True)
class FromHistories:
    """An `Added`. Every batch is padded to the same size, so that no score depends on the other users."""

    score: Callable[[ops.Graph], Tensor]  # as `Ranker.history_scores`
    pairs: np.ndarray  # sorted (user, item)
    num_items: int
    device: torch.device

    def __call__(self, users: np.ndarray, size: int) -> Iterator[Tensor]:
        rows, items, bounds = items_of(self.pairs, users, size)
        for number, part in enumerate(map(slice, bounds, bounds[1:])):
            histories = ops.Graph(items[part], rows[part], self.num_items, size).to(self.device)
            with torch.no_grad():
                scores = self.score(histories)
            yield scores[: len(users) - number * size]
