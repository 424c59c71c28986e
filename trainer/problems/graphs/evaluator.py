"""A node model with its graph and features, each where it belongs, and its exact outputs."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import ops_ascend as ops
from gnn_ascend.data import disk
from gnn_ascend.data.nodes import Nodes, is_wide_and_sparse
from gnn_ascend.errors import InputError
from gnn_ascend.models.base import NodeArguments, NodeModel
from gnn_ascend.models.layer_inputs import Features, with_edge_data
from ops_ascend import devices
from ops_ascend.runtime.transfer import upload
from trainer.parallel.world import World
from trainer.problems.evaluator import Evaluator
from trainer.problems.graphs import layerwise
from trainer.storage.cache import WORTH_KEEPING, cached_arrays, content_key

WHOLE_VALUES = 2**26  # of a layer's output; a larger graph is inferred in chunks
N = TypeVar("N", bound=Nodes)


class GraphEvaluator(Evaluator[NodeModel, N]):
    def __init__(self, model: NodeModel, data: N, world: World, on_device: str) -> None:
        """`on_device` is the setting of that name. A model that does not sample needs all there."""
        super().__init__(model, data, world)
        if not model.layers and model.is_layerwise():
            raise InputError(f"{type(model).__name__} must fill self.layers in its constructor")
        if data.target != "class" or not data.outputs:
            if "any target" not in model.uses:
                raise InputError(f"{type(model).__name__} predicts only classes; graphsage, gcn and gat can do this")
            model.give_raw()
        host = torch.device("cpu")
        on_device = "all" if model.fanouts is None else on_device
        self.feature_home = host if on_device == "nothing" else world.device
        self._graph_home = world.device if on_device == "all" else host
        self.features, self.graph = self._placed_features(), self.graph_of(self._visible())

    @staticmethod
    def arguments(data: Nodes) -> NodeArguments:
        return NodeArguments(len(data.node_ids), data.num_features, data.outputs)

    def _visible(self) -> np.ndarray | slice:
        return slice(None)

    def _placed_features(self) -> Features | None:
        model, features = self.model, self.data.all_features()
        if features is None:
            return None
        if not scipy.sparse.issparse(features):
            wanted = (
                (model.prefers_sparse or model.dropouts[0]) and model.takes_sparse() and features.size <= WHOLE_VALUES
            )
            if not (wanted and is_wide_and_sparse(features.shape, int(np.count_nonzero(features)))):
                return torch.from_numpy(features).to(self.feature_home)
            features = scipy.sparse.csr_array(features)
        rows = ops.SparseRows.from_scipy(features, copy=False).to(self._graph_home)
        if model.takes_sparse() or model.fanouts is not None:
            return rows
        if (size := 4 * rows.shape[0] * rows.shape[1]) > devices.free_memory(self.world.device) / 4:
            raise InputError(
                f"this model needs its features dense, which takes {size / 1e9:,.1f} GB and several copies; "
                "use the aggregator mean or gcn, or set model.fanouts"
            )
        return rows.to_dense()

    def _edges(self, kept: np.ndarray | slice) -> disk.Columns:
        """The "edges" as the model takes them, perhaps with "weights" and "types"."""
        data, count, edges = self.data, self.data.num_nodes, self.data.edges[kept]
        weights, types = None if data.weights is None else data.weights[kept], None
        if "types" in self.model.uses:
            types = np.zeros(len(edges), np.int32) if data.edge_types is None else data.edge_types[kept]
        elif self.model.self_loops:
            others = edges[:, 0] != edges[:, 1]
            edges = np.concatenate([edges[others], np.arange(count, dtype=edges.dtype).repeat(2).reshape(-1, 2)])
            weights = None if weights is None else np.append(weights[others], np.ones(count, np.float32))
        if (weights := self.model.edge_weights(edges, weights, types)) is not None:
            weights = weights.astype(np.float32, copy=False).clip(min=1e-30)
        return {name: x for name, x in {"edges": edges, "weights": weights, "types": types}.items() if x is not None}

    def _by_destination(self, kept: np.ndarray | slice) -> disk.Columns:
        edges = (arrays := self._edges(kept)).pop("edges")
        order, counts = edges[:, 1].argsort(kind="stable"), np.bincount(edges[:, 1], minlength=self.data.num_nodes)
        return {"offsets": np.append(0, counts.cumsum()), "src": edges[order, 0]} | {
            k: x[order] for k, x in arrays.items()
        }

    def graph_of(self, kept: np.ndarray | slice) -> ops.Graph:
        """With those of the data's edges. It is `Weighted` where they have weights, and `Typed` if the model asks.

        A large graph that is only sampled on the host is mapped from the cache, so a host's ranks share one copy.
        """
        data, model, count = self.data, self.model, self.data.num_nodes
        sampled = model.fanouts is not None and self._graph_home.type == "cpu"
        ours = model.edge_weights.__module__.startswith("gnn_ascend.")  # the cache would not notice others' changes
        if sampled and ours and len(data.edges) >= WORTH_KEEPING and disk.is_mapped(data.edges):
            content = content_key(
                data.edges, data.weights, data.edge_types, kept if isinstance(kept, np.ndarray) else None
            )
            key = ["sampled", content, count, model.self_loops, model.edge_weights.__qualname__]
            arrays = cached_arrays(key, lambda: self._by_destination(kept))
            g = ops.Graph.from_offsets(arrays["offsets"], arrays["src"], count, copy=False)
        else:
            edges = torch.from_numpy((arrays := self._edges(kept))["edges"])
            g = ops.Graph(edges[:, 0], edges[:, 1], count, count).to(self._graph_home)
        weights = upload(torch.from_numpy(arrays["weights"]), g.device) if "weights" in arrays else None
        return with_edge_data(g, weights, torch.from_numpy(arrays["types"]) if "types" in arrays else None)

    def outputs(self, nodes: np.ndarray, layers: int) -> Tensor:
        """After that many layers, with all neighbours."""
        model, count = self.model, self.graph.num_src
        large = count * max(model.widths[1:]) > WHOLE_VALUES and model.is_layerwise()
        if model.fanouts is not None or (large and model.on_blocks):
            wanted = torch.tensor(nodes, dtype=torch.int64)
            return layerwise.infer(model, self.graph, self.features, wanted, layers, self.feature_home, self.world)
        everyone = torch.arange(count, device=self.world.device)
        x = model([self.graph] * layers, layerwise.first_inputs(model, self.features, everyone))
        return x.index_select(0, self.on_device(nodes))
