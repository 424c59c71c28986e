"""Join graphs into batches in the form that a node model takes, with no sort and no wait for the device."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import torch

import ops_ascend as ops
from gnn_ascend.data.graphs import Graphs
from gnn_ascend.models.base import Model, NodeModel
from gnn_ascend.models.core.graph_model import GraphBatch
from gnn_ascend.models.layers.inputs import Attributed, Features, with_edge_data
from ops_ascend.graph.collection import GraphCollection
from ops_ascend.runtime.transfer import upload

# Nodes without features get their degree instead, as in Xu et al. (ICLR 2019): one-hot up to here, and its logarithm.
MAX_ONE_HOT_DEGREE = 30
DEGREE_FEATURES = MAX_ONE_HOT_DEGREE + 2


def input_width(data: Graphs, model: type[Model]) -> int:
    """Return the width of the node features that `BatchMaker` gives a model of that class."""
    width = data.num_features or DEGREE_FEATURES
    if "edge features" not in model.uses:
        width += data.num_edge_features
    return width


def _node_features(data: Graphs, model: NodeModel) -> Any:
    """Return the (nodes, `input_width`) features, dense or sparse."""
    destinations = data.edges[:, 1]
    features = data.features
    if features is None:
        degrees = np.bincount(destinations, minlength=data.num_nodes)
        features = np.eye(DEGREE_FEATURES, dtype=np.float32)[degrees.clip(max=MAX_ONE_HOT_DEGREE)]
        features[:, -1] = np.log1p(degrees)
    if data.edge_features is None or "edge features" in model.uses:
        return features

    # A model whose messages carry no edge features still gets, for each node, the sum of those of its edges.
    num_edges = len(destinations)
    entries = (np.ones(num_edges, np.float32), (destinations, np.arange(num_edges)))
    sums = scipy.sparse.csr_array(entries, (data.num_nodes, num_edges)) @ data.edge_features
    if scipy.sparse.issparse(features) or scipy.sparse.issparse(sums):
        return scipy.sparse.hstack([scipy.sparse.csr_array(features), scipy.sparse.csr_array(sums)], format="csr")
    return np.hstack([features, sums])


class BatchMaker:
    """Makes batches of a dataset's graphs for one node model. The data stays on the host, and a batch is uploaded.

    The graphs get the self-loops and the edge weights that the model asks for once, when this is built.

    Attributes:
        features: (nodes, `input_width`) the features that the model gets, dense or sparse.
        num_layers: the model's number of layers.
    """

    def __init__(self, model: NodeModel, data: Graphs, device: torch.device) -> None:
        self.num_layers = len(model.dropouts)
        self._device = device
        self._sizes = data.sizes
        self.features = _node_features(data, model)
        self._keeps_sparse = model.takes_sparse()
        self._edge_features = data.edge_features if "edge features" in model.uses else None
        edges = data.edges
        if model.self_loops:
            edges = self._add_self_loops(edges, data.num_nodes)
        weights = model.edge_weights(edges, None, None)
        self._weights = None if weights is None else weights.astype(np.float32)
        self._collection = GraphCollection(data.sizes, edges)

    def _add_self_loops(self, edges: np.ndarray, num_nodes: int) -> np.ndarray:
        """Return the sorted edges with exactly one loop on each node. A loop's features are zeros."""
        is_kept = edges[:, 0] != edges[:, 1]
        loops = np.arange(num_nodes, dtype=edges.dtype).repeat(2).reshape(-1, 2)
        edges = np.concatenate([edges[is_kept], loops])
        order = edges[:, 1].argsort(kind="stable")
        if self._edge_features is not None:
            features = scipy.sparse.csr_array(self._edge_features[is_kept])
            features.resize(len(edges), features.shape[1])
            self._edge_features = features[order]
        return edges[order]

    def _upload(self, array: Any) -> torch.Tensor:
        dense = array.toarray() if scipy.sparse.issparse(array) else array
        return upload(torch.from_numpy(dense), self._device)

    def batch(self, graphs: np.ndarray) -> GraphBatch:
        """Return the graphs with these (n,) indices as one batch on the device."""
        joined = self._collection.join(graphs)
        graph = joined.graph.to(self._device)
        if self._weights is not None:
            graph = with_edge_data(graph, self._upload(self._weights[joined.edges]))
        if self._edge_features is not None:
            graph = Attributed(graph, self._upload(self._edge_features[joined.edges]))

        rows = self.features[joined.nodes]
        features: Features
        if scipy.sparse.issparse(rows) and self._keeps_sparse and self._device.type == "cpu":
            features = ops.SparseRows.from_scipy(rows, copy=False)  # moving these to a device would sort them
        else:
            features = self._upload(rows)
        sizes = torch.from_numpy(self._sizes[graphs])
        return GraphBatch([graph] * self.num_layers, features, self._upload(joined.nodes), sizes, graph.num_edges)
