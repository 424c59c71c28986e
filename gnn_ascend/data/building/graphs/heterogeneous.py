"""Join the relations between several node types into one graph with typed edges."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gnn_ascend.data.building.graphs.edges import edge_types_of
from gnn_ascend.data.building.relations import (
    Relations,
    number_relation,
    reachable_relations,
    require_matching_ids,
    tidy_relations,
)
from gnn_ascend.data.metapaths import relation_types
from gnn_ascend.data.nodes import Nodes, tidy_edges
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

DEFAULT_EDGE_TYPE = "edges"  # the type of the edges of `dataset.edges`, beside relations, if no column gives them one


def add_relations(
    data: Nodes,
    main_type: str,
    relations: Relations,
    ids_by_type: Mapping[str, list[str]],
    features_by_type: Mapping[str, Any],
    symmetric: bool,
) -> Nodes:
    """Return a heterogeneous graph: `data` with the nodes that the relations name, and an edge type for each relation.

    Args:
        data: the graph of the node type to predict. Its edges must have types.
        main_type: the name of that node type.
        relations: the two columns of ids of each relation, by its name, such as "paper-author".
        ids_by_type: the ids of the node types that have a table. A relation may name no other id of those types.
        features_by_type: the (nodes, width) features of the other node types that have some.
        symmetric: whether messages pass both ways. Between two node types, the way back is an edge type of its own.
    """
    relations = tidy_relations(relations, ids_by_type)
    disconnected = set(relations) - set(reachable_relations(relations, [main_type]))
    if disconnected:
        raise InputError(f"no chain of relations joins {min(disconnected)} to {main_type}, the kind to predict")
    require_matching_ids(relations, {})

    indices = {
        node_type: {node_id: index for index, node_id in enumerate(ids)}
        for node_type, ids in ({main_type: data.node_ids} | dict(ids_by_type)).items()
    }
    pairs_by_relation = {}
    for name, columns in relations.items():
        pairs_by_relation[name] = number_relation(name, columns, indices)
        _require_no_new_ids(name, indices, ids_by_type)

    # `Nodes` needs the types with features first.
    other_types = sorted(set(indices) - {main_type}, key=lambda name: (name not in features_by_type, name))
    offsets = {}
    num_nodes = 0
    for node_type in [main_type, *other_types]:
        offsets[node_type] = num_nodes
        num_nodes += len(indices[node_type])
        features = data.features if node_type == main_type else features_by_type.get(node_type)
        _log_node_type(node_type, len(indices[node_type]), features)

    edges_by_type = _edges_by_type(pairs_by_relation, offsets, symmetric)
    assert data.edge_types is not None
    if not edges_by_type and not len(data.edges):
        raise InputError("every relation is empty, so the graph has no edge; check the relations' files")
    new_edge_types = edge_types_of(list(edges_by_type.values())) + len(data.relations)
    weights = None
    if data.weights is not None:
        weights = np.append(data.weights, np.ones(len(new_edge_types)))  # 1 is the mean of the others

    num_new_main_nodes = len(indices[main_type]) - len(data.labels)  # only where that type has no table
    return replace(
        data,
        node_ids=list(indices[main_type]),
        labels=np.append(data.labels, np.full(num_new_main_nodes, -1)),
        edges=np.concatenate([data.edges, *edges_by_type.values()]),
        weights=weights,
        relations=[*data.relations, *edges_by_type],
        edge_types=np.append(data.edge_types, new_edge_types),
        other_ids={node_type: list(indices[node_type]) for node_type in other_types},
        other_features={name: features_by_type[name] for name in other_types if name in features_by_type},
    )


def _require_no_new_ids(
    relation: str, indices: Mapping[str, dict[str, int]], ids_by_type: Mapping[str, list[str]]
) -> None:
    """Raise InputError if numbering a relation has added an id to a node type whose table lists all of its nodes."""
    for node_type, ids in ids_by_type.items():
        if len(indices[node_type]) > len(ids):
            new_id = list(indices[node_type])[len(ids)]
            raise InputError(
                f"the relation {relation} names the {node_type} {new_id!r}, which is not in that kind's table"
            )


def _log_node_type(node_type: str, num_nodes: int, features: Any) -> None:
    if features is None:
        log.info(f"{node_type}: {num_nodes:,} nodes with no features, so each gets a learned vector")
    else:
        log.info(f"{node_type}: {num_nodes:,} nodes with {features.shape[1]:,} features")


def _edges_by_type(
    pairs_by_relation: Mapping[str, np.ndarray], offsets: Mapping[str, int], symmetric: bool
) -> dict[str, np.ndarray]:
    """Return the (n, 2) edges of each edge type, in a graph where each node type's indices start at its offset."""
    edges_by_type = {}
    for name in sorted(pairs_by_relation):
        source_type, destination_type = relation_types(name)
        edges = pairs_by_relation[name] + np.array([offsets[source_type], offsets[destination_type]], np.int32)
        is_within_one_type = source_type == destination_type
        edges_by_type[name] = tidy_edges(edges, symmetric and is_within_one_type)
        if symmetric and not is_within_one_type:
            edges_by_type[f"{name}, reversed"] = edges[:, ::-1]
    return edges_by_type
