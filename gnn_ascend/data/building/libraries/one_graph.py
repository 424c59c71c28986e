"""Turn a PyG or DGL graph into the tables of `dataset=graph`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from gnn_ascend.data.building.graphs.node_table import TEST, TRAIN, VALID
from gnn_ascend.data.building.libraries.graphs import (
    FEATURE_NAMES,
    Converted,
    EdgeSet,
    EdgeType,
    LibraryGraph,
    is_graph_sequence,
    read_library_graph,
    to_array,
)
from gnn_ascend.data.building.libraries.labels import (
    find_labels,
    label_column,
    split_column,
    split_from_indices,
    split_from_masks,
    splits_by_name,
    warn_of_unused_split,
)
from gnn_ascend.data.pairs import distinct_pairs
from gnn_ascend.errors import InputError
from gnn_ascend.log import log


def graph_as_tables(
    value: Any, label: int | str | None, node_type: str | None, split: Any, links: bool, symmetric: bool
) -> Converted:
    """Convert one PyG or DGL graph to the tables of `dataset=graph`. Its nodes' ids are their indices.

    Args:
        value: the graph, a pair of it and its labels, or a dataset that has only that.
        label: the attribute that holds the labels, or a column of the usual attribute. None takes the usual one.
        node_type: in a heterogeneous graph, the type to predict. None takes the only type that has labels.
        split: the indices of the nodes in each split, or with `links` OGB's split of the edges. None reads masks.
        links: whether the run predicts links.
        symmetric: whether the source will add the reverse of each edge.
    """
    where = "tables['graph']"
    if is_graph_sequence(value):
        if len(value) > 1:
            raise InputError(f"{where} has {len(value):,} graphs; give them as tables['graphs'], with dataset=graphs")
        if split is None and not links:
            warn_of_unused_split(value)
        value = value[0]
    graph = read_library_graph(value, where)
    main_type = _type_to_predict(graph, label, node_type)
    count, attributes = graph.nodes[main_type]

    converted = Converted()
    columns = {"node": pa.array(np.arange(count))}
    labels = graph.labels.get(main_type) if isinstance(graph.labels, Mapping) else graph.labels
    if labels is None:
        labels = find_labels(attributes, label)
    if labels is not None:
        labels = to_array(labels)
        if labels.shape[:1] != (count,):
            raise InputError(f"{where} has labels of the shape {labels.shape} for {count:,} nodes")
        columns["label"], converted.target = label_column(labels.reshape(count, -1), label, where)
    if split is None or links:
        columns |= split_from_masks(attributes, count, where)
    else:
        columns |= split_from_indices(split, count, main_type)
    converted.tables = {"nodes": pa.table(columns)} | _features("features", attributes)

    if graph.is_homogeneous:
        (edges,) = graph.edges.values()
        converted.tables |= _edge_tables(edges, split if links else None)
    elif links and split is not None:
        raise InputError("tables['split'] cannot split the links of a heterogeneous graph")
    else:
        converted.node_type = _plain_name(main_type)
        converted.tables |= _other_type_tables(graph, main_type, symmetric)
    return converted


def _plain_name(name: str) -> str:
    """Return the name of a node type or of a relation's verb as the keys under `dataset` spell it."""
    return re.sub(r"\W", "_", name).lower()


def _type_to_predict(graph: LibraryGraph, label: int | str | None, node_type: str | None) -> str:
    candidates = list(graph.nodes)
    if node_type is not None and not graph.is_homogeneous:
        candidates = [name for name in candidates if _plain_name(name) == _plain_name(node_type)]
    elif isinstance(graph.labels, Mapping):
        candidates = [name for name in candidates if name in graph.labels]
    elif len(candidates) > 1:
        candidates = [name for name in candidates if find_labels(graph.nodes[name].attributes, label) is not None]
    if len(candidates) != 1:
        raise InputError(f"set dataset.node_type to the kind of node to predict, one of {', '.join(graph.nodes)}")
    return candidates[0]


