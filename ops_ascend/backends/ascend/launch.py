"""The sizes of launches on each kind of device, and the one function that launches kernels.

Triton compiles a kernel anew for each *specialisation*: each combination of its constants and its pointers' types.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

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

built: set[tuple] = set()  # the specialisations that this process has already built
# While this holds a list, `launch` appends to it and launches nothing; see `building.unbuilt`.
dry_run_launches: ContextVar[list[Launch] | None] = ContextVar("launches of a dry run", default=None)


@cache
def most_programs(device: torch.device) -> int:
    """Return the most programs that a launch starts. On an NPU that is one for each vector core."""
    return CUDA_PROGRAMS if device.type == "cuda" else npu.vector_cores(device)


def slices_at_once(device: torch.device) -> int:
    """Return how many slices the device works on at a time, which a slice plan is balanced for."""
    return CUDA_SLICES if device.type == "cuda" else most_programs(device)


def programs_for(device: torch.device, variant: Variant, work: int) -> int:
    """Return how many programs to start for `work` edges, rows or pairs. It is at least 1."""
    return max(1, min(most_programs(device), work // variant.min_work))


def lanes_for(device: torch.device, width: int) -> int:
    """Return the lanes of a plain variant's vectors: the fewest that hold `width` features, or else the most."""
    return _fewest_lanes(CUDA_LANES if device.type == "cuda" else NPU_LANES, width)


def tile_lanes_for(width: int) -> int:
    """Return the lanes of a tiled variant's tiles: the fewest that hold `width` features, or else the most."""
    return _fewest_lanes(TILE_ROWS, width)


def _fewest_lanes(ascending_choices: Collection[int], width: int) -> int:
    for lanes in ascending_choices:
        if lanes >= width:
            return lanes
    return max(ascending_choices)


class Launch(NamedTuple):
    """A recorded call of a Triton kernel, without its grid size, from which the kernel can be compiled ahead of time.

    Attributes:
        kernel: the `triton.jit` function.
        device: the device of its tensors.
        args: its run-time arguments.
        constants: its compile-time (`tl.constexpr`) arguments and options, by name.
    """

    kernel: Any
    device: torch.device
    args: tuple
    constants: dict[str, Any]

    def specialisation(self) -> tuple:
        """Return a key that two launches share if Triton serves both with the same compiled code."""
        # Triton also specialises on whether a pointer is a multiple of 16 bytes, and on which arguments are None.
        argument_keys = (
            (arg.dtype, arg.storage_offset() * arg.itemsize % 16) if isinstance(arg, Tensor) else arg is None
            for arg in self.args
        )
        return self.kernel.fn, *self.constants.values(), *argument_keys

    def clear_ids(self) -> None:
        """Zero this kernel call's `out` and `winners` arguments, if they are integer tensors.

        A dry run skips the kernel, but later operators still index with those outputs, so they must hold valid ids.
        """
        for name, arg in zip(self.kernel.arg_names, self.args, strict=False):
            if name in ("out", "winners") and arg is not None and not arg.is_floating_point():
                arg.zero_()


def launch(kernel: Any, variant: Variant, programs: int, *args: Any, **constants: Any) -> None:
    """Enqueue a Triton kernel on the device of its tensors, or only record the call during a dry run.

    Raises RuntimeError unless the tensors are on one device and `programs` is at least 1.

    Args:
        kernel: the `triton.jit` function.
        variant: the launch settings, which give the number of warps on CUDA.
        programs: the size of the grid: how many instances of the kernel run.
        args: the kernel's run-time arguments, including the tensors that it writes.
        constants: its compile-time (`tl.constexpr`) arguments.
    """
    # Huawei's launcher takes any pointer, runs on the current device and aborts on an empty grid, so check here.
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    devices = {tensor.device for tensor in tensors}
    if len(devices) != 1 or programs < 1:
        raise RuntimeError(
            f"a launch needs tensors on one device and at least one program; got {programs} programs on {devices}"
        )
    (device,) = devices
    if device.type == "cuda":
        constants["num_warps"] = variant.warps

    dry_run = dry_run_launches.get()
    if dry_run is not None:
        skipped = Launch(kernel, device, args, constants)
        dry_run.append(skipped)
        skipped.clear_ids()
        return

    device_module = torch.get_device_module(device)
    if device.type == "cuda":
        with device_module.device(device):
            kernel[(programs,)](*args, **constants)
        return

    # A first launch may compile, and processes that share a Triton cache take turns at that.
    specialisation = Launch(kernel, device, args, constants).specialisation()
    lock = nullcontext() if specialisation in built else npu.build_lock()
    with lock:
        if npu.is_simulated(device):
            device_module.interpret(kernel, programs, args, constants)
        else:
            with device_module.device(device):
                npu.require_plain_layout(tensors)
                kernel[(programs,)](*args, **constants)
    built.add(specialisation)
