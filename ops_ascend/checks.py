"""Argument checks that the public functions share. Kernels check nothing, so all safety is here.

Each function's first argument, `name`, is what its error messages call the value.
"""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise ValueError, naming the argument `name`, unless `value` is one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def as_count(name: str, value: Any) -> int:
    """Return `value` as an int. Raise TypeError if it is not an integer, and ValueError if it is negative."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if count < 0:
        raise ValueError(f"{name} must not be negative, got {count}")
    return count


def as_ids(name: str, value: Any) -> Tensor:
    """Return `value`, a tensor, an array or a list of integers, as a 1-D int32 or int64 tensor.

    A tensor is returned as it is, and anything else is copied. The ids' range is not checked. Another dtype raises
    TypeError and another number of dimensions raises ValueError, with `name` as the argument's name in the message.
    """
    if isinstance(value, Tensor):
        ids = value
    else:
        try:
            # torch refuses an array with negative strides, which its copy does not have.
            ids = torch.tensor(value.copy() if hasattr(value, "copy") else value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{name} must hold integer ids: {error}") from None
    if ids.dim() != 1:
        raise ValueError(f"{name} must have one dimension, got shape {tuple(ids.shape)}")
    if not isinstance(value, Tensor) and ids.numel() == 0:
        return ids.long()  # torch makes floats of an empty list
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must hold int32 or int64 ids, got {ids.dtype}")
    return ids


def check_id_range(name: str, ids: Tensor, limit: int | None) -> int:
    """Raise ValueError unless all `ids` lie in [0, limit). On an accelerator this waits for the device.

    Args:
        name: What error messages call the ids.
        ids: Integers of any shape.
        limit: One more than the largest allowed id. With None, only negative ids are refused.

    Returns:
        `limit`. If that is None, the smallest limit that fits: the largest id plus one.
    """
    if ids.numel() == 0:
        lowest, highest = 0, -1
    else:
        lowest, highest = int(ids.min()), int(ids.max())
    if lowest < 0:
        raise ValueError(f"{name} holds the negative id {lowest}")
    if limit is None:
        return highest + 1
    if highest >= limit:
        raise ValueError(f"{name} holds the id {highest}, but ids must be below {limit}")
    return limit


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    """Raise ValueError, naming the argument `name`, unless `tensor` is on `device`."""
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but must be on {device}; move tensors and graphs with .to()")


def as_ids_below(name: str, value: Any, limit: int, device: torch.device) -> Tensor:
    """Check that `value` holds ids in [0, limit), and return a contiguous int64 copy of them on `device`.

    A list or an array is moved to `device`, but a tensor must be there already. The result is a copy so that the
    caller cannot change the ids after the check.

    Args:
        name: What error messages call the value.
        value: (n,) integers, as a tensor, an array or a list.
        limit: One more than the largest allowed id.
        device: The device of the result.
    """
    ids = as_ids(name, value).to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, Tensor):
        check_device(name, ids, device)
    check_id_range(name, ids, limit)
    return ids.to(device)


def as_lengths(name: str, value: Any) -> tuple[Tensor, int]:
    """Check that `value`, a tensor, an array or a list, holds lengths: integers that are not negative.

    Error messages call the value `name`.

    Returns:
        The lengths as a 1-D int32 or int64 tensor, and their sum.
    """
    lengths = as_ids(name, value)
    if len(lengths) > 0:
        shortest, longest = int(lengths.min()), int(lengths.max())
        if shortest < 0 or longest >= 2**62 // len(lengths):  # the upper bound keeps the sum from wrapping in int64
            raise ValueError(f"{name} must hold lengths, got values from {shortest} to {longest}")
    return lengths, int(lengths.sum())


def as_features(name: str, value: object, num_rows: int | None, unit: str, device: torch.device | None) -> Tensor:
    """Check that `value` is a dense tensor of floats with the right rows and device, and return it unchanged.

    Args:
        name: What error messages call the value.
        value: The argument to check.
        num_rows: The size that its first axis must have. None allows any.
        unit: What one row stands for, such as "edge", for the error message.
        device: The device that it must be on. None allows any.
    """
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.layout != torch.strided or value.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} must be a dense tensor of floats, got {value.dtype} in layout {value.layout}")
    if value.dim() == 0 or (num_rows is not None and value.shape[0] != num_rows):
        expected = "rows" if num_rows is None else f"{num_rows} rows"
        raise ValueError(f"{name} must have {expected}, one per {unit}; got shape {tuple(value.shape)}")
    if device is not None:
        check_device(name, value, device)
    if value.dtype == torch.float64 and value.device.type == "npu":
        raise TypeError(f"{name} is float64, which an NPU cannot compute in; use float32, float16 or bfloat16")
    return value


def computed_type(x: Tensor) -> torch.dtype:
    """Return the dtype in which sums of `x` are accumulated: float64 for float64, and float32 for all others."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32
