"""LightGCN's score plus a graph filter's. The two make different errors, so their sum can beat both."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.errors import require_at_least
from gnn_ascend.models.base import BlendedModel
from gnn_ascend.models.chebycf import ChebyCF
from gnn_ascend.models.lightgcn import LightGCN


class FilteredLightGCN(LightGCN, BlendedModel):
    """LightGCN (He et al., SIGIR 2020) blended with the graph filter ChebyCF (Kim et al., SIGIR 2025).

        score = LightGCN's score + blend * ChebyCF's score / the mean of the user's 20 best ChebyCF scores

    The division lets one weight suit histories of any length. Training is plain LightGCN's, and exported vectors leave
    the filter out. The other settings are those of `LightGCN`.

    Args:
        blend: the weight of the filter's score, from 0. None lets validation choose it, with the other signals.
        order: the degree of the filter's Chebyshev polynomial, from 1 to 1000. Each degree costs two SpMMs for a batch
            of users.
        flatness: how level that polynomial is over the middle frequencies; above 0.
        rank: the number of singular vectors that the filter projects on, from 0. None takes one for every 58 users or
            items, whichever are fewer, up to 512.
        alpha: the weight of that projection in the filter, from 0.
        beta: how strongly the filter favours popular items, and discounts the popular items of a history; from -2 to 2.
    """

    operators = (*LightGCN.operators, *ChebyCF.operators)
    shards = ("width",)  # the filter needs the whole graph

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
        self.register_buffer("blend", torch.tensor(float(blend) if blend else 0.0))

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason, such as all of the filter's with `blend=0`."""
        unused = super().idle() | self.filter.idle()
        if not self.chooses_blend and not self.blend:
            unused |= dict.fromkeys(("order", "flatness", "rank", "alpha", "beta"), "with model.blend=0")
        return unused

    def fit(self) -> None:
        """Compute the singular vectors of the graph filter."""
        self.filter.fit()

    def filter_scores(self, histories: ops.Graph) -> Tensor:
        """Return ChebyCF's (users, num_items) scores, from a graph of edges from items to a batch's users."""
        return self.filter.history_scores(histories)
