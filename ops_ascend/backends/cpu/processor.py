"""The processor that kernels are compiled for. What is derived from it changes their speed, and no bit of a result."""

from __future__ import annotations

import platform
from functools import cache
from pathlib import Path

import numba
from llvmlite import binding

USUAL_CACHES = {2: 2**20, 3: 2**25}  # where the system does not say


@cache
def registers() -> tuple[int, int]:
    """The bytes of a vector register, and their number. `NUMBA_CPU_FEATURES` overrides the host's."""
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    features = binding.get_host_cpu_features().flatten() if features is None else features
    if platform.machine().lower() in ("aarch64", "arm64"):
        return 16, 32
    return (64, 32) if "+avx512f" in features else (32, 16)


@cache
def cache_bytes(level: int) -> int:
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if (folder / "size").exists() and (folder / "level").read_text().strip() == str(level):
            return 1024 * int((folder / "size").read_text().strip().removesuffix("K"))
    return USUAL_CACHES[level]
