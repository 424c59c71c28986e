"""The point at which a check can step between the Ascend back end and its kernels; see `verify/kernel_check.py`.

This module is outside `ascend/` so that it can be imported without Triton.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
# Is called in the place of an `interceptable` function, with that function and its arguments, and returns its result.
Interceptor = Callable[[Callable[..., Any], tuple], Any]

# It is no context variable, because torch runs a backward pass on a thread of its own.
_interceptors: list[Interceptor] = []
# While this holds a list, each launch appends its compiled kernel to it.
launched_kernels: ContextVar[list[object] | None] = ContextVar("launched kernels", default=None)


class KernelError(RuntimeError):
    """The error for a Triton kernel that does not compile, or that fails in the simulated NPU's interpreter."""

    @classmethod
    def wrapping(cls, kernel: Any, error: Exception) -> KernelError:
        """Return the error that names the `triton.jit` function `kernel`, and quotes Triton's own `error`."""
        return cls(f"the kernel {kernel.fn.__name__} raises {type(error).__name__}: {error}")


def interceptable(function: F) -> F:
    """Decorate a function that launches kernels, and takes only positional arguments, so that a check can call it."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if _interceptors:
            return _interceptors[-1](function, args)
        return function(*args)

    return cast(F, call)


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Pass the calls of all `interceptable` functions, in all threads, to `interceptor` within a `with` block."""
    _interceptors.append(interceptor)
    try:
        yield
    finally:
        _interceptors.remove(interceptor)
