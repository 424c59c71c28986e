"""The end of a residual layer, skip + dropout(ReLU(batch_norm(x))), as one operator that keeps little memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ops_ascend.backends.activation import Activation, ActivationKernels
from ops_ascend.backends.choice import backend_for
from ops_ascend.backends.counter import key_of
from ops_ascend.operators.autograd import materialize
from ops_ascend.operators.transforms import inside_func_transform


class RunningStatistics(NamedTuple):
    """The state of a batch normalisation beside its weight and bias.

    Attributes:
        mean, variance: (width,) the running statistics of the columns.
        momentum: how far a batch moves them toward its own statistics, by which it is then normalised. With None, the
            batch is normalised by the running statistics, as in evaluation.
        epsilon: what is added to a variance before its root is taken.
    """

    mean: Tensor
    variance: Tensor
    momentum: float | None
    epsilon: float


def fused_kernels(x: Tensor) -> ActivationKernels | None:
    """Return the kernels with which `norm_relu_dropout` can take the (rows, width) features `x`, or None.

    Only the CPU back end has them. Under `torch.compile` and `torch.func` the result is None, since those work on
    torch's own operators.
    """
    if torch.compiler.is_compiling():
        return None
    kernels = backend_for(x.device).activation
    if kernels is None or not kernels.takes(x) or inside_func_transform():
        return None
    return kernels


def norm_relu_dropout(
    kernels: ActivationKernels,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    statistics: RunningStatistics,
    share: float,
    skip: Tensor | None,
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Compute `skip + dropout(ReLU(batch_norm(x)))`, and update the running statistics in training.

    The backward pass keeps only `x` and one bit for each value, and normalises `x` again. The dropout's seed comes from
    torch's generator for the CPU.

    Args:
        kernels: the result of `fused_kernels(x)`.
        x, skip: (rows, width) features. `skip` may be None.
        weight, bias: (width,) the normalisation's parameters.
        share: the share of the values to drop, from 0 to below 1.

    Returns:
        The (rows, width) result, and a function that computes `skip` again from that result, up to rounding.
    """
    x = materialize(x)
    values = x.detach()
    if statistics.momentum is None:
        mean = statistics.mean.clone()
        variance = statistics.variance
    else:
        mean, variance = kernels.moments(values)
        statistics.mean.lerp_(mean, statistics.momentum)
        statistics.variance.lerp_(variance * (len(x) / (len(x) - 1)), statistics.momentum)  # unbiased, as in torch
    inverse_deviation = (variance + statistics.epsilon).rsqrt()
    # A ReLU commutes with a positive factor, so dropout's factor goes into the normalisation.
    kept_factor = 1 / (1 - share)
    key = key_of(int(torch.randint(2**62, (), device="cpu")), "dropout") if share else 0
    scale = weight.detach() * inverse_deviation * kept_factor
    activation = Activation(mean, scale, bias.detach() * kept_factor, share, key)
    # Every row moves the batch's mean and variance by this much. It does not move the running ones.
    influence = 0.0 if statistics.momentum is None else 1 / len(x)
    out = _NormReluDropout.apply(kernels, activation, inverse_deviation, influence, x, weight, bias, skip)
    return out, lambda result: kernels.forward(values, activation, result, -1.0)[0]


class _NormReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        kernels: ActivationKernels,
        activation: Activation,
        inverse_deviation: Tensor,
        influence: float,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        skip: Tensor | None,
    ) -> Tensor:
        """Return `skip` plus the activation of `x`. It already holds `weight` and `bias`, which only get gradients."""
        out, passed = kernels.forward(x, activation, materialize(skip), 1.0)
        ctx.settings = (kernels, activation, inverse_deviation, influence, skip is not None)
        ctx.save_for_backward(x, passed)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of `x`, the weight, the bias and the skip connection, from that of the result."""
        kernels, activation, inverse_deviation, influence, has_skip = ctx.settings
        x, passed = ctx.saved_tensors
        grad = materialize(grad)
        sums, products = kernels.gradient_sums(grad, passed, x, activation.mean)
        slope = -influence * activation.scale * products * inverse_deviation.square()
        shift = -influence * activation.scale * sums
        x_grad = kernels.backward(grad, passed, x, activation.mean, activation.scale, slope, shift)
        kept_factor = 1 / (1 - activation.share)
        weight_grad = products * inverse_deviation * kept_factor
        return None, None, None, None, x_grad, weight_grad, sums * kept_factor, grad if has_skip else None
