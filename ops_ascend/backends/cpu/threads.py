"""The one parallel launcher. Threads claim ranges from a shared counter and call a serial kernel on each.

A range's result does not depend on who computes it, so the bits do not depend on the number of threads.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types

from ops_ascend.backends.cpu.vector import word
from ops_ascend.runtime import forks

# Numba's workqueue layer aborts when two threads enter it, and its OpenMP layer kills a forked child.
# So the pool has one user at a time, a forked child never gets it, and whoever lacks it runs serially.
forks.run_children_serially()


@word
def _claim(_: Any, counter: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        cell = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", cell, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


@word
def _call(_: Any, address: Any, packed: Any, start: Any, stop: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        kernel = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(args[0], kernel.as_pointer()), args[1:])

    return types.none(types.int64, types.int64, types.int64, types.int64), emit


def _share(address: int, packed: int, bounds: np.ndarray, counter: np.ndarray, threads: int) -> None:
    for _ in numba.prange(threads):
        part = _claim(counter)
        while part < len(bounds) - 1:
            _call(address, packed, bounds[part], bounds[part + 1])
            part = _claim(counter)


@cache
def _launcher() -> Any:
    threads = torch.get_num_threads()
    numba.get_num_threads()
    # Starting Numba's pool resets the thread count of the OpenMP runtime that it shares with torch.
    torch.set_num_threads(threads)
    return numba.njit(parallel=True, nogil=True, cache=True)(_share)


def run(kernel: Any, packed: int, bounds: np.ndarray) -> None:
    """Call the compiled `kernel(packed, start, stop)` on each range between two `bounds`, on torch's thread count."""
    most = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    threads = min(torch.get_num_threads(), most, len(bounds) - 1)
    if threads < 2 or not forks.pool.acquire(blocking=False):
        kernel.ctypes(packed, int(bounds[0]), int(bounds[-1]))
        return
    try:
        share, before = _launcher(), numba.get_num_threads()
        if threads != before:
            numba.set_num_threads(threads)
        share(kernel.address, packed, bounds, np.zeros(1, np.int64), threads)
        if threads != before:
            numba.set_num_threads(before)
    finally:
        forks.pool.release()
