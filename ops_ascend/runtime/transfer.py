"""Copies to a device that do not stall it."""

from __future__ import annotations

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. A copy from pageable memory first waits for all queued work, so this one is pinned."""
    if tensor.device.type != "cpu" or device.type not in ("npu", "cuda"):
        return tensor.to(device)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def with_host_copy(tensor: Tensor, copy: Tensor) -> Tensor:
    """Note on an accelerator's tensor that `copy` has the same values, so that reading them needs no wait."""
    if tensor.device.type != "cpu":
        vars(tensor)["host_copy"] = copy, tensor._version
    return tensor


def host_copy(tensor: Tensor) -> Tensor | None:
    """That copy, unless the tensor has been changed in place since."""
    copy, version = vars(tensor).get("host_copy", (None, None))
    return copy if version == tensor._version else None
