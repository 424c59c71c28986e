"""An example of your own node model. Run it from this folder:

python -m trainer --config-dir conf model=gin
"""

import itertools
from typing import Any

from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import NodeModel


class GINLayer(nn.Module):
    """A GIN layer (Xu et al., ICLR 2019): out[v] = MLP(x[v] + Σ x[u] over the edges u -> v)."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.perceptron = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

    def forward(self, g: ops.Graph, x: Tensor) -> Tensor:
        """Return the destination nodes' new features, (num_dst, outputs), from (num_src, inputs) source features."""
        destinations = x[: g.num_dst]  # a graph's destination nodes are its first source nodes
        return self.perceptron(destinations + ops.gspmm(g, "copy_lhs", "sum", x))


class GIN(NodeModel):
    """A graph isomorphism network, which stacks `GINLayer`s to give each node's class logits.

    The settings are those of `NodeModel`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # `widths` holds the width of the input, and then that of each layer's output.
        for inputs, outputs in itertools.pairwise(self.widths):
            self.layers.append(GINLayer(inputs, kwargs["dim"], outputs))
