"""Clean and check tables of related ids, and turn them into pairs of node indices."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping

import numpy as np

from gnn_ascend.data.labels import Labels
from gnn_ascend.data.metapaths import relation_types
from gnn_ascend.data.pairs import contains, distinct_pairs
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

# The two columns of ids of each relation, by its name. "item-genre" has the items first and the genres second.
Relations = dict[str, tuple[Labels, Labels]]

DISTINCT_SHARE = 0.8  # a relation with more distinct values than this share of its rows joins hardly anything
FEW_ROWS = 20  # a smaller relation is too short to judge


def tidy_relations(relations: Relations, known_ids: Mapping[str, list[str]]) -> Relations:
    """Return the relations with exactly one id in each cell.

    A cell such as `Action|Comedy` becomes two rows, and a row with an empty cell is dropped. A relation that is left
    with no row is dropped too, with a warning.

    Args:
        relations: the two columns of ids of each relation, by its name, such as "item-genre".
        known_ids: the ids of the node types that have a table of their own. If one of a type's ids has a `|` in it,
            that type's cells are not split.
    """
    tidy = {}
    for name, columns in relations.items():
        columns = _split_cells(name, columns, known_ids)
        if len(columns[0].codes):
            tidy[name] = columns
        else:
            log.warning(f"the relation {name} is empty: no row has both of its ids. It is left out")
    return tidy


def _split_cells(
    name: str, columns: tuple[Labels, Labels], known_ids: Mapping[str, list[str]]
) -> tuple[Labels, Labels]:
    """Return one relation's columns with a row for each combination of the ids in a row's two cells."""
    num_rows = len(columns[0].codes)
    has_both_ids = np.ones(num_rows, bool)
    expanded = list(columns)
    for side, node_type in enumerate(relation_types(name)):
        ids_hold_bars = any("|" in node for node in known_ids.get(node_type, ()))
        separator = None if ids_hold_bars else "|"
        has_both_ids &= columns[side].split(separator)[1] > 0  # counts the ids in each cell
        expanded[side], ids_per_row = expanded[side].split(separator)
        other_side = 1 - side
        expanded[other_side] = expanded[other_side].select_rows(np.repeat(np.arange(len(ids_per_row)), ids_per_row))
    if has_both_ids.any() and not has_both_ids.all():
        num_skipped = (~has_both_ids).sum()
        log.info(f"relation {name}: {num_skipped:,} of {num_rows:,} rows have an empty cell, and are skipped")
    return expanded[0], expanded[1]


def node_types_of(relation_names: Collection[str]) -> list[str]:
    """Return the distinct node types in relation names such as "paper-author", in order of first mention."""
    return list(dict.fromkeys(node_type for name in relation_names for node_type in relation_types(name)))


def ids_in_relations(relations: Relations, node_type: str) -> set[str]:
    """Return every id of a node type that occurs in any of the relations."""
    return {node for _, column in _columns_of_type(relations, node_type) for node in column.names}


def _columns_of_type(relations: Relations, node_type: str) -> list[tuple[str, Labels]]:
    """Return each column that holds ids of a node type, with the name of its relation."""
    matches = []
    for name, columns in relations.items():
        for column_type, column in zip(relation_types(name), columns, strict=True):
            if column_type == node_type:
                matches.append((name, column))
    return matches


def require_matching_ids(relations: Relations, interaction_ids: Mapping[str, list[str]]) -> None:
    """Raise InputError if a relation shares none of its ids of some node type with the rest of the data.

    That usually means that a wrong column was read. Users and items are compared with the interactions, and other
    node types with the other relations. A node type that only one relation has is not checked.

    Args:
        relations: the two columns of ids of each relation, by its name, such as "item-genre".
        interaction_ids: the "user" and "item" ids of the interactions. Empty for a graph without interactions.
    """
    for node_type in node_types_of(relations):
        columns = _columns_of_type(relations, node_type)
        for name, column in columns:
            if node_type in interaction_ids:
                adjective = "rated"
                ids = set(column.names)
                ids_elsewhere = {"the interactions": interaction_ids[node_type]}
            else:
                adjective = "known"
                ids = ids_in_relations({name: relations[name]}, node_type)
                ids_elsewhere = {
                    f"the relation {other_name}": other.names for other_name, other in columns if other_name != name
                }
            if ids_elsewhere and ids.isdisjoint(itertools.chain(*ids_elsewhere.values())):
                where, expected_ids = next(iter(ids_elsewhere.items()))
                raise InputError(
                    f"the relation {name} names no {adjective} {node_type}: it has {column.names[0]!r}, "
                    f"and the {node_type} ids of {where} are like {expected_ids[0]!r}. Check its columns"
                )


def warn_of_distinct_values(relations: Relations) -> None:
    """Warn of each relation whose values, such as titles or prices, are nearly all distinct and so join nothing.

    Users and items are no such values, and neither is a node type that another relation leads on from.
    """
    for node_type in node_types_of(relations):
        (name, column), *others = _columns_of_type(relations, node_type)
        num_rows = len(column.codes)
        if others or node_type in ("user", "item") or num_rows < FEW_ROWS:
            continue
        if len(column.names) > DISTINCT_SHARE * num_rows:
            log.warning(
                f"the relation {name} has {len(column.names):,} distinct values in {num_rows:,} rows. They train as "
                "ids, which does harm. For items' titles, prices and the like, use dataset.item_table instead"
            )


def reachable_relations(names: Collection[str], start_types: Collection[str] = ("user", "item")) -> list[str]:
    """Return the names of the relations that touch one of `start_types`, directly or through other relations.

    Args:
        names: the relations, each named by the two node types that it joins, such as "item-genre".
        start_types: the node types to start from. From "item", both "item-city" and "city-country" are reached.
    """
    types_by_name = {name: set(relation_types(name)) for name in names}
    reached = set(start_types)
    for _ in names:  # no chain has more steps than there are relations
        for node_types in types_by_name.values():
            if reached & node_types:
                reached |= node_types
    return [name for name in names if reached & types_by_name[name]]


def number_relation(name: str, columns: tuple[Labels, Labels], indices: dict[str, dict[str, int]]) -> np.ndarray:
    """Turn a relation's two columns of ids into sorted, distinct (n, 2) pairs of node indices.

    Args:
        name: the relation's name, such as "item-genre", which gives the node types of its columns.
        indices: for each node type, the index of each id. New types and ids are added to it, with the next indices.
    """
    ends = []
    for node_type, column in zip(relation_types(name), columns, strict=True):
        index_by_id = indices.setdefault(node_type, {})
        index_by_code = np.array([index_by_id.setdefault(node, len(index_by_id)) for node in column.names], np.int32)
        ends.append(index_by_code[column.codes])
    pairs = distinct_pairs(np.stack(ends, 1))
    num_rows = len(ends[0])
    log.info(f"relation {name}: {num_rows:,} rows read, {num_rows - len(pairs):,} merged as repeats")
    return pairs


def number_relations(
    relations: Relations, interaction_ids: Mapping[str, list[str]], held_out: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, list[str]]]:
    """Turn relations between ids into pairs of node indices, leaving out the validation and test pairs.

    Args:
        relations: the two columns of ids of each relation, by its name, such as "item-genre".
        interaction_ids: the "user" and "item" ids that already have indices.
        held_out: sorted (n, 2) validation and test pairs, which a relation between users and items must not reveal.

    Returns:
        The (n, 2) pairs of each relation; the pairs that were removed from each relation between users and items;
        and the ids of each node type by index, which start with `interaction_ids`.
    """
    indices = {}
    for node_type, ids in interaction_ids.items():
        indices[node_type] = {node: index for index, node in enumerate(ids)}
    kept: dict[str, np.ndarray] = {}
    removed = {}
    for name, columns in relations.items():
        standard_name = "-".join(relation_types(name))
        if standard_name in kept:
            raise InputError(f"dataset.relations lists {standard_name} twice")
        pairs = number_relation(name, columns, indices)
        if standard_name in ("user-item", "item-user"):
            is_held_out = contains(held_out, pairs if standard_name == "user-item" else pairs[:, ::-1])
            removed[standard_name] = pairs[is_held_out]
            pairs = pairs[~is_held_out]
            log.info(f"relation {standard_name}: {is_held_out.sum():,} rows filtered as held-out pairs")
        kept[standard_name] = pairs
    return kept, removed, {node_type: list(index_by_id) for node_type, index_by_id in indices.items()}
