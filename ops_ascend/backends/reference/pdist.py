"""Distances between rows, one row against all later ones at a time."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ops_ascend.checks import computed_type


def pdist(x: Tensor, p: float) -> Tensor:
    x = x.to(computed_type(x))
    return torch.cat([torch.linalg.vector_norm(x[i] - x[i + 1 :], p, dim=1) for i in range(len(x) - 1)])


def pdist_backward(x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
    points, counts = x.to(distances.dtype), list(range(len(x) - 1, 0, -1))
    out = torch.zeros_like(points)
    for i, (lengths, weights) in enumerate(zip(distances.split(counts), grad.split(counts), strict=True)):
        difference, lengths = points[i] - points[i + 1 :], lengths.unsqueeze(1)
        slope = difference.abs() == lengths if p == math.inf else (difference.abs() / lengths) ** (p - 1)
        share = torch.where((difference == 0) | (lengths == 0), 0.0, difference.sign() * slope * weights.unsqueeze(1))
        out[i] += share.sum(0)
        out[i + 1 :] -= share
    return out.to(x.dtype)
