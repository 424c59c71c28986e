"""The one parallel launcher: threads claim ranges from a shared counter, and call a serial kernel on each.

A range's result does not depend on which thread computes it, so no bit depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types

from ops_ascend.backends.cpu.vector_types import I64, primitive
from ops_ascend.runtime import forks

# Numba's workqueue layer aborts when two threads enter it, and its OpenMP layer kills a forked child.
# So the lock `forks.pool` admits one caller at a time, a forked child never gets it, and a caller without it runs
# its kernel serially.
forks.run_children_serially()


@primitive
def _fetch_and_increment(_typing_context: Any, counter: Any) -> Any:
    """Add 1 to `counter[0]` atomically, and return its value from before."""

    def emit(context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> Any:
        address = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", address, I64(1), "monotonic")

    return types.int64(counter), emit


@primitive
def _call_kernel(_typing_context: Any, address: Any, packed: Any, start: Any, stop: Any) -> Any:
    """Call `body(packed, start, stop)` at a raw address, so that one compiled launcher serves every kernel."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Sequence[Any]) -> None:
        body_type = ir.FunctionType(ir.VoidType(), [I64, I64, I64])
        builder.call(builder.inttoptr(args[0], body_type.as_pointer()), args[1:])

    return types.none(types.int64, types.int64, types.int64, types.int64), emit


def _claim_and_run_ranges(address: int, packed: int, bounds: np.ndarray, next_range: np.ndarray, threads: int) -> None:
    """Let each thread take the next unclaimed range until none is left. `next_range` starts as [0]."""
    for _ in numba.prange(threads):
        index = _fetch_and_increment(next_range)
        while index < len(bounds) - 1:
            _call_kernel(address, packed, bounds[index], bounds[index + 1])
            index = _fetch_and_increment(next_range)


@cache
def _parallel_launcher() -> Any:
    """Start Numba's thread pool, and return the compiled `_claim_and_run_ranges`."""
    # Starting the pool resets the thread count of the OpenMP runtime that Numba shares with torch, so restore it.
    torch_threads = torch.get_num_threads()
    numba.get_num_threads()  # starts the pool
    torch.set_num_threads(torch_threads)
    return numba.njit(parallel=True, nogil=True, cache=True)(_claim_and_run_ranges)


def run(kernel: Any, packed: int, bounds: np.ndarray) -> None:
    """Run a compiled kernel on ranges of its work in parallel, on torch's number of threads, and wait for it.

    With one thread, or if the thread pool is busy or belongs to a parent process, one call covers all the ranges.

    Args:
        kernel: a Numba `cfunc`, which is called as `kernel(packed, start, stop)`.
        packed: the address of the buffer that holds the kernel's other arguments, 8 bytes each.
        bounds: (ranges + 1,) int64 in ascending order. Range k is from `bounds[k]` to `bounds[k + 1]`.
    """
    pool_size = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    threads = min(torch.get_num_threads(), pool_size, len(bounds) - 1)
    if threads < 2 or not forks.pool.acquire(blocking=False):
        kernel.ctypes(packed, int(bounds[0]), int(bounds[-1]))
        return
    try:
        launcher = _parallel_launcher()
        previous_threads = numba.get_num_threads()
        if threads != previous_threads:
            numba.set_num_threads(threads)
        launcher(kernel.address, packed, bounds, np.zeros(1, np.int64), threads)
        if threads != previous_threads:
            numba.set_num_threads(previous_threads)
    finally:
        forks.pool.release()
