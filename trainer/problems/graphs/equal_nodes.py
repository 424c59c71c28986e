"""Compute only once the nodes of a batch that a layer cannot tell apart, which in molecules are most nodes.

After k layers, two nodes have the same vector if they have the same colour after k rounds of the Weisfeiler-Lehman
test: the same features, and the same multiset of their neighbours' colours and edges' features. So layer k needs one
row for each colour in the batch. Batch norm counts each row as often as its colour occurs, and the loss and its
gradients are those of the whole batch.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.data.graphs import Graphs
from gnn_ascend.data.pairs import pack
from gnn_ascend.models.core.graph_model import GraphBatch
from gnn_ascend.models.layers.inputs import Attributed, Merged
from ops_ascend.graph.collection import graph_for_one_step

MAX_DISTINCT_SHARE = 0.1  # of the nodes. If more differ in their features, merging would cost more than it saves
SAMPLED_NODES = 2**14  # from which that share is judged


def _row_codes(rows: np.ndarray) -> np.ndarray:
    """Return an (n,) code from 0 for each of the (n, width) rows. Equal rows, and only those, have the same code."""
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    return np.unique(as_bytes, return_inverse=True)[1]


def has_many_equal_rows(features: object) -> bool:
    """Return whether features are a dense (n, width) array in which few rows are distinct."""
    if not isinstance(features, np.ndarray):
        return False
    sample = features[:: 1 + len(features) // SAMPLED_NODES]
    return bool(_row_codes(sample).max() < MAX_DISTINCT_SHARE * len(sample))


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the ranges from each start with each length, end to end: [5, 0] and [2, 1] give [5, 6, 0]."""
    shifts = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    return shifts + np.arange(len(shifts))


class _Level(NamedTuple):
    """Each node's colour after some rounds, (nodes,); and scratch space with an entry for each colour."""

    colours: np.ndarray
    scratch: np.ndarray


class MergingBatchMaker:
    """Makes training batches on the CPU, in which each layer has one row for all nodes that get the same vector.

    Args:
        features: (nodes, width) the nodes' features, as the model takes them.
        layers: the model's number of layers.
    """

    def __init__(self, data: Graphs, features: np.ndarray, layers: int) -> None:
        self._sizes = data.sizes
        self._first_nodes = data.sizes.cumsum() - data.sizes
        self._features = features
        self._edge_features = data.edge_features
        self._src = np.ascontiguousarray(data.edges[:, 0])
        self._degrees = np.bincount(data.edges[:, 1], minlength=data.num_nodes)
        self._first_edges = self._degrees.cumsum() - self._degrees

        edge_codes = 0 if data.edge_features is None else _row_codes(data.edge_features)
        colours = _row_codes(features)
        random = np.random.default_rng(0)
        self._levels = []
        for _ in range(layers):
            colours = self._refine(colours, edge_codes, random)
            self._levels.append(_Level(colours, np.empty(colours.max() + 1, np.int64)))

    def _refine(self, colours: np.ndarray, edge_codes: np.ndarray | int, random: np.random.Generator) -> np.ndarray:
        """Return each node's colour after one more round.

        Each kind of message, and each colour, gets 64 random bits. Their sum modulo 2^64 stands for a node with its
        multiset of messages, and two different ones get the same sum with a chance of about 2^-64.
        """
        kinds, kind_of_edge = np.unique(pack(colours[self._src], edge_codes), return_inverse=True)
        hashes = random.integers(2**64, size=colours.max() + 1, dtype=np.uint64)[colours]
        message_hashes = random.integers(2**64, size=len(kinds), dtype=np.uint64)[kind_of_edge]
        np.add.at(hashes, np.arange(len(colours)).repeat(self._degrees), message_hashes)
        return np.unique(hashes, return_inverse=True)[1]

    def batch(self, graphs: np.ndarray) -> GraphBatch:
        """Return the graphs with these (n,) indices as one batch, with a graph of colours for each layer."""
        sizes = self._sizes[graphs]
        nodes = _ranges(self._first_nodes[graphs], sizes)
        num_edges = int(self._degrees[nodes].sum())
        counts = None
        layer_graphs: list[ops.Graph] = []
        expansions: list[torch.Tensor] = []
        # Nodes that a layer cannot tell apart are equal in the layers before it too. So, going from the last layer to
        # the first, only one node of each colour is kept for the next.
        for colours, scratch in reversed(self._levels):
            own_colours = colours[nodes]
            positions = np.arange(len(nodes))
            scratch[own_colours] = positions  # one node of each colour wins
            is_kept = scratch[own_colours] == positions
            nodes = nodes[is_kept]
            scratch[own_colours[is_kept]] = np.arange(len(nodes))  # from here on, each colour's row
            rows = scratch[own_colours]
            counts = np.bincount(rows, counts)
            expansions.insert(0, torch.from_numpy(rows))

            degrees = self._degrees[nodes]
            edges = _ranges(self._first_edges[nodes], degrees)
            source_rows = scratch[colours[self._src[edges]]]
            graph: ops.Graph = Merged(
                graph_for_one_step(degrees, source_rows), torch.from_numpy(counts.astype(np.float32))
            )
            if self._edge_features is not None:
                graph = Attributed(graph, torch.from_numpy(self._edge_features[edges]))
            layer_graphs.insert(0, graph)
        features = torch.from_numpy(self._features[nodes])
        return GraphBatch(
            layer_graphs, features, torch.from_numpy(nodes), torch.from_numpy(sizes), num_edges, expansions
        )
