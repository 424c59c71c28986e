"""Argument checks that the public functions share. Kernels check nothing, so all safety is here."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def as_count(name: str, value: Any) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if count < 0:
        raise ValueError(f"{name} must not be negative, got {count}")
    return count


def as_ids(name: str, value: Any) -> Tensor:
    """A 1-D int32 or int64 tensor from a tensor, an array or a list."""
    try:
        ids = value if isinstance(value, Tensor) else torch.tensor(value.copy() if hasattr(value, "copy") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must hold integer ids: {error}") from None
    if ids.dim() != 1:
        raise ValueError(f"{name} must have one dimension, got shape {tuple(ids.shape)}")
    if not isinstance(value, Tensor) and not ids.numel():
        return ids.long()
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must hold int32 or int64 ids, got {ids.dtype}")
    return ids


def id_limit(name: str, ids: Tensor, limit: int | None) -> int:
    """Check that ids lie in [0, limit) and return the limit; None stands for the smallest that fits."""
    low, high = (int(ids.min()), int(ids.max())) if ids.numel() else (0, -1)
    if low < 0:
        raise ValueError(f"{name} holds the negative id {low}")
    if limit is not None and high >= limit:
        raise ValueError(f"{name} holds the id {high}, but ids must be below {limit}")
    return high + 1 if limit is None else limit


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but must be on {device}; move tensors and graphs with .to()")


def ids_below(name: str, value: Any, limit: int, device: torch.device) -> Tensor:
    """A private int64 copy on `device` of ids in [0, limit). A tensor must be on that device already."""
    ids = as_ids(name, value).to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    if isinstance(value, Tensor):
        check_device(name, ids, device)
    id_limit(name, ids, limit)
    return ids.to(device)


def as_counts(name: str, value: Any) -> tuple[Tensor, int]:
    """Lengths that are not negative, and their sum."""
    counts = as_ids(name, value)
    if len(counts) and not 0 <= int(counts.min()) <= int(counts.max()) < 2**62 // len(counts):
        raise ValueError(f"{name} must hold lengths, got values from {int(counts.min())} to {int(counts.max())}")
    return counts, int(counts.sum())


def as_features(name: str, value: object, rows: int | None, unit: str, device: torch.device | None) -> Tensor:
    """Check for a dense float tensor with one row per `unit`. None allows any number of rows, or any device."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.layout != torch.strided or value.dtype not in FLOATS:
        raise TypeError(f"{name} must be a dense tensor of floats, got {value.dtype} in layout {value.layout}")
    if value.dim() == 0 or rows not in (None, value.shape[0]):
        raise ValueError(
            f"{name} must have {'its' if rows is None else rows} rows, one per {unit}; got shape {tuple(value.shape)}"
        )
    check_device(name, value, device or value.device)
    if value.dtype == torch.float64 and value.device.type == "npu":
        raise TypeError(f"{name} is float64, which an NPU cannot compute in; use float32, float16 or bfloat16")
    return value


def computed_type(x: Tensor) -> torch.dtype:
    """The type that sums of x are kept in."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32
