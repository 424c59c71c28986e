"""Compile a kernel for the types of its arguments, cache it on disk, and run it.

A kernel is a function `build(signature, *constants)` that returns a serial `body(packed, start, stop)`.
The body gets its arguments from `vector.unpack(packed, signature)`.
"""

from __future__ import annotations

import hashlib
import inspect
import struct
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numba
import numpy as np
from torch import Tensor

from ops_ascend.backends import counter
from ops_ascend.backends.cpu import plan, row, threads, vector, vector_math

Body = Callable[[int, int, int], None]
Argument = Tensor | int | float | None

# Numba notices changes to a kernel's own file only, but these are compiled in too.
_WORDS = "".join(map(inspect.getsource, (counter, plan, row, vector, vector_math))).encode()


@cache
def _compile(build: Callable[..., Body], signature: str, constants: tuple[Hashable, ...]) -> Any:
    body = build(signature, *constants)
    # Cache files are named after the function. A name per variant keeps processes from racing on one index.
    variant = hashlib.sha256(_WORDS + repr((signature, constants)).encode()).hexdigest()[:16]
    body.__qualname__ = f"{build.__name__}_{variant}"
    return numba.cfunc("void(int64, int64, int64)", cache=True, error_model="numpy")(body)


def _type_name(argument: Argument) -> str:
    if isinstance(argument, Tensor):
        return str(argument.dtype).removeprefix("torch.")
    return "none" if argument is None else type(argument).__name__


def launch(build: Callable[..., Body], constants: tuple[Hashable, ...], bounds: np.ndarray, *args: Argument) -> None:
    """Run a kernel over the ranges between `bounds`. Tensors must be contiguous."""
    kernel = _compile(build, " ".join(map(_type_name, args)), constants)
    layout = "".join("d" if isinstance(arg, float) else "q" for arg in args)
    packed = np.empty(len(args), np.int64)
    struct.pack_into(layout, packed.data, 0, *(arg.data_ptr() if isinstance(arg, Tensor) else arg or 0 for arg in args))
    threads.run(kernel, packed.ctypes.data, bounds)
