"""Distances between all pairs of rows."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.ascend.kernels.pdist import pair_distances, pair_gradients
from ops_ascend.backends.ascend.launch import lanes_for, launch, programs_for
from ops_ascend.backends.base import norm_name
from ops_ascend.checks import computed_type


def _exponent(x: Tensor, p: float) -> Tensor | None:
    """In a tensor, since Triton would round a float argument to float32."""
    return x.new_full((1,), p, dtype=computed_type(x)) if norm_name(p) == "power" else None


def pdist(x: Tensor, p: float) -> Tensor:
    n, width = x.shape
    out = x.new_empty(n * (n - 1) // 2, dtype=computed_type(x))
    variant = {"NORM": norm_name(p), "LANES": lanes_for(x.device, width)}
    launch(pair_distances, programs_for(x.device, len(out)), x, _exponent(x, p), out, n, width, **variant)
    # The root is taken here, over whole vectors: a kernel would take it on the scalar unit, pair by pair.
    return out.pow_(1 / p) if variant["NORM"] in ("two", "power") else out


def pdist_backward(x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
    (n, width), out = x.shape, torch.empty_like(x)
    grad = torch.where(distances == 0, 0.0, grad / distances if p == 2 else grad)
    distances = torch.where(distances == 0, 1.0, distances)
    variant = {"NORM": norm_name(p), "LANES": lanes_for(x.device, width)}
    programs = min(n, programs_for(x.device, n * n))
    launch(pair_gradients, programs, x, _exponent(x, p), distances, grad, out, n, width, **variant)
    return out
