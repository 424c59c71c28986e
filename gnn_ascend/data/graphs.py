"""Many small graphs, such as molecules, each with a target: the data of graph classification and regression."""

from __future__ import annotations

import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse
from typing_extensions import Self

from gnn_ascend.data.checks import checked_ids, checked_indices, checked_pairs
from gnn_ascend.data.labelled import Labelled
from gnn_ascend.data.pairs import pair_keys
from gnn_ascend.errors import InputError


@dataclass
class Graphs(Labelled):
    """A collection of graphs with features on their nodes and edges, and a target for each labelled graph.

    The nodes are numbered through all graphs: first those of graph 0, then those of graph 1, and so on.

    Attributes:
        graph_ids: the id of each graph, by index.
        classes: the name of each class, or of each label of a multi-label target.
        sizes: (graphs,) each graph's number of nodes, at least 1.
        edges: (edges, 2) the indices of a source and a destination in the same graph. `checked()` sorts them by
            destination.
        features: (nodes, width) float32, as a NumPy array or SciPy's CSR array. May be None.
        labels: (graphs,) class indices, with -1 for an unlabelled graph. With `values`, a labelled graph has 0.
        train, valid, test: (n,) graph indices.
        sources: the SHA-256 of each file that the data was read from, by its path.
        id_types: Arrow's name for the type of the "graph" ids and of the "label" column, if those were not text.
        target: "class" for one class to a graph, "labels" for multi-label classification, or "number" for regression.
        values: the targets for "labels", (graphs, classes) of 0, 1 and -1 for unknown, or for "number", (graphs, 1).
        edge_features: (edges, width) in the form of `features`, or None.
        recipe: how the tables were read and turned into features, as JSON, so that other tables are treated alike.
    """

    example = "graph"

    graph_ids: list[str]
    classes: list[str]
    sizes: np.ndarray
    edges: np.ndarray
    features: Any
    labels: np.ndarray
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    sources: dict[str, str] = field(default_factory=dict)
    id_types: dict[str, str] = field(default_factory=dict)
    _: KW_ONLY
    target: str = "class"
    values: np.ndarray | None = None
    edge_features: Any = None
    recipe: dict[str, Any] = field(default_factory=dict)

    @property
    def num_nodes(self) -> int:
        """The number of nodes of all graphs together."""
        return int(self.sizes.sum())

    @property
    def num_features(self) -> int:
        """The width of the nodes' features, or 0 if they have none."""
        return 0 if self.features is None else self.features.shape[1]

    @property
    def num_edge_features(self) -> int:
        """The width of the edges' features, or 0 if they have none."""
        return 0 if self.edge_features is None else self.edge_features.shape[1]

    def ids(self) -> dict[str, list[str]]:
        """Return the graphs' ids, under "graph"."""
        return {"graph": self.graph_ids}

    def graph_of_node(self) -> np.ndarray:
        """Return the index of each node's graph, (nodes,)."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def checked(self) -> Self:
        """Return a validated copy whose edges are sorted by destination, and whose arrays have training's dtypes.

        Raises:
            InputError: for a wrong shape, an index out of range, a graph without nodes, an edge between two graphs, a
                feature that is not finite, or a graph that the splits list twice or without a label.
        """
        data = copy.copy(self)
        data.graph_ids = checked_ids("graph_ids", self.graph_ids)
        data.classes = checked_ids("classes", self.classes)
        data.sizes = checked_indices("sizes", self.sizes, 2**31, lowest=1).astype(np.int64)
        if len(data.sizes) != len(data.graph_ids):
            raise InputError(f"the dataset has {len(data.sizes):,} sizes for {len(data.graph_ids):,} graphs")
        data.features = _checked_matrix("features", self.features, data.num_nodes)
        data._check_edges()
        data._check_targets()
        data._check_splits()
        data._clip_targets()
        return data.with_sorted_edges()

    def _check_edges(self) -> None:
        """Validate the edges and their features, and convert them to int32 and float32."""
        edges = checked_pairs("edges", self.edges, (self.num_nodes, self.num_nodes))
        source_graphs, destination_graphs = self.graph_of_node()[edges].T
        crosses = source_graphs != destination_graphs
        if crosses.any():
            raise InputError(f"the dataset's edge {crosses.argmax()} joins nodes of two graphs")
        self.edges = edges
        self.edge_features = _checked_matrix("edge_features", self.edge_features, len(edges))

    def with_sorted_edges(self) -> Self:
        """Return a copy whose edges, and their features, are sorted by destination and then by source."""
        order = pair_keys(self.edges[:, ::-1]).argsort(kind="stable")
        edge_features = None if self.edge_features is None else self.edge_features[order]
        return replace(self, edges=self.edges[order], edge_features=edge_features)

    def describe(self) -> str:
        """Return the sizes of the graphs, of their features, of the target and of the splits, as one line."""
        return (
            f"{len(self.sizes):,} graphs, {self.num_nodes:,} nodes with {self.num_features:,} features, "
            f"{len(self.edges):,} edges with {self.num_edge_features:,} features, {self._describe_target_and_splits()}"
        )


def _checked_matrix(name: str, matrix: Any, num_rows: int) -> Any:
    """Return a finite matrix with that many rows as a float32 array or CSR array. None stays None."""
    if matrix is None:
        return None
    if scipy.sparse.issparse(matrix):
        matrix = scipy.sparse.csr_array(matrix, dtype=np.float32)
        values = matrix.data
    else:
        matrix = values = np.asarray(matrix, np.float32)
    if matrix.ndim != 2 or matrix.shape[0] != num_rows:
        raise InputError(f"the dataset's {name} must have {num_rows:,} rows; they are {matrix.shape}")
    if not np.isfinite(values).all():
        raise InputError(f"the dataset's {name} hold NaN or infinity")
    return matrix
