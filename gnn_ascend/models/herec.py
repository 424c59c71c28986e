"""HERec (Shi, Hu, Zhao and Yu, arXiv:1711.10730): matrix factorisation, extended with meta-path embeddings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.errors import InputError, require_at_least, require_choice, require_positive
from gnn_ascend.models.base import Model, RatingModel
from gnn_ascend.models.herec_ranker import CLICK_KEYS, HERecRanker
from gnn_ascend.models.layers.fusion import FUSIONS, Fusion, MetapathModel
from gnn_ascend.models.layers.metapath_embedder import Embedder
from gnn_ascend.models.layers.neighbour_biases import NeighbourBiases

CONSTANT = 2.0**-6  # the last column of the items' vectors: small, so that it hardly moves their cosines


def _times(factor: float, x: Tensor) -> Tensor:
    """A factor of 1, as most are, costs no operator."""
    return x if factor == 1 else x * factor


class Side(Fusion):
    """The parameters of the users, or of the items."""

    def __init__(
        self, nodes: int, paths: int, dim: int, factors: int, fused_dim: int, fusion: str, centred: bool
    ) -> None:
        latent, pairing = 0.01 * torch.randn(nodes, factors), 0.1 * torch.randn(fused_dim)
        super().__init__(nodes, paths, dim, fused_dim, fusion, centred)
        self.bias, self.factors = nn.Parameter(torch.zeros(nodes)), nn.Parameter(latent)
        # γ, which meets the other side's fused embedding, is a part that all nodes share plus one of their own.
        self.shared_pairing, self.pairing = nn.Parameter(pairing), nn.Parameter(torch.zeros(nodes, fused_dim))

    def vectors(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The latent factors, the fused embedding and γ."""
        return (
            self.factors.index_select(0, nodes),
            self.fused(nodes),
            self.shared_pairing + self.pairing.index_select(0, nodes),
        )


