"""HERec (Shi, Hu, Zhao and Yu, arXiv:1711.10730): matrix factorisation, extended with meta-path embeddings."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnn_ascend.errors import require_at_least, require_choice, require_positive
from gnn_ascend.models.base import RatingModel
from gnn_ascend.models.metapath import Embedder

FUSIONS = ("simple", "personal", "nonlinear", "none")


def _times(factor: float, x: Tensor) -> Tensor:
    """A factor of 1, as most are, costs no operator."""
    return x if factor == 1 else x * factor


class Side(nn.Module):
    """The parameters of the users, or of the items, and the fusion of their meta-path embeddings e_p.

    With t_p = M_p e_p + b_p, the fusions are: "simple", the mean of t_p; "personal", Σ w_p t_p with weights of
    each node's own; "nonlinear", σ(Σ w_p σ(t_p)). Only the meta-paths that reach a node take part.
    """

    embeddings: Tensor

    def __init__(
        self, nodes: int, paths: int, dim: int, factors: int, fused_dim: int, fusion: str, centred: bool
    ) -> None:
        super().__init__()
        self.fusion, self.centred = fusion, centred
        self.bias = nn.Parameter(torch.zeros(nodes))
        self.factors = nn.Parameter(0.01 * torch.randn(nodes, factors))
        # γ, which meets the other side's fused embedding, is a part that all nodes share plus one of their own.
        self.shared_pairing = nn.Parameter(0.1 * torch.randn(fused_dim))
        self.pairing = nn.Parameter(torch.zeros(nodes, fused_dim))
        self.register_buffer("embeddings", torch.zeros(nodes, paths, dim))
        self.transform = nn.Parameter(0.1 * torch.randn(paths, dim, fused_dim))
        self.offset = nn.Parameter(torch.zeros(paths, fused_dim))
        # Likewise for w.
        self.shared_weights = nn.Parameter(torch.full((paths,), 1 / max(paths, 1)))
        self.weights = nn.Parameter(torch.zeros(nodes, paths))

    def set_embedding(self, path: int, embedding: Tensor) -> None:
        """Centred and scaled to a mean squared norm of 1, so that one penalty suits every meta-path."""
        reached = embedding.ne(0).any(1, keepdim=True)
        count = reached.sum().clamp(min=1)
        embedding = (embedding - embedding.sum(0) / count) * reached
        self.embeddings[:, path] = embedding / (embedding.square().sum() / count).sqrt().clamp(min=1e-12)

    def fused(self, nodes: Tensor) -> Tensor:
        """(n, fused_dim)."""
        if not self.embeddings.shape[1]:
            return self.pairing.new_zeros(len(nodes), self.pairing.shape[1])
        e = self.embeddings.index_select(0, nodes)  # (n, paths, dim)
        reached = e.any(2)
        terms = torch.bmm(e.transpose(0, 1), self.transform).transpose(0, 1) + self.offset
        if self.fusion == "simple":
            return (terms * reached.unsqueeze(2)).sum(1) / reached.sum(1, keepdim=True).clamp(min=1)
        weights = ((self.shared_weights + self.weights.index_select(0, nodes)) * reached).unsqueeze(2)
        if self.fusion == "personal":
            return (weights * terms).sum(1)
        return self._squash((weights * self._squash(terms)).sum(1)) * reached.any(1, keepdim=True)

    def _squash(self, x: Tensor) -> Tensor:
        """σ; beside biases, moved and scaled to pass through 0 with slope 1, so that it does not act as one more."""
        return 4 * x.sigmoid() - 2 if self.centred else x.sigmoid()

    def vectors(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The latent factors, the fused embedding and γ."""
        return (
            self.factors.index_select(0, nodes),
            self.fused(nodes),
            self.shared_pairing + self.pairing.index_select(0, nodes),
        )

    def path_weights(self) -> Tensor:
        """Each meta-path's mean weight over the nodes."""
        return self.shared_weights + self.weights.mean(0)


class HERec(RatingModel):
    """r = μ + b_u + (1 + s_u) b_i + x_u·y_i + alpha e_u·γ_i + beta γ_u·e_i, where e is the fused embedding.

    Args:
        dim, walks, walk_length, window, negatives, walk_epochs, walk_lr: the embeddings; see `Embedder`.
        factors: the width of x and y.
        fused_dim: the width of e and γ.
        fusion: see `Side`. "none" uses no meta-paths.
        biases: whether μ, b_u, b_i and s_u are used; s_u is how strongly a user follows the crowd. The paper has none.
        huber: errors past this many standard deviations of the ratings count linearly. None squares them all.
        l2_*: ridge penalties, against the sum of the losses.
    """

    operators = ("random_walk", "skip_gram")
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
        self.embedder = Embedder(dim, walks, walk_length, window, negatives, walk_epochs, walk_lr)
        self.starts = [] if fusion == "none" else list(starts)
        self.alpha, self.beta, self.biases = alpha, beta, biases
        self.l2 = {"user.bias": l2_user_bias, "item.bias": l2_item_bias, "scale": l2_scale}
        self.l2 |= {"factors": l2_factors, "pairing": l2_pairing, "weights": l2_pairing}
        self.l2 |= dict.fromkeys(("transform", "offset", "shared_pairing", "shared_weights"), l2_fusion)
        self._ridges: Tensor | None = None  # of each weight
        self.register_buffer("mean", ratings.mean() * biases)
        # The model works in standard deviations of the ratings, so that its settings suit any scale.
        self.huber, self.unit = huber, float(ratings.double().std(correction=0)) or 1.0
        self.scale = nn.Parameter(torch.zeros(num_users))
        self.user, self.item = (
            Side(nodes, self.starts.count(kind), dim, factors, fused_dim, fusion, centred=biases)
            for kind, nodes in (("user", num_users), ("item", num_items))
        )

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        axes: dict[str, tuple[str, ...]] = {"scale": ("user",)}
        for side in ("user", "item"):
            axes |= {f"{side}.{name}": (side,) for name in ("bias", "factors", "pairing", "weights")}
            axes |= {f"{side}.{name}": () for name in ("shared_pairing", "transform", "offset", "shared_weights")}
        return axes

    def slot(self, path: int) -> tuple[Side, int]:
        """The side that a meta-path describes, and its number there."""
        kind = self.starts[path]
        return self.user if kind == "user" else self.item, self.starts[:path].count(kind)

    def _vectors(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Their product is the rating in `unit`s, less μ and b_u."""
        (x, e_user, gamma_user), (y, e_item, gamma_item) = self.user.vectors(users), self.item.vectors(items)
        scale, bias = (
            1 + self.scale.index_select(0, users).unsqueeze(1),
            self.item.bias.index_select(0, items).unsqueeze(1),
        )
        user_vectors = torch.cat([x, e_user, gamma_user, _times(self.biases, scale)], 1)
        return user_vectors, torch.cat([y, _times(self.alpha, gamma_item), _times(self.beta, e_item), bias], 1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        user_vectors, item_vectors = self._vectors(users, items)
        bias = _times(self.biases, self.user.bias.index_select(0, users))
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
        users, items = (torch.arange(len(side.bias), device=self.mean.device) for side in (self.user, self.item))
        return *self._vectors(users, items), torch.zeros_like(self.item.bias)
