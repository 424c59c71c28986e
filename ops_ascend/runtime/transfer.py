"""Copies between the host and an accelerator that make neither wait for the other."""

from __future__ import annotations

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor.to(device)`. A copy from the CPU to an NPU or a GPU is queued, and the host does not wait."""
    if tensor.device.type != "cpu" or device.type not in ("npu", "cuda"):
        return tensor.to(device)
    # A copy from pageable memory would first wait for all queued work, so the source is pinned.
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def with_host_copy(tensor: Tensor, copy: Tensor) -> Tensor:
    """Attach `copy`, a CPU tensor with the same values, to an accelerator's `tensor`, and return `tensor`.

    `host_copy` can then give those values without waiting for the device. Nothing is attached to a CPU tensor.
    """
    if tensor.device.type != "cpu":
        vars(tensor)["host_copy"] = (copy, tensor._version)  # torch raises `_version` at each change in place
    return tensor


def host_copy(tensor: Tensor) -> Tensor | None:
    """Return the CPU copy of an accelerator's `tensor` that `with_host_copy` attached, without waiting for the device.

    The result is None if no copy was attached, or if `tensor` has been changed in place since.
    """
    copy, version = vars(tensor).get("host_copy", (None, None))
    return copy if version == tensor._version else None
