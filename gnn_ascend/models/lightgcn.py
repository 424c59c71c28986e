"""LightGCN (He et al., SIGIR 2020): one embedding per user and item, smoothed over their graph."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import InputError, require_at_least, require_at_most, require_choice, require_positive
from gnn_ascend.models.base import Folding, NetworkEdges, RankingModel
from gnn_ascend.models.losses import bpr, group_sizes, in_parts, sampled_softmax, suited_temperature
from gnn_ascend.models.propagation import Hops, Propagation, WholeGraph, propagation_for
from gnn_ascend.models.relatives import around_items, mean_of_relatives

HALF_FROM = 2**21


class LightGCN(RankingModel):
    """h = mean of Âe, ..., Â^layers e, and of e itself with `include_input`.

    Nodes are the users, the items, then any others that relations name. Relations are edges like the interactions.
    Under several ranks each has a part of e, and `loss` gets a part of the batch. So a subclass's loss takes its
    vectors from `lookup`; a subclass that cannot sets `shards`.

    Args:
        loss: "bpr" ranks by the dot product. "softmax" takes the other items in a group of `group` pairs as
            negatives, and ranks by cosine + popularity * temperature * log(the item's training count), which
            undoes most of that sampling's bias against popular items.
        temperature: None suits it to the data: sparser data gets a lower one.
        adaptive: how strongly each user's temperature follows their loss (after Chen et al., Adap-τ, WWW 2023).
        l2: the weight of half the squared norms of the batch's rows of e.
        init_std: the spread of the first embeddings.
        smoothing: rounds of subspace iteration that turn them toward the graph's leading eigenvectors.
        half: whether propagation gathers rows in bfloat16. Weights and sums stay in float32.
            None does so in training steps alone, from `HALF_FROM` values in e, where it saves time.
        relatives: how far an item's vector is drawn toward the mean of the items that share its relations.
            An item with no training pair has only that mean, and their popularity.
    """

    operators: ClassVar[tuple[str, ...]] = (
        "propagate all rows", "propagate without the input", "propagate one row", "propagate one row without the input",
        "propagate half", "gspmm copy_lhs sum", "gspmm copy_lhs mean", "pdist p=2",
    )  # fmt: skip
    uses: ClassVar[tuple[str, ...]] = ("relations",)
    shards: ClassVar[tuple[str, ...]] = ("width", "rows")  # the values of train.shard by which ranks can share it
    counts: Tensor
    logit_scale: Tensor
    relations: ops.Graph | None

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        last_hop = "propagate one row without the input" if settings.get("include_input") else "propagate one row"
        return {last_hop, "propagate half"} if settings.get("half", False) is False else {last_hop}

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
        super().__init__()
        require_choice("model.loss", loss, ("softmax", "bpr"))
        require_positive({"model.dim": dim, "model.init_std": init_std})
        require_at_least(0, {"model.layers": layers, "model.adaptive": adaptive, "model.popularity": popularity})
        require_at_least(0, {"model.l2": l2, "model.smoothing": smoothing, "model.relatives": relatives})
        require_at_most(1000, {"model.layers": layers, "model.smoothing": smoothing})
        require_at_least(2, {"model.group": group})
        require_at_least(0.04, {"model.temperature": temperature})  # below that, e^(logit) leaves float32
        temperature = temperature or suited_temperature(num_users, num_items, len(users))
        self.num_users, self.num_items, self.num_others = num_users, num_items, 0
        self.layers, self.include_input, self.half_rows = layers, include_input, bool(half)
        self.half_steps = (num_users + num_items) * dim >= HALF_FROM if half is None else half
        self.needs_negatives, self.temperature, self.adaptive, self.group = loss == "bpr", temperature, adaptive, group
        self.popularity, self.l2, self.init_std, self.smoothing = popularity, l2, init_std, smoothing
        self.relatives, self.relations = relatives, None
        propagation = propagation_for(num_users, num_items, users, items)
        self.set_propagation(propagation, propagation.new_table(dim, init_std))
        self.register_buffer("counts", propagation.item_counts, persistent=False)
        self.register_buffer("logit_scale", torch.ones(num_users), persistent=False)

    def set_propagation(self, propagation: Propagation, table: Tensor) -> None:
        """`table` is this rank's part of e under that propagation."""
        self.propagation, self.edges_per_step = propagation, self.layers * propagation.num_edges
        self._parameters["embedding"] = nn.Parameter(table)
        self.first_user = propagation.users.start

    def __getattr__(self, name: str) -> Any:
        if name == "embedding" and self.propagation.splits_table:
            raise InputError(
                f"{type(self).__name__} reads self.embedding, of which each rank has only a part. "
                "Use self.lookup, or set shards = () in the class"
            )
        return super().__getattr__(name)

    @property
    def own_embedding(self) -> Tensor:
        """This rank's part of e."""
        return cast(Tensor, self._parameters["embedding"])

    def _whole_graph(self) -> WholeGraph:
        if not isinstance(self.propagation, WholeGraph):
            raise InputError(f'{type(self).__name__} needs the whole graph; set shards = ("width",) in the class')
        return self.propagation

    @property
    def graph(self) -> ops.Graph:
        """What it propagates over."""
        return self._whole_graph().graph

    @graph.setter
    def graph(self, graph: ops.Graph) -> None:
        self._whole_graph().graph = graph

    @property
    def _hops(self) -> Hops:
        return Hops(self.layers, self.include_input, self.half_rows)

    def join(self, network: NetworkEdges) -> None:
        if len(network.relations):
            self.set_propagation(
                self.propagation, self.propagation.join(network, self.own_embedding.data, self.init_std)
            )
            self.relations = around_items(network.relations - self.num_users, self.num_items)
            self.num_others = network.others

    def weigh(self, totals: Tensor) -> None:
        self.counts = torch.where(self.counts > 0, totals / totals[totals > 0].min(), 0.0)

    def idle(self) -> dict[str, str]:
        keys = ("temperature", "adaptive", "group", "popularity", "relatives") if self.needs_negatives else ()
        idle = dict.fromkeys(keys, "with model.loss=bpr") | (
            {} if self.relations else {"relatives": "without relations"}
        )
        return idle | dict.fromkeys(() if self.layers else ("include_input", "half"), "with model.layers=0")

    @torch.no_grad()
    def initialise(self) -> None:
        nodes = self.num_users + self.num_items + self.num_others
        if self.smoothing and nodes > self.own_embedding.shape[1]:
            self.own_embedding.copy_(self.propagation.smoothed(self.own_embedding.data, self.smoothing))
            self.own_embedding.mul_(self.init_std * math.sqrt(nodes))

    def forward(self) -> Tensor:
        """h of the users, the items and the others. Under `train.shard=rows` the users are only this rank's."""
        return self.propagation.visible(self.own_embedding, self._hops)

    def lookup(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        """h[rows], and the penalty on e[rows]."""
        h, e = self.propagation.lookup(
            self.own_embedding, rows, self._hops._replace(half=self.half_steps), bool(self.l2)
        )
        return h.view(*rows.shape, -1), 0.0 if e is None else self.l2 / 2 * e.square().sum()

    def rows(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        """The nodes of a batch, as (samples, 2 or 3)."""
        columns = [users, items] if negatives is None else [users, items, negatives]
        return self.propagation.nodes_of(columns, [0, self.num_users, self.num_users][: len(columns)])

    def groups(self, samples: int) -> list[int]:
        return group_sizes(samples, self.group)

    def objective(self, vectors: Tensor, users: Tensor, groups: list[int]) -> Tensor:
        """The summed loss of (samples, 2 or 3, dim) rows of h."""

        def loss(rows: Tensor, part: slice, sizes: list[int]) -> Tensor:
            if self.needs_negatives:
                return bpr(*rows.unbind(1))
            (of_users, of_items), scale = rows.unbind(1), self.logit_scale.index_select(0, users[part])
            return sampled_softmax(of_users, of_items, self.temperature, sizes, scale)

        return in_parts(loss, vectors, groups) if self.propagation.saves_memory else loss(vectors, slice(None), groups)

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        vectors, penalty = self.lookup(self.rows(users, items, negatives))
        return (self.objective(vectors, users, self.groups(len(users))) + penalty) / len(users)

    def _sides(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The users' and the items' rows of the visible nodes' h."""
        users = len(self.propagation.users)
        return h[:users], h[users : users + self.num_items]

    @torch.no_grad()
    def start_epoch(self, epoch: int) -> None:
        """Scale a user's negative logits by exp(-W(x)): x is their mean negative less positive cosine, centred."""
        if self.needs_negatives or not self.adaptive or not epoch:
            return
        users, items = self._sides(h := F.normalize(self(), dim=1))
        negative = self.counts @ items / self.counts.sum()
        gaps = self.propagation.of_all_users(self.propagation.mean_of_items(h).neg_().add_(negative).mul_(users).sum(1))
        self.logit_scale = torch.exp(-_lambert_w(self.adaptive * (gaps - gaps.mean())))

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        if self.needs_negatives:
            return *self._sides(self()), torch.zeros_like(self.counts)
        (users, items), logs = self._sides(F.normalize(self(), dim=1)), self.counts.clamp(min=1).log()
        if self.relations is not None and self.relatives:
            items, logs = self._with_relatives(self.relations.to(items.device), items, logs)
        return users, items, self.popularity * self.temperature * logs

    def _with_relatives(self, g: ops.Graph, items: Tensor, logs: Tensor) -> tuple[Tensor, Tensor]:
        known = self.counts.clamp(max=1).unsqueeze(1)
        table = F.pad(torch.cat([items, logs.unsqueeze(1), known], 1), (0, 0, 0, g.num_dst - self.num_items))
        means = mean_of_relatives(g, table[:, :-1], table[:, -1:])[: self.num_items]
        own = torch.where(means.any(1, keepdim=True), known, 1.0)
        items = F.normalize(items * own + self.relatives * means[:, :-1], dim=1)
        return items, torch.where(known[:, 0] > 0, logs, means[:, -1])

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        return {"embedding": ("user", "item", "other")[: 3 if self.relations else 2]}

    def folding(self) -> Folding | None:
        """A user's h is one hop from their items' e + Âe + ... + Â^(layers - 1) e."""
        if not self.layers:
            return None
        e, terms, propagation = self.own_embedding, self.layers + self.include_input, self.propagation
        degrees = propagation.degrees(e.device).unsqueeze(1)
        rows = propagation.visible(e, Hops(self.layers - 1, True, self.half_rows))
        rows = rows * torch.where(degrees > 0, degrees.rsqrt() * (self.layers / terms), 0.0)
        own = self._sides(propagation.visible(e, Hops(0)))[0] / terms if self.include_input else None
        return Folding(self._sides(rows)[1], 0.5, not self.needs_negatives, own, propagation.sum_of_relations(rows))


def _lambert_w(x: Tensor) -> Tensor:
    """The w >= -1 with w e^w = x, by Newton's method. x is raised to just above -1/e, where w ends."""
    x = x.clamp(min=1e-4 - 1 / math.e)
    w = torch.log1p(x)
    for _ in range(10):
        w = w - (w - x * torch.exp(-w)) / (1 + w)
    return w