class HERec(MetapathModel, RatingModel):
    """r = μ + b_u + (1 + s_u) b_i + x_u·y_i + alpha e_u·γ_i + beta γ_u·e_i, where e is the fused embedding.

    Args:
        dim, walks, walk_length, window, negatives, walk_epochs, walk_lr: the embeddings; see `Embedder`.
        factors: the width of x and y.
        fused_dim: the width of e and γ.
        fusion: see `Fusion`. "none" uses no meta-paths.
        biases: whether μ, b_u, b_i and s_u are used; s_u is how strongly a user follows the crowd. The paper has none.
        huber: errors past this many standard deviations of the ratings count linearly. None squares them all.
        l2_*: ridge penalties, against the sum of the losses.
        l2_neighbours: that of `NeighbourBiases`, which add to b_u and b_i. None leaves them out.
        objective: "clicks" builds a `HERecRanker`, which the settings after this one are for. "auto" goes by the data.
    """

    user: Side
    item: Side
    mean: Tensor

    def __init__(
        self,
        num_users: int,
        num_items: int,
        ratings: Tensor,
        starts: Sequence[str],
        dim: int = 64,
        walks: int = 10,
        walk_length: int = 40,
        window: int = 2,
        negatives: int = 5,
        walk_epochs: int = 1,
        walk_lr: float = 0.05,
        factors: int = 10,
        fused_dim: int = 10,
        fusion: str = "nonlinear",
        alpha: float = 1.0,
        beta: float = 1.0,
        biases: bool = True,
        huber: float | None = 2.0,
        l2_user_bias: float = 7.0,
        l2_item_bias: float = 4.0,
        l2_scale: float = 25.0,
        l2_factors: float = 20.0,
        l2_pairing: float = 300.0,
        l2_fusion: float = 5.0,
        l2_neighbours: float | None = None,
        objective: str = "ratings",
        click_width: int = 64,
        click_temperature: float | None = None,
        click_popularity: float = 0.8,
    ) -> None:
        super().__init__()
        require_choice("model.fusion", fusion, FUSIONS)
        require_at_least(0, {"model.factors": factors, "model.alpha": alpha, "model.beta": beta})
        require_at_least(
            0, {"model.l2_user_bias": l2_user_bias, "model.l2_item_bias": l2_item_bias, "model.l2_scale": l2_scale}
        )
        require_positive({"model.huber": huber})
        require_at_least(
            0, {"model.l2_factors": l2_factors, "model.l2_pairing": l2_pairing, "model.l2_fusion": l2_fusion}
        )
        require_at_least(1, {"model.fused_dim": fused_dim})
        require_at_least(0, {"model.l2_neighbours": l2_neighbours})
        self.embedder = Embedder(dim, walks, walk_length, window, negatives, walk_epochs, walk_lr)
        self.starts = [] if fusion == "none" else list(starts)
        self.alpha, self.beta, self.biases = alpha, beta, biases
        self.l2: dict[str, Any] = {"user.bias": l2_user_bias, "item.bias": l2_item_bias, "scale": l2_scale}
        self.l2 |= {"factors": l2_factors, "pairing": l2_pairing, "weights": l2_pairing}
        self.l2 |= dict.fromkeys(("transform", "offset", "shared_pairing", "shared_weights"), l2_fusion)
        self.l2 |= dict.fromkeys(("neighbours", "votes", "activity"), l2_neighbours)
        self.neighbours: NeighbourBiases | None = None
        self._ridges: Tensor | None = None  # of each weight
        self.register_buffer("mean", ratings.mean() * biases)
        # The model works in standard deviations of the ratings, so that its settings suit any scale.
        self.huber, self.unit = huber, float(ratings.double().std(correction=0)) or 1.0
        self.scale = nn.Parameter(torch.zeros(num_users))
        self.user, self.item = (
            Side(nodes, self.starts.count(kind), dim, factors, fused_dim, fusion, centred=biases)
            for kind, nodes in (("user", num_users), ("item", num_items))
        )
        network = self.model_data.network
        if network is not None and l2_neighbours is not None and biases:
            self.neighbours = NeighbourBiases(num_users, num_items, network)

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[Model]:
        objective = settings.get("objective", "ratings")
        require_choice("model.objective", objective, ("auto", "ratings", "clicks"))
        if objective == "clicks" and cls is not HERec:
            raise InputError(f"{cls.__name__} predicts ratings; to rank clicks, subclass HERecRanker")
        return HERecRanker if objective == "clicks" else cls

    def idle(self) -> dict[str, str]:
        keys = () if self.biases else ("l2_user_bias", "l2_item_bias", "l2_scale", "l2_neighbours")
        idle = dict.fromkeys(keys, "with model.biases=false") | dict.fromkeys(CLICK_KEYS, "on ratings")
        return super().idle() | idle | ({} if self.user.factors.numel() else {"l2_factors": "with model.factors=0"})

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        nodes = {"neighbours.votes": ("user", "item", "other"), "neighbours.activity": ()}
        return super().id_axes() | nodes | {"scale": ("user",)}

    def _biases(self) -> tuple[Tensor, Tensor]:
        if self.neighbours is None:
            return self.user.bias, self.item.bias
        users, items = self.neighbours(torch.cat([self.user.bias, self.item.bias]))
        return users, items

    def _vectors(self, users: Tensor, items: Tensor, item_biases: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Their product is the rating in `unit`s, less μ and b_u."""
        (x, e_user, gamma_user), (y, e_item, gamma_item) = self.user.vectors(users), self.item.vectors(items)
        scale = 1 + self.scale.index_select(0, users).unsqueeze(1)
        bias = (self._biases()[1] if item_biases is None else item_biases).index_select(0, items).unsqueeze(1)
        user_vectors = torch.cat([x, e_user, gamma_user, _times(self.biases, scale)], 1)
        return user_vectors, torch.cat([y, _times(self.alpha, gamma_item), _times(self.beta, e_item), bias], 1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        user_biases, item_biases = self._biases()
        user_vectors, item_vectors = self._vectors(users, items, item_biases)
        bias = _times(self.biases, user_biases.index_select(0, users))
        return self.mean + self.unit * ((user_vectors * item_vectors).sum(1) + bias)

    def losses(self, errors: Tensor) -> Tensor:
        errors = errors / self.unit
        clipped = errors.detach().clamp(-self.huber, self.huber) if self.huber else None
        return errors.square() if clipped is None else clipped * (2 * errors - clipped)

    def penalty(self) -> Tensor | float:
        """Over all weights at once, which takes a few operators in place of a few for each table."""
        named = dict(self.named_parameters())
        weights = torch.cat([x.view(-1) for x in named.values()])
        if self._ridges is None or self._ridges.device != weights.device:
            ridges = [(self.l2[name if name in self.l2 else name.partition(".")[2]], x) for name, x in named.items()]
            self._ridges = torch.cat([x.new_full((x.numel(),), ridge) for ridge, x in ridges])
        return (weights.square() * self._ridges).sum()

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """They give the rating itself. The last column carries b_u, and the bias is μ."""
        users, items = (torch.arange(len(side.bias), device=self.mean.device) for side in (self.user, self.item))
        (user_vectors, item_vectors), own = self._vectors(users, items), self._biases()[0] * self.biases
        user_vectors = self.unit * torch.cat([user_vectors, own.unsqueeze(1) / CONSTANT], 1)
        return user_vectors, F.pad(item_vectors, (0, 1), value=CONSTANT), self.mean.repeat(len(items))
