"""The sizes of launches on each kind of device, and the one function that launches kernels."""

from __future__ import annotations

from contextlib import nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ops_ascend import npu
from ops_ascend.backends.shapes import Variant

CUDA_PROGRAMS = 2**15  # enough to hide the latency of each gather
CUDA_SLICES = 256  # about as many as a large GPU has under way
CUDA_LANES = (32, 64, 128, 256)
# A vector instruction covers 64 floats. Rows of 1,024 leave the Unified Buffer room for double buffering.
NPU_LANES = (64, 256, 1024)
# The lanes of a tile -> its height. Two of them fit the Unified Buffer beside their masks and sums.
TILES = {1: 256, 16: 128, 32: 64, 64: 64, 128: 32, 256: 32}
built: set[tuple] = set()  # the variants that this process has
rehearsed: ContextVar[list[Launch] | None] = ContextVar("launches that are noted, not made", default=None)


@cache
def most_programs(device: torch.device) -> int:
    return CUDA_PROGRAMS if device.type == "cuda" else npu.vector_cores(device)


def slices_at_once(device: torch.device) -> int:
    return CUDA_SLICES if device.type == "cuda" else most_programs(device)


def programs_for(device: torch.device, shape: Variant, work: int) -> int:
    return max(1, min(most_programs(device), work // shape.min_work))


def lanes_for(device: torch.device, width: int) -> int:
    """The fewest lanes that hold a row, or else the most."""
    choices = CUDA_LANES if device.type == "cuda" else NPU_LANES
    return next((lanes for lanes in choices if lanes >= width), choices[-1])


def tile_for(width: int) -> dict[str, int]:
    """Likewise for a tile, with its height. With one lane, the edges lie along the vector."""
    lanes = next((lanes for lanes in TILES if lanes >= width), max(TILES))
    return {"TILE": TILES[lanes], "LANES": lanes}


class Launch(NamedTuple):
    kernel: Any
    device: torch.device
    args: tuple
    constants: dict[str, Any]

    def variant(self) -> tuple:
        """All that decides whether Triton builds something new."""
        kinds = (
            (x.dtype, x.storage_offset() * x.itemsize % 16) if isinstance(x, Tensor) else x is None for x in self.args
        )
        return self.kernel.fn, *self.constants.values(), *kinds

    def clear_ids(self) -> None:
        """For a launch that is not made: the ids that it would have stored must be valid all the same."""
        for name, x in zip(self.kernel.arg_names, self.args, strict=False):
            if name in ("out", "winners") and x is not None and not x.is_floating_point():
                x.zero_()


def launch(kernel: Any, shape: Variant, programs: int, *args: Any, **constants: Any) -> None:
    """Huawei's launcher takes any pointer, runs on the current device and aborts on an empty grid: so check."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    devices = {tensor.device for tensor in tensors}
    if len(devices) != 1 or programs < 1:
        raise RuntimeError(f"a launch needs one device and a program, got {programs} programs on {devices}")
    (device,) = devices
    if device.type == "cuda":
        constants["num_warps"] = shape.warps
    if (noted := rehearsed.get()) is not None:
        noted.append(Launch(kernel, device, args, constants))
        return noted[-1].clear_ids()
    module = torch.get_device_module(device)
    if device.type == "cuda":
        with module.device(device):
            kernel[(programs,)](*args, **constants)
        return
    variant = Launch(kernel, device, args, constants).variant()
    with nullcontext() if variant in built else npu.build_lock():
        if npu.is_simulated(device):
            module.interpret(kernel, programs, args, constants)
        else:
            with module.device(device):
                npu.require_plain_layout(tensors)
                kernel[(programs,)](*args, **constants)
    built.add(variant)
