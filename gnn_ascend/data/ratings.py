"""Ratings in a network of typed nodes: the data of a rating task."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.interactions import SPLITS, Interactions
from gnn_ascend.data.promises import pairs_below
from gnn_ascend.errors import InputError


@dataclass
class Ratings(Interactions):
    """Interactions with a value for each pair, and relations between node types.

    A relation is named "a-b" and holds (a, b) index pairs. The types "user" and "item" are the rated ones;
    indices past theirs are nodes that only relations mention.
    """

    values: dict[str, np.ndarray] = field(default_factory=dict)  # for "train", "valid" and "test"
    relations: dict[str, np.ndarray] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)  # of each type
    metapaths: list[list[str]] = field(default_factory=list)

    def checked(self) -> Self:
        """Values follow their pairs, and of repeats the last counts. Relations and meta-paths are checked too."""
        data = super().checked()
        data.sizes = {"user": data.num_users, "item": data.num_items} | {k: int(n) for k, n in self.sizes.items()}
        if data.sizes["user"] < data.num_users or data.sizes["item"] < data.num_items:
            raise InputError(f"the dataset's sizes {data.sizes} must count all of its user_ids and item_ids")
        data.relations = {}
        for name, pairs in self.relations.items():
            if len(types := name.split("-")) != 2 or not set(types) <= set(data.sizes):
                raise InputError(f"the dataset's relation {name} must join two of the types in its sizes, as in a-b")
            data.relations[name] = pairs_below(f"relation {name}", pairs, [data.sizes[kind] for kind in types])
        data.metapaths = [list(path) for path in self.metapaths]
        for path in data.metapaths:
            _require_closed(path, [name.split("-") for name in ("user-item", *data.relations)])
        return data

    def whole(self) -> Self:
        values = np.concatenate([self.values[name] for name in SPLITS])
        data = copy.copy(self)
        data.values = {"train": values}
        return super(Ratings, data).whole()

    def _take(self, split: str, pairs: np.ndarray, rows: np.ndarray | slice) -> None:
        values = np.asarray(self.values.get(split, ()), np.float32)
        if values.shape != (len(pairs),) or not np.isfinite(values).all():
            raise InputError(
                f"the dataset's values[{split!r}] must hold a finite number for each of {len(pairs):,} pairs"
            )
        super()._take(split, pairs, rows)
        self.values = {**self.values, split: values[rows]}

    def edges(self, start: str, end: str) -> np.ndarray:
        """The (start, end) pairs of one step of a meta-path. Held-out ratings are never among them."""
        named = [("user-item", self.train), *self.relations.items()]
        forward = [pairs for name, pairs in named if name == f"{start}-{end}"]
        return np.concatenate(forward + [pairs[:, ::-1] for name, pairs in named if name == f"{end}-{start}"])


def relation_types(name: str) -> list[str]:
    types = _types(name)
    if len(types) != 2:
        raise InputError(f"dataset.relations: name a relation by its two types, such as item-genre; got {name!r}")
    return types


def _types(text: str | Sequence[str]) -> list[str]:
    parts = re.split(r"\s*(?:->|[-,>])\s*", text.strip()) if isinstance(text, str) else map(str, text)
    return [part.lower() for part in parts if part]


def parse_metapaths(texts: Sequence[str | Sequence[str]], relations: Collection[str]) -> list[list[str]]:
    """Meta-paths such as "user-item-user", as lists of types that the relations join."""
    joined = [["user", "item"], *map(relation_types, relations)]
    paths = [_types(text) for text in texts]
    for path in paths:
        _require_closed(path, joined)
        if paths.count(path) > 1:
            raise InputError(f"the meta-path {'-'.join(path)} is listed twice")
    return paths


def _require_closed(path: list[str], joined: list[list[str]]) -> None:
    """It must lead from users to users, or from items to items, along the relations."""
    name, known = f"the meta-path {'-'.join(path)}", ", ".join("-".join(pair) for pair in joined)
    for kind in path:
        if not any(kind in pair for pair in joined):
            raise InputError(f"{name} needs an unknown relation: none has the type {kind}. The relations: {known}")
    for a, b in itertools.pairwise(path):
        if [a, b] not in joined and [b, a] not in joined:
            raise InputError(
                f"{name} has steps that do not join: no relation links {a} and {b}. The relations: {known}"
            )
    if len(path) < 2 or path[0] != path[-1]:
        raise InputError(f"{name} does not return to its starting type")
    if path[0] not in ("user", "item"):
        raise InputError(f"{name} must start at user or item")
