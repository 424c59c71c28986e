"""The counter-based random number generator of the sampling operators.

It has no state: a draw is a hash of a key and two counters. So every back end and every thread count gives the same
one. The hash is SplitMix64's mixing function, on signed 64-bit integers that wrap around.
`ascend/kernels/sampling.py` repeats it in Triton.
"""

from __future__ import annotations

import hashlib
import operator
from typing import Any

# SplitMix64's constants, written as signed integers so that they fit int64.
GOLDEN_GAMMA = -7046029254386353131  # 0x9E3779B97F4A7C15, which is 2^64 divided by the golden ratio
FIRST_MULTIPLIER = -4658895280553007687  # 0xBF58476D1CE4E5B9
SECOND_MULTIPLIER = -7723592293110705685  # 0x94D049BB133111EB


def key_of(seed: Any, *purpose: object) -> int:
    """Hash an integer seed of any size into a signed 64-bit key for `draw`.

    `purpose` says what the key is for, such as "neighbours". One seed gives unrelated keys for different purposes.
    """
    try:
        text = repr((operator.index(seed), *purpose))
    except TypeError:
        raise TypeError(f"seed must be an integer, got {seed!r}") from None
    digest = hashlib.sha256(text.encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def draw(key: Any, item: Any, step: Any, limit: Any) -> Any:
    """Return a pseudo-random integer in [0, limit), as a hash of `key`, `item` and `step`.

    It works on int64 tensors, element by element, or on int64 scalars in a Numba kernel.

    Args:
        key: the random seed, hashed to 64 bits by `key_of`.
        item: the index of whoever draws, such as a node's index in its batch.
        step: how many draws that item has made before.
        limit: the number of possible results, at least 1.
    """
    z = key
    for count in (item, step):
        z = z + count * GOLDEN_GAMMA
        # `>>` copies the sign bit. Each mask clears those copies, which makes it the logical shift of SplitMix64.
        z = (z ^ ((z >> 30) & 0x3FFFFFFFF)) * FIRST_MULTIPLIER
        z = (z ^ ((z >> 27) & 0x1FFFFFFFFF)) * SECOND_MULTIPLIER
        z = z ^ ((z >> 31) & 0x1FFFFFFFF)
    return (z & 0x7FFFFFFFFFFFFFFF) % limit
