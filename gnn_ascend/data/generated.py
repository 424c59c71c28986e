"""Generated data with planted structure: a small set for each task, and power-law sets of any size."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gnn_ascend.data import disk
from gnn_ascend.data.building.logs.event_partitions import Stream
from gnn_ascend.data.building.logs.events import Splitting
from gnn_ascend.data.labels import Labels
from gnn_ascend.data.links import LinkShares
from gnn_ascend.data.nodes import Nodes, tidy_edges
from gnn_ascend.data.source import Data, Request, cacheable
from gnn_ascend.data.splits import stratified
from gnn_ascend.errors import InputError, require_at_least, require_share

MAX_SIZE = 10**9


@cacheable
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
        request.note_unused(["items" if request.task == "classification" else "features"], f"on {request.task}")
        if request.task == "classification":
            return self._nodes(request, random)
        rating = request.task == "rating"
        splitting = Splitting("auto", valid=self.valid, metapaths=["user-item-user", "item-genre-item"])
        genres = Labels.from_numbers(np.arange(self.items)), Labels.from_numbers(_groups(self.items, self.groups))
        # A genre gives an item's group away, so only a model that needs meta-paths gets them.
        relations = {"item-genre": genres} if rating or request.walks else {}
        return splitting.build(request, self._events(request, random), None, relations)

    def files(self, request: Request) -> list[str] | None:
        """It reads none. A small set is not worth keeping."""
        return [] if self.edges > 2**18 else None

    def _events(self, request: Request, random: np.random.Generator) -> Stream:
        rating, partitions, count = request.task == "rating", disk.Partitions(request.scratch), 0
        sizes, timed = (self.users, self.items), "sequences" in (request.uses or ())  # a row's time is its number
        used, groups = [np.zeros(n, bool) for n in sizes], [_groups(n, self.groups) for n in sizes]
        pairs, appeal = self._pairs(random, self.items, 0.5 if rating else 0.9), random.normal(0, 0.3, self.items)
        for users, items in pairs:
            used[0][users], used[1][items], more = True, True, {}
            if rating:
                liking = 2.0 * (groups[0][users] == groups[1][items]) + appeal[items]
                more["rating"] = np.clip(np.round(2 + liking + random.normal(0, 0.3, len(users))), 1, 5)
            if timed:
                more["time"] = np.arange(count * disk.BLOCK, count * disk.BLOCK + len(users), dtype=np.float64)
            partitions.add(count, user=users, item=items, **more)
            count += 1
        names, codes = [Labels.from_numbers(np.flatnonzero(x)) for x in used], [x.cumsum() - 1 for x in used]

        def batches() -> Iterator[disk.Columns]:
            for rows in map(partitions.read, range(count)):
                yield rows | {"user": codes[0][rows["user"]], "item": codes[1][rows["item"]]}

        return Stream(names[0], names[1], batches, rating, timed)

    def _pairs(self, random: np.random.Generator, targets: int, within: float) -> Iterator[tuple[np.ndarray, ...]]:
        """Blocks of edges from users to targets. Ids are shuffled, so they say nothing of degree."""
        streams, names = [], [_names(n) for n in (self.users, targets)]
        for _ in range(3):  # each is one stretch of the generator's numbers, whatever the size of a block
            streams.append(copy.deepcopy(random))
            random.bit_generator.advance(self.edges)  # type: ignore[attr-defined]

        def block(size: int) -> tuple[np.ndarray, ...]:
            draws = [stream.random(size) for stream in streams]
            start, end = ((len(x) * u ** (1 / (1 - self.skew))).astype(np.int32) for x, u in zip(names, draws))  # noqa: B905
            same = np.minimum(end - end % self.groups + start % self.groups, targets - 1)
            return names[0][start], names[1][np.where(draws[2] < within, same, end)]

        return (block(min(disk.BLOCK, self.edges - done)) for done in range(0, self.edges, disk.BLOCK))

    def _nodes(self, request: Request, random: np.random.Generator) -> Nodes:
        pairs, labels = self._pairs(random, self.users, 0.85), _groups(self.users, self.groups)
        edges = tidy_edges(np.concatenate([np.stack(ends, 1) for ends in pairs])[: self.edges // 2], True)
        features = random.standard_normal((self.users, self.features), np.float32)
        features[np.arange(self.users), labels % self.features] += 1.5
        names = [list(map(str, range(size))) for size in (self.users, self.groups)]
        return Nodes(
            names[0], names[1], edges, features, labels, *stratified(labels, 0.5, self.valid, request.random())
        )


def _names(count: int) -> np.ndarray:
    return np.random.default_rng(count).permutation(count).astype(np.int32)


def _groups(count: int, groups: int) -> np.ndarray:
    return np.argsort(_names(count)) % groups
