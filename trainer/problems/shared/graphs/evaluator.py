"""The base of the evaluators for a node model. It computes the model's exact outputs on its graph."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.models.base import NodeModel
from ops_ascend.runtime.transfer import upload
from trainer.problems.evaluator import Evaluator
from trainer.problems.shared.graphs import layerwise
from trainer.problems.shared.graphs.inputs import GraphInputs, N

WHOLE_VALUES = 2**26  # if a layer's output has more values than this, the graph is inferred in chunks


class GraphEvaluator(Evaluator[NodeModel, N]):
    """The base of evaluators for a node model.

    Attributes:
        inputs: holds the model, its graph and its features.
        is_trained: whether the weights no longer change. Inference in chunks then keeps its last hidden layer.
    """

    def __init__(self, inputs: GraphInputs[N]) -> None:
        super().__init__(inputs.model, inputs.data, inputs.world)
        self.inputs = inputs
        self.is_trained = False

    def _infer(self, features: Any, nodes: Tensor, layers: int, first_layer: int = 0) -> Tensor:
        inputs = self.inputs
        device = inputs.feature_device
        return layerwise.infer(self.model, inputs.graph, features, nodes, layers, device, self.world, first_layer)

    @cached_property
    def _last_hidden(self) -> Tensor:
        """The (all nodes, width) inputs of the model's last layer."""
        return self._infer(self.inputs.features, torch.arange(self.inputs.graph.num_dst), len(self.model.layers) - 1)

    def _outputs_in_chunks(self, nodes: Tensor, layers: int) -> Tensor:
        last = len(self.model.layers) - 1
        if not (self.is_trained and self.model.is_layerwise() and 0 < last <= layers):
            return self._infer(self.inputs.features, nodes, layers)
        if layers == last:
            return self._last_hidden.index_select(0, upload(nodes, self._last_hidden.device))
        return self._infer(self._last_hidden, nodes, layers, first_layer=last)

    def outputs(self, nodes: np.ndarray, layers: int, log_softmax: bool = False) -> Tensor:
        """Return the (nodes, width) outputs of the first `layers` layers, computed from all neighbours.

        Args:
            nodes: (nodes,) the indices of the nodes to compute.
            log_softmax: whether to give log-probabilities. It needs all of the model's layers.
        """
        model = self.model
        graph = self.inputs.graph
        features = self.inputs.features
        is_large = graph.num_src * max(model.widths[1:]) > WHOLE_VALUES
        if model.fanouts is not None or (is_large and model.is_layerwise() and "blocks" in model.uses):
            outputs = self._outputs_in_chunks(torch.tensor(nodes, dtype=torch.int64), layers)
            return outputs.log_softmax(1) if log_softmax else outputs
        all_nodes = torch.arange(graph.num_src, device=self.world.device)
        forward = model.log_probabilities if log_softmax else model
        outputs = forward([graph] * layers, layerwise.first_layer_inputs(model, features, all_nodes))
        return outputs.index_select(0, self.on_device(nodes))
