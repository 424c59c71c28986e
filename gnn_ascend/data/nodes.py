"""A graph with some labelled nodes: the data of a classification task."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from gnn_ascend.data.interactions import distinct_pairs


@dataclass
class Nodes:
    node_ids: list[str]
    classes: list[str]
    edges: np.ndarray  # (edges, 2) distinct (source, destination) indices
    features: np.ndarray | None  # (nodes, width) float32, perhaps memory-mapped
    labels: np.ndarray  # (nodes,) class indices, or -1
    train: np.ndarray  # node indices
    valid: np.ndarray
    test: np.ndarray
    sources: dict[str, str] = field(default_factory=dict)  # file -> SHA-256

    def describe(self) -> str:
        width = "no" if self.features is None else f"{self.features.shape[1]:,}"
        return (
            f"{len(self.node_ids):,} nodes, {len(self.edges):,} edges, {width} features, "
            f"{len(self.classes):,} classes; "
            f"{len(self.train):,} training, {len(self.valid):,} validation and {len(self.test):,} test nodes"
        )


def tidy_edges(edges: np.ndarray, symmetric: bool) -> np.ndarray:
    """Each edge once, grouped by destination, which is the order that kernels read."""
    flipped = edges[:, ::-1]
    return np.ascontiguousarray((distinct_pairs(flipped, edges) if symmetric else distinct_pairs(flipped))[:, ::-1])


def row_normalised(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.abs(features).sum(1, keepdims=True), np.float32(1e-12))
