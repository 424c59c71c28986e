"""Lazy parameters and buffers on the simulated NPU, as in `torch.nn.LazyLinear` and PyG's `SAGEConv(-1, 4)`.

torch gives a lazy tensor its values by assigning to `.data`, so that an optimiser that holds it keeps working. That
cannot turn an ordinary tensor into a simulated one. So here a lazy tensor only claims to be on the NPU, by its class,
and is swapped with a simulated tensor when it gets its shape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter

from ops_ascend.simulator import tensor


class _OnSimulatedNpu:
    """A mixin for a lazy tensor that is on the CPU, but reports the simulated NPU and gets its values there."""

    @property
    def device(self) -> torch.device:
        device: torch.device = tensor.DEVICE
        return device

    def materialize(self: Any, shape: Any, device: Any = None, dtype: torch.dtype | None = None) -> None:
        """Make this same object an uninitialised tensor of `shape`, by default on the simulated NPU."""
        super().materialize(shape, "cpu", dtype)  # type: ignore[misc]
        moved = torch.empty(self.shape, dtype=self.dtype, device=tensor.DEVICE if device is None else device)
        if isinstance(self, torch.nn.Parameter):
            moved = torch.nn.Parameter(moved, self.requires_grad)
        torch.utils.swap_tensors(self, moved)


class SimulatedLazyParameter(_OnSimulatedNpu, UninitializedParameter):  # type: ignore[override]
    """A parameter on the simulated NPU that has no shape yet."""


class SimulatedLazyBuffer(_OnSimulatedNpu, UninitializedBuffer):  # type: ignore[override]
    """A buffer on the simulated NPU that has no shape yet."""


def _convert_in_place(lazy: Any, convert: Callable[[Tensor], Tensor]) -> bool:
    """Give a lazy tensor the device and dtype that `convert` would, unless that does not involve the simulated NPU.

    Returns:
        Whether it did so.
    """
    converted = convert(torch.empty(0, dtype=lazy.dtype, device=lazy.device))
    is_parameter = isinstance(lazy, UninitializedParameter)
    if converted.device.type == "npu":
        lazy.__class__ = SimulatedLazyParameter if is_parameter else SimulatedLazyBuffer
        lazy.data = torch.empty(0, dtype=converted.dtype, device="cpu")
        return True
    if lazy.device.type == "npu":
        lazy.__class__ = UninitializedParameter if is_parameter else UninitializedBuffer
        lazy.data = converted
        return True
    return False


def register() -> None:
    """Make `module.to("npu")`, and every other conversion of a module, handle its lazy tensors."""
    original = torch.nn.Module._apply

    @functools.wraps(original)
    def _apply(self: Any, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        converted = [
            (tensors, name, value)
            for tensors in (self._parameters, self._buffers)
            for name, value in tensors.items()
            if torch.nn.parameter.is_lazy(value) and _convert_in_place(value, fn)
        ]
        for tensors, name, _ in converted:
            tensors[name] = None  # which torch passes over
        try:
            return original(self, fn, recurse)
        finally:
            for tensors, name, value in converted:
                tensors[name] = value

    torch.nn.Module._apply = _apply  # type: ignore[method-assign]
