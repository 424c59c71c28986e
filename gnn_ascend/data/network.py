"""Interactions in a network of typed nodes, such as genres, cities and friends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.checks import distinct_names, pairs_below
from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.metapaths import require_closed
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.errors import InputError


@dataclass
class Network(Interactions):
    """A relation is named "a-b" and holds (a, b) index pairs.

    Nodes of the types "user" and "item" with an index past `user_ids` and `item_ids` only pass messages, as others do.
    """

    relations: dict[str, np.ndarray] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # of each type
    metapaths: list[list[str]] = field(default_factory=list)
    # Type -> the ids of those others, by which a warm start finds them. Without them it goes by their indices.
    other_ids: dict[str, list[str]] = field(default_factory=dict, kw_only=True)
    # A relation between users and items -> its rows that are held-out pairs, and so are left out of it.
    held_relations: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    def checked(self) -> Self:
        """Relations and meta-paths are checked too."""
        data = super().checked()
        data.sizes = {"user": data.num_users, "item": data.num_items} | {k: int(n) for k, n in self.sizes.items()}
        if data.sizes["user"] < data.num_users or data.sizes["item"] < data.num_items:
            raise InputError(f"the dataset's sizes {data.sizes} must count all of its user_ids and item_ids")
        data.relations = {}
        for name, pairs in self.relations.items():
            if len(types := name.split("-")) != 2 or not set(types) <= set(data.sizes):
                raise InputError(f"the dataset's relation {name} must join two of the types in its sizes, as in a-b")
            data.relations[name] = pairs_below(f"relation {name}", pairs, [data.sizes[kind] for kind in types])
        data.other_ids = {kind: distinct_names("other_ids", ids) for kind, ids in self.other_ids.items()}
        for kind, ids in data.other_ids.items():
            if len(ids) != len(data._others().get(kind, ())):
                raise InputError(f"the dataset's other_ids must have an id for each {kind} that only relations name")
        data.metapaths = [list(path) for path in self.metapaths]
        for path in data.metapaths:
            require_closed(path, [name.split("-") for name in ("user-item", *data.relations)])
        return data

    def _merged(self, splits: Sequence[str], scratch: Path | None) -> Self:
        data = super()._merged(splits, scratch)
        data.relations, data.held_relations = dict(self.relations), {}
        for name, pairs in self.held_relations.items():
            held = contains(data.test, pairs if name == "user-item" else pairs[:, ::-1])
            data.relations[name] = distinct_pairs(self.relations[name], pairs[~held])
            data.held_relations[name] = pairs[held]
        return data

    def whole(self, scratch: Path | None = None) -> Self:
        data = super().whole(scratch)
        for kind, later in (("user", self.later_user_ids), ("item", self.later_item_ids)):
            data.sizes = data.sizes | {kind: data.sizes[kind] + len(later)}
        return data

    def edges(self, start: str, end: str) -> np.ndarray:
        """The (start, end) pairs of one step of a meta-path. Held-out pairs are never among them."""
        named = [("user-item", self.train), *self.relations.items()]
        forward = [pairs for name, pairs in named if name == f"{start}-{end}"]
        return np.concatenate(forward + [pairs[:, ::-1] for name, pairs in named if name == f"{end}-{start}"])

    def _others(self) -> dict[str, range]:
        firsts = {"user": self.num_users, "item": self.num_items}
        return {kind: range(firsts.get(kind, 0), size) for kind, size in self.sizes.items()}

    def others(self) -> list[str]:
        """A name for each node that is not in `user_ids` or `item_ids`."""
        return [f"{kind}-{name}" for kind, rows in self._others().items() for name in self.other_ids.get(kind, rows)]

    def joined(self) -> np.ndarray:
        """All relations as distinct pairs of nodes, the lower first. Nodes are the users, the items, then `others`."""
        numbers, start = {}, self.num_users + self.num_items
        for kind, rows in self._others().items():
            main = np.arange(rows.start) + self.num_users * (kind == "item")
            numbers[kind], start = np.concatenate([main, start + np.arange(len(rows))]), start + len(rows)
        parts = [
            np.sort(np.stack([numbers[kind][side] for kind, side in zip(name.split("-"), pairs.T, strict=True)], 1))
            for name, pairs in self.relations.items()
        ]
        pairs = distinct_pairs(self.train[:0], *parts)
        return pairs[pairs[:, 0] != pairs[:, 1]]
