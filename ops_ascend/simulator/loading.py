"""`torch.load(path, map_location="npu")` for the simulated NPU.

torch moves each storage to the device, and then builds the tensors on it. A simulated tensor has no storage. So the
storage stays on the CPU and is only noted, and each tensor that is built on a noted storage is wrapped.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
from torch import Tensor

from ops_ascend.simulator import tensor

PRIORITY = 0  # torch asks the handler with the lowest number first, and its own start at 10
_noted_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def _note_storage(storage: Any, location: str) -> Any:
    """Note and return a storage that is being loaded to the NPU. Return None for any other, which torch then loads."""
    if not location.startswith("npu"):
        return None
    _noted_storages.add(storage)
    return storage


def register() -> None:
    """Make `torch.load` put tensors on the simulated NPU if `map_location` or the file names that device."""
    torch.serialization.register_package(PRIORITY, lambda storage: None, _note_storage)
    original = torch._utils._rebuild_tensor

    @functools.wraps(original)
    def _rebuild_tensor(*args: Any) -> Tensor:
        rebuilt: Tensor = original(*args)
        return tensor.SimulatedTensor(rebuilt) if rebuilt.untyped_storage() in _noted_storages else rebuilt

    torch._utils._rebuild_tensor = _rebuild_tensor
