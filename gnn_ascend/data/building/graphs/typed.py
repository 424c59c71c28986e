"""Join relations between several kinds of node into one graph, whose edges have types."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gnn_ascend.data.building.relations import Relations, numbered, reachable, require_matching, tidy_relations
from gnn_ascend.data.labels import index_of
from gnn_ascend.data.metapaths import relation_types
from gnn_ascend.data.nodes import Nodes, tidy_edges
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

PLAIN = "edges"  # the type of edges that are given none


def with_relations(
    data: Nodes,
    main: str,
    relations: Relations,
    listed: Mapping[str, list[str]],
    features: Mapping[str, Any],
    symmetric: bool,
) -> Nodes:
    """`data` holds the nodes of the kind `main`, and its edges have types.

    Args:
        listed: the ids of the kinds that have a table, which relations must keep to.
        features: of the other kinds that have some.
        symmetric: whether messages pass both ways. Between two kinds, the way back is a type of its own.
    """
    relations = tidy_relations(relations, listed)
    if apart := set(relations) - set(reachable(relations, [main])):
        raise InputError(f"no chain of relations joins {min(apart)} to {main}, the kind to predict")
    require_matching(relations, {})
    numbers, linked = {main: index_of(data.node_ids)} | {kind: index_of(ids) for kind, ids in listed.items()}, {}
    for name, sides in relations.items():
        linked[name] = numbered(name, sides, numbers)
        for kind, ids in listed.items():
            if len(numbers[kind]) > len(ids):
                stranger = list(numbers[kind])[len(ids)]
                raise InputError(
                    f"the relation {name} names the {kind} {stranger!r}, which is not in that kind's table"
                )
    kinds = [main, *sorted(set(numbers) - {main}, key=lambda kind: (kind not in features, kind))]
    starts = dict(zip(kinds, np.cumsum([0, *(len(numbers[kind]) for kind in kinds)]).tolist(), strict=False))
    for kind in kinds:
        table = data.features if kind == main else features.get(kind)
        held = "no features, so each gets a learned vector" if table is None else f"{table.shape[1]:,} features"
        log.info(f"{kind}: {len(numbers[kind]):,} nodes with {held}")

    parts = {}
    for name in sorted(linked):
        first, second = relation_types(name)
        pairs = linked[name] + np.array([starts[first], starts[second]], np.int32)
        parts[name] = tidy_edges(pairs, symmetric and first == second)
        if symmetric and first != second:
            parts[f"{name}, reversed"] = pairs[:, ::-1]
    assert data.edge_types is not None
    if not parts and not len(data.edges):
        raise InputError("every relation is empty, so the graph has no edge; check the relations' files")
    types = np.arange(len(parts), dtype=np.int32).repeat(list(map(len, parts.values()))) + len(data.relations)
    return replace(
        data,
        node_ids=list(numbers[main]),
        labels=np.append(data.labels, np.full(len(numbers[main]) - len(data.labels), -1)),
        edges=np.concatenate([data.edges, *parts.values()]),
        weights=None if data.weights is None else np.append(data.weights, np.ones(len(types))),
        relations=[*data.relations, *parts],
        edge_types=np.append(data.edge_types, types),
        other_ids={kind: list(numbers[kind]) for kind in kinds[1:]},
        other_features={kind: features[kind] for kind in kinds[1:] if kind in features},
    )
