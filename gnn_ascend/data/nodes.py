"""A graph with some labelled nodes: the data of a task on nodes."""

from __future__ import annotations

import copy
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from typing_extensions import Self

from gnn_ascend.data.base import Data
from gnn_ascend.data.checks import distinct_names, indices_below, pairs_below, require_rows
from gnn_ascend.data.extremes import clip_and_count, usual_range
from gnn_ascend.data.pairs import distinct_pairs, latest_of_each, pair_keys
from gnn_ascend.data.splits import SPLITS
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log

TARGETS = ("class", "labels", "number")
SPARSE_WIDTH, SPARSE_SHARE = 256, 0.1  # features that are wider, and emptier, are held sparse


@dataclass
class Nodes(Data):
    """The trainer works with the result of `checked`."""

    node_ids: list[str]
    classes: list[str]
    edges: np.ndarray  # (edges, 2) (source, destination) indices
    features: Any  # (nodes, width) float32: an array, perhaps memory-mapped; SciPy's CSR array; or None
    labels: np.ndarray  # (nodes,) class indices, or -1. With `values`, 0 for a node that has them
    train: np.ndarray  # node indices
    valid: np.ndarray
    test: np.ndarray
    sources: dict[str, str] = field(default_factory=dict)  # file -> SHA-256
    id_types: dict[str, str] = field(default_factory=dict)  # "node" -> as in `Interactions`
    _: KW_ONLY
    target: str = "class"  # or "labels", several to a node, or "number"
    values: np.ndarray | None = None  # for those two: (nodes, classes) of 0 and 1, or (nodes, 1)
    weights: np.ndarray | None = None  # (edges,), above 0
    recipe: dict[str, Any] = field(default_factory=dict)  # how the tables became these, to repeat on others
    # A graph with types. Nodes of other kinds are numbered after `node_ids`, in turn, and `edges` join them all.
    relations: list[str] = field(default_factory=list)  # the names of the types of edge
    edge_types: np.ndarray | None = None  # (edges,) indices into those
    other_ids: dict[str, list[str]] = field(default_factory=dict)  # kinds with features come first
    other_features: dict[str, Any] = field(default_factory=dict)  # of those kinds, as `features`

    @property
    def num_nodes(self) -> int:
        """Of all kinds."""
        return len(self.node_ids) + sum(map(len, self.other_ids.values()))

    @property
    def num_features(self) -> int:
        """Of all kinds, side by side."""
        return sum(x.shape[1] for x in (self.features, *self.other_features.values()) if x is not None)

    def ids(self) -> dict[str, list[str]]:
        return {"node": self.node_ids}

    def row_counts(self) -> dict[str, int]:
        return {"edges": len(self.edges)}

    def others(self) -> list[str]:
        """A name for each node of another kind that has no features."""
        return [f"{kind}-{x}" for kind, ids in self.other_ids.items() if kind not in self.other_features for x in ids]

    def all_features(self) -> Any:
        """A row for each node of any kind, in which each kind has columns of its own. None if there are none."""
        if not (self.other_ids and self.num_features):
            return self.features
        tables = [(self.features, self.node_ids), *((self.other_features.get(k), x) for k, x in self.other_ids.items())]
        blocks = [scipy.sparse.csr_array((len(ids), 0) if x is None else x, dtype=np.float32) for x, ids in tables]
        return scipy.sparse.csr_array(scipy.sparse.block_diag(blocks, "csr"))

    @property
    def outputs(self) -> int:
        """What a model must give for each node."""
        return 1 if self.target == "number" else len(self.classes)

    @property
    def has_classes(self) -> bool:
        """Whether a model must give each node one class, and not several labels, a number or a vector for links."""
        return self.target == "class" and self.outputs > 0

    def checked(self) -> Self:
        """A copy in the forms above, with repeats of untyped edges merged. Split nodes must be labelled, once each."""
        data, count = copy.copy(self), len(self.node_ids)
        data.node_ids, data.classes = distinct_names("node_ids", self.node_ids), distinct_names("classes", self.classes)
        data.edges = edges = pairs_below("edges", self.edges, (self.num_nodes,) * 2)
        if self.weights is not None:
            data.weights = np.asarray(self.weights, np.float32)
            if data.weights.shape != (len(edges),) or not (np.isfinite(data.weights) & (data.weights > 0)).all():
                raise InputError("the dataset's weights must have a finite number above 0 for each edge")
        if list(self.other_features) != list(self.other_ids)[: len(self.other_features)]:
            raise InputError("the dataset's other_ids must start with the kinds in its other_features, in their order")
        if self.edge_types is not None:
            data.edge_types = indices_below("edge_types", self.edge_types, len(self.relations))
            if len(data.edge_types) != len(edges):
                raise InputError(f"the dataset has {len(data.edge_types):,} edge_types for {len(edges):,} edges")
        elif (np.diff(pair_keys(edges[:, ::-1])) <= 0).any() and len(rows := latest_of_each(edges, None)) < len(edges):
            data.edges, data.weights = (
                edges[np.sort(rows)],
                None if data.weights is None else data.weights[np.sort(rows)],
            )
            log.info(f"{len(edges) - len(rows):,} edges merged as repeats")
        require_choice("the dataset's target", self.target, TARGETS)
        if self.target != "class" and getattr(self.values, "shape", None) != (count, self.outputs):
            raise InputError(f"the dataset's values must have the shape {count, self.outputs} for {self.target}")
        data.labels = indices_below("labels", self.labels, self.outputs, -1).astype(np.int64, copy=False)
        if len(data.labels) != count:
            raise InputError(f"the dataset has {len(data.labels):,} labels for {count:,} nodes; -1 stands for none")
        for name in SPLITS:
            setattr(data, name, indices_below(name, getattr(self, name), count).astype(np.int64, copy=False))
        require_rows(**{"train": data.train} if self.outputs else {})
        listed = np.bincount(np.concatenate([data.train, data.valid, data.test]), minlength=count)
        for problem, wrong in (("more than once", listed > 1), ("with no label", (listed > 0) & (data.labels < 0))):
            if wrong.any():
                raise InputError(f"the dataset's splits list the node {data.node_ids[wrong.argmax()]!r} {problem}")
        if self.features is not None:
            data.features = _checked_features("features", self.features, data.node_ids)
        data.other_features = {
            kind: _checked_features(f"features of {kind}", x, self.other_ids[kind])
            for kind, x in self.other_features.items()
        }
        data._clip_targets()
        return data

    def _clip_targets(self) -> None:
        """Clip the extreme numbers of the nodes that train or validate. The test's stay as they are."""
        if self.target != "number" or self.values is None:
            return
        nodes = np.concatenate([self.train, self.valid])
        targets = self.values[nodes, 0]
        self.values = self.values.copy()
        self.values[nodes, 0] = clip_and_count(targets, usual_range(targets), "targets")

    def whole(self, scratch: Path | None = None) -> Self:
        """A copy in which every node of a split trains."""
        data = copy.copy(self)
        data.train, data.valid, data.test = (
            np.concatenate([self.train, self.valid, self.test]),
            self.valid[:0],
            self.test[:0],
        )
        data._clip_targets()
        return data

    def describe(self) -> str:
        width = f"{self.num_features:,}" if self.num_features else "no"
        kinds = f" of {len(self.other_ids) + 1} kinds" * bool(self.other_ids)
        types = f" of {len(self.relations):,} types" * (len(self.relations) > 1)
        target = {"class": f"{self.outputs:,} classes", "labels": f"{self.outputs:,} labels"}.get(
            self.target, "a number"
        )
        return (
            f"{self.num_nodes:,} nodes{kinds}, {len(self.edges):,} edges{types}, {width} features, "
            f"{target}; "
            f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test nodes"
        )


