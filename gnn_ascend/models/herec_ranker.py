"""HERec for clicks: its fused embeddings and factors, trained with a ranking loss."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import InputError, require_at_least, require_choice
from gnn_ascend.models.base import Folding, RankingModel
from gnn_ascend.models.layers.fusion import FUSIONS, Fusion, MetapathModel
from gnn_ascend.models.layers.metapath_embedder import Embedder
from gnn_ascend.models.losses import group_sizes, sampled_softmax, suited_temperature

CLICK_KEYS = ("click_width", "click_temperature", "click_popularity")
# HERec's settings for ratings alone, with their defaults. One file of settings serves both.
RATING_KEYS = {
    "factors": 10, "fused_dim": 10, "biases": True, "huber": 2.0, "l2_user_bias": 7.0, "l2_item_bias": 4.0,
    "l2_scale": 25.0, "l2_factors": 20.0, "l2_pairing": 300.0, "l2_fusion": 5.0, "l2_neighbours": 30.0,
}  # fmt: skip
GROUP = 1024
STRANGERS = 0.25  # of a batch
WARMER = 2.25  # than LightGCN's temperature, since no propagation keeps these tables from overfitting
SCALE = 0.1  # of the tables against the fused embeddings, which so learn faster


class HERecRanker(MetapathModel, RankingModel):
    """A user is alpha e_u + Σ z_j / sqrt(n) over their n items, and an item y_i + beta e_i; e is the fused embedding.

    So HERec's γ are tied to its factors, and a user's factors follow from their history, as in SVD++.
    The loss and the ranking are those of `LightGCN` with "softmax".

    Args:
        click_width: of all those vectors.
        click_temperature, click_popularity: as for `LightGCN`. The others are as for `HERec`.
    """

    needs_negatives = False
    counts: Tensor
    totals: Tensor | None

    def __init__(
        self,
        num_users: int,
        num_items: int,
        users: Tensor,
        items: Tensor,
        dim: int = 64,
        walks: int = 10,
        walk_length: int = 40,
        window: int = 2,
        negatives: int = 5,
        walk_epochs: int = 1,
        walk_lr: float = 0.05,
        fusion: str = "nonlinear",
        alpha: float = 1.0,
        beta: float = 1.0,
        click_width: int = 64,
        click_temperature: float | None = None,
        click_popularity: float = 0.8,
        objective: str = "clicks",
        **for_ratings: Any,
    ) -> None:
        super().__init__()
        require_choice("model.fusion", fusion, FUSIONS)
        require_at_least(0, {"model.alpha": alpha, "model.beta": beta, "model.click_popularity": click_popularity})
        require_at_least(1, {"model.click_width": click_width})
        require_at_least(0.04, {"model.click_temperature": click_temperature})
        if unknown := set(for_ratings) - set(RATING_KEYS):
            raise InputError(f"unknown key model.{min(unknown)}")
        self.unused = [key for key, value in for_ratings.items() if value != RATING_KEYS[key]]
        self.embedder = Embedder(dim, walks, walk_length, window, negatives, walk_epochs, walk_lr)
        self.fusion, self.alpha, self.beta, self.popularity = fusion, alpha, beta, click_popularity
        self.temperature = click_temperature or WARMER * suited_temperature(num_users, num_items, len(users))
        self.graph, self.edges_per_step = ops.Graph(items, users, num_items, num_users), len(users)
        self.implicit = nn.Parameter(0.1 * torch.randn(num_items, click_width))
        self.items = nn.Parameter(0.1 * torch.randn(num_items, click_width))
        self.register_buffer("counts", self.graph.out_degrees().float(), persistent=False)
        weights = self.model_data.item_weights
        totals = None if weights is None else weights / weights[weights > 0].min()
        self.register_buffer("totals", totals, persistent=False)
        network = self.model_data.network
        self.starts = [] if network is None or fusion == "none" else network.starts
        self.user = Fusion(num_users, self.starts.count("user"), dim, click_width, fusion, centred=True)
        self.item = Fusion(num_items, self.starts.count("item"), dim, click_width, fusion, centred=True)

    def idle(self) -> dict[str, str]:
        return {key: why for key, why in super().idle().items() if key not in RATING_KEYS} | dict.fromkeys(
            self.unused, "on clicks"
        )

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        return super().id_axes() | {"implicit": ("item",), "items": ("item",)}

    def _vectors(self, users: Tensor, items: Tensor, strangers: int = 0) -> tuple[Tensor, Tensor]:
        """The first `strangers` of the users have only their history, as one that is folded in has."""
        histories = ops.aggregate(self.graph.to(users.device), self.implicit).index_select(0, users)
        own = self.items.index_select(0, items) * self.counts.index_select(0, items).clamp(max=1).unsqueeze(1)
        fused = F.pad(self.user.fused(users[strangers:]), (0, 0, strangers, 0))
        return histories * SCALE + self.alpha * fused, own * SCALE + self.beta * self.item.fused(items)

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        sizes, plain = group_sizes(len(users), GROUP), self.counts.new_ones(len(users))
        vectors = self._vectors(users, items, int(STRANGERS * len(users)))
        return sampled_softmax(*vectors, self.temperature, sizes, plain) / len(users)

    def _everyone(self) -> tuple[Tensor, Tensor]:
        users, items = (torch.arange(n, device=self.counts.device) for n in (self.graph.num_dst, self.graph.num_src))
        return users, items

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        users, items = (F.normalize(x, dim=1) for x in self._vectors(*self._everyone()))
        return (
            users,
            items,
            self.popularity
            * self.temperature
            * (self.counts if self.totals is None else self.totals).clamp(min=1).log(),
        )

    def folding(self) -> Folding:
        rows = self.implicit * torch.where(self.counts > 0, SCALE * self.counts.rsqrt(), 0.0).unsqueeze(1)
        return Folding(rows, 0.5, True, self.alpha * self.user.fused(self._everyone()[0]))
