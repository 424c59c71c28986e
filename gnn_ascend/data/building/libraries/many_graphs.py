"""Turn a sequence of PyG or DGL graphs into the three tables of `dataset=graphs`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from gnn_ascend.data.building.libraries.graphs import (
    FEATURE_NAMES,
    Converted,
    LibraryGraph,
    read_library_graph,
    to_array,
)
from gnn_ascend.data.building.libraries.labels import (
    find_labels,
    label_column,
    split_from_indices,
    warn_of_unused_split,
)
from gnn_ascend.errors import InputError

NODE_CODE_NAMES = ("z", "node_labels", "node_type")  # in a sequence of graphs, these describe the nodes too
EDGE_FEATURE_NAMES = (*FEATURE_NAMES, "edge_attr", "edge_labels", "edge_type", "edge_weight", "weight", "label")
# Integers are codes of categories, as OGB's are, unless they have more columns or more distinct values than this.
MAX_CODE_COLUMNS = 32
MAX_CODES = 256


def collection_as_tables(dataset: Any, label: int | str | None, split: Any, labelled: bool) -> Converted:
    """Convert a sequence of PyG or DGL graphs to the tables "graphs", "nodes" and "edges". Ids are positions.

    Args:
        dataset: the graphs, or pairs of a graph and its label.
        label: the attribute that holds a graph's label, or a column of the usual attribute. None takes the usual one.
        split: the indices of the graphs in each split, or None.
        labelled: whether to read the labels.
    """
    graphs = [read_library_graph(dataset[index], f"the graph at position {index}") for index in range(len(dataset))]
    if not all(graph.is_homogeneous for graph in graphs):
        raise InputError("a sequence of graphs may have only one type of node and of edge; convert them to that first")
    node_sets = [next(iter(graph.nodes.values())) for graph in graphs]
    edge_sets = [next(iter(graph.edges.values())) for graph in graphs]
    sizes = np.array([nodes.size for nodes in node_sets])
    edge_counts = np.array([len(edges.pairs) for edges in edge_sets])
    positions = np.arange(len(graphs))

    converted = Converted()
    graph_columns = {"graph": pa.array(positions)}
    if labelled:
        labels = _graph_labels(graphs, label)
        graph_columns["label"], converted.target = label_column(labels, label, "the sequence of graphs")
        if split is None:
            warn_of_unused_split(dataset)
        else:
            graph_columns |= split_from_indices(split, len(graphs))

    first_nodes = sizes.cumsum() - sizes
    pairs = np.concatenate([edges.pairs for edges in edge_sets])
    nodes = {"node": np.arange(sizes.sum()) - first_nodes.repeat(sizes), "graph": positions.repeat(sizes)}
    edges = {"src": pairs[:, 0], "dst": pairs[:, 1], "graph": positions.repeat(edge_counts)}
    node_names = [name for name in (*FEATURE_NAMES, *NODE_CODE_NAMES) if name != label]
    nodes |= _feature_columns([nodes.attributes for nodes in node_sets], sizes, node_names, "", converted.kinds)
    edge_attributes = [edges.attributes for edges in edge_sets]
    edges |= _feature_columns(edge_attributes, edge_counts, EDGE_FEATURE_NAMES, "edge_", converted.kinds)
    converted.tables = {"graphs": pa.table(graph_columns), "nodes": pa.table(nodes), "edges": pa.table(edges)}
    return converted


def _graph_labels(graphs: list[LibraryGraph], label: int | str | None) -> np.ndarray:
    """Return the graphs' labels as (graphs, width). A graph that has none gets NaN."""
    rows = {}
    for index, graph in enumerate(graphs):
        labels = graph.labels
        (node_type,) = graph.nodes
        if labels is None and graph.has_graph_attributes:
            labels = find_labels(graph.nodes[node_type].attributes, label)
        if labels is not None:
            rows[index] = to_array(labels).ravel()
    if not rows:
        name = label if isinstance(label, str) else "y"
        raise InputError(f"no graph has a label: PyG's need the attribute {name}, and DGL's come as (graph, label)")
    if len({len(row) for row in rows.values()}) > 1:
        raise InputError("the graphs differ in their number of labels. For labels of nodes, join them into one graph")
    known = np.stack(list(rows.values()))
    if len(rows) == len(graphs):
        return known
    with_gaps = np.full((len(graphs), known.shape[1]), np.nan)
    with_gaps[list(rows)] = known
    return with_gaps


def _feature_columns(
    attributes: list[dict[str, Any]], counts: np.ndarray, names: Sequence[str], prefix: str, kinds: dict[str, str]
) -> dict[str, Any]:
    """Join the named attributes of all graphs' nodes, or of their edges, into a table's columns.

    Args:
        attributes: each graph's attributes.
        counts: (graphs,) each graph's number of nodes or edges.
        prefix: starts each heading, so that the nodes' and the edges' differ.
        kinds: receives the kind of each column, by its heading.
    """
    columns: dict[str, Any] = {}
    filled = np.flatnonzero(counts).tolist()
    for name in names:
        if not any(name in attributes[index] for index in filled):
            continue
        blocks: list[np.ndarray] = []
        for index in filled:
            block = to_array(attributes[index].get(name, ()))
            block = block.toarray() if scipy.sparse.issparse(block) else block
            if block.shape[:1] != (counts[index],) or (blocks and block[0].size != blocks[0].shape[1]):
                raise InputError(f"the graph at position {index} lacks {name}, or has it in a wrong shape")
            blocks.append(block.reshape(counts[index], -1))
        values = np.concatenate(blocks)
        heading = prefix + name.removeprefix(prefix)
        if values.dtype.kind not in "iu" or values.shape[1] > MAX_CODE_COLUMNS:
            if values.size:
                columns[heading] = pa.FixedSizeListArray.from_arrays(values.astype(np.float32).ravel(), values.shape[1])
                kinds[heading] = "vector"
            continue
        for position, codes in enumerate(values.T):
            columns[f"{heading}_{position}"] = codes
            kinds[f"{heading}_{position}"] = "category" if len(np.unique(codes)) <= MAX_CODES else "number"
    return columns
