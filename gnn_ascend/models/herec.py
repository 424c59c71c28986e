"""HERec (Shi, Hu, Zhao and Yu, arXiv:1711.10730): matrix factorisation, extended with meta-path embeddings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.errors import InputError, require_at_least, require_choice, require_positive
from gnn_ascend.models.base import Model, RatingModel
from gnn_ascend.models.herec_ranker import CLICK_SETTINGS, HERecRanker
from gnn_ascend.models.layers.fusion import FUSIONS, Fusion, MetapathModel
from gnn_ascend.models.layers.metapath_embedder import Embedder
from gnn_ascend.models.layers.neighbour_biases import NeighbourBiases

# The constant last column of the exported item vectors, which meets the users' biases. It is small, so that it hardly
# moves the items' cosines, and a power of two, so that dividing the biases by it is exact.
USER_BIAS_COLUMN = 2.0**-6


def _scaled(factor: float, x: Tensor) -> Tensor:
    """Return `x * factor`. Most factors here are 1, which then costs no operator."""
    return x if factor == 1 else x * factor


class Side(Fusion):
    """HERec's parameters for the users, or for the items: biases, latent factors and pairing vectors γ.

    Its base class `Fusion` merges a node's meta-path embeddings into one vector, the fused embedding.

    Attributes:
        bias: (num_nodes,) the rating biases.
        factors: (num_nodes, num_factors) the latent factors of matrix factorisation.
        shared_pairing: (fused_dim,) the part of γ that all nodes share. A node's γ is the vector that is multiplied
            with the fused embedding of a node on the other side.
        pairing: (num_nodes, fused_dim) each node's own part of γ.
    """

    def __init__(
        self, num_nodes: int, num_paths: int, dim: int, num_factors: int, fused_dim: int, fusion: str, centred: bool
    ) -> None:
        # These are drawn before the fusion's weights. Another order would change what a seed gives.
        factors = 0.01 * torch.randn(num_nodes, num_factors)
        shared_pairing = 0.1 * torch.randn(fused_dim)
        super().__init__(num_nodes, num_paths, dim, fused_dim, fusion, centred)
        self.bias = nn.Parameter(torch.zeros(num_nodes))
        self.factors = nn.Parameter(factors)
        self.shared_pairing = nn.Parameter(shared_pairing)
        self.pairing = nn.Parameter(torch.zeros(num_nodes, fused_dim))

    def vectors(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Look up the three vectors that HERec has for each of the (n,) user or item indices `nodes`.

        Returns:
            The (n, num_factors) latent factors, the (n, fused_dim) fused meta-path embeddings, and the (n, fused_dim)
            pairing vectors. A rating multiplies a user's pairing vector with an item's fused embedding, and the
            reverse.
        """
        factors = self.factors.index_select(0, nodes)
        fused = self.fused(nodes)
        pairing = self.shared_pairing + self.pairing.index_select(0, nodes)
        return factors, fused, pairing


