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
    """The SIMD registers of an instruction set, such as AVX2.

    Attributes:
        bytes_each: the size of one register.
        number: how many registers there are.
    """

    bytes_each: int
    number: int


NEON = Registers(bytes_each=16, number=32)
AVX2 = Registers(bytes_each=32, number=16)
AVX512 = Registers(bytes_each=64, number=32)


@cache
def registers() -> Registers:
    """Return the size and number of this processor's SIMD registers: the constant `NEON`, `AVX2` or `AVX512`.

    On x86, the environment variable `NUMBA_CPU_FEATURES` overrides the detected features.
    """
    if platform.machine().lower() in ("aarch64", "arm64"):
        return NEON
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return AVX512 if "+avx512f" in features else AVX2


@cache
def cache_bytes(level: int) -> int:
    """Return the bytes of the first core's L2 or L3 cache, for a `level` of 2 or 3.

    If Linux does not report the size, it is taken to be 1 MiB for L2 and 32 MiB for L3.
    """
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size_file = folder / "size"
        if size_file.exists() and (folder / "level").read_text().strip() == str(level):
            return 1024 * int(size_file.read_text().strip().removesuffix("K"))
    return DEFAULT_CACHE_BYTES[level]