def _checked_features(name: str, given: Any, ids: list[str]) -> Any:
    features = (scipy.sparse.csr_array if scipy.sparse.issparse(given) else np.asanyarray)(given, dtype=np.float32)
    if features.ndim != 2 or features.shape[0] != len(ids):
        raise InputError(f"the dataset's {name} must have {len(ids):,} rows; they are {features.shape}")
    require_finite_rows(f"the dataset's {name}", features, ids)
    return features


def is_wide_and_sparse(shape: tuple[int, ...], filled: int) -> bool:
    return shape[1] > SPARSE_WIDTH and filled < SPARSE_SHARE * shape[0] * shape[1]


def require_finite_rows(where: str, features: Any, ids: list[str]) -> None:
    if scipy.sparse.issparse(features):
        features = (features * 0).sum(1).reshape(-1, 1)
    for start in range(0, len(ids), 2**14):
        finite = np.isfinite(features[start : start + 2**14]).all(1)
        if not finite.all():
            row = start + int(finite.argmin())
            raise InputError(f"{where}: row {row}, for the node {ids[row]!r}, holds NaN or infinity")


def tidy_edges(edges: np.ndarray, symmetric: bool) -> np.ndarray:
    """Each edge once, grouped by destination, which is the order that kernels read."""
    flipped = edges[:, ::-1]
    return np.ascontiguousarray((distinct_pairs(flipped, edges) if symmetric else distinct_pairs(flipped))[:, ::-1])


def row_normalised(features: Any) -> Any:
    if scipy.sparse.issparse(features):
        return (features * (1 / np.maximum(abs(features).sum(1), np.float32(1e-12))).reshape(-1, 1)).tocsr()
    return features / np.maximum(np.abs(features).sum(1, keepdims=True), np.float32(1e-12))
