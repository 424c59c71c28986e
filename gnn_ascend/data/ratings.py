"""Ratings in a network of typed nodes: the data of a rating task."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from gnn_ascend.data.interactions import Interactions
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
    known = ", ".join("-".join(pair) for pair in joined)
    paths = [_types(text) for text in texts]
    for path in paths:
        name = f"the meta-path {'-'.join(path)}"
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
        if paths.count(path) > 1:
            raise InputError(f"{name} is listed twice")
    return paths
