"""The cases that `pdist` kernels are compiled for."""

from __future__ import annotations

import math

_SPECIAL_NORMS = {0.0: "zero", 1.0: "one", 2.0: "two", math.inf: "max"}


def norm_name(p: float) -> str:
    """Name the formula that a kernel uses for the p-norm: "zero", "one", "two", "max", or "power" for any other p."""
    return _SPECIAL_NORMS.get(p, "power")
