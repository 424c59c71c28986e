"""The counter-based generator of the random operators: SplitMix64's mixing function, on signed 64-bit integers.

A draw depends on a key and two positions alone, so every back end and thread count gives the same one.
"""

from __future__ import annotations

import hashlib
import operator
from typing import Any

GOLDEN, FIRST, SECOND = -7046029254386353131, -4658895280553007687, -7723592293110705685


def key_of(seed: Any, *purpose: object) -> int:
    """Unrelated keys, from any integer seed and what it is for."""
    try:
        text = repr((operator.index(seed), *purpose))
    except TypeError:
        raise TypeError(f"seed must be an integer, got {seed!r}") from None
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little", signed=True)


def draw(key: Any, item: Any, step: Any, limit: Any) -> Any:
    """A number in [0, limit), for int64 tensors or inside a Numba kernel. The masks make the shifts logical."""
    z = key
    for position in (item, step):
        z = z + position * GOLDEN
        z = (z ^ ((z >> 30) & 0x3FFFFFFFF)) * FIRST
        z = (z ^ ((z >> 27) & 0x1FFFFFFFFF)) * SECOND
        z = z ^ ((z >> 31) & 0x1FFFFFFFF)
    return (z & 0x7FFFFFFFFFFFFFFF) % limit
