"""LightGCN (He et al., SIGIR 2020): one embedding per user and item, smoothed over their graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from gnn_ascend.errors import require_at_least, require_at_most, require_choice, require_positive
from gnn_ascend.models.base import Folding, GraphEmbeddingModel, Losses
from gnn_ascend.models.layers.adaptive_temperature import user_logit_scales
from gnn_ascend.models.layers.propagation import Hops
from gnn_ascend.models.layers.relatives import Relatives
from gnn_ascend.models.layers.spectral_start import spectral_start
from gnn_ascend.models.losses import bpr, group_sizes, in_parts, sampled_softmax, suited_temperature

HALF_FROM = 2**21  # values in the embeddings, from which gathering them in bfloat16 saves time


class LightGCN(GraphEmbeddingModel):
    """LightGCN. A node's vector h is the mean of Âe, Â²e, ..., Â^layers e, for the embeddings e.

    Â is the symmetrically normalised adjacency of the interactions and of any relations. A subclass's loss takes its
    vectors from `lookup`, so that it works on any number of ranks.

    Args:
        dim: the width of the embeddings.
        layers: the number of hops.
        include_input: whether e itself is a term of the mean, as in the paper.
        loss: "bpr" is the paper's, and ranks by the dot product. "softmax" takes the other items of a group as
            negatives, and ranks by cosine + popularity * temperature * log(the item's training count).
        temperature: what the softmax divides cosines by. None suits it to the data: sparser data gets a lower one.
        adaptive: how strongly each user's temperature follows their loss. 0 gives all users the same one.
        group: the number of pairs whose items are each other's negatives.
        popularity: how much of the in-batch negatives' bias against popular items is undone in the scores.
        l2: the weight of half the squared norms of the batch's rows of e.
        init_std: the standard deviation of the first embeddings.
        smoothing: rounds of subspace iteration that turn the first embeddings toward Â's leading eigenvectors.
        half: whether propagation gathers rows in bfloat16. Weights and sums stay in float32.
            None does so in training steps alone, once e holds 2²¹ values.
        relatives: how far an item's vector is drawn toward the mean of the items that share its relations.
            An item with no training pair has only that mean, and their popularity.
    """

    operators: ClassVar[tuple[str, ...]] = (
        "propagate all rows", "propagate without the input", "propagate one row", "propagate one row without the input",
        "propagate half", "gspmm copy_lhs sum", "gspmm copy_lhs mean", "pdist p=2",
    )  # fmt: skip
    uses: tuple[str, ...] = ("relations",)
    counts: Tensor  # (num_items,) of training pairs, weighted if the log has weights
    logit_scale: Tensor  # (num_users,) factors on each user's negative logits

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        unused = {"propagate one row without the input" if settings.get("include_input") else "propagate one row"}
        if settings.get("half", False) is False:
            unused.add("propagate half")
        return unused

    def __init__(
        self,
        num_users: int,
        num_items: int,
        users: Tensor,
        items: Tensor,
        dim: int = 64,
        layers: int = 3,
        include_input: bool = False,
        loss: str = "softmax",
        temperature: float | None = None,
        adaptive: float = 1.0,
        group: int = 512,
        popularity: float = 0.8,
        l2: float = 0.0,
        init_std: float = 0.008,
        smoothing: int = 6,
        half: bool | None = False,
        relatives: float = 2.0,
    ) -> None:
        require_choice("model.loss", loss, ("softmax", "bpr"))
        require_positive({"model.dim": dim, "model.init_std": init_std})
        require_at_least(0, {"model.layers": layers, "model.adaptive": adaptive, "model.popularity": popularity})
        require_at_least(0, {"model.l2": l2, "model.smoothing": smoothing, "model.relatives": relatives})
        require_at_most(1000, {"model.layers": layers, "model.smoothing": smoothing})
        require_at_least(2, {"model.group": group})
        require_at_least(0.04, {"model.temperature": temperature})  # below that, e^(logit) leaves float32
        super().__init__(num_users, num_items, users, items, dim, init_std)

        self.layers = layers
        self.hops = Hops(layers, include_input, bool(half))
        is_large = (num_users + num_items) * dim >= HALF_FROM
        self.training_hops = self.hops._replace(half=is_large if half is None else half)
        self.edges_per_step = layers * self.propagation.num_edges
        self.init_std = init_std
        self.smoothing = smoothing

        self.needs_negatives = loss == "bpr"
        self.temperature = temperature or suited_temperature(num_users, num_items, len(users))
        self.adaptive = adaptive
        self.group = group
        self.l2 = l2
        self.register_buffer("logit_scale", torch.ones(num_users), persistent=False)

        self.popularity = popularity
        counts = self.propagation.item_counts
        weights = self.model_data.item_weights
        if weights is not None:  # in units of the lightest item, so that no logarithm of a count is negative
            counts = torch.where(counts > 0, weights / weights[weights > 0].min(), 0.0)
        self.register_buffer("counts", counts, persistent=False)
        network = self.model_data.network
        self.relatives = Relatives(network, num_items, relatives) if network and self.has_relations else None

    @torch.no_grad()
    def initialise(self) -> None:
        if self.smoothing and self.num_nodes > self.dim:
            spectral_start(self.local_embedding, self.propagation, self.smoothing, self.init_std, self.num_nodes)

    def forward(self) -> Tensor:
        """Return h, (nodes, dim): the users' vectors, the items', then any others'."""
        return self.propagation.visible(self.local_embedding, self.hops)

    def lookup(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return h[rows], of shape (*rows.shape, dim), and the L2 penalty on e[rows]. `rows` are nodes."""
        vectors, inputs = self.propagation.lookup(self.local_embedding, rows, self.training_hops, bool(self.l2))
        penalty = 0.0 if inputs is None else self.l2 / 2 * inputs.square().sum()
        return vectors.view(*rows.shape, -1), penalty

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Losses:
        vectors, penalty = self.lookup(self.rows(users, items, negatives))
        return (self.objective(vectors, users, self.groups(len(users))) + penalty) / len(users)

    def groups(self, samples: int) -> list[int]:
        return group_sizes(samples, self.group)

    def objective(self, vectors: Tensor, users: Tensor, groups: list[int]) -> Tensor:
        """Return the BPR or softmax loss, summed over the batch.

        Args:
            vectors: (batch, 2 or 3, dim) h of each sample's user, its item, and any negative.
            users: (batch,) user indices.
            groups: the sizes of the batch's consecutive groups.
        """

        def loss_of(rows: Tensor, part: slice, sizes: list[int]) -> Tensor:
            if self.needs_negatives:
                return bpr(*rows.unbind(1))
            user_vectors, item_vectors = rows.unbind(1)
            logit_scale = self.logit_scale.index_select(0, users[part])
            return sampled_softmax(user_vectors, item_vectors, self.temperature, sizes, logit_scale)

        if self.propagation.saves_memory:
            return in_parts(loss_of, vectors, groups)
        return loss_of(vectors, slice(None), groups)

    @torch.no_grad()
    def start_epoch(self, epoch: int) -> None:
        if epoch and self.adaptive and not self.needs_negatives:
            unit_vectors = F.normalize(self(), dim=1)
            self.logit_scale = user_logit_scales(unit_vectors, self.counts, self.propagation, self.adaptive)

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        if self.needs_negatives:
            return *self.users_and_items(self()), torch.zeros_like(self.counts)
        users, items = self.users_and_items(F.normalize(self(), dim=1))
        log_counts = self.counts.clamp(min=1).log()
        if self.relatives is not None:
            items, log_counts = self.relatives.draw_together(items, log_counts, self.counts)
        return users, items, self.popularity * self.temperature * log_counts

    def folding(self) -> Folding | None:
        """Return the fold-in. A user's h is one hop from their items' e + Âe + ... + Â^(layers - 1) e."""
        if not self.layers:
            return None
        embedding = self.local_embedding
        terms = self.layers + self.hops.include_input
        degrees = self.propagation.degrees(embedding.device).unsqueeze(1)
        messages = self.propagation.visible(embedding, Hops(self.layers - 1, True, self.hops.half))
        messages = messages * torch.where(degrees > 0, degrees.rsqrt() * (self.layers / terms), 0.0)
        own_term = None
        if self.hops.include_input:
            own_term = self.users_and_items(self.propagation.visible(embedding, Hops(0)))[0] / terms
        _, item_messages = self.users_and_items(messages)
        from_relations = self.propagation.sum_of_relations(messages)
        return Folding(item_messages, 0.5, not self.needs_negatives, own_term, from_relations)

    def idle(self) -> dict[str, str]:
        unused: dict[str, str] = {}
        if self.needs_negatives:
            softmax_keys = ("temperature", "adaptive", "group", "popularity", "relatives")
            unused |= dict.fromkeys(softmax_keys, "with model.loss=bpr")
        if not self.has_relations:
            unused["relatives"] = "without relations"
        if not self.layers:
            unused |= dict.fromkeys(("include_input", "half"), "with model.layers=0")
        return unused
