"""A graph convolution with a skip connection and normalisation, which lets node models go deep.

See Platonov et al. (ICLR 2023), and Luo, Shi and Wu (NeurIPS 2024).
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnn_ascend.models.layers.dropout import dropout, relu_dropout
from gnn_ascend.models.layers.inputs import Features, apply_linear, destination_rows, multiplicities_of
from gnn_ascend.models.layers.reversible import Undo, layer_input, offer_undo
from ops_ascend import Graph
from ops_ascend.backends.activation import ActivationKernels
from ops_ascend.operators.activation import RunningStatistics, fused_kernels, norm_relu_dropout

MOMENTUM = 0.25  # of the running statistics; above torch's 0.1, since an epoch on the whole graph is only one step
EPSILON = 1e-5  # is added to a variance, as by default in torch


class BatchNorm(nn.Module):
    """Batch normalisation as `nn.BatchNorm1d`, except that a training batch of one node is allowed."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        """Normalise (nodes, width) features. Evaluation, and a batch of one node, use the running statistics."""
        uses_batch = self.training and len(x) > 1
        return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, uses_batch, MOMENTUM)

    def kernels_for(self, x: Tensor, skip: Tensor | None) -> ActivationKernels | None:
        """Return the kernels that fuse this norm of `x` with a ReLU, dropout and the addition of `skip`, or None."""
        dtypes = {tensor.dtype for tensor in (x, skip, self.weight, self.running_mean) if tensor is not None}
        return fused_kernels(x) if len(dtypes) == 1 and len(x) > 1 else None

    def statistics(self) -> RunningStatistics:
        """Return the running mean and variance, with the momentum by which a training step moves them."""
        return RunningStatistics(self.running_mean, self.running_var, MOMENTUM if self.training else None, EPSILON)

    def forward_merged(self, x: Tensor, multiplicities: Tensor) -> Tensor:
        """Return what `forward` would give for a batch in which each row occurs as often as `multiplicities` says."""
        count = float(multiplicities.sum())
        if not self.training or count < 2:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias)
        shares = multiplicities / count
        mean = shares @ x
        centred = x - mean
        variance = shares @ (centred * centred)
        self.running_mean.lerp_(mean.detach(), MOMENTUM)
        self.running_var.lerp_(variance.detach() * (count / (count - 1)), MOMENTUM)  # unbiased, as in torch
        return torch.addcmul(self.bias, centred, self.weight * (variance + EPSILON).rsqrt())


NORMS: dict[str, type[nn.Module]] = {"none": nn.Identity, "batch": BatchNorm, "layer": nn.LayerNorm}


class ResidualLayer(nn.Module):
    """A graph layer that computes x + dropout(ReLU(norm(convolution(g, x)))), or without `residual` only the last term.

    `NodeModel.stack` sets the optional parts below after it has built the layers.

    Args:
        convolution: maps a graph and its sources' (num_src, width) features to its destinations' features.
        norm: "none", "batch" or "layer".
        dropout: the share of the values that a training step drops.

    Attributes:
        entry: in a model's first layer, the linear map from the input features to `width`.
        input_dropout: the dropout before `entry`.
        own: a linear map of the node itself that is added to the convolution. It is for a convolution that treats a
            node as just one of its neighbours, as GCN and GAT do.
        head: in a model's last layer, the linear map to the model's outputs.
    """

    def __init__(self, convolution: nn.Module, width: int, residual: bool, norm: str, dropout: float) -> None:
        super().__init__()
        self.convolution = convolution
        self.norm = NORMS[norm](width)
        self.residual = residual
        self.dropout = dropout
        self.entry: nn.Linear | None = None
        self.own: nn.Linear | None = None
        self.head: nn.Linear | None = None
        self.input_dropout = 0.0

    def _apply_dropout(self, x: Features, share: float) -> Tensor:
        return dropout(x, share) if self.training else x  # type: ignore[return-value]

    def _convolve(self, g: Graph, x: Tensor) -> Tensor:
        """Return the (num_dst, width) update before the norm, from (num_src, width) features."""
        update: Tensor = self.convolution(g, x).flatten(1)  # puts any attention heads side by side
        if self.own is not None:
            update = self.own(destination_rows(g, x)).add_(update)
        return update

    def _activate(self, g: Graph, update: Tensor, skip: Tensor | None) -> tuple[Tensor, Undo | None]:
        """Return skip + dropout(ReLU(norm(update))), (num_dst, width), and any function that gives `skip` from that."""
        norm = self.norm
        share = self.dropout if self.training else 0.0
        multiplicities = multiplicities_of(g)
        if not isinstance(norm, BatchNorm):
            update = norm(update)
        elif multiplicities is not None:
            update = norm.forward_merged(update, multiplicities)
        elif kernels := norm.kernels_for(update, skip):
            return norm_relu_dropout(kernels, update, norm.weight, norm.bias, norm.statistics(), share, skip)
        else:
            update = norm(update)
        update = relu_dropout(update, share)
        return update if skip is None else skip + update, None

    def _update(self, g: Graph, x: Tensor) -> Tensor:
        """Return the (num_dst, width) features after the convolution and the skip connection, before any head."""
        skip = destination_rows(g, x) if self.residual else None
        is_reversible = skip is x and x.requires_grad and torch.is_grad_enabled() and fused_kernels(x) is not None
        if not is_reversible:
            return self._activate(g, self._convolve(g, x), skip)[0]
        with layer_input(x) as held:
            out, undo = self._activate(g, self._convolve(g, x), skip)
        if undo is not None and self.head is None:
            offer_undo(out, held, undo)
        return out

    def forward(self, g: Graph, x: Tensor) -> Tensor:
        """Apply the convolution, norm, ReLU, dropout and skip connection, and return (num_dst, width) features.

        A model's first layer projects `x` to the hidden width first, and its last layer ends with the linear map to the
        model's outputs.

        Args:
            g: the graph, or the sampled block, to pass messages over.
            x: (num_src, width) the features of the source nodes of `g`.
        """
        if self.entry is not None:
            x = apply_linear(self.entry, self._apply_dropout(x, self.input_dropout))
        return self.after_entry(g, x)

    def after_entry(self, g: Graph, x: Tensor) -> Tensor:
        """Return what `forward` does, from (num_src, width) features that have already passed any `entry`."""
        x = self._update(g, x)
        if self.head is not None:
            x = self.head(self._apply_dropout(x, self.dropout))
        return x
