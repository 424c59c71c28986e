"""`pin_memory()` and `is_pinned()` for the simulated NPU. A pinned tensor is an ordinary copy that is noted as such."""

from __future__ import annotations

import weakref

import torch
from torch import Tensor

_pinned_storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()  # storages, so that views count too


def _pin_memory(x: Tensor, device: object = None) -> Tensor:
    pinned = x.clone()
    _pinned_storages.add(pinned.untyped_storage())
    return pinned


def _is_pinned(x: Tensor, device: object = None) -> bool:
    return x.untyped_storage() in _pinned_storages


def register(aten_library: torch.library.Library) -> None:
    """Make `pin_memory()` and `is_pinned()` work with the simulated NPU, by adding them to torch's "aten" library."""
    aten_library.impl("_pin_memory", _pin_memory, "CPU")
    aten_library.impl("is_pinned", _is_pinned, "CPU")
