"""A graph with some labelled nodes: the data of node classification and node regression."""

from __future__ import annotations

import copy
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
from typing_extensions import Self

from gnn_ascend.data.checks import checked_ids, checked_indices, checked_pairs
from gnn_ascend.data.labelled import Labelled
from gnn_ascend.data.pairs import distinct_pairs, latest_of_each, pair_keys
from gnn_ascend.errors import InputError
from gnn_ascend.log import log

# Features are held as a sparse matrix if they have more columns than this, and a smaller share of nonzero values.
SPARSE_WIDTH = 256
SPARSE_SHARE = 0.1

_ROWS_PER_CHECK = 2**14  # so that checking memory-mapped features needs little memory
_SMALLEST_ROW_SUM = np.float32(1e-12)  # so that normalising leaves a row of zeros as it is


@dataclass
class Nodes(Labelled):
    """A graph with node features and targets, whose labelled nodes are split into training, validation and test.

    In a heterogeneous graph, `node_ids`, `features` and the targets describe the node type to predict. The nodes of the
    other types are numbered after `node_ids`, type after type. The trainer calls `checked()` to validate the arrays.

    Attributes:
        node_ids: the id of each node, by index.
        classes: the name of each class, or of each label of a multi-label target.
        edges: (edges, 2) indices of a source and a destination, of any node type.
        features: (nodes, width) float32, as a NumPy array (perhaps memory-mapped) or SciPy's CSR array. May be None.
        labels: (nodes,) class indices, with -1 for an unlabelled node. With `values`, a labelled node has 0.
        train, valid, test: (n,) node indices.
        sources: the SHA-256 of each file that the data was read from, by its path.
        id_types: Arrow's name for the type of the "node" ids and of the "label" column, if those were not text.
        target: "class" for one class to a node, "labels" for multi-label classification, or "number" for regression.
        values: the targets for "labels", (nodes, classes) of 0 and 1, or for "number", (nodes, 1).
        weights: (edges,) edge weights above 0, or None.
        recipe: how the tables were read and turned into features, as JSON, so that other tables are treated alike.
        relations: the name of each edge type.
        edge_types: (edges,) indices into `relations`, or None if edges have no types.
        other_ids: the ids of each other node type. The types that have features come first.
        other_features: the features of those types, in the same order and in the form of `features`.
    """

    example = "node"

    node_ids: list[str]
    classes: list[str]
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
    weights: np.ndarray | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    relations: list[str] = field(default_factory=list)
    edge_types: np.ndarray | None = None
    other_ids: dict[str, list[str]] = field(default_factory=dict)
    other_features: dict[str, Any] = field(default_factory=dict)

    @property
    def num_nodes(self) -> int:
        """The number of nodes of all node types together."""
        return len(self.node_ids) + sum(map(len, self.other_ids.values()))

    @property
    def num_features(self) -> int:
        """The number of feature columns of all node types together, which is the width of `all_features()`."""
        matrices = [self.features, *self.other_features.values()]
        return sum(matrix.shape[1] for matrix in matrices if matrix is not None)

    def ids(self) -> dict[str, list[str]]:
        """Return the ids of the nodes to predict, under "node"."""
        return {"node": self.node_ids}

    def row_counts(self) -> dict[str, int]:
        """Return the number of "edges", by which a refit compares the size of its graph with the earlier run's."""
        return {"edges": len(self.edges)}

    def others(self) -> list[str]:
        """Return a name "TYPE-ID", such as "venue-KDD", for each node of the other node types that have no features.

        The other node types are all but the one to predict. A model learns an embedding for each of these nodes.
        """
        names = []
        for node_type, ids in self.other_ids.items():
            if node_type not in self.other_features:
                names += [f"{node_type}-{node}" for node in ids]
        return names

    def all_features(self) -> Any:
        """Return the features of all node types as one (num_nodes, num_features) matrix, or None if there are none.

        With several node types the matrix is sparse and block-diagonal: each type has columns of its own.
        """
        if not self.other_ids or not self.num_features:
            return self.features
        blocks = [_sparse_block(self.features, len(self.node_ids))]
        for node_type, ids in self.other_ids.items():
            blocks.append(_sparse_block(self.other_features.get(node_type), len(ids)))
        return scipy.sparse.csr_array(scipy.sparse.block_diag(blocks, "csr"))

    def checked(self) -> Self:
        """Return a validated copy whose arrays have the dtypes that training needs.

        Repeated edges are merged unless edges have types, and extreme regression targets are clipped.

        Raises:
            InputError: for a wrong shape, an index out of range, an id that is listed twice, a feature that is not
                finite, or a node that the splits list twice or without a label.
        """
        data = copy.copy(self)
        data.node_ids = checked_ids("node_ids", self.node_ids)
        data.classes = checked_ids("classes", self.classes)
        data._check_edges()
        if list(self.other_features) != list(self.other_ids)[: len(self.other_features)]:
            raise InputError("the dataset's other_ids must start with the kinds in its other_features, in their order")
        if self.edge_types is None:
            data._merge_repeated_edges()
        else:
            data.edge_types = checked_indices("edge_types", self.edge_types, len(self.relations))
            if len(data.edge_types) != len(data.edges):
                raise InputError(f"the dataset has {len(data.edge_types):,} edge_types for {len(data.edges):,} edges")
        data._check_targets()
        data._check_splits()
        data._check_features()
        data._clip_targets()
        return data

    def _check_edges(self) -> None:
        """Validate the edges and their weights, and convert them to int32 and float32."""
        self.edges = checked_pairs("edges", self.edges, (self.num_nodes, self.num_nodes))
        if self.weights is None:
            return
        self.weights = np.asarray(self.weights, np.float32)
        if self.weights.shape != (len(self.edges),) or not (np.isfinite(self.weights) & (self.weights > 0)).all():
            raise InputError("the dataset's weights must have a finite number above 0 for each edge")

    def _merge_repeated_edges(self) -> None:
        """Keep only the last occurrence of each edge, with its weight. The edges stay in their order."""
        if (np.diff(pair_keys(self.edges[:, ::-1])) > 0).all():
            return  # they are sorted as by `tidy_edges`, which rules out repeats without a sort
        kept_rows = latest_of_each(self.edges, None)
        num_merged = len(self.edges) - len(kept_rows)
        if not num_merged:
            return
        kept_rows.sort()
        self.edges = self.edges[kept_rows]
        if self.weights is not None:
            self.weights = self.weights[kept_rows]
        log.info(f"{num_merged:,} edges merged as repeats")

    def _check_features(self) -> None:
        """Validate the features of every node type, and convert them to float32."""
        if self.features is not None:
            self.features = _checked_features("features", self.features, self.node_ids)
        self.other_features = {
            node_type: _checked_features(f"features of {node_type}", features, self.other_ids[node_type])
            for node_type, features in self.other_features.items()
        }

    def linked_pairs(self) -> np.ndarray:
        """Return the sorted (n, 2) pairs of nodes of the type to predict that an edge joins, the lower index first."""
        pairs = undirected_pairs(self.edges)
        return pairs[pairs[:, 1] < len(self.node_ids)]  # nodes of other types have the higher indices

    def describe(self) -> str:
        """Return the sizes of the graph, of its target and of its splits, as one line for the run's log."""
        nodes = f"{self.num_nodes:,} nodes"
        if self.other_ids:
            nodes += f" of {len(self.other_ids) + 1} kinds"
        edges = f"{len(self.edges):,} edges"
        if len(self.relations) > 1:
            edges += f" of {len(self.relations):,} types"
        features = f"{self.num_features:,} features" if self.num_features else "no features"
        return f"{nodes}, {edges}, {features}, {self._describe_target_and_splits()}"


