"""LightGCN (He et al., SIGIR 2020): one embedding per user and item, smoothed over their graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from gnn_ascend.errors import require_at_least, require_at_most, require_choice, require_positive
from gnn_ascend.models.base import Folding, GraphEmbeddingModel, Losses
from gnn_ascend.models.layers.adaptive_temperature import user_logit_scales
from gnn_ascend.models.layers.propagation import HopSettings, half_saves_time
from gnn_ascend.models.layers.relatives import Relatives
from gnn_ascend.models.layers.spectral_start import spectral_start
from gnn_ascend.models.losses import bpr, default_temperature, group_sizes, sampled_softmax, sum_loss_in_parts

DEFAULT_POPULARITY = 0.8  # it suits items that are held out at random
MIN_VALUES_FOR_HALF = 2**21  # from this many floats in the embeddings on, gathering them in bfloat16 saves time


class LightGCN(GraphEmbeddingModel):
    """LightGCN (He et al., SIGIR 2020), which ranks items by user and item embeddings smoothed over their graph.

        h = the mean of Âe, Â²e, ..., Â^layers e

    e are the learned embeddings and h the final vectors, both (nodes, dim). Â is the symmetrically normalised adjacency
    of the interactions and of any relations. A subclass's loss takes its vectors from `lookup`, so that it works on any
    number of ranks.

    Args:
        dim: the width of the embeddings.
        layers: the number of hops of propagation, from 0 to 1000. 0 is plain matrix factorisation.
        include_input: whether the embeddings themselves are a term of the mean over layers, as in the paper.
        loss: "bpr" is the paper's, and ranks by the dot product. "softmax" takes the other items of a group as
            negatives, and ranks by cosine + popularity * temperature * log(the item's training count).
        temperature: what the softmax loss divides cosines by, from 0.04. None suits it to the data: sparser data gets a
            lower one.
        adaptive: how strongly each user's softmax temperature follows their loss, from 0. It is adjusted after every
            epoch. 0 gives all users the same temperature.
        group: the number of pairs whose items are each other's negatives in the softmax loss, from 2.
        popularity: how much of the in-batch negatives' bias against popular items is undone in the scores. 0 undoes
            none, and 1 all. "auto" is 0.8, unless validation finds a clearly better value.
        l2: the weight of the L2 penalty, which is half the squared norms of a batch's embeddings; from 0.
        init_std: the standard deviation of the initial embeddings, above 0.
        smoothing: the rounds of subspace iteration that turn the initial embeddings toward the graph's leading
            eigenvectors, from 0 to 1000. 0 leaves them random.
        half: whether propagation gathers rows in bfloat16. Weights and sums stay in float32.
            None does so in training steps alone, once the embeddings hold 2²¹ values, and never on an NPU.
        relatives: how far an item's vector is drawn toward the mean of the items that share its relations, from 0
            (off). An item with no training pair (cold start) has only that mean, and those items' popularity.
    """

    operators: ClassVar[tuple[str, ...]] = (
        "propagate all rows", "propagate without the input", "propagate one row", "propagate one row without the input",
        "propagate half", "gspmm copy_lhs sum", "gspmm copy_lhs mean", "pdist p=2",
    )  # fmt: skip
    uses: tuple[str, ...] = ("relations",)
    counts: Tensor  # (num_items,) each item's number of training pairs, weighted if the log has weights
    logit_scale: Tensor  # (num_users,) factors on each user's negative logits

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        """Return the variants of the propagation operator that the settings `include_input` and `half` rule out.

        Args:
            settings: the model's settings, which are the keys under `model` in the config.

        Returns:
            Names from the class's `operators`, the list of graph operators that a loaded run checks on an
            accelerator.
        """
        if settings.get("include_input"):
            unused = {"propagate one row without the input"}
        else:
            unused = {"propagate one row"}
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
        popularity: float | Literal["auto"] = "auto",
        l2: float = 0.0,
        init_std: float = 0.008,
        smoothing: int = 6,
        half: bool | None = False,
        relatives: float = 2.0,
    ) -> None:
        require_choice("model.loss", loss, ("softmax", "bpr"))
        chooses_popularity = popularity == "auto" and loss == "softmax"
        if popularity == "auto":
            popularity = DEFAULT_POPULARITY
        require_positive({"model.dim": dim, "model.init_std": init_std})
        require_at_least(0, {"model.layers": layers, "model.adaptive": adaptive, "model.popularity": popularity})
        require_at_least(0, {"model.l2": l2, "model.smoothing": smoothing, "model.relatives": relatives})
        require_at_most(1000, {"model.layers": layers, "model.smoothing": smoothing})
        require_at_least(2, {"model.group": group})
        require_at_least(0.04, {"model.temperature": temperature})  # below that, e^(logit) leaves float32
        super().__init__(num_users, num_items, users, items, dim, init_std)

        self.layers = layers
        self.hops = HopSettings(layers, include_input, bool(half))
        is_large = (num_users + num_items) * dim >= MIN_VALUES_FOR_HALF
        self.training_hops = self.hops._replace(half=is_large if half is None else half)
        self.edges_per_step = layers * self.propagation.num_edges
        self.init_std = init_std
        self.smoothing = smoothing

        self.needs_negatives = loss == "bpr"
        if temperature is None:
            temperature = default_temperature(num_users, num_items, len(users))
        self.temperature = temperature
        self.adaptive = adaptive
        self.group = group
        self.l2 = l2
        self.register_buffer("logit_scale", torch.ones(num_users), persistent=False)

        self.popularity = popularity
        self.chooses_popularity = chooses_popularity
        counts = self.propagation.item_counts
        weights = self.model_data.item_weights
        if weights is not None:  # in units of the lightest item, so that no logarithm of a count is negative
            counts = torch.where(counts > 0, weights / weights[weights > 0].min(), 0.0)
        self.register_buffer("counts", counts, persistent=False)
        network = self.model_data.network
        self.relatives: Relatives | None = None
        if network is not None and self.has_relations:
            self.relatives = Relatives(network, num_items, relatives)

    @torch.no_grad()
    def initialise(self) -> None:
        """Turn the random initial embeddings toward the graph's leading eigenvectors, unless `smoothing` is 0."""
        if self.smoothing and self.num_nodes > self.dim:  # a smaller graph has no eigenvectors to leave out
            spectral_start(self.local_embedding, self.propagation, self.smoothing, self.init_std, self.num_nodes)

    def forward(self) -> Tensor:
        """Return the propagated vectors, (nodes, dim): the users', then the items', then those of any other nodes."""
        return self.propagation.visible(self.local_embedding, self.hops)

    def lookup(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        """Propagate the embeddings over the graph, and return the vectors of a batch's nodes with their L2 penalty.

        Args:
            rows: node ids of any shape. A user's id is its index, and an item's is `num_users` + its index.

        Returns:
            The (*rows.shape, dim) vectors, and `l2` / 2 times the sum of the squared embeddings of those nodes.
        """
        hops = self.training_hops if half_saves_time(rows.device) else self.hops
        vectors, inputs = self.propagation.lookup(self.local_embedding, rows, hops, bool(self.l2))
        penalty = 0.0 if inputs is None else self.l2 / 2 * inputs.square().sum()
        return vectors.view(*rows.shape, -1), penalty

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Losses:
        """Return the mean BPR or softmax loss of (batch,) user-item pairs, with the L2 penalty.

        `negatives` holds a negative item for each pair with BPR, and is None with softmax.
        """
        vectors, penalty = self.lookup(self.rows(users, items, negatives))
        loss = self.objective(vectors, users, self.groups(len(users)))
        if isinstance(penalty, Tensor) or penalty:  # adding 0 would cost an accelerator an operator
            loss = loss + penalty
        return loss / len(users)

    def groups(self, samples: int) -> list[int]:
        """Return the sizes of the groups into which a batch of `samples` pairs is split for in-batch negatives."""
        return group_sizes(samples, self.group)

    def objective(self, vectors: Tensor, users: Tensor, groups: list[int]) -> Tensor:
        """Return the BPR or softmax loss, summed over the batch.

        Args:
            vectors: (batch, 2 or 3, dim) the propagated vectors of each sample's user, its item, and any negative item.
            users: (batch,) user indices.
            groups: the sizes of the batch's consecutive groups. With softmax, a group's items are each other's
                negatives.
        """

        def loss_of_part(part_vectors: Tensor, part: slice, sizes: list[int]) -> Tensor:
            if self.needs_negatives:
                return bpr(*part_vectors.unbind(1))
            user_vectors, item_vectors = part_vectors.unbind(1)
            logit_scale = self.logit_scale.index_select(0, users[part])
            return sampled_softmax(user_vectors, item_vectors, self.temperature, sizes, logit_scale)

        if self.propagation.saves_memory:
            return sum_loss_in_parts(loss_of_part, vectors, groups)
        return loss_of_part(vectors, slice(None), groups)

    @torch.no_grad()
    def start_epoch(self, epoch: int) -> None:
        """Adapt each user's softmax temperature to their present loss, before every epoch but the first."""
        if epoch and self.adaptive and not self.needs_negatives:
            unit_vectors = F.normalize(self(), dim=1)
            self.logit_scale = user_logit_scales(unit_vectors, self.counts, self.propagation, self.adaptive)

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return user vectors (num_users, dim), item vectors (num_items, dim) and item biases (num_items,).

        With BPR they are the propagated vectors, and zeros. With softmax the vectors have length 1, and an item's bias
        grows with its log popularity.
        """
        if self.needs_negatives:
            return *self.users_and_items(self()), torch.zeros_like(self.counts)
        users, items = self.users_and_items(F.normalize(self(), dim=1))
        log_counts = self.counts.clamp(min=1).log()
        if self.relatives is not None:
            items, log_counts = self.relatives.draw_together(items, log_counts, self.counts)
        # In-batch negatives are drawn by popularity, which lowers an item's learned logit by its log count.
        return users, items, self.popularity * self.temperature * log_counts

    def folding(self) -> Folding | None:
        """Return the formula for a user's vector from a history of items (fold-in), or None with no layers.

        A user's vector is the sum of a term for each of their items, divided by the square root of the number of items.
        An item's term is its scaled sum over the earlier layers, e + Âe + ... + Â^(layers - 1) e, for the embeddings e
        and the normalised adjacency Â. The result's `items` holds these (num_items, dim) terms.
        """
        if not self.layers:
            return None
        embedding = self.local_embedding
        num_terms = self.layers + self.hops.include_input  # of the mean that gives a user's vector
        degrees = self.propagation.degrees(embedding.device).unsqueeze(1)
        messages = self.propagation.visible(embedding, HopSettings(self.layers - 1, True, self.hops.half))
        # `visible` gave a mean of `layers` terms, so it is rescaled. The hop divides by the roots of both degrees: the
        # sender's goes here, and the user's is the power 0.5 below.
        messages = messages * torch.where(degrees > 0, degrees.rsqrt() * (self.layers / num_terms), 0.0)
        own_term = None
        if self.hops.include_input:
            own_term = self.users_and_items(self.propagation.visible(embedding, HopSettings(0)))[0] / num_terms
        _, item_messages = self.users_and_items(messages)
        from_relations = self.propagation.sum_of_relations(messages)
        return Folding(
            item_messages, power=0.5, normalised=not self.needs_negatives, own=own_term, others=from_relations
        )

    def idle(self) -> dict[str, str]:
        """Map each setting that has no effect to the reason, such as the softmax's settings with `loss=bpr`."""
        unused: dict[str, str] = {}
        if self.needs_negatives:
            softmax_keys = ("temperature", "adaptive", "group", "popularity", "relatives")
            unused |= dict.fromkeys(softmax_keys, "with model.loss=bpr")
        if not self.has_relations:
            unused["relatives"] = "without relations"
        if not self.layers:
            unused |= dict.fromkeys(("include_input", "half"), "with model.layers=0")
        return unused
