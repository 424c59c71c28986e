"""LightGCN's score plus a graph filter's. They err differently, so the sum beats both."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import require_at_least
from gnn_ascend.models.base import BlendedModel
from gnn_ascend.models.chebycf import ChebyCF
from gnn_ascend.models.lightgcn import LightGCN
from ops_ascend.graph.indexing import assign

TOP = 20


class FilteredLightGCN(LightGCN, BlendedModel):
    """The filter's scores are divided by the mean of a user's 20 best, so that one weight suits any history.

    Args:
        blend: that weight. None chooses it on validation.
        order, flatness, rank, alpha, beta: as for `ChebyCF`. The others are as for `LightGCN`.
    """

    operators = (*LightGCN.operators, *ChebyCF.operators)
    shards = ("width",)  # the filter needs the whole graph
    blends = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 6.4)

    def __init__(
        self,
        num_users: int,
        num_items: int,
        users: Tensor,
        items: Tensor,
        blend: float | None = None,
        order: int = 8,
        flatness: float = 1.5,
        rank: int | None = None,
        alpha: float = 0.2,
        beta: float = 0.4,
        **settings: Any,
    ) -> None:
        require_at_least(0, {"model.blend": blend})
        super().__init__(num_users, num_items, users, items, **settings)
        self.filter = ChebyCF(num_users, num_items, users, items, order, flatness, rank, alpha, beta)
        self.chooses_blend = blend is None
        self.register_buffer("blend", torch.tensor(float(blend or 0)))

    def idle(self) -> dict[str, str]:
        keys = () if self.chooses_blend or self.blend else ("order", "flatness", "rank", "alpha", "beta")
        return super().idle() | self.filter.idle() | dict.fromkeys(keys, "with model.blend=0")

    def fit(self) -> None:
        self.filter.fit()

    def filter_scores(self, histories: ops.Graph) -> Tensor:
        scores, (items, users) = self.filter.history_scores(histories).contiguous(), histories.edges()
        unseen = assign(scores.view(-1).clone(), users * scores.shape[1] + items, 0.0).view_as(scores)
        best = unseen.topk(min(TOP, scores.shape[1]), sorted=False).values.clamp(min=0).mean(1, keepdim=True)
        return scores.mul_(torch.where(best > 1e-6, best.reciprocal(), 0.0))  # below that, scores are rounding
