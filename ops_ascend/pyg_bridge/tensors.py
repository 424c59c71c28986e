"""Tests for the tensors that the bridge takes. A call with any other is left to PyG."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.checks import FLOAT_DTYPES


def _is_plain_tensor(x: object) -> bool:
    """Return whether `x` is a dense tensor on the CPU or an NPU, and no subclass of PyG's or of torch's internals."""
    if not isinstance(x, Tensor) or type(x).__module__.startswith(("torch_geometric", "torch._")):
        return False
    return x.layout == torch.strided and x.device.type in ("cpu", "npu")


def is_id_tensor(x: Any, dimensions: int) -> bool:
    """Return whether `x` is a plain int32 or int64 tensor with this number of dimensions."""
    return _is_plain_tensor(x) and x.dtype in (torch.int32, torch.int64) and x.dim() == dimensions


def is_float_tensor(x: Any) -> bool:
    """Return whether `x` is a plain tensor of floats with at least one dimension."""
    return _is_plain_tensor(x) and x.dtype in FLOAT_DTYPES and x.dim() > 0
