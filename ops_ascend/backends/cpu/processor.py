"""The registers and caches of the processor that kernels are compiled for.

What is derived from them changes a kernel's speed, and no bit of its result.
"""

from __future__ import annotations

import platform
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
from llvmlite import binding

DEFAULT_CACHE_BYTES = {2: 2**20, 3: 2**25}  # by level, where the system does not say


class Registers(NamedTuple):
    """The vector registers of an instruction set."""

    bytes_each: int
    number: int


NEON = Registers(bytes_each=16, number=32)
AVX2 = Registers(bytes_each=32, number=16)
AVX512 = Registers(bytes_each=64, number=32)


@cache
def registers() -> Registers:
    """Return this processor's vector registers. On x86, `NUMBA_CPU_FEATURES` overrides the host's features."""
    if platform.machine().lower() in ("aarch64", "arm64"):
        return NEON
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return AVX512 if "+avx512f" in features else AVX2


@cache
def cache_bytes(level: int) -> int:
    """Return the size of the first core's cache of level 2 or 3, as Linux reports it, or else a usual size."""
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size_file = folder / "size"
        if size_file.exists() and (folder / "level").read_text().strip() == str(level):
            return 1024 * int(size_file.read_text().strip().removesuffix("K"))
    return DEFAULT_CACHE_BYTES[level]
