"""The interface of a back end's fused kernels for batch normalisation, ReLU, dropout and a skip connection."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from torch import Tensor

FUSED_WIDTH_STEP = 8  # the kernels take features whose width is a multiple of this


class Activation(NamedTuple):
    """The function `ReLU((x - mean) * scale + shift)` of (rows, width) features, with some values dropped at random.

    Attributes:
        mean, scale, shift: (width,) each.
        share: the probability that a value is dropped. The others are not scaled.
        key: the random seed, hashed to 64 bits by `counter.key_of`. The same key drops the same values.
    """

    mean: Tensor
    scale: Tensor
    shift: Tensor
    share: float
    key: int


class ActivationKernels(Protocol):
    """The passes over contiguous (rows, width) features from which `operators/activation.py` makes its fused form.

    `passed` records, in a form of the back end's own, which values got through both the ReLU and the dropout.
    """

    def takes(self, x: Tensor) -> bool:
        """Return whether the kernels suit features of this dtype and shape."""

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (width,) mean and biased variance of each column of the features."""

    def forward(self, x: Tensor, activation: Activation, skip: Tensor | None, sign: float) -> tuple[Tensor, Tensor]:
        """Return `skip + sign * activation(x)`, and `passed`. `sign` is 1 or -1, and a `skip` of None is zeros."""

    def gradient_sums(self, grad: Tensor, passed: Tensor, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (width,) column sums of g and of `g * (x - mean)`, where g is `grad` if it passed, or else 0."""

    def backward(
        self, grad: Tensor, passed: Tensor, x: Tensor, mean: Tensor, scale: Tensor, slope: Tensor, shift: Tensor
    ) -> Tensor:
        """Return `g * scale + (x - mean) * slope + shift`, where g is `grad` if it passed, or else 0."""
