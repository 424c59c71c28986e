"""HERec for implicit feedback: its fused meta-path embeddings and latent factors, trained with a ranking loss."""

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
from gnn_ascend.models.losses import default_temperature, group_sizes, sampled_softmax

# One config file serves both objectives, so each class also receives the settings of the other.
CLICK_SETTINGS = ("click_width", "click_temperature", "click_popularity")
# The settings for ratings alone, with their values in that file. A run on clicks warns of any that was changed.
RATING_DEFAULTS = {
    "factors": 10, "fused_dim": 10, "biases": True, "huber": 2.0, "l2_user_bias": 7.0, "l2_item_bias": 4.0,
    "l2_scale": 25.0, "l2_factors": 20.0, "l2_pairing": 300.0, "l2_fusion": 5.0, "l2_neighbours": 30.0,
}  # fmt: skip
GROUP_SIZE = 1024  # the number of pairs whose items are each other's negatives
NEW_USER_SHARE = 0.25  # this share of a batch trains without the users' fused embeddings, which new users lack
TEMPERATURE_FACTOR = 2.25  # on LightGCN's temperature, since no propagation keeps these tables from overfitting
TABLE_SCALE = 0.1  # shrinks the tables' terms, so that the fused embeddings learn faster than the tables


class HERecRanker(MetapathModel, RankingModel):
    """HERec (Shi et al., arXiv:1711.10730) adapted to rank items from clicks. `model.objective=clicks` builds it.

        user = alpha e_u + Σ z_j / sqrt(n * degree_j) over the user's n items j
        item = beta e_i + y_i

    e is a node's fused meta-path embedding, and y and z are learned (num_items, click_width) tables. So a user's
    factors follow from their history, as in SVD++. The paper multiplies each fused embedding with a second learned
    vector of the other side; here the other side's factors serve for that too. The loss is a softmax over cosines with
    in-batch negatives. Items are ranked by cosine plus a share of their log popularity.

    Args:
        dim: the width of a meta-path's skip-gram embedding.
        walks: the number of random walks from each node, for each meta-path.
        walk_length: the length of a walk, from 2, counting only the nodes of the meta-path's starting type.
        window: how many nodes on each side of a node in a walk are its skip-gram context, from 1 to 1000.
        negatives: the number of skip-gram's negative samples for each node in a walk, from 1 to 1000.
        walk_epochs: the number of skip-gram's passes over the walks, from 1 to 1000.
        walk_lr: skip-gram's first learning rate, above 0. It falls linearly to 0.
        fusion: how a node's meta-path embeddings are fused: "simple", "personal" or "nonlinear", as in `HERec`.
            "none" uses no meta-paths.
        alpha: the weight of the fused embedding in a user's vector, from 0.
        beta: the weight of the fused embedding in an item's vector, from 0.
        click_width: the width of the user and item vectors, from 1.
        click_temperature: what the softmax loss divides cosines by, from 0.04. None suits it to the data: sparser data
            gets a lower one.
        click_popularity: how much of the in-batch negatives' bias against popular items is undone in the scores.
            0 undoes none, and 1 all.
        objective: "clicks", the value by which `HERec.variant` chose this class.
        for_ratings: further keywords, for the settings of `HERec` that only apply to ratings. They have no effect.
    """

    needs_negatives = False
    counts: Tensor  # (num_items,) each item's number of training pairs
    weighted_counts: Tensor | None  # (num_items,) the same by weight, if the data has weights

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
        require_at_least(0.04, {"model.click_temperature": click_temperature})  # below that, e^(logit) leaves float32
        unknown_keys = set(for_ratings) - set(RATING_DEFAULTS)
        if unknown_keys:
            raise InputError(f"unknown key model.{min(unknown_keys)}")
        self._changed_rating_settings = [key for key, value in for_ratings.items() if value != RATING_DEFAULTS[key]]

        self.embedder = Embedder(dim, walks, walk_length, window, negatives, walk_epochs, walk_lr)
        self.fusion = fusion
        self.alpha = alpha
        self.beta = beta
        self.popularity = click_popularity
        if click_temperature is None:
            click_temperature = TEMPERATURE_FACTOR * default_temperature(num_users, num_items, len(users))
        self.temperature = click_temperature

        self.graph = ops.Graph(items, users, num_items, num_users)
        self.edges_per_step = len(users)
        self.implicit = nn.Parameter(0.1 * torch.randn(num_items, click_width))  # z
        self.items = nn.Parameter(0.1 * torch.randn(num_items, click_width))  # y
        self.register_buffer("counts", self.graph.out_degrees().float(), persistent=False)
        weights = self.model_data.item_weights
        if weights is not None:  # in units of the lightest item, so that no logarithm of a count is negative
            weights = weights / weights[weights > 0].min()
        self.register_buffer("weighted_counts", weights, persistent=False)

        network = self.model_data.network
        self.starts = [] if network is None or fusion == "none" else network.starts
        self.user = Fusion(num_users, self.starts.count("user"), dim, click_width, fusion, centred=True)
        self.item = Fusion(num_items, self.starts.count("item"), dim, click_width, fusion, centred=True)

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason, such as a setting for ratings that the user changed."""
        unused = {key: reason for key, reason in super().idle().items() if key not in RATING_DEFAULTS}
        return unused | dict.fromkeys(self._changed_rating_settings, "on clicks")

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        """Map each parameter to the id types along its rows, so that a warm refit can match the rows by id."""
        return super().id_axes() | {"implicit": ("item",), "items": ("item",)}

    def _vectors(self, users: Tensor, items: Tensor, num_new_users: int = 0) -> tuple[Tensor, Tensor]:
        """Return the vectors of `users` and of `items`, before they are scaled to length 1.

        The first `num_new_users` of `users` get no fused embedding, just as a new user who is folded in has none.
        """
        history_terms = ops.aggregate(self.graph.to(users.device), self.implicit).index_select(0, users)
        is_trained = self.counts.index_select(0, items).clamp(max=1).unsqueeze(1)
        item_terms = self.items.index_select(0, items) * is_trained  # an untrained item's row is only noise
        user_fused = F.pad(self.user.fused(users[num_new_users:]), (0, 0, num_new_users, 0))
        user_vectors = history_terms * TABLE_SCALE + self.alpha * user_fused
        item_vectors = item_terms * TABLE_SCALE + self.beta * self.item.fused(items)
        return user_vectors, item_vectors

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        """Return the mean softmax loss of (batch,) user-item pairs, with the other pairs' items as the negatives.

        Args:
            negatives: not used.
        """
        batch_size = len(users)
        sizes = group_sizes(batch_size, GROUP_SIZE)
        logit_scale = self.counts.new_ones(batch_size)
        user_vectors, item_vectors = self._vectors(users, items, int(NEW_USER_SHARE * batch_size))
        return sampled_softmax(user_vectors, item_vectors, self.temperature, sizes, logit_scale) / batch_size

    def _all_users(self) -> Tensor:
        return torch.arange(self.graph.num_dst, device=self.counts.device)

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return all users' and all items' unit vectors, and (num_items,) biases that grow with log popularity."""
        all_items = torch.arange(self.graph.num_src, device=self.counts.device)
        user_vectors, item_vectors = self._vectors(self._all_users(), all_items)
        user_vectors = F.normalize(user_vectors, dim=1)
        item_vectors = F.normalize(item_vectors, dim=1)
        counts = self.counts if self.weighted_counts is None else self.weighted_counts
        return user_vectors, item_vectors, self.popularity * self.temperature * counts.clamp(min=1).log()

    def folding(self) -> Folding:
        """Return the formula that gives a user's vector from a history of items, without training (fold-in).

        Returns:
            A `Folding`, whose formula is own + (Σ items[i] over the history's items i) / (their number)^power.
        """
        # `ops.aggregate` divides by the roots of both degrees. The item's goes here, and the user's is the power 0.5.
        item_scales = torch.where(self.counts > 0, TABLE_SCALE * self.counts.rsqrt(), 0.0)
        item_terms = self.implicit * item_scales.unsqueeze(1)
        return Folding(item_terms, power=0.5, normalised=True, own=self.alpha * self.user.fused(self._all_users()))
