"""Parse and check the names of relations, such as `item-genre`, and of meta-paths, such as `item-genre-item`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence

from gnn_ascend.errors import InputError
from gnn_ascend.log import log

_SEPARATOR = re.compile(r"\s*(?:->|[-,>])\s*")  # between node types: "-", "->", ">" or ","


def relation_types(name: str, verbs: bool = True) -> list[str]:
    """Return the two node types that a relation's name joins: "item-genre" gives ["item", "genre"].

    Args:
        verbs: whether a verb may stand between the types, as in "user-buys-item". Verbs let a graph have several
            relations between the same two types.
    """
    words = _split_name(name)
    most_words = 3 if verbs else 2
    if not 2 <= len(words) <= most_words:
        raise InputError(f"dataset.relations: name a relation by its two types, such as item-genre; got {name!r}")
    return [words[0], words[-1]]


def _split_name(name: str | Sequence[str]) -> list[str]:
    """Return the words of a relation or a meta-path in lower case. The name may already be a list of words."""
    if isinstance(name, str):
        words = _SEPARATOR.split(name.strip())
    else:
        words = [str(word) for word in name]
    return [word.lower() for word in words if word]


def parse_metapaths(texts: Sequence[str | Sequence[str]], relations: Collection[str]) -> list[list[str]]:
    """Parse meta-paths such as "user-item-user" into lists of node types, such as ["user", "item", "user"].

    Args:
        texts: the meta-paths, each as one string or as a list of node types.
        relations: the names of the relations, such as "item-genre", that a meta-path may follow besides "user-item".

    Raises:
        InputError: if a meta-path is listed twice, or is not a round trip from users or items along the relations.
    """
    type_pairs = [["user", "item"], *(relation_types(name, verbs=False) for name in relations)]
    paths = [_split_name(text) for text in texts]
    for path in paths:
        require_round_trip(path, type_pairs)
        if paths.count(path) > 1:
            raise InputError(f"the meta-path {'-'.join(path)} is listed twice")
    return paths


def require_round_trip(path: list[str], type_pairs: list[list[str]]) -> None:
    """Raise InputError unless a meta-path leads from users to users, or from items to items, along relations.

    Args:
        path: the node types that the meta-path visits, in order.
        type_pairs: the two node types of each relation. A relation can be followed in both directions.
    """
    subject = f"the meta-path {'-'.join(path)}"
    listing = "The relations: " + ", ".join("-".join(pair) for pair in type_pairs)
    for node_type in path:
        if not any(node_type in pair for pair in type_pairs):
            raise InputError(f"{subject} needs an unknown relation: none has the type {node_type}. {listing}")
    for start, end in itertools.pairwise(path):
        if [start, end] not in type_pairs and [end, start] not in type_pairs:
            raise InputError(f"{subject} has steps that do not join: no relation links {start} and {end}. {listing}")
    if len(path) < 2 or path[0] != path[-1]:
        raise InputError(f"{subject} does not return to its starting type")
    if path[0] not in ("user", "item"):
        raise InputError(f"{subject} must start at user or item")


def default_metapaths(relations: Collection[str]) -> list[list[str]]:
    """Return the meta-paths to use if the user lists none, each as the list of node types that it visits.

    They are user-item-user, item-user-item, and a round trip from users or items along each of the named `relations`.
    The relation "item-genre" gives ["item", "genre", "item"], and "user-user" gives ["user", "user"].
    """
    paths = []
    for first, second in [["user", "item"], *map(relation_types, relations)]:
        for start, end in ((first, second), (second, first)):
            path = [start, start] if start == end else [start, end, start]
            if start in ("user", "item") and path not in paths:
                paths.append(path)
    return paths


def walkable_metapaths(paths: list[list[str]], relations: Collection[str]) -> list[list[str]]:
    """Return the meta-paths that use only the interactions and the given relations. Warn of each other meta-path.

    Args:
        paths: the meta-paths, each as the node types that it visits, such as ["item", "genre", "item"].
        relations: the names of the relations that have edges, such as "item-genre". Either direction may be used.
    """
    type_pairs = [{"user", "item"}, *(set(relation_types(name)) for name in relations)]
    walkable = []
    for path in paths:
        if all(set(step) in type_pairs for step in itertools.pairwise(path)):
            walkable.append(path)
        else:
            log.warning(f"the meta-path {'-'.join(path)} follows an empty relation, so it is left out")
    return walkable
