"""Large buffers on the host."""

from __future__ import annotations

import ctypes
import mmap

import torch
from torch import Tensor

CACHE_LINE = 64
HUGE_PAGE = 2**21
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)  # Linux only
_libc = None if _ADVICE is None else ctypes.CDLL(None)


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """`torch.empty`, on huge pages where Linux grants them.

    With small pages, faulting in a fresh output costs as much as filling it, and later gathers miss the TLB.
    """
    out = torch.empty(shape, dtype=dtype, device="cpu")
    if _libc is not None and out.nbytes >= 2 * HUGE_PAGE:
        skip = -out.data_ptr() % mmap.PAGESIZE
        _libc.madvise(ctypes.c_void_p(out.data_ptr() + skip), ctypes.c_size_t(out.nbytes - skip), _ADVICE)
    return out


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows], into such a buffer unless it needs a gradient."""
    out = None if table.requires_grad else empty((len(rows), *table.shape[1:]), table.dtype)
    return torch.index_select(table, 0, rows, out=out)


def empty_like(tensor: Tensor, rows: int | None = None) -> Tensor:
    """On its device, perhaps with another number of rows. On the host it is such a buffer."""
    shape = (len(tensor) if rows is None else rows, *tensor.shape[1:])
    return empty(shape, tensor.dtype) if tensor.device.type == "cpu" else tensor.new_empty(shape)


def trim() -> None:
    """Give freed memory back to the system. glibc keeps what lies between blocks that are still in use."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)  # type: ignore[union-attr]