def _sparse_block(features: Any, num_nodes: int) -> scipy.sparse.csr_array:
    """Return one node type's features as a CSR array, which has no columns if `features` is None."""
    if features is None:
        return scipy.sparse.csr_array((num_nodes, 0), dtype=np.float32)
    return scipy.sparse.csr_array(features, dtype=np.float32)


def _checked_features(name: str, features: Any, ids: list[str]) -> Any:
    """Return the features as a float32 array or CSR array, after checking that each id has a finite row."""
    if scipy.sparse.issparse(features):
        features = scipy.sparse.csr_array(features, dtype=np.float32)
    else:
        features = np.asanyarray(features, dtype=np.float32)
    if features.ndim != 2 or features.shape[0] != len(ids):
        raise InputError(f"the dataset's {name} must have {len(ids):,} rows; they are {features.shape}")
    require_finite_rows(f"the dataset's {name}", features, ids)
    return features


def is_wide_and_sparse(shape: tuple[int, ...], filled: int) -> bool:
    """Return whether a (nodes, width) feature matrix with `filled` nonzero values is best held as a sparse matrix."""
    return shape[1] > SPARSE_WIDTH and filled < SPARSE_SHARE * shape[0] * shape[1]


def require_finite_rows(where: str, features: Any, ids: list[str]) -> None:
    """Raise InputError, naming the first such node, if dense or sparse features hold NaN or infinity.

    Args:
        where: the features' source, for the message.
        features: (nodes, width).
        ids: the id of each node.
    """
    if scipy.sparse.issparse(features):
        # NaN or infinity times 0 is NaN, so this is one dense column that is NaN exactly in the bad rows.
        features = (features * 0).sum(1).reshape(-1, 1)
    for start in range(0, len(ids), _ROWS_PER_CHECK):
        is_finite = np.isfinite(features[start : start + _ROWS_PER_CHECK]).all(1)
        if not is_finite.all():
            row = start + int(is_finite.argmin())
            raise InputError(f"{where}: row {row}, for the node {ids[row]!r}, holds NaN or infinity")


def undirected_pairs(edges: np.ndarray) -> np.ndarray:
    """Return the distinct pairs that (n, 2) edges join, sorted and with the lower index first, without self-loops."""
    return distinct_pairs(np.sort(edges[edges[:, 0] != edges[:, 1]]))


def tidy_edges(edges: np.ndarray, symmetric: bool) -> np.ndarray:
    """Return (n, 2) (source, destination) edges without repeats, sorted by destination and then by source.

    That is the order in which the kernels read them. With `symmetric`, the reverse of each edge is added too.
    """
    destination_first = edges[:, ::-1]
    if symmetric:
        destination_first = distinct_pairs(destination_first, edges)
    else:
        destination_first = distinct_pairs(destination_first)
    return np.ascontiguousarray(destination_first[:, ::-1])


def row_normalised(features: Any) -> Any:
    """Return a copy of (nodes, width) features in which each row's absolute values add up to 1.

    A NumPy array gives a NumPy array, and a SciPy sparse array gives CSR. A row of zeros stays zero.
    """
    if scipy.sparse.issparse(features):
        row_sums = np.maximum(abs(features).sum(1), _SMALLEST_ROW_SUM)
        return (features * (1 / row_sums).reshape(-1, 1)).tocsr()
    row_sums = np.maximum(np.abs(features).sum(1, keepdims=True), _SMALLEST_ROW_SUM)
    return features / row_sums