def _features(key: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return {key: the (nodes, width) features}, or an empty dict if no attribute has a usual name for features."""
    for name in FEATURE_NAMES:
        if name in attributes:
            features = to_array(attributes[name])
            return {key: features if features.ndim == 2 else features.reshape(len(features), -1)}
    return {}


def _edge_tables(edges: EdgeSet, split: Any) -> dict[str, pa.Table]:
    """Return the table "edges", with a column for each attribute of one number, and with a `split` its "negatives"."""
    columns = {"src": edges.pairs[:, 0], "dst": edges.pairs[:, 1]}
    for name, attribute in edges.attributes.items():
        values = to_array(attribute)
        if values.shape in ((len(edges.pairs),), (len(edges.pairs), 1)):
            columns.setdefault(name, values.ravel())
        else:
            log.info(f"The edges' {name} is not used")
    if split is None:
        return {"edges": pa.table(columns)}

    parts = splits_by_name(split)
    edge_tables = [pa.table(columns | {"split": split_column(np.full(len(edges.pairs), TRAIN))})]
    negative_tables = []
    for code in sorted(set(parts) & {VALID, TEST}):
        links, negatives = _links_and_negatives(parts[code])
        # A held-out link passes no messages, so a usual value can stand for its weight or type.
        padding = {name: np.sort(values)[[len(values) // 2]].repeat(len(links)) for name, values in columns.items()}
        edge_tables.append(pa.table(padding | _pair_columns(links, code)))
        if len(negatives):
            negative_tables.append(pa.table(_pair_columns(negatives, code)))
    tables = {"edges": pa.concat_tables(edge_tables, promote_options="permissive")}
    if negative_tables:
        tables["negatives"] = pa.concat_tables(negative_tables)
    return tables


def _pair_columns(pairs: np.ndarray, split: int) -> dict[str, Any]:
    return {"src": pairs[:, 0], "dst": pairs[:, 1], "split": split_column(np.full(len(pairs), split))}


def _links_and_negatives(part: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return one split's (n, 2) links and negatives, from OGB's `get_edge_split` or from PyG's `RandomLinkSplit`."""
    if isinstance(part, Mapping) and "edge" in part:
        links, negatives = (to_array(part.get(name, np.empty((0, 2), int))) for name in ("edge", "edge_neg"))
        if links.shape[1:] == negatives.shape[1:] == (2,):
            return links, negatives
    elif hasattr(part, "edge_label_index") and hasattr(part, "edge_label"):
        pairs = to_array(part.edge_label_index).T
        is_link = to_array(part.edge_label) > 0
        return pairs[is_link], pairs[~is_link]
    raise InputError(
        "for links, each part of tables['split'] needs an `edge` and perhaps an `edge_neg` of the shape (n, 2), "
        "or an `edge_label_index` with its `edge_label`"
    )


def _is_added_reverse(graph: LibraryGraph, edge_type: EdgeType) -> bool:
    """Return whether an edge type such as "rev_writes" has exactly the edges of "writes", reversed."""
    source_type, verb, destination_type = edge_type
    forward = graph.edges.get((destination_type, verb.removeprefix("rev_"), source_type))
    if not verb.startswith("rev_") or forward is None:
        return False
    return np.array_equal(distinct_pairs(forward.pairs), distinct_pairs(graph.edges[edge_type].pairs[:, ::-1]))


def _other_type_tables(graph: LibraryGraph, main_type: str, symmetric: bool) -> dict[str, Any]:
    """Return a heterogeneous graph's "relations.*", "node_tables.*" and "node_features.*"."""
    tables: dict[str, Any] = {}
    linked_types = set()
    for edge_type, (pairs, _) in graph.edges.items():
        source_type, _, destination_type = edge_type
        linked_types |= {source_type, destination_type}
        # The source adds each relation's reverse itself, so those that PyG's `ToUndirected` added would come twice.
        if symmetric and _is_added_reverse(graph, edge_type):
            continue
        name = "-".join(map(_plain_name, edge_type))
        tables[f"relations.{name}"] = pa.table({"0": pairs[:, 0], "1": pairs[:, 1]})  # numbers stand for no header
    for node_type, (count, attributes) in graph.nodes.items():
        if node_type != main_type and node_type in linked_types:
            tables[f"node_tables.{_plain_name(node_type)}"] = pa.table({"node": np.arange(count)})
            tables |= _features(f"node_features.{_plain_name(node_type)}", attributes)
    return tables
