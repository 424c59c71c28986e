"""The compilation of a CPU kernel for the types of its arguments, its cache on disk, and its launch.

A kernel is a function `kernel(signature, *constants)` that returns a serial `body(packed, start, stop)`:

    def _copy_kernel(signature: str, width: int) -> Body:
        def body(packed: int, start: int, stop: int) -> None:
            x, out = unpack(packed, signature)
            for row in range(start, stop):
                store(out, row * width, load(x, row * width, width))

        return body

    launch(_copy_kernel, (width,), even_ranges(len(x), x.numel()), x, out)

Numba treats what the body takes from the enclosing function as constants, so a branch on one costs nothing. The other
arguments arrive as 8 bytes each at the address `packed`, which gives all bodies the same C type.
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
from ops_ascend.backends.cpu import plan, row_sum, score_heap, threads, vector, vector_math, vector_types

Body = Callable[[int, int, int], None]  # body(packed, start, stop)
Argument = Tensor | int | float | None

# Numba's cache notices a change only to a kernel's own file. Code and constants from these are compiled in too.
_SHARED_MODULES = (counter, plan, row_sum, score_heap, vector, vector_math, vector_types)
_SHARED_SOURCE = "".join(inspect.getsource(module) for module in _SHARED_MODULES).encode()


@cache
def _compile(kernel: Callable[..., Body], signature: str, constants: tuple[Hashable, ...]) -> Any:
    """Compile one specialisation of a kernel to a C function, or load it from the cache on disk."""
    body = kernel(signature, *constants)
    # Cache files are named after the function. A name for each specialisation keeps processes from racing on one index.
    digest = hashlib.sha256(_SHARED_SOURCE + repr((signature, constants)).encode()).hexdigest()[:16]
    body.__qualname__ = f"{kernel.__name__}_{digest}"
    return numba.cfunc("void(int64, int64, int64)", cache=True, error_model="numpy")(body)


@cache
def _signature_and_packer(argument_types: tuple[torch.dtype | type, ...]) -> tuple[str, struct.Struct]:
    """Return the signature that `vector.unpack` reads, such as "int32 none float32 int", and the matching packer.

    A tensor is named by its dtype and packed as its address. None is packed as the address 0.
    """
    names = []
    formats = ""
    for argument_type in argument_types:
        if isinstance(argument_type, torch.dtype):
            names.append(str(argument_type).removeprefix("torch."))
            formats += "q"
        else:
            names.append("none" if argument_type is type(None) else argument_type.__name__)
            formats += "d" if issubclass(argument_type, float) else "q"
    return " ".join(names), struct.Struct(formats)


def launch(build: Callable[..., Body], constants: tuple[Hashable, ...], bounds: np.ndarray, *args: Argument) -> None:
    """Run a Numba kernel on ranges of its work in parallel, and wait for it. Its first use compiles it.

    The kernel writes its results into tensors among `args`.

    Args:
        build: called as `build(signature, *constants)`, where the string `signature` names the types of `args`. It
            returns the serial `body(packed, start, stop)`, which gets `args` from `unpack(packed, signature)`.
        constants: compile-time values. Each combination of these and the types of `args` is compiled separately.
        bounds: (ranges + 1,) int64 in ascending order. Range k has `start = bounds[k]` and `stop = bounds[k + 1]`.
        args: CPU tensors, numbers or None. The body gets only a tensor's address, and none of its strides.
    """
    argument_types: list[Any] = []
    values: list[int | float] = []
    for arg in args:
        if isinstance(arg, Tensor):
            argument_types.append(arg.dtype)
            values.append(arg.data_ptr())
        else:
            argument_types.append(type(arg))
            values.append(0 if arg is None else arg)
    signature, packer = _signature_and_packer(tuple(argument_types))
    packed = (ctypes.c_int64 * len(args))()
    packer.pack_into(packed, 0, *values)
    threads.run(_compile(build, signature, constants), ctypes.addressof(packed), bounds)
