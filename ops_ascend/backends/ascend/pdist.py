"""The p-norm distances between all pairs of rows, and their gradient."""

from __future__ import annotations

import torch
from torch import Tensor

from ops_ascend.backends.ascend.kernels.pdist import distance_tiles, gradient_tiles, pair_distances, pair_gradients
from ops_ascend.backends.ascend.launch import launch
from ops_ascend.backends.ascend.sizes import TILE_ROWS, lanes_for, programs_for, tile_lanes_for
from ops_ascend.backends.interception import interceptable
from ops_ascend.backends.norms import norm_name
from ops_ascend.backends.shapes import Variant, best_variant
from ops_ascend.checks import computed_type

MAX_TILE_ELEMENTS = 4096  # so that the intermediate tiles of a power fit the Unified Buffer


def _exponent_argument(x: Tensor, p: float) -> Tensor | None:
    """Return p in a tensor if the kernel needs it. Triton would round a float argument to float32."""
    if norm_name(p) != "power":
        return None
    return x.new_full((1,), p, dtype=computed_type(x))


def _kernel_constants(x: Tensor, p: float, variant: Variant) -> dict[str, object]:
    """Return the constants that the forward and the backward kernel of a variant both take."""
    width = max(x.shape[1], 2)  # these kernels have no form for a tile of one lane
    if not variant.tiled:
        return {"NORM": norm_name(p), "LANES": lanes_for(x.device, width)}
    lanes = tile_lanes_for(width)
    return {"NORM": norm_name(p), "TILE": min(TILE_ROWS[lanes], MAX_TILE_ELEMENTS // lanes), "LANES": lanes}


@interceptable
def pdist(x: Tensor, p: float) -> Tensor:
    """Return the p-norm distance of each pair of rows of x, which is (n, width) with n >= 2.

    The result is (n * (n - 1) / 2,), in the order of `torch.pdist` and in float32 (float64 for float64 input).
    """
    n, width = x.shape
    out = x.new_empty(n * (n - 1) // 2, dtype=computed_type(x))
    variant = best_variant(x.device, "pdist")
    kernel = distance_tiles if variant.tiled else pair_distances
    programs = programs_for(x.device, variant, len(out))
    launch(kernel, variant, programs, x, _exponent_argument(x, p), out, n, width, **_kernel_constants(x, p, variant))
    # The root is taken here, over whole vectors: a kernel would take it on the scalar unit, pair by pair.
    if norm_name(p) in ("two", "power"):
        out.pow_(1 / p)
    return out


@interceptable
def pdist_backward(x: Tensor, p: float, distances: Tensor, grad: Tensor) -> Tensor:
    """Return the (n, width) gradient for x, given `distances = pdist(x, p)` and their gradient `grad`.

    `distances` and `grad` are (n * (n - 1) / 2,), and p is above 0. A pair of equal rows contributes nothing.
    """
    n, width = x.shape
    out = torch.empty_like(x)
    if p == 2:
        grad = grad / distances  # once for each pair here, and not for each feature in the kernel
    # A pair of equal rows contributes nothing. Its distance becomes 1, which the kernel can divide by.
    grad = torch.where(distances == 0, 0.0, grad)
    distances = torch.where(distances == 0, 1.0, distances)

    variant = best_variant(x.device, "pdist")
    kernel = gradient_tiles if variant.tiled else pair_gradients
    programs = min(n, programs_for(x.device, variant, n * n))
    args = (x, _exponent_argument(x, p), distances, grad, out, n, width)
    launch(kernel, variant, programs, *args, **_kernel_constants(x, p, variant))
    return out
