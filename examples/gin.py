"""A node model from outside the package. From this folder: python -m trainer --config-dir conf model=gin"""

import itertools
from typing import Any

from torch import Tensor, nn

import ops_ascend as ops
from gnn_ascend.models.base import NodeModel


class GINLayer(nn.Module):
    """A perceptron over the sum of a node and its neighbours (Xu et al., ICLR 2019)."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.perceptron = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

    def forward(self, g: ops.Graph, x: Tensor) -> Tensor:
        return self.perceptron(x[: g.num_dst] + ops.gspmm(g, "copy_lhs", "sum", x))


class GIN(NodeModel):
    """Its last layer gives logits."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.layers.extend(GINLayer(a, kwargs["dim"], b) for a, b in itertools.pairwise(self.widths))
