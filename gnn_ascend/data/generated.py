"""Generated data with planted structure: a small set for each task, and power-law sets of any size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gnn_ascend.data.events import Events, Splitting
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.links import LinkShares
from gnn_ascend.data.nodes import Nodes, tidy_edges
from gnn_ascend.data.source import Data, Request
from gnn_ascend.data.splits import stratified
from gnn_ascend.errors import InputError, no_effect, require_at_least, require_share

MAX_SIZE = 10**9
USUAL = {"items": (80, 41000), "features": (16, 100)}  # of `toy` and `power_law`


@dataclass
class Generated(LinkShares):
    """Every node belongs to a group, and most edges stay within one. The split follows the seed; the data does not.

    For classification, `users` is the number of nodes and the groups are the classes.
    """

    users: int = 100
    items: int = 80
    edges: int = 1300
    groups: int = 4
    features: int = 16
    skew: float = 0.3  # a node of rank r is drawn in proportion to r^-skew
    valid: float = 0.1

    def load(self, request: Request) -> Data:
        require_at_least(2, {"dataset.groups": self.groups, "dataset.features": self.features})
        require_at_least(self.groups, {f"dataset.{name}": getattr(self, name) for name in ("users", "items", "edges")})
        require_share({"dataset.skew": self.skew, "dataset.valid": self.valid})
        if max(self.users * self.features, self.items, self.edges) > MAX_SIZE:
            raise InputError(f"a generated set may have at most {MAX_SIZE:,} edges, items or feature values")
        random = np.random.default_rng(0)
        idle = "items" if request.task == "classification" else "features"
        no_effect([f"dataset.{idle}"] * (getattr(self, idle) not in USUAL[idle]), f"on {request.task}")
        if request.task == "classification":
            return self._nodes(request, random)
        rating = request.task == "rating"
        users, items, (user_groups, item_groups) = self._pairs(random, self.items, 0.5 if rating else 0.9)
        liking = 2.0 * (user_groups[users] == item_groups[items]) + random.normal(0, 0.3, self.items)[items]
        ratings = np.clip(np.round(2 + liking + random.normal(0, 0.3, self.edges)), 1, 5)
        genres = Labels.from_numbers(np.arange(self.items)), Labels.from_numbers(item_groups)
        events = Events(Labels.from_numbers(users), Labels.from_numbers(items), ratings)
        splitting = Splitting(valid=self.valid, metapaths=["user-item-user", "item-genre-item"])
        # A genre gives an item's group away, so only a model that needs meta-paths gets them.
        return splitting.build(request, events, None, {"item-genre": genres} if rating or request.walks else {})

    def _pairs(self, random: np.random.Generator, targets: int, within: float) -> tuple[np.ndarray, np.ndarray, list]:
        """Edges from users to targets, and each side's groups. Ids are shuffled, so they say nothing of degree."""
        start, end = (
            (n * random.random(self.edges) ** (1 / (1 - self.skew))).astype(np.int32) for n in (self.users, targets)
        )
        same = np.minimum(end - end % self.groups + start % self.groups, targets - 1)
        end = np.where(random.random(self.edges) < within, same, end)
        names = [np.random.default_rng(n).permutation(n).astype(np.int32) for n in (self.users, targets)]
        return names[0][start], names[1][end], [np.argsort(order) % self.groups for order in names]

    def _nodes(self, request: Request, random: np.random.Generator) -> Nodes:
        src, dst, (labels, _) = self._pairs(random, self.users, 0.85)
        edges = tidy_edges(np.stack([src, dst], 1)[: self.edges // 2], True)
        features = random.standard_normal((self.users, self.features), np.float32)
        features[np.arange(self.users), labels % self.features] += 1.5
        names = [list(map(str, range(size))) for size in (self.users, self.groups)]
        return Nodes(
            names[0], names[1], edges, features, labels, *stratified(labels, 0.5, self.valid, request.random())
        )
