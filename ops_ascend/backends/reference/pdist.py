"""Pairwise distances, computed for one row against all later rows at a time."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ops_ascend.checks import computed_type


def pdist(x: Tensor, p: float) -> Tensor:
    """Return the p-norm distance of each pair of rows of x, which is (n, width) with n >= 2.

    The result is (n * (n - 1) / 2,), in the order of `torch.pdist`. It is float64 if x is, and else float32.
    """
    x = x.to(computed_type(x))
    return torch.cat([torch.linalg.vector_norm(x[i] - x[i + 1 :], p, dim=1) for i in range(len(x) - 1)])


def pdist_backward(x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
    """Compute the backward pass of `pdist`, the p-norm distances between all pairs of rows of x.

    Args:
        x: (n, width) points.
        p: the order of the norm, above 0. It may be infinite.
        distances: (n * (n - 1) / 2,) the result of `pdist(x, p)`.
        grad: the loss's gradient for `distances`, in the same shape.

    Returns:
        The loss's gradient for x, (n, width) in the dtype of x.
    """
    points = x.to(distances.dtype)
    pairs_per_row = list(range(len(x) - 1, 0, -1))  # row i is paired with the rows after it
    by_row = zip(distances.split(pairs_per_row), grad.split(pairs_per_row), strict=True)
    out = torch.zeros_like(points)
    for i, (row_distances, row_grad) in enumerate(by_row):
        differences = points[i] - points[i + 1 :]
        norms = row_distances.unsqueeze(1)
        # The derivative of ‖d‖ for an element d is sign(d) * (|d| / ‖d‖)^(p - 1).
        # For an infinite p, only the largest elements have a slope.
        magnitudes = differences.abs()
        slopes = (magnitudes == norms) if p == math.inf else (magnitudes / norms) ** (p - 1)
        pair_grads = differences.sign() * slopes * row_grad.unsqueeze(1)
        # At 0 there may be no derivative, and the formula may give NaN.
        pair_grads = torch.where((differences == 0) | (norms == 0), 0.0, pair_grads)
        out[i] += pair_grads.sum(0)
        out[i + 1 :] -= pair_grads
    return out.to(x.dtype)
