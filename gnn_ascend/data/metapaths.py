"""The names of relations and meta-paths."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence

from gnn_ascend.errors import InputError
from gnn_ascend.log import log


def relation_types(name: str, verbs: bool = True) -> list[str]:
    """A graph may have several relations between two types, so a verb may stand between them: user-buys-item."""
    types = _types(name)
    if not 2 <= len(types) <= 2 + verbs:
        raise InputError(f"dataset.relations: name a relation by its two types, such as item-genre; got {name!r}")
    return [types[0], types[-1]]


def _types(text: str | Sequence[str]) -> list[str]:
    parts = re.split(r"\s*(?:->|[-,>])\s*", text.strip()) if isinstance(text, str) else map(str, text)
    return [part.lower() for part in parts if part]


def parse_metapaths(texts: Sequence[str | Sequence[str]], relations: Collection[str]) -> list[list[str]]:
    """Meta-paths such as "user-item-user", as lists of types that the relations join."""
    joined = [["user", "item"], *(relation_types(name, verbs=False) for name in relations)]
    paths = [_types(text) for text in texts]
    for path in paths:
        require_closed(path, joined)
        if paths.count(path) > 1:
            raise InputError(f"the meta-path {'-'.join(path)} is listed twice")
    return paths


def require_closed(path: list[str], joined: list[list[str]]) -> None:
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


def default_metapaths(relations: Collection[str]) -> list[list[str]]:
    """There and back along the interactions, and along each relation that touches users or items."""
    pairs = [["user", "item"], *map(relation_types, relations)]
    steps = dict.fromkeys((a, b) for pair in pairs for a, b in (pair, pair[::-1]) if a in ("user", "item"))
    return [[a, a] if a == b else [a, b, a] for a, b in steps]


def walkable(paths: list[list[str]], relations: Collection[str]) -> list[list[str]]:
    """Return the meta-paths whose every step has one of the relations, with a warning for each of the others."""
    joined = [{"user", "item"}, *(set(relation_types(name)) for name in relations)]
    kept = []
    for path in paths:
        if all(set(step) in joined for step in itertools.pairwise(path)):
            kept.append(path)
        else:
            log.warning(f"the meta-path {'-'.join(path)} follows an empty relation, so it is left out")
    return kept
