"""Launch settings for each kind of device, and the one function that launches kernels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ops_ascend.runtime import npu


@dataclass(frozen=True)
class Settings:
    programs: int  # at most
    grain: int  # edges, rows or pairs below which a program is not worth starting
    tiles: tuple[int, ...]  # the lanes that kernels are compiled for
    options: tuple[tuple[str, int], ...] = ()


# One warp per program, and enough programs to hide the latency of each gather. Not tuned on a GPU.
CUDA = Settings(programs=2**15, grain=64, tiles=(32, 64, 128, 256), options=(("num_warps", 1),))
# A vector instruction covers 64 floats. Tiles of 1,024 leave the Unified Buffer room for double buffering.
NPU_TILES = (64, 256, 1024)


@cache
def settings(device: torch.device) -> Settings:
    return CUDA if device.type == "cuda" else Settings(npu.vector_cores(device), 64, NPU_TILES)


def programs_for(device: torch.device, work: int) -> int:
    return max(1, min(settings(device).programs, work // settings(device).grain))


def lanes_for(device: torch.device, width: int) -> int:
    """The smallest tile that holds a row, or else the largest."""
    tiles = settings(device).tiles
    return next((lanes for lanes in tiles if lanes >= width), tiles[-1])


def launch(kernel: Any, programs: int, *args: Any, **constants: Any) -> None:
    """Huawei's launcher takes any pointer, runs on the current device and aborts on an empty grid: so check."""
    devices = {arg.device for arg in args if isinstance(arg, Tensor)}
    if len(devices) != 1 or programs < 1:
        raise RuntimeError(f"a launch needs one device and a program, got {programs} programs on {devices}")
    (device,) = devices
    module = torch.get_device_module(device)
    if npu.is_simulated(device):
        module.interpret(kernel, programs, args, constants)
        return
    with module.device(device):
        if device.type == "npu":
            npu.require_plain_layout(arg for arg in args if isinstance(arg, Tensor))
        kernel[(programs,)](*args, **constants, **dict(settings(device).options))
