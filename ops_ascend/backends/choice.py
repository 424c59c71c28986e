"""The choice of a back end for a call: that of the tensors' device, unless `use_backend` asks for another."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from ops_ascend.backends.base import Backend
from ops_ascend.checks import check_choice

CHOICES = ("auto", "reference", "dgl")  # what `use_backend` accepts
_BACKEND_OF_DEVICE = {"cpu": "cpu", "npu": "ascend", "cuda": "ascend"}
_requested: ContextVar[str] = ContextVar("ops_ascend backend", default="auto")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Make this thread's operator calls use the named back end within a `with` block.

    A backward pass uses the back end of its forward pass, even if it runs outside the block.

    Args:
        name: "reference" for plain torch, "dgl" for stock DGL's kernels, or "auto" for our own kernels for the
            tensors' device.
    """
    check_choice("backend", name, CHOICES)
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


def backend_name(device: torch.device | str) -> str:
    """Name the back end that a call with tensors on `device` would use now: "cpu", "ascend", "reference" or "dgl".

    Raises ValueError if the requested back end has no kernels for that device.
    """
    requested = _requested.get()
    device_type = str(device).partition(":")[0]
    if requested == "dgl" and device_type not in ("cpu", "cuda"):
        raise ValueError(f"stock DGL has no kernels for the device {device_type}")
    if requested != "auto":
        return requested
    if device_type not in _BACKEND_OF_DEVICE:
        raise ValueError(
            f"there are no kernels for the device {device_type}; ask for ops_ascend.use_backend('reference')"
        )
    return _BACKEND_OF_DEVICE[device_type]


@cache
def load(name: str) -> Backend:
    """Return the back end (implementation of the operators) named "cpu", "ascend", "reference" or "dgl".

    It is imported on first use, so that only its users need its dependencies. Raises ModuleNotFoundError if a
    dependency is missing.
    """
    try:
        backend: Backend = importlib.import_module(f"{__package__}.{name}").BACKEND
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"the {name} back end needs {error.name}; install it, or ask for ops_ascend.use_backend('reference')"
        ) from error
    return backend


def backend_for(device: torch.device) -> Backend:
    """Return the back end for a call with tensors on `device`, taking `use_backend` into account."""
    return load(backend_name(device))
