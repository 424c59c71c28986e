"""Distances between all pairs of rows."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.ascend.kernels.pdist import distance_tiles, gradient_tiles, pair_distances, pair_gradients
from ops_ascend.backends.ascend.launch import lanes_for, launch, programs_for, tile_for
from ops_ascend.backends.norms import norm_name
from ops_ascend.backends.shapes import Variant, best_variant
from ops_ascend.checks import computed_type

TILE_SIZE = 4096  # elements at most: a power's intermediate tiles must fit the Unified Buffer


def _exponent(x: Tensor, p: float) -> Tensor | None:
    """In a tensor, since Triton would round a float argument to float32."""
    return x.new_full((1,), p, dtype=computed_type(x)) if norm_name(p) == "power" else None


def _variant(x: Tensor, p: float, shape: Variant) -> dict[str, object]:
    width = max(x.shape[1], 2)
    if not shape.tiled:
        return {"NORM": norm_name(p), "LANES": lanes_for(x.device, width)}
    tile = tile_for(width)
    return {"NORM": norm_name(p), "TILE": min(tile["TILE"], TILE_SIZE // tile["LANES"]), "LANES": tile["LANES"]}


def pdist(x: Tensor, p: float) -> Tensor:
    n, width = x.shape
    out = x.new_empty(n * (n - 1) // 2, dtype=computed_type(x))
    shape = best_variant(x.device, "pdist")
    kernel, programs = distance_tiles if shape.tiled else pair_distances, programs_for(x.device, shape, len(out))
    launch(kernel, shape, programs, x, _exponent(x, p), out, n, width, **_variant(x, p, shape))
    # The root is taken here, over whole vectors: a kernel would take it on the scalar unit, pair by pair.
    return out.pow_(1 / p) if norm_name(p) in ("two", "power") else out


def pdist_backward(x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
    (n, width), out = x.shape, torch.empty_like(x)
    grad = torch.where(distances == 0, 0.0, grad / distances if p == 2 else grad)
    distances = torch.where(distances == 0, 1.0, distances)
    shape = best_variant(x.device, "pdist")
    kernel, programs = gradient_tiles if shape.tiled else pair_gradients, min(n, programs_for(x.device, shape, n * n))
    launch(kernel, shape, programs, x, _exponent(x, p), distances, grad, out, n, width, **_variant(x, p, shape))
    return out
