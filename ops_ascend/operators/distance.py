"""The distances between all pairs of rows."""

from __future__ import annotations

import numbers
from typing import Any, NoReturn

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_features
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.autograd import materialize
from ops_ascend.operators.transforms import TransformableFunction, exclude_from_compile


@exclude_from_compile
@follows_autocast("float32")
def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    """Compute the p-norm distance between every pair of rows, as `torch.pdist` does.

        distance(i, j) = (Σ_k |x[i, k] - x[j, k]|^p)^(1/p) for each i < j

    Differences are taken first, so near-equal rows keep their precision. There is a gradient, but no second derivative.

    Args:
        x: (n, width) floats.
        p: A positive number; 0, which counts the columns that differ; or infinity, which takes the largest difference.

    Returns:
        (n * (n - 1) / 2,) distances, for the pairs (0, 1), (0, 2), ..., (1, 2), ... in that order.

    Raises:
        ValueError: If `x` is not two-dimensional, or `p` is negative or NaN.
    """
    x = as_features("x", x, None, "point", None)
    if x.dim() != 2:
        raise ValueError(f"x must have two dimensions, got shape {tuple(x.shape)}")
    if not isinstance(p, numbers.Real):
        raise TypeError(f"p must be a number, got {p!r}")
    if not float(p) >= 0:  # written so that NaN fails too
        raise ValueError(f"p must not be negative, got {p}")
    return _Pdist.apply(backend_for(x.device), x, float(p))


class _Pdist(TransformableFunction):
    @staticmethod
    def forward(ctx: Any, backend: Backend, x: Tensor, p: float) -> Tensor:
        num_points, width = x.shape
        num_pairs = num_points * (num_points - 1) // 2
        is_empty = num_pairs == 0 or width == 0
        distances = x.new_zeros(num_pairs) if is_empty else backend.pdist(materialize(x), p)
        ctx.settings = (backend, p)
        ctx.save_for_backward(x, distances)  # the distances before they are rounded to a half type
        return distances.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, p = ctx.settings
        x, distances = ctx.saved_tensors
        if p == 0 or len(distances) == 0 or x.shape[1] == 0:
            return None, torch.zeros_like(x), None
        return None, _PdistGradient.apply(backend, x, p, distances, grad), None


class _PdistGradient(TransformableFunction):
    """The gradient of `pdist`. It is an autograd function so that asking for a second derivative raises an error."""

    @staticmethod
    def forward(ctx: Any, backend: Backend, x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
        return backend.pdist_backward(materialize(x), p, distances, materialize(grad.to(distances.dtype)))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise RuntimeError("pdist has no second derivative")
