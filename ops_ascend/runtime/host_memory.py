"""Large buffers in the host's memory, on huge pages where the system has them."""

from __future__ import annotations

import ctypes
import math
import sys

import numpy as np
import torch
from torch import Tensor

CACHE_LINE = 64  # bytes
LARGE_BYTES = 2**22  # from this size on, NumPy asks Linux for huge pages
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Allocate an uninitialised CPU tensor, like `torch.empty`. From 4 MiB on, its memory is NumPy's, and cannot grow.

    That has two gains. NumPy asks for huge pages: with small ones, faulting in a fresh output costs as much as filling
    it, and later gathers miss the TLB. And it calls plain `malloc`. glibc's aligned allocation, which torch calls,
    needs a hole that is a little larger than the block, so a freed tensor leaves a hole that the next of its size
    cannot use. A deep model then takes three times the memory that its tensors have.
    """
    num_bytes = math.prod(shape) * dtype.itemsize
    if num_bytes < LARGE_BYTES:
        return torch.empty(shape, dtype=dtype, device="cpu")
    buffer = np.empty(num_bytes + CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE
    storage = torch.from_numpy(buffer[start : start + num_bytes]).untyped_storage()
    # Unlike `view`, `set_` gives a tensor that autograd lets its caller change in place.
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`, for a CPU tensor `table` and 1-D integer indices `rows` into its first axis.

    A result of 4 MiB or more is put on huge pages where Linux allows, for speed, unless `table` needs a gradient.
    """
    if table.requires_grad:  # autograd does not allow `out=`
        return torch.index_select(table, 0, rows)
    out = empty((len(rows), *table.shape[1:]), table.dtype)
    return torch.index_select(table, 0, rows, out=out)


def empty_like(tensor: Tensor, rows: int | None = None) -> Tensor:
    """Allocate an uninitialised tensor with the shape, dtype and device of `tensor`.

    On the CPU, a result of 4 MiB or more is put on huge pages where Linux allows, for speed.

    Args:
        tensor: The tensor to imitate.
        rows: The size of the result's first axis, if it is to differ.
    """
    if rows is None:
        rows = len(tensor)
    shape = (rows, *tensor.shape[1:])
    if tensor.device.type == "cpu":
        return empty(shape, tensor.dtype)
    return tensor.new_empty(shape)


def clone(tensor: Tensor) -> Tensor:
    """Return `tensor.clone()`. On the CPU, a contiguous result of 4 MiB or more is put on huge pages, for speed."""
    if tensor.device.type != "cpu" or tensor.nbytes < LARGE_BYTES or not tensor.is_contiguous():
        return tensor.clone()
    return empty(tensor.shape, tensor.dtype).copy_(tensor)


def same_bytes(first: Tensor, second: Tensor) -> bool:
    """Return whether two CPU tensors of integers have the same shape, dtype and values."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if _libc is None or not first.is_contiguous() or not second.is_contiguous():
        return torch.equal(first, second)
    # `torch.equal` compares one element at a time, and `memcmp` a vector register at a time.
    addresses = (ctypes.c_void_p(first.data_ptr()), ctypes.c_void_p(second.data_ptr()))
    return bool(_libc.memcmp(*addresses, ctypes.c_size_t(first.nbytes)) == 0)


def trim() -> None:
    """Give freed memory back to the system. By itself glibc keeps what lies between blocks that are still in use."""
    if _libc is not None and hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
