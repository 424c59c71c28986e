"""A graph with some labelled nodes: the data of a classification task."""

from __future__ import annotations

import copy
import logging
from dataclasses import dataclass, field

import numpy as np
from typing_extensions import Self

from gnn_ascend.data.interactions import SPLITS, distinct_pairs, latest_of_each, pair_keys
from gnn_ascend.data.promises import distinct_names, indices_below, pairs_below, require_rows
from gnn_ascend.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class Nodes:
    """The trainer works with the result of `checked`."""

    node_ids: list[str]
    classes: list[str]
    edges: np.ndarray  # (edges, 2) (source, destination) indices
    features: np.ndarray | None  # (nodes, width) float32, perhaps memory-mapped
    labels: np.ndarray  # (nodes,) class indices, or -1
    train: np.ndarray  # node indices
    valid: np.ndarray
    test: np.ndarray
    sources: dict[str, str] = field(default_factory=dict)  # file -> SHA-256
    id_types: dict[str, str] = field(default_factory=dict)  # "node" -> as in `Interactions`

    def checked(self) -> Self:
        """A copy in the types above, with repeated edges merged. Split nodes must be labelled, and listed once."""
        data, count = copy.copy(self), len(self.node_ids)
        data.node_ids, data.classes = distinct_names("node_ids", self.node_ids), distinct_names("classes", self.classes)
        data.edges = edges = pairs_below("edges", self.edges, (count, count))
        if (np.diff(pair_keys(edges[:, ::-1])) <= 0).any() and len(rows := latest_of_each(edges, None)) < len(edges):
            data.edges = edges[np.sort(rows)]
            log.info(f"{len(edges) - len(rows):,} edges merged as repeats")
        data.labels = indices_below("labels", self.labels, len(data.classes), -1).astype(np.int64, copy=False)
        if len(data.labels) != count:
            raise InputError(f"the dataset has {len(data.labels):,} labels for {count:,} nodes; -1 stands for none")
        for name in SPLITS:
            setattr(data, name, indices_below(name, getattr(self, name), count).astype(np.int64, copy=False))
        require_rows(train=data.train)
        listed = np.bincount(np.concatenate([data.train, data.valid, data.test]), minlength=count)
        for problem, wrong in (("more than once", listed > 1), ("with no label", (listed > 0) & (data.labels < 0))):
            if wrong.any():
                raise InputError(f"the dataset's splits list the node {data.node_ids[wrong.argmax()]!r} {problem}")
        if self.features is not None:
            data.features = np.asanyarray(self.features, np.float32)
            if data.features.ndim != 2 or len(data.features) != count:
                raise InputError(f"the dataset's features must have {count:,} rows; they are {data.features.shape}")
            require_finite_rows("the dataset's features", data.features, data.node_ids)
        return data

    def whole(self) -> Self:
        """A copy in which every node of a split trains."""
        data = copy.copy(self)
        data.train, data.valid, data.test = (
            np.concatenate([self.train, self.valid, self.test]),
            self.valid[:0],
            self.test[:0],
        )
        return data

    def describe(self) -> str:
        width = "no" if self.features is None else f"{self.features.shape[1]:,}"
        return (
            f"{len(self.node_ids):,} nodes, {len(self.edges):,} edges, {width} features, "
            f"{len(self.classes):,} classes; "
            f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test nodes"
        )


def require_finite_rows(where: str, features: np.ndarray, ids: list[str]) -> None:
    for start in range(0, len(ids), 2**14):
        finite = np.isfinite(features[start : start + 2**14]).all(1)
        if not finite.all():
            row = start + int(finite.argmin())
            raise InputError(f"{where}: row {row}, for the node {ids[row]!r}, holds NaN or infinity")


def tidy_edges(edges: np.ndarray, symmetric: bool) -> np.ndarray:
    """Each edge once, grouped by destination, which is the order that kernels read."""
    flipped = edges[:, ::-1]
    return np.ascontiguousarray((distinct_pairs(flipped, edges) if symmetric else distinct_pairs(flipped))[:, ::-1])


def row_normalised(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.abs(features).sum(1, keepdims=True), np.float32(1e-12))
