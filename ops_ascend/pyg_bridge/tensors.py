"""Tests for the tensors that the bridge takes. A call with any other is left to PyG."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.checks import FLOAT_DTYPES
from ops_ascend.simulator.tensor import SimulatedTensor

# Any other subclass, such as PyG's `EdgeIndex`, may give torch's operators a meaning of its own.
_PLAIN_TYPES = (Tensor, torch.nn.Parameter, SimulatedTensor)


def is_plain_tensor(x: Any) -> bool:
    """Return whether `x` is an ordinary dense tensor or parameter, on the CPU or an NPU."""
    return type(x) in _PLAIN_TYPES and x.layout == torch.strided and not x.is_nested and x.device.type in ("cpu", "npu")


def is_id_tensor(x: Any, dimensions: int) -> bool:
    """Return whether `x` is a plain int32 or int64 tensor with this number of dimensions."""
    return is_plain_tensor(x) and x.dtype in (torch.int32, torch.int64) and x.dim() == dimensions


def has_kernels(dtype: torch.dtype, device: torch.device) -> bool:
    """Return whether the kernels of `device` take features of this dtype: any float, but no float64 on an NPU."""
    return dtype in FLOAT_DTYPES and (dtype != torch.float64 or device.type == "cpu")


def is_float_tensor(x: Any) -> bool:
    """Return whether `x` is a plain tensor of floats that the kernels take, with at least one dimension."""
    return is_plain_tensor(x) and has_kernels(x.dtype, x.device) and x.dim() > 0
