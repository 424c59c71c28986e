"""A convolution with a skip connection and normalisation, which lets node models go deep.

See Platonov et al. (ICLR 2023), and Luo, Shi and Wu (NeurIPS 2024).
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.models.layers.dropout import dropout
from gnn_ascend.models.layers.inputs import Features, destinations, projected
from ops_ascend import Graph

MOMENTUM = 0.25  # high, since an epoch on the whole graph is one step


class BatchNorm(nn.Module):
    """As torch's, but a batch of one node takes the running statistics, where torch's raises."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        learns = self.training and len(x) > 1
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, learns, MOMENTUM)


NORMS: dict[str, type[nn.Module]] = {"none": nn.Identity, "batch": BatchNorm, "layer": nn.LayerNorm}


class ResidualLayer(nn.Module):
    """x + dropout(ReLU(norm(convolution(x)))), or without `residual` only the second term.

    A model's first layer has an `entry`, which projects the features to the width. Its last has a linear `head`.
    A convolution that treats a node as one of its neighbours gets `own`, a linear term of the node alone, added to it.
    """

    def __init__(self, convolution: nn.Module, width: int, residual: bool, norm: str, dropout: float) -> None:
        super().__init__()
        self.convolution, self.norm, self.residual, self.dropout = convolution, NORMS[norm](width), residual, dropout
        self.entry: nn.Linear | None = None
        self.own: nn.Linear | None = None
        self.head: nn.Linear | None = None
        self.input_dropout = 0.0

    def _dropped(self, x: Features, share: float) -> Tensor:
        return dropout(x, share) if self.training else x  # type: ignore[return-value]

    def forward(self, g: Graph, x: Tensor) -> Tensor:
        if self.entry is not None:
            x = projected(self.entry, self._dropped(x, self.input_dropout))
        update, x = self.convolution(g, x).flatten(1), destinations(g, x)
        update = update if self.own is None else torch.addmm(update, x, self.own.weight.T)
        update = self._dropped(F.relu(self.norm(update)), self.dropout)
        x = x + update if self.residual else update
        return x if self.head is None else self.head(self._dropped(x, self.dropout))
