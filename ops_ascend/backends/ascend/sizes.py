"""The sizes of launches on each kind of device: the number of programs, and the lanes of vectors and tiles."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import cache

import torch

from ops_ascend import npu
from ops_ascend.backends.shapes import Variant

CUDA_PROGRAMS = 2**15  # enough to hide the latency of each gather
CUDA_SLICES = 256  # about as many as a large GPU works on at a time

# The lengths of vector that the plain variants are compiled for.
CUDA_LANES = (32, 64, 128, 256)
# A vector instruction covers 64 floats. Vectors of 1,024 leave the Unified Buffer room for double buffering.
NPU_LANES = (64, 256, 1024)

# The tiles that the tiled variants are compiled for, as lanes -> rows. Two tiles fit the Unified Buffer beside their
# masks and sums.
TILE_ROWS = {1: 256, 16: 128, 32: 64, 64: 64, 128: 32, 256: 32}
MAX_TILE_LANES = max(TILE_ROWS)


def is_gpu(device: torch.device) -> bool:
    """Return whether launches on `device` take the sizes of a CUDA GPU, and not those of an NPU."""
    return device.type == "cuda"


def compiler_options(device: torch.device, variant: Variant) -> dict[str, int]:
    """Return the options with which Triton compiles a variant: its number of warps on a GPU, and none on an NPU."""
    return {"num_warps": variant.warps} if is_gpu(device) else {}


def alignment_for(device: torch.device, width: int) -> int:
    """Return a number of elements that divides `width`, with which a GPU's thread can load 16 bytes at once, or 1."""
    if is_gpu(device) and width % 4 == 0:
        return math.gcd(width, 8)
    return 1


@cache
def most_programs(device: torch.device) -> int:
    """Return the most programs that a launch starts. On an NPU that is one for each vector core."""
    return CUDA_PROGRAMS if is_gpu(device) else npu.vector_cores(device)


def slices_at_once(device: torch.device) -> int:
    """Return how many slices the device works on at a time, which a slice plan is balanced for."""
    return CUDA_SLICES if is_gpu(device) else most_programs(device)


def programs_for(device: torch.device, variant: Variant, work: int) -> int:
    """Return how many programs to start for `work` edges, rows or pairs. It is at least 1."""
    return max(1, min(most_programs(device), work // variant.min_work))


def lanes_for(device: torch.device, width: int) -> int:
    """Return the lanes of a plain variant's vectors: the fewest that hold `width` features, or else the most."""
    return _fewest_lanes(CUDA_LANES if is_gpu(device) else NPU_LANES, width)


def tile_lanes_for(width: int) -> int:
    """Return the lanes of a tiled variant's tiles: the fewest that hold `width` features, or else the most."""
    return _fewest_lanes(TILE_ROWS, width)


def _fewest_lanes(ascending_choices: Collection[int], width: int) -> int:
    for lanes in ascending_choices:
        if lanes >= width:
            return lanes
    return max(ascending_choices)
