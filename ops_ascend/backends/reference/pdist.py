"""Pairwise distances, computed for one row against all later rows at a time."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ops_ascend.checks import computed_type


def pdist(x: Tensor, p: float) -> Tensor:
    """Return the p-norm distance of each pair of rows of the (n, width) x; see `Backend.pdist`."""
    x = x.to(computed_type(x))
    return torch.cat([torch.linalg.vector_norm(x[i] - x[i + 1 :], p, dim=1) for i in range(len(x) - 1)])


def pdist_backward(x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
    """Return the (n, width) gradient of `pdist` for x; see `Backend.pdist_backward`."""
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
