"""The base of the evaluators for a node model. It computes the model's exact outputs on its graph."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.models.base import NodeModel
from trainer.problems.evaluator import Evaluator
from trainer.problems.shared.graphs import layerwise
from trainer.problems.shared.graphs.inputs import GraphInputs, N

WHOLE_VALUES = 2**26  # if a layer's output has more values than this, the graph is inferred in chunks


class GraphEvaluator(Evaluator[NodeModel, N]):
    """The base of evaluators for a node model. `inputs` holds the model, its graph and its features."""

    def __init__(self, inputs: GraphInputs[N]) -> None:
        super().__init__(inputs.model, inputs.data, inputs.world)
        self.inputs = inputs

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
            targets = torch.tensor(nodes, dtype=torch.int64)
            outputs = layerwise.infer(model, graph, features, targets, layers, self.inputs.feature_device, self.world)
            return outputs.log_softmax(1) if log_softmax else outputs
        all_nodes = torch.arange(graph.num_src, device=self.world.device)
        forward = model.log_probabilities if log_softmax else model
        outputs = forward([graph] * layers, layerwise.first_layer_inputs(model, features, all_nodes))
        return outputs.index_select(0, self.on_device(nodes))
