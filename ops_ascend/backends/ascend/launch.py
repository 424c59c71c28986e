"""The sizes of launches on each kind of device, and the one function that launches kernels."""

from __future__ import annotations

from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.shapes import Shape
from ops_ascend.runtime import npu

CUDA_PROGRAMS = 2**15  # enough to hide the latency of each gather
CUDA_LANES = (32, 64, 128, 256)
# A vector instruction covers 64 floats. Rows of 1,024 leave the Unified Buffer room for double buffering.
NPU_LANES = (64, 256, 1024)
# The lanes of a tile -> its height. Two of them fit the Unified Buffer beside their masks and sums.
TILES = {1: 256, 16: 128, 32: 64, 64: 64, 128: 32, 256: 32}
_built: set[tuple] = set()


@cache
def _most_programs(device: torch.device) -> int:
    return CUDA_PROGRAMS if device.type == "cuda" else npu.vector_cores(device)


def programs_for(device: torch.device, shape: Shape, work: int) -> int:
    return max(1, min(_most_programs(device), work // shape.grain))


def lanes_for(device: torch.device, width: int) -> int:
    """The fewest lanes that hold a row, or else the most."""
    choices = CUDA_LANES if device.type == "cuda" else NPU_LANES
    return next((lanes for lanes in choices if lanes >= width), choices[-1])


def tile_for(width: int) -> dict[str, int]:
    """Likewise for a tile, with its height. With one lane, the edges lie along the vector."""
    lanes = next((lanes for lanes in TILES if lanes >= width), max(TILES))
    return {"TILE": TILES[lanes], "LANES": lanes}


def launch(kernel: Any, shape: Shape, programs: int, *args: Any, **constants: Any) -> None:
    """Huawei's launcher takes any pointer, runs on the current device and aborts on an empty grid: so check."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    devices = {tensor.device for tensor in tensors}
    if len(devices) != 1 or programs < 1:
        raise RuntimeError(f"a launch needs one device and a program, got {programs} programs on {devices}")
    (device,) = devices
    module = torch.get_device_module(device)
    if device.type == "cuda":
        with module.device(device):
            kernel[(programs,)](*args, **constants, num_warps=shape.warps)
        return
    # All that decides whether Triton builds something new.
    pointers = ((x.dtype, x.storage_offset() * x.itemsize % 16) if isinstance(x, Tensor) else x is None for x in args)
    variant = kernel.fn, *constants.values(), *pointers
    with nullcontext() if variant in _built else npu.build_lock():
        if npu.is_simulated(device):
            module.interpret(kernel, programs, args, constants)
        else:
            with module.device(device):
                npu.require_plain_layout(tensors)
                kernel[(programs,)](*args, **constants)
    _built.add(variant)
