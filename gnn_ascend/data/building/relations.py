"""From tables of related ids to the numbered relations of a `Network`."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping

import numpy as np

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.metapaths import relation_types
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

Relations = dict[str, tuple[Labels, Labels]]


def tidy_relations(relations: Relations, known_ids: Mapping[str, list[str]]) -> Relations:
    """Return the relations with one id in each cell. One that has no pair is left out, with a warning.

    `known_ids` are those of the types that have a table of their own.
    """
    tidy = {}
    for name, sides in relations.items():
        sides = _one_to_a_cell(name, sides, known_ids)
        if len(sides[0].codes):
            tidy[name] = sides
        else:
            log.warning(f"the relation {name} is empty: no row has both of its ids. It is left out")
    return tidy


def _one_to_a_cell(name: str, sides: tuple[Labels, Labels], rated: Mapping[str, list[str]]) -> tuple[Labels, Labels]:
    """A cell such as `Action|Comedy` is two rows, and an empty one is none. Rated ids may hold a bar themselves."""
    columns, count = list(sides), len(sides[0].codes)
    filled = np.ones(count, bool)
    for side, kind in enumerate(relation_types(name)):
        whole = any("|" in node for node in rated.get(kind, ()))
        filled &= sides[side].split(None if whole else "|")[1] > 0
        columns[side], counts = columns[side].split(None if whole else "|")
        columns[1 - side] = columns[1 - side].taken(np.repeat(np.arange(len(counts)), counts))
    if filled.any() and not filled.all():
        log.info(f"relation {name}: {(~filled).sum():,} of {count:,} rows have an empty cell, and are skipped")
    return columns[0], columns[1]


def described(relations: Relations, kind: str) -> set[str]:
    """The ids of that type that some relation names."""
    return {node for _, side in _sides(relations, kind) for node in side.names}


def _sides(relations: Relations, kind: str) -> list[tuple[str, Labels]]:
    return [(name, side) for name, x in relations.items() for k, side in zip(relation_types(name), x) if k == kind]  # noqa: B905


def require_matching(relations: Relations, rated: Mapping[str, list[str]]) -> None:
    """Ids that match nothing are of something else. A type that one relation alone has is its own."""
    for kind in dict.fromkeys(kind for name in relations for kind in relation_types(name)):
        sides = _sides(relations, kind)
        for name, side in sides:
            others = {"the interactions": rated[kind]} if kind in rated else {}
            others = others or {f"the relation {other}": x.names for other, x in sides if other != name}
            ours = (
                {node for other, x in sides if other == name for node in x.names} if kind not in rated else side.names
            )
            if others and set(ours).isdisjoint(itertools.chain(*others.values())):
                where, theirs = next(iter(others.items()))
                raise InputError(
                    f"the relation {name} names no {'rated' if kind in rated else 'known'} {kind}: it has "
                    f"{side.names[0]!r}, and the {kind} ids of {where} are like {theirs[0]!r}. Check its columns"
                )


def reachable(names: Collection[str], starts: Collection[str] = ("user", "item")) -> list[str]:
    """The relations that some chain of others joins to those types."""
    kinds = set(starts)
    for name in list(names) * len(names):
        kinds |= set(relation_types(name)) if kinds & set(relation_types(name)) else set()
    return [name for name in names if kinds & set(relation_types(name))]


def numbered(name: str, sides: tuple[Labels, Labels], numbers: dict[str, dict[str, int]]) -> np.ndarray:
    """A relation's distinct index pairs. `numbers` has each type's ids, and gains those that are new."""
    columns = []
    for kind, side in zip(relation_types(name), sides, strict=True):
        known = numbers.setdefault(kind, {})
        columns.append(np.array([known.setdefault(node, len(known)) for node in side.names], np.int32)[side.codes])
    pairs = distinct_pairs(np.stack(columns, 1))
    log.info(f"relation {name}: {len(columns[0]):,} rows read, {len(columns[0]) - len(pairs):,} merged as repeats")
    return pairs


def link(
    relations: Relations, main: Mapping[str, list[str]], held_out: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, list[str]]]:
    """The relations as index pairs; their `held_out` rows; and each type's ids, which start with the `main` ones."""
    numbers = {kind: {name: index for index, name in enumerate(ids)} for kind, ids in main.items()}
    linked, left_out = dict[str, np.ndarray](), {}
    for name, sides in relations.items():
        if (key := "-".join(relation_types(name))) in linked:
            raise InputError(f"dataset.relations lists {key} twice")
        pairs = numbered(name, sides, numbers)
        if key in ("user-item", "item-user"):
            held = contains(held_out, pairs if key == "user-item" else pairs[:, ::-1])
            pairs, left_out[key] = pairs[~held], pairs[held]
            log.info(f"relation {key}: {held.sum():,} rows filtered as held-out pairs")
        linked[key] = pairs
    return linked, left_out, {kind: list(known) for kind, known in numbers.items()}
