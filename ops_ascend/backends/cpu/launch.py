"""Compile a kernel for the types of its arguments, cache it on disk, and run it.

A kernel is a function `build(signature, *constants)` that returns a serial `body(packed, start, stop)`.
The body gets its arguments from `vector.unpack(packed, signature)`.
"""

from __future__ import annotations

import ctypes
import hashlib
import inspect
import struct
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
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


@cache
def _layout(kinds: tuple[torch.dtype | type, ...]) -> tuple[str, struct.Struct]:
    """The signature of arguments of those types, and how they are packed."""
    names = [str(x).removeprefix("torch.") if isinstance(x, torch.dtype) else x.__name__ for x in kinds]
    codes = ["d" if isinstance(x, type) and issubclass(x, float) else "q" for x in kinds]
    return " ".join(names).replace("NoneType", "none"), struct.Struct("".join(codes))


def launch(build: Callable[..., Body], constants: tuple[Hashable, ...], bounds: np.ndarray, *args: Argument) -> None:
    """Run a kernel over the ranges between `bounds`. Tensors must be contiguous."""
    kinds: list[Any] = [arg.dtype if isinstance(arg, Tensor) else type(arg) for arg in args]
    signature, layout = _layout(tuple(kinds))
    packed = (ctypes.c_int64 * len(args))()
    layout.pack_into(packed, 0, *[arg.data_ptr() if isinstance(arg, Tensor) else arg or 0 for arg in args])
    threads.run(_compile(build, signature, constants), ctypes.addressof(packed), bounds)
