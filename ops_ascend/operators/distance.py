"""Distances between all pairs of rows."""

from __future__ import annotations

import numbers
from typing import Any, NoReturn

import torch
from torch import Tensor

from ops_ascend.backends.base import Backend
from ops_ascend.backends.choice import backend_for
from ops_ascend.checks import as_features
from ops_ascend.operators.autocast import follows_autocast
from ops_ascend.operators.autograd import dense
from ops_ascend.operators.transforms import Operator, uncompiled


@uncompiled
@follows_autocast("float32")
def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm of x[i] - x[j] for each i < j, in row order, as `torch.pdist`.

    x is (n, columns), and p is 0, a positive number or infinity. Differences are taken first, so near-equal
    rows keep their precision.
    """
    x = as_features("x", x, None, "point", None)
    if x.dim() != 2:
        raise ValueError(f"x must have two dimensions, got shape {tuple(x.shape)}")
    if not isinstance(p, numbers.Real):
        raise TypeError(f"p must be a number, got {p!r}")
    if not float(p) >= 0:
        raise ValueError(f"p must not be negative, got {p}")
    return _Pdist.apply(backend_for(x.device), x, float(p))


class _Pdist(Operator):
    @staticmethod
    def forward(ctx: Any, backend: Backend, x: Tensor, p: float) -> Tensor:
        pairs = len(x) * (len(x) - 1) // 2
        distances = backend.pdist(dense(x), p) if pairs and x.shape[1] else x.new_zeros(pairs)
        ctx.call = backend, p
        ctx.save_for_backward(x, distances)
        return distances.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backend, p = ctx.call
        x, distances = ctx.saved_tensors
        if p == 0 or not len(distances) * x.shape[1]:
            return None, torch.zeros_like(x), None
        return None, _PdistGradient.apply(backend, x, p, distances, grad), None


class _PdistGradient(Operator):
    @staticmethod
    def forward(ctx: Any, backend: Backend, x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
        return backend.pdist_backward(dense(x), p, distances, dense(grad.to(distances.dtype)))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise RuntimeError("pdist has no second derivative")