class HERec(MetapathModel, RatingModel):
    """HERec (Shi et al., arXiv:1711.10730), which predicts ratings from latent factors and meta-path embeddings.

        rating(u, i) = μ + b_u + (1 + s_u) b_i + x_u·y_i + alpha e_u·γ_i + beta γ_u·e_i

    x and y are latent factors. e is a node's fused embedding: random walks along each meta-path and skip-gram give it
    one embedding for each meta-path, and a learned function fuses them. γ is a learned pairing vector. μ is the mean
    rating, b are biases, and s_u says how strongly a user follows the items' biases. The terms after μ are in standard
    deviations of the ratings, so that the settings suit any rating scale. Each `l2_` setting is a ridge penalty that
    is set against the sum of the losses over all training ratings.

    Args:
        dim: the width of a meta-path's skip-gram embedding.
        walks: the number of random walks from each node, for each meta-path.
        walk_length: the length of a walk, from 2, counting only the nodes of the meta-path's starting type.
        window: how many nodes on each side of a node in a walk are its skip-gram context, from 1 to 1000.
        negatives: the number of skip-gram's negative samples for each node in a walk, from 1 to 1000.
        walk_epochs: the number of skip-gram's passes over the walks, from 1 to 1000.
        walk_lr: skip-gram's first learning rate, above 0. It falls linearly to 0.
        factors: the width of the latent factors x and y, from 0. For ratings only.
        fused_dim: the width of the fused embeddings e and the pairing vectors γ, from 1. For ratings only.
        fusion: how a node's meta-path embeddings are fused, after a linear map of each. "simple" is their mean,
            "personal" a sum with learned weights for each node, and "nonlinear" that sum with sigmoids before and
            after. "none" uses no meta-paths.
        alpha: the weight of the user's fused embedding in a prediction, from 0.
        beta: the weight of the item's fused embedding in a prediction, from 0.
        biases: whether a rating has the mean μ, the biases b and the users' scales s. The paper has none of them.
        huber: the size of an error, in standard deviations of the ratings, beyond which its loss grows linearly (the
            Huber loss); above 0. None squares all errors.
        l2_user_bias: the ridge penalty on the users' biases, from 0.
        l2_item_bias: the ridge penalty on the items' biases, from 0.
        l2_scale: the ridge penalty on the users' scales s, from 0.
        l2_factors: the ridge penalty on the latent factors, from 0.
        l2_pairing: the ridge penalty on each node's own part of its pairing vector and of its fusion weights, from 0.
        l2_fusion: the ridge penalty on the fusion's linear maps, and on the parts of the pairing vectors and fusion
            weights that all nodes share; from 0.
        l2_neighbours: the ridge penalty on the part of a bias that follows from a node's ratings and relations (the
            linear part of SVD++), from 0. None leaves that part out.
        objective: "ratings" predicts ratings. "clicks" ranks items instead, with a `HERecRanker`. "auto" takes
            "ratings" if the data has ratings, and otherwise "clicks".
        click_width: with "clicks", the width of the user and item vectors, from 1.
        click_temperature: with "clicks", what the softmax loss divides cosines by, from 0.04. None suits it to the
            data: sparser data gets a lower one.
        click_popularity: with "clicks", how much of the in-batch negatives' bias against popular items is undone in
            the scores. 0 undoes none, and 1 all.
    """

    user: Side
    item: Side
    mean: Tensor  # μ, or 0 without `biases`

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
        self.alpha = alpha
        self.beta = beta
        self.biases = biases
        self.huber = huber
        # Each parameter's ridge penalty, under its full name, or under its name within `user`, `item` or `neighbours`.
        self.l2: dict[str, Any] = {
            "user.bias": l2_user_bias,
            "item.bias": l2_item_bias,
            "scale": l2_scale,
            "factors": l2_factors,
            **dict.fromkeys(("pairing", "weights"), l2_pairing),
            **dict.fromkeys(("transform", "offset", "shared_pairing", "shared_weights"), l2_fusion),
            **dict.fromkeys(("neighbours", "votes", "activity"), l2_neighbours),
        }
        self._flat_l2: Tensor | None = None  # the penalty of each entry of the concatenated parameters

        self.register_buffer("mean", ratings.mean() * biases)
        rating_std = float(ratings.double().std(correction=0))
        self.unit = rating_std if rating_std else 1.0  # the model works in this unit; equal ratings have no spread
        self.scale = nn.Parameter(torch.zeros(num_users))
        self.user = Side(num_users, self.starts.count("user"), dim, factors, fused_dim, fusion, centred=biases)
        self.item = Side(num_items, self.starts.count("item"), dim, factors, fused_dim, fusion, centred=biases)
        self.neighbours: NeighbourBiases | None = None
        network = self.model_data.network
        if network is not None and l2_neighbours is not None and biases:
            self.neighbours = NeighbourBiases(num_users, num_items, network)

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[Model]:
        """Return the class to build: `HERecRanker` if the setting `objective` is "clicks", and otherwise this class.

        Args:
            settings: the model's settings, which are the keys under `model` in the config.
        """
        objective = settings.get("objective", "ratings")
        require_choice("model.objective", objective, ("auto", "ratings", "clicks"))
        if objective != "clicks":
            return cls
        if cls is not HERec:
            raise InputError(f"{cls.__name__} predicts ratings; to rank clicks, subclass HERecRanker")
        return HERecRanker

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason, such as the `click_` settings in this rating model."""
        unused = dict(super().idle())
        if not self.biases:
            bias_settings = ("l2_user_bias", "l2_item_bias", "l2_scale", "l2_neighbours")
            unused |= dict.fromkeys(bias_settings, "with model.biases=false")
        unused |= dict.fromkeys(CLICK_SETTINGS, "on ratings")
        if not self.user.factors.numel():
            unused["l2_factors"] = "with model.factors=0"
        return unused

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        """Say which of the model's parameters have a row for each user, item or other node.

        Returns:
            A dict from a parameter's name to the types of id along its first axis, in order, such as ("user", "item");
            () means that its rows are no ids. A warm refit (training on new data from old weights) matches rows by
            these ids.
        """
        return super().id_axes() | {
            "neighbours.votes": ("user", "item", "other"),
            "neighbours.activity": (),
            "scale": ("user",),
        }

    def _biases(self) -> tuple[Tensor, Tensor]:
        """Return all users' biases and all items' biases, including any part that follows from their neighbours."""
        if self.neighbours is None:
            return self.user.bias, self.item.bias
        user_biases, item_biases = self.neighbours(torch.cat([self.user.bias, self.item.bias]))
        return user_biases, item_biases

    def _vectors(self, users: Tensor, items: Tensor, item_biases: Tensor) -> tuple[Tensor, Tensor]:
        """Return vectors for `users` and for `items` whose dot product is the rating without μ and b_u, in `unit`s.

        A user is [x, e, γ, 1 + s], and an item is [y, alpha γ, beta e, b]. `item_biases` holds b for all items.
        """
        user_factors, user_fused, user_pairing = self.user.vectors(users)
        item_factors, item_fused, item_pairing = self.item.vectors(items)
        scale = 1 + self.scale.index_select(0, users).unsqueeze(1)
        bias = item_biases.index_select(0, items).unsqueeze(1)
        user_vectors = torch.cat([user_factors, user_fused, user_pairing, _scaled(self.biases, scale)], 1)
        item_vectors = torch.cat(
            [item_factors, _scaled(self.alpha, item_pairing), _scaled(self.beta, item_fused), bias], 1
        )
        return user_vectors, item_vectors

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Return the predicted (batch,) ratings for pairs of (batch,) user and item indices."""
        user_biases, item_biases = self._biases()
        user_vectors, item_vectors = self._vectors(users, items, item_biases)
        bias = _scaled(self.biases, user_biases.index_select(0, users))
        return self.mean + self.unit * ((user_vectors * item_vectors).sum(1) + bias)

    def losses(self, errors: Tensor) -> Tensor:
        """Return each rating's loss, (batch,): its squared error, or its Huber loss if `model.huber` is set.

        Args:
            errors: (batch,) predicted less true ratings. They are first divided by the ratings' standard deviation.
        """
        errors = errors / self.unit
        if not self.huber:
            return errors.square()
        # This is errors² up to the threshold and linear beyond it. In both ranges its gradient is 2 * clipped.
        clipped = errors.detach().clamp(-self.huber, self.huber)
        return clipped * (2 * errors - clipped)

    def penalty(self) -> Tensor | float:
        """Return the ridge penalty: the sum of every squared weight times the `l2_` setting of its parameter."""
        # All parameters are concatenated, so that this takes a few operators in all and not a few for each.
        parameters = dict(self.named_parameters())
        weights = torch.cat([parameter.view(-1) for parameter in parameters.values()])
        if self._flat_l2 is None or self._flat_l2.device != weights.device:
            penalties = []
            for name, parameter in parameters.items():
                key = name if name in self.l2 else name.partition(".")[2]
                penalties.append(parameter.new_full((parameter.numel(),), self.l2[key]))
            self._flat_l2 = torch.cat(penalties)
            del penalties  # as large as all parameters
        return (weights.square() * self._flat_l2).sum()

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return user vectors, item vectors and item biases, such that user·item + bias is the predicted rating.

        The vectors' last column carries the user's bias. Every item's bias is the mean rating.
        """
        users = torch.arange(len(self.user.bias), device=self.mean.device)
        items = torch.arange(len(self.item.bias), device=self.mean.device)
        user_biases, item_biases = self._biases()
        user_vectors, item_vectors = self._vectors(users, items, item_biases)
        bias_column = (user_biases * self.biases).unsqueeze(1) / USER_BIAS_COLUMN
        user_vectors = self.unit * torch.cat([user_vectors, bias_column], 1)
        item_vectors = F.pad(item_vectors, (0, 1), value=USER_BIAS_COLUMN)
        return user_vectors, item_vectors, self.mean.repeat(len(items))
