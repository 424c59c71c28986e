"""The test of whether a device's result equals the CPU's, as far as rounding explains a difference."""

from __future__ import annotations

import torch
from torch import Tensor

FLOAT32_EPSILON = torch.finfo(torch.float32).eps
# A device may flush very small floats to zero, and so their squares in a norm too. This is above the root of those.
NEGLIGIBLE = 1e-18


def largest(values: Tensor) -> float:
    """Return the largest finite absolute value in a float tensor, or 0 if it has none."""
    if not values.numel():
        return 0.0
    return float(values.abs().nan_to_num_(nan=0, posinf=0).max())


def difference(actual: Tensor, expected: Tensor, allowed: Tensor | float = 0.0) -> str | None:
    """Describe where a device's result differs from the CPU's by more than is allowed, or return None if nowhere.

    Args:
        actual: the device's result, on any device.
        expected: the CPU's. A NaN in it matches anything, since it comes from the input and not from the device.
        allowed: the largest absolute error, for all values or for each. Where it is not finite, anything matches.
    """
    actual = actual.detach().cpu()
    if actual.shape != expected.shape:
        return f"its shape is {tuple(actual.shape)}, and on the CPU {tuple(expected.shape)}"
    is_wrong = actual != expected
    if expected.is_floating_point() and is_wrong.any():
        allowed = torch.as_tensor(allowed)
        is_close = (actual - expected).abs_() <= allowed + NEGLIGIBLE
        is_wrong &= ~is_close & ~expected.isnan() & allowed.isfinite()
    if not is_wrong.any():
        return None
    first = int(is_wrong.reshape(-1).byte().argmax())
    return (
        f"{int(is_wrong.sum()):,} of {is_wrong.numel():,} values differ; the first is "
        f"{actual.reshape(-1)[first].item():.6g}, and on the CPU {expected.reshape(-1)[first].item():.6g}"
    )
