"""LightGCN (He et al., SIGIR 2020): one embedding per user and item, smoothed over their graph."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.errors import require_at_least, require_at_most, require_choice, require_positive
from gnn_ascend.models.base import Folding, Joined, RankingModel
from gnn_ascend.models.losses import bpr, group_sizes, sampled_softmax, suited_temperature
from gnn_ascend.models.relatives import mean_of_relatives

_KNOW_THE_NODES = ("initialise", "forward", "lookup", "rows", "loss", "start_epoch", "factors", "folding", "id_axes")


class LightGCN(RankingModel):
    """h = mean of Âe, ..., Â^layers e, and of e itself with `include_input`.

    Nodes are the users, the items, then any others that relations name. Relations are edges like the interactions.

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
        relatives: how far an item's vector is drawn toward the mean of the items that share its relations.
            An item with no training pair has only that mean, and their popularity.
    """

    operators: ClassVar[tuple[str, ...]] = (
        "propagate all rows", "propagate without the input", "propagate one row", "propagate one row without the input",
        "propagate half", "gspmm copy_lhs sum", "gspmm copy_lhs mean", "pdist p=2",
    )  # fmt: skip
    uses: ClassVar[tuple[str, ...]] = ("relations",)
    counts: Tensor
    sharpness: Tensor

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Code that was written for users and items alone gets no other nodes, unless its class sets `uses`."""
        super().__init_subclass__(**kwargs)
        if cls.uses is LightGCN.uses and any(getattr(cls, x) is not getattr(LightGCN, x) for x in _KNOW_THE_NODES):
            cls.uses = ()

    @classmethod
    def unused_operators(cls, settings: Mapping[str, Any]) -> set[str]:
        last_hop = "propagate one row without the input" if settings.get("include_input") else "propagate one row"
        return {last_hop} if settings.get("half") else {last_hop, "propagate half"}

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
        group: int = 1024,
        popularity: float = 0.8,
        l2: float = 0.0,
        init_std: float = 0.008,
        smoothing: int = 6,
        half: bool = False,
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
        self.num_users, self.layers, self.include_input = num_users, layers, include_input
        self.needs_negatives, self.temperature, self.adaptive, self.group = loss == "bpr", temperature, adaptive, group
        self.popularity, self.l2, self.init_std, self.smoothing = popularity, l2, init_std, smoothing
        self.half_rows, self.relatives = half, relatives
        self.relations: ops.Graph | None = None
        nodes = num_users + num_items
        self.embedding = nn.Parameter(torch.empty(nodes, dim).normal_(std=init_std))
        self.graph = ops.Graph.from_edges(
            torch.cat([items + num_users, users]), torch.cat([users, items + num_users]), nodes, nodes
        )
        self.interactions, self.edges_per_step = self.graph, layers * self.graph.num_edges
        self.register_buffer("counts", self.graph.in_degrees().float(), persistent=False)
        self.register_buffer("sharpness", torch.ones(num_users), persistent=False)

    def join(self, network: Joined) -> None:
        others, edges = network.others, network.relations
        if not len(edges):
            return
        (src, dst), (nodes, dim) = self.graph.edges(), self.embedding.shape
        edges = torch.cat([edges, edges.flip(1)])
        self.relations = ops.Graph(edges[:, 0], edges[:, 1], nodes + others, nodes + others)
        pairs = torch.cat([torch.stack([src, dst], 1), edges])
        keys = (pairs[:, 1] * (nodes + others) + pairs[:, 0]).unique()
        self.graph = ops.Graph(keys % (nodes + others), keys // (nodes + others), nodes + others, nodes + others)
        self.embedding = nn.Parameter(torch.cat([self.embedding.data, torch.randn(others, dim) * self.init_std]))
        self.edges_per_step = self.layers * self.graph.num_edges

    def idle(self) -> dict[str, str]:
        keys = ("temperature", "adaptive", "group", "popularity", "relatives") if self.needs_negatives else ()
        idle = dict.fromkeys(keys, "with model.loss=bpr") | (
            {} if self.relations else {"relatives": "without relations"}
        )
        return idle | dict.fromkeys(() if self.layers else ("include_input", "half"), "with model.layers=0")

    @torch.no_grad()
    def initialise(self) -> None:
        basis = self.embedding.data
        if not self.smoothing or len(basis) <= basis.shape[1]:
            return
        for _ in range(self.smoothing):
            basis = torch.linalg.qr(ops.propagate(self.graph, basis, 1)).Q
        self.embedding.copy_(basis * (self.init_std * math.sqrt(len(basis))))

    def forward(self) -> Tensor:
        """h. Each column depends on the same column of e alone."""
        return self._propagate(self.embedding, None)

    def _propagate(self, e: Tensor, rows: Tensor | None) -> Tensor:
        return ops.propagate(self.graph.to(e.device), e, self.layers, rows, self.include_input, self.half_rows)

    def lookup(self, rows: Tensor) -> tuple[Tensor, Tensor | float]:
        """h[rows], and the penalty on e[rows]."""
        flat, e, penalty = rows.view(-1), self.embedding, 0.0
        if self.l2:
            e, picked = _WithRows.apply(e, flat)
            penalty = self.l2 / 2 * picked.square().sum()
        return self._propagate(e, flat).view(*rows.shape, -1), penalty

    def rows(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        """The nodes of a batch, as (samples, 2 or 3)."""
        return torch.stack([users, *(x + self.num_users for x in (items, negatives) if x is not None)], 1)

    def groups(self, samples: int) -> list[int]:
        """The sizes of consecutive runs of a batch whose losses are independent."""
        return group_sizes(samples, self.group)

    def objective(self, vectors: Tensor, users: Tensor, groups: list[int]) -> Tensor:
        """The summed loss of (samples, 2 or 3, dim) rows of h."""
        if self.needs_negatives:
            return bpr(*vectors.unbind(1))
        user_vectors, item_vectors = vectors.unbind(1)
        return sampled_softmax(
            user_vectors, item_vectors, self.temperature, groups, self.sharpness.index_select(0, users)
        )

    def loss(self, users: Tensor, items: Tensor, negatives: Tensor | None) -> Tensor:
        vectors, penalty = self.lookup(self.rows(users, items, negatives))
        return (self.objective(vectors, users, self.groups(len(users))) + penalty) / len(users)

    @torch.no_grad()
    def start_epoch(self, epoch: int) -> None:
        """Scale a user's negative logits by exp(-W(x)): x is their mean negative less positive cosine, centred."""
        if self.needs_negatives or not self.adaptive or not epoch:
            return
        h, users = F.normalize(self()[: len(self.counts)], dim=1), self.num_users
        positive = ops.gspmm(self.interactions.to(h.device), "copy_lhs", "mean", h)[:users]
        negative = self.counts[users:] @ h[users:] / self.counts[users:].sum()
        gaps = (h[:users] * (negative - positive)).sum(1)
        self.sharpness = sharpness_of(self.adaptive * (gaps - gaps.mean()))

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        h, counts = self()[: len(self.counts)], self.counts[self.num_users :]
        if self.needs_negatives:
            return h[: self.num_users], h[self.num_users :], torch.zeros_like(counts)
        h, logs = F.normalize(h, dim=1), counts.clamp(min=1).log()
        items = h[self.num_users :]
        if self.relations is not None and self.relatives:
            items, logs = self._with_relatives(self.relations.to(h.device), items, logs, counts.clamp(max=1))
        return h[: self.num_users], items, self.popularity * self.temperature * logs

    def _with_relatives(self, g: ops.Graph, items: Tensor, logs: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        rows, known = slice(self.num_users, len(self.counts)), known.unsqueeze(1)
        table = F.pad(torch.cat([items, logs.unsqueeze(1), known], 1), (0, 0, rows.start, g.num_dst - rows.stop))
        means = mean_of_relatives(g, table[:, :-1], table[:, -1:])[rows]
        own = torch.where(means.any(1, keepdim=True), known, 1.0)
        items = F.normalize(items * own + self.relatives * means[:, :-1], dim=1)
        return items, torch.where(known[:, 0] > 0, logs, means[:, -1])

    def id_axes(self) -> dict[str, tuple[str, ...]]:
        return {"embedding": ("user", "item", "other")[: 2 if self.graph is self.interactions else 3]}

    def folding(self) -> Folding | None:
        """A user's h is one hop from their items' e + Âe + ... + Â^(layers - 1) e."""
        if not self.layers:
            return None
        e, users, terms = self.embedding, self.num_users, self.layers + self.include_input
        g, nodes = self.graph.to(e.device), len(self.counts)
        degrees = g.in_degrees().float().unsqueeze(1)
        rows = ops.propagate(g, e, self.layers - 1, half=self.half_rows)
        rows = rows * torch.where(degrees > 0, degrees.rsqrt() * (self.layers / terms), 0.0)
        own, others = e[:users] / terms if self.include_input else None, None
        if self.graph is not self.interactions:
            clicked = ops.gspmm(self.interactions.to(e.device), "copy_lhs", "sum", rows[:nodes])[:users]
            others = ops.gspmm(g, "copy_lhs", "sum", rows)[:users] - clicked, degrees[:users, 0] - self.counts[:users]
        return Folding(rows[users:nodes], 0.5, not self.needs_negatives, own, others)


class _WithRows(torch.autograd.Function):
    """(table, table[rows]). The rows' gradient is added into the table's, and needs no table of zeros of its own."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(rows)
        return table.view_as(table), table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, d_table: Tensor, d_rows: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        return d_table.index_add_(0, rows, d_rows), None


def sharpness_of(gaps: Tensor) -> Tensor:
    return torch.exp(-_lambert_w(gaps))


def _lambert_w(x: Tensor) -> Tensor:
    """The w >= -1 with w e^w = x, by Newton's method. x is raised to just above -1/e, where w ends."""
    x = x.clamp(min=1e-4 - 1 / math.e)
    w = torch.log1p(x)
    for _ in range(10):
        w = w - (w - x * torch.exp(-w)) / (1 + w)
    return w
