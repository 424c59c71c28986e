"""A rank's rows of a LightGCN. It stands in for the methods that would need the whole graph or the whole table."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import Folding, Ranker
from gnn_ascend.models.lightgcn import LightGCN, sharpness_of
from ops_ascend.runtime.transfer import upload
from trainer.parallel.row_graph import RowGraph, Sides
from trainer.parallel.rows import RowShards


class LightGCNRows(Ranker):
    """Every method is an exchange, so all ranks must call it."""

    def __init__(self, recipe: LightGCN, shards: RowShards, graph: RowGraph) -> None:
        """`recipe` has the settings, on a graph of one edge."""
        super().__init__()
        vars(self)["recipe"] = recipe  # not a submodule
        self.recipe: LightGCN
        self.shards, self.graph, self.world = shards, graph, shards.world
        shape, device = (len(shards.users) + shards.padded, recipe.embedding.shape[1]), shards.world.device
        self.embedding = nn.Parameter(torch.zeros(shape, device=device))
        self.counts = upload(torch.from_numpy(graph.item_counts).float(), device)
        self.sharpness = torch.ones(len(shards.users), device=device)
        self.edges_per_step = 2 * recipe.layers * int(graph.item_counts.sum())

    def idle(self) -> dict[str, str]:
        return self.recipe.idle()

    def propagated(self, x: Sides, out: Sides | None = None) -> Sides:
        return self.graph.propagate(x, self.recipe.layers, self.recipe.include_input, self.recipe.half_rows, out)

    def vectors(self, unit: bool = False) -> Sides:
        """h of this rank's users, and of all ranks' items with their padding."""
        users, items = self.propagated(self.shards.sides(self.embedding.detach()))
        if unit:
            users, items = (F.normalize(x, dim=1, out=x) for x in (users, items))
        return users, self.world.start_gathering(items)()

    def start_epoch(self, epoch: int) -> None:
        if self.recipe.needs_negatives or not self.recipe.adaptive or not epoch:
            return
        users, items = self.vectors(unit=True)
        positive = ops.gspmm(self.graph.to_users, "copy_lhs", "mean", items)
        gaps = positive.neg_().add_(self.counts @ items / self.counts.sum()).mul_(users).sum(1)
        mean = self.world.sum(gaps.sum(0, keepdim=True)) / self.shards.num_users
        self.sharpness = sharpness_of(self.recipe.adaptive * (gaps - mean))

    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Of this rank's users, and all items."""
        recipe, count = self.recipe, self.shards.num_items
        users, items = self.vectors(unit=not recipe.needs_negatives)
        weight = 0.0 if recipe.needs_negatives else recipe.popularity * recipe.temperature
        return users, items[:count], weight * self.counts[:count].clamp(min=1).log()

    def folding(self) -> Folding | None:
        """Of this rank's items and users."""
        recipe, e = self.recipe, self.shards.sides(self.embedding.detach())
        if not recipe.layers:
            return None
        terms, graph = recipe.layers + recipe.include_input, self.graph
        items = graph.propagate(e, recipe.layers - 1, True, recipe.half_rows)[1]
        items.mul_(graph.scales[1] * graph.degrees[1].clamp(max=1) * (recipe.layers / terms))
        return Folding(items, 0.5, not recipe.needs_negatives, e[0] / terms if recipe.include_input else None)
